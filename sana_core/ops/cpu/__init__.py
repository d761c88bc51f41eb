"""Numba's kernels, for a network that computes in int8 on a CPU. Their tensors are float32."""

from .norms import rms_norm
from .rounding import channel_ranges, round_cells, round_rows, round_tokens
