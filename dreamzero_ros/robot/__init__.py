"""A robot as data: its topics, joints, units and limits."""
