"""From files to named tensors."""
