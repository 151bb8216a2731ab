"""Bags, our recordings and LeRobot data sets, read and written without ROS.

`formats.py` opens a path as `Source`s, and each of those is read into an `Episode`.
"""
