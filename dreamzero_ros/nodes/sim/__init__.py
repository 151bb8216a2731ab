"""The simulated robot as nodes, alone or with the demo that runs on it."""
