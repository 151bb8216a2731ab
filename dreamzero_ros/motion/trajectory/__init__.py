"""From a chunk's rows to one smooth curve within the limits."""
