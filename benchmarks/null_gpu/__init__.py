"""The 14B model on the null GPU: what it asks of each card, and the time that this projects."""
