"""The sampler for Sana and Sana 1.5, which are not distilled: Euler steps along the flow."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from .scm import Denoise


def sample(denoise: Denoise, noisy: Tensor, levels: Sequence[float]) -> Tensor:
    for step, (level, next_level) in enumerate(pairwise(levels)):
        noisy = torch.lerp(denoise(noisy, step), noisy, next_level / level)
    return noisy
