"""Speed, memory and accuracy against Diffusers. Run each module with `python -m` from the repository root."""
