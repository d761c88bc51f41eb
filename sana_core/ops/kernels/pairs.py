"""Arithmetic on two bfloat16 numbers in one int32, which takes half the instructions and registers.

The compiler keeps taking such pairs apart if it is left to find them. Other types pass through as ordinary numbers.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import quick_tanh


def as_pairs(x: Tensor) -> Tensor:
    return x.bfloat16().view(torch.int32)


@triton.jit
def paired(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise("cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,f,f", [first, second], tl.int32, True, 1)


@triton.jit
def multiply_add(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    if c.dtype == tl.int32:
        result = tl.inline_asm_elementwise("fma.rn.bf16x2 $0, $1, $2, $3;", "=r,r,r,r", [a, b, c], tl.int32, True, 1)
    else:
        result = c + a * b
    return result


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return multiply_add(a, b, tl.zeros_like(a)) if a.dtype == tl.int32 else a * b


@triton.jit
def silu_of_pair(x: tl.tensor) -> tl.tensor:
    half = multiply(x, paired(0.5, 0.5))
    first, second = (half << 16).to(tl.float32, bitcast=True), (half & -65536).to(tl.float32, bitcast=True)
    return multiply_add(half, paired(quick_tanh(first), quick_tanh(second)), half)
