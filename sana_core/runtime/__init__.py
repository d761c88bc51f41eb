"""Running a network: placement, CUDA graphs, retries and warm-up."""
