"""Running a network: placement, CUDA graphs, LoRAs and int8, all of which change its layers from outside."""
