"""Getting that curve to the controllers, and knowing what they make of it."""
