"""From chunks to smooth, limited commands. It is told the time, and never reads a clock."""
