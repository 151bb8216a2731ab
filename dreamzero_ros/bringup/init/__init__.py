"""Writing a robot profile from a checkpoint and from what a robot publishes."""
