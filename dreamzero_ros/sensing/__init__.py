"""Turning camera and joint messages into observations.

This package is told the time, in nanoseconds, and never reads a clock.
Messages may come from rclpy or from a bag reader: only their fields are used.
"""
