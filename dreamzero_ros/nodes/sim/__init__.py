"""The simulated robot as a node, and the demo that runs on it."""
