"""How a forward pass is run: the plan for a card, compilation, CUDA graphs, batching, two GPUs."""
