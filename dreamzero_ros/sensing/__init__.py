"""From messages to observations. It is told the time, and never reads a clock.

Messages may come from rclpy or from a bag reader: only their fields are used.
"""
