"""Trains the demo's checkpoint. See docs/demo.md."""
