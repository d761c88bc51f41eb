"""The hot operations. Each is written in plain PyTorch; most have a kernel of the same name in `cuda` or `kernels`.

Tensors keep their channels last: (batch, height, width, channels) or (batch, tokens, channels).
"""

from torch import Tensor

from . import attention, convolution, float8, matmul, norms, streaming
from .dispatch import by_kernel


class Operations:
    """What the layers call. An exporter gives its networks a subclass with forms of its own."""

    add_modulated = staticmethod(norms.add_modulated)
    add_normed = staticmethod(norms.add_normed)
    attention_apply = staticmethod(attention.attention_apply)
    attention_sums = staticmethod(attention.attention_sums)
    bias_relu = staticmethod(convolution.bias_relu)
    bias_silu = staticmethod(convolution.bias_silu)
    causal_attention = staticmethod(attention.causal_attention)
    conv = staticmethod(convolution.conv)
    cross_attention = staticmethod(attention.cross_attention)
    fetch = staticmethod(streaming.fetch)
    float8_linear = staticmethod(float8.float8_linear)
    float8_res_blocks = staticmethod(float8.float8_res_blocks)
    gated_depthwise = staticmethod(convolution.gated_depthwise)
    gated_gelu = staticmethod(matmul.gated_gelu)
    guide_attention = staticmethod(attention.guide_attention)
    linear = staticmethod(matmul.linear)
    multiscale = staticmethod(convolution.multiscale)
    rms_norm = staticmethod(norms.rms_norm)
    rotate = staticmethod(attention.rotate)
    to_float8 = staticmethod(float8.to_float8)
    upsample_shuffle = staticmethod(convolution.upsample_shuffle)

    # These are made of the operations above, unless a kernel does them in fewer passes.

    def res_block(self, x: Tensor, weights: convolution.ResWeights) -> Tensor:
        if (fused := by_kernel("res_block", x, weights)) is not NotImplemented:
            return fused
        if len(x) == 1 and convolution.runs_in_bands(x, weights.first):
            return convolution.res_block_in_bands(x, weights)
        hidden = self.bias_silu(self.conv(x, weights.first), weights.bias)
        hidden = self.conv(hidden, weights.second)
        return self.rms_norm(hidden, weights.gain, weights.eps, weights.shift, x)

    def doubling_conv(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Apply a 2x2 convolution for each of the four cells that one becomes."""
        if (fused := by_kernel("doubling_conv", x, weight, bias)) is not NotImplemented:
            return fused
        return self.upsample_shuffle(self.conv(x, weight), bias, True)
