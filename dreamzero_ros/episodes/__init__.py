"""Bags and our recordings, read and written without ROS."""
