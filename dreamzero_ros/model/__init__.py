"""The four networks, and reading them from a checkpoint."""
