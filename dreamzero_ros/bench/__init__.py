"""What `dreamzero bench` does: counting work and memory without weights, and timing."""
