"""Triton kernels of the plain operations, under the same names and arguments. Importing this needs Triton."""

from .convolution import bias_relu, bias_silu, upsample_shuffle
from .depthwise import gated_depthwise, multiscale
from .float8 import float8_res_block, round_into, to_float8
from .fused import doubling_conv, res_block
from .linear_attention import attention_apply, attention_sums
from .matmul import dequantize, quantized_linear
from .norms import add_modulated, add_normed, rms_norm
from .softmax_attention import causal_attention, cross_attention
