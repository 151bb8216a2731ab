"""Bags, LeRobot data sets and our recordings, read and written without ROS."""
