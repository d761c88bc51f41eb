"""Arguments for each kernel at awkward shapes. The same case has the same values in every dtype and on every device."""

import torch

from sana_core import ops
from sana_core.ops import cuda, matmul
from sana_core.ops.convolution import ResWeights
from sana_core.weights import quants

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CUDA_CASES, TRITON_CASES = {}, {}


def plain_form(name):
    """With the kernels switched off, an operation that is made of others is plain too."""
    operation = getattr(ops if hasattr(ops, name) else matmul, name)
    return getattr(operation, "__wrapped__", operation)


class Maker:
    def __init__(self, dtype, device):
        self.dtype, self.device, self.generator = dtype, device, torch.Generator().manual_seed(0)

    def __call__(self, *shape):
        return torch.randn(shape, generator=self.generator).bfloat16().to(self.device, self.dtype)

    def wide(self, *shape):
        return self(*shape).to(torch.promote_types(self.dtype, torch.float32))

    def blocks(self, rows, columns, quant):
        values, size = quants.block_layout(quant)
        data = torch.randint(256, (rows, -(-columns // values), size), generator=self.generator, dtype=torch.uint8)
        scales = {"Q6_K": slice(209, 210), "Q4_K": slice(1, 4, 2), "Q5_K": slice(1, 4, 2)}.get(quant, slice(1, 2))
        data[..., scales] = data[..., scales] & 0x87 | 0x10  # the high bytes of small float16 numbers
        return data.flatten(1).to(self.device)


def case(name, arguments):
    cases = CUDA_CASES if hasattr(cuda, name.partition("-")[0]) else TRITON_CASES
    cases[name] = lambda dtype, device: arguments(Maker(dtype, device))


case("rms_norm", lambda new: (new(2, 7, 3 * 72)[..., 72:144], new.wide(72), 1e-5))
case("rms_norm-wide", lambda new: (new(3, 1152), new.wide(1152), 1e-5))
case("rms_norm-all", lambda new: (new(1, 5, 9, 128), new.wide(128), 1e-5, new.wide(128), new(1, 5, 9, 128), True))
case("rms_norm-grouped", lambda new: (new(2, 3, 5, 96), new.wide(5, 96), 1e-5))
case("modulate", lambda new: (new.wide(2, 5, 96) + 3, *new.wide(2, 2, 96).unbind(1), new.dtype))
case("add_gated", lambda new: (new.wide(2, 5, 96), new(2, 5, 96), new.wide(2, 6, 96)[:, 5]))
case("add_modulated", lambda new: (new.wide(2, 5, 96), new(2, 5, 96), *new.wide(2, 6, 96).unbind(1)[2:5]))
case("add_modulated-bare", lambda new: (new.wide(2, 5, 40), new(2, 5, 40)))
case("add_modulated-wide", lambda new: (new.wide(2, 2, 328) + 3, new(2, 2, 328), *new.wide(3, 1, 328)))
case("add_normed", lambda new: (new.wide(2, 3, 280), new(2, 3, 280), new.wide(280), new.wide(280), 1e-6))
case("attention_sums", lambda new: new(2, 301, 3, 3, 32).unbind(3)[1:])
case("attention_sums-long", lambda new: (new(1, 2100, 1, 32), new(1, 2100, 1, 32)))
case("attention_apply", lambda new: (new(2, 131, 3, 3, 32)[:, :, :, 0], new.wide(2, 2, 3, 32, 33).abs()))
case("attention_apply-normed", lambda new: (new(1, 1, 2, 32), new.wide(1, 5, 2, 32, 33).abs(), new.wide(64)))
case(
    "cross_attention",
    lambda new: (
        new(2, 67, 3, 72), new(2, 45, 2, 3, 72)[:, :, 1], new(2, 45, 2, 3, 72)[:, :, 0],
        torch.tensor([45, 1], dtype=torch.int32, device=new.device),
    ),
)  # fmt: skip
case("causal_attention", lambda new: (*new(2, 19, 8, 256).split([4, 2, 2], 2), new(2, 37, 2, 256), 0.25, 5.0))
case("causal_attention-first", lambda new: (*new(1, 35, 4, 256).split([2, 1, 1], 2), new(2, 0, 1, 256), 1 / 16, 50.0))
case(
    "causal_attention-hidden",
    lambda new: (*new(2, 19, 8, 256).split([4, 2, 2], 2), new(2, 3, 2, 256), 0.25, 5.0, (new(2, 19) > 0).int()),
)
case("rotate", lambda new: (new(2, 5, 12, 256)[:, :, :9], new.wide(5, 1, 256), new.wide(5, 1, 256)))
case("rotate-narrow", lambda new: (new(1, 1, 3, 16), new.wide(1, 1, 16), new.wide(1, 1, 16)))
case("gated_gelu", lambda new: (new(2, 3, 2 * 2056) * 4,))
case("gated_gelu-outliers", lambda new: (torch.cat([new(1, 7, 40) * 1024, new(1, 7, 40)], -1),))
case("bias_relu", lambda new: (new(2, 3, 7, 136), new(136)))
case("bias_relu-residual", lambda new: (new(1, 5, 9, 64), new(64), new(1, 5, 9, 64)))
case("bias_silu", lambda new: (new(2, 3, 7, 136), new(136)))
case("gated_depthwise", lambda new: (new(2, 9, 11, 2 * 136), new(3, 3, 2 * 136), new(2 * 136)))
case("gated_depthwise-dot", lambda new: (new(1, 1, 1, 32), new(3, 3, 32), new(32)))
case("multiscale-strips", lambda new: (new(1, 19, 34, 32), new(5, 5, 32), new(32, 32)))
case("multiscale", lambda new: (new(2, 7, 11, 96), new(5, 5, 96), new(96, 32)))
case("upsample_shuffle", lambda new: (new(2, 4, 19, 4 * 136), new(4 * 136), True))
case("upsample_shuffle-level", lambda new: (new(2, 3, 5, 4 * 8), new(4 * 8), False))
for quant in ("Q8_0", "Q5_0", "Q4_0", "Q6_K", "Q5_K", "Q4_K"):
    case(f"dequantize-{quant}", lambda new, quant=quant: (new.blocks(11, 808, quant), quant, 808, new.dtype))


def res_weights(new, channels):
    first, second = (new(channels, channels, 3, 3) / 32 for _ in range(2))
    return ResWeights(first, new(channels), second, new.wide(channels), new.wide(channels), 1e-5)


SIDES = (37, 139) if torch.cuda.is_available() else (9, 35)  # more than a tile, which the interpreter takes long over
FUSED_CASES = {
    "res_block-64": lambda new: (new(1, *SIDES, 64), res_weights(new, 64)),
    "res_block-128": lambda new: (new(1, *SIDES, 128), res_weights(new, 128)),
    "res_block-256": lambda new: (new(1, 3, SIDES[1], 256), res_weights(new, 256)),
    "res_block-512": lambda new: (new(1, 2, 3, 512), res_weights(new, 512)),
    "doubling_conv": lambda new: (new(1, *SIDES, 256), new(4 * 128, 256, 2, 2), new(4 * 128)),
    "doubling_conv-narrow": lambda new: (new(1, 1, 1, 64), new(4 * 64, 64, 2, 2), new(4 * 64)),
}
