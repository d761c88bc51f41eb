"""The hot operations. Each is written in plain PyTorch; most have a Triton twin of the same name in `kernels`.

Tensors keep their channels last: (batch, height, width, channels) or (batch, tokens, channels).
"""

from .attention import attention_apply, attention_sums, causal_attention, cross_attention, rotate
from .convolution import bias_silu, conv, gated_depthwise, multiscale, upsample_shuffle
from .norms import add_modulated, add_normed, rms_norm
from .products import linear

__all__ = [
    "add_modulated",
    "add_normed",
    "attention_apply",
    "attention_sums",
    "bias_silu",
    "causal_attention",
    "conv",
    "cross_attention",
    "gated_depthwise",
    "linear",
    "multiscale",
    "rms_norm",
    "rotate",
    "upsample_shuffle",
]
