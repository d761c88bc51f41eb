"""The hot operations. Each is written in plain PyTorch; most have a Triton twin of the same name in `kernels`.

Tensors keep their channels last: (batch, height, width, channels) or (batch, tokens, channels).
"""

from . import attention, convolution, float8, norms, products, streaming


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
    float8_conv = staticmethod(float8.float8_conv)
    float8_conv_silu = staticmethod(float8.float8_conv_silu)
    float8_linear = staticmethod(float8.float8_linear)
    gated_depthwise = staticmethod(convolution.gated_depthwise)
    guide_attention = staticmethod(attention.guide_attention)
    linear = staticmethod(products.linear)
    multiscale = staticmethod(convolution.multiscale)
    rms_norm = staticmethod(norms.rms_norm)
    rotate = staticmethod(attention.rotate)
    to_float8 = staticmethod(float8.to_float8)
    upsample_shuffle = staticmethod(convolution.upsample_shuffle)
