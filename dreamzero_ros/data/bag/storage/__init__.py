"""The files in which rosbag2 and rosbag keep messages."""
