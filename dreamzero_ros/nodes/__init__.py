"""Thin rclpy adapters: the only place that imports rclpy. Each node has one executor thread."""
