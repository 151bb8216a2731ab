"""Markers and images for RViz. Nothing is drawn unless someone subscribes."""
