"""A simulated arm with its cameras, and a toy task for it."""
