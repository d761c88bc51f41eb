"""Triton twins of the plain operations, under the same names and arguments. Importing this needs Triton."""

from .colours import colour_conv
from .convolution import bias_relu, bias_silu, upsample_shuffle
from .depthwise import gated_depthwise, multiscale
from .float8 import float8_res_block, pixel_lengths, round_into, to_float8
from .fused import doubling_conv, rectified_conv, res_block
from .linear_attention import attention_apply, attention_sums
from .norms import add_modulated, add_normed, rms_norm
from .paeth import paeth_rows
from .products import gated_gelu, packed_linear, unpack
from .softmax_attention import causal_attention, cross_attention, guide_attention, rotate

__all__ = [
    "add_modulated",
    "add_normed",
    "attention_apply",
    "attention_sums",
    "bias_relu",
    "bias_silu",
    "causal_attention",
    "colour_conv",
    "cross_attention",
    "doubling_conv",
    "float8_res_block",
    "gated_depthwise",
    "gated_gelu",
    "guide_attention",
    "multiscale",
    "packed_linear",
    "paeth_rows",
    "pixel_lengths",
    "rectified_conv",
    "res_block",
    "rms_norm",
    "rotate",
    "round_into",
    "to_float8",
    "unpack",
    "upsample_shuffle",
]
