"""Triton kernels for the operations that use tensor cores. Importing this needs Triton."""

from .depthwise import multiscale
from .int8 import add_shortcut, packed_linear, rounded_conv
from .linear_attention import attention_apply, attention_sums
from .rounding import channel_ranges, pack_rows
from .softmax_attention import causal_attention, cross_attention
from .tiled_conv import doubling_conv, res_block
