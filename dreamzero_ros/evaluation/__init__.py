"""Running recordings through the model, and judging what it would have done."""
