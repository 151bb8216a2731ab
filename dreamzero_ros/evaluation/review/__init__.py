"""`dreamzero review`: pages on which to watch the trials of a recording."""
