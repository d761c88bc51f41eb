"""Bringing streamed weights from the host for one use."""

import torch
from torch import Tensor


def fetch(*weights: Tensor, device: torch.device) -> Tensor:
    """Return the weights on `device`, one below the other."""
    if len(weights) == 1:
        return weights[0].to(device, non_blocking=True)
    rows = [len(weight) for weight in weights]
    stack = weights[0].new_empty(sum(rows), *weights[0].shape[1:], device=device)
    for own_rows, weight in zip(stack.split(rows), weights, strict=True):
        own_rows.copy_(weight, non_blocking=True)
    return stack
