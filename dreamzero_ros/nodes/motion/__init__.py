"""The motion node, and all that only it publishes and serves."""
