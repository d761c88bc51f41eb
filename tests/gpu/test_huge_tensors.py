"""Kernels past 2^31 elements: the last item of a huge batch must come out as the plain form gives it alone."""

import pytest
import torch

from sana_core.devices.hardware import fast_paths
from sana_core.ops import cuda
from support.compare import relative_error
from support.kernel_cases import Maker, plain_form

LIMIT = 2**31


def huge(*shape, dtype=torch.bfloat16, times=1):
    return torch.randn(times * LIMIT // torch.Size(shape).numel() + 2, *shape, device="cuda", dtype=dtype)


def batch_like(tensor, *shape, dtype=torch.bfloat16):
    return torch.randn(len(tensor), *shape, device="cuda", dtype=dtype)


def many_blocks(new):
    return new.blocks(1024, 2304, "Q4_K").repeat(LIMIT // 1296 // 1024 + 1, 1)


CASES = {
    "rms_norm": lambda new: (x := huge(63, 136), new.wide(136), 1e-5, new.wide(136), torch.randn_like(x)),
    "add_modulated": lambda new: (
        (x := huge(999, 1152)).float(), x, batch_like(x, 1152).float(), *batch_like(x, 2, 1152).float().unbind(1),
    ),
    "add_normed": lambda new: ((x := huge(99, 2304)).float(), x, new.wide(2304), new.wide(2304), 1e-6),
    "attention_sums": lambda new: (x := huge(999, 36, 32), x),
    "attention_apply": lambda new: (x := huge(999, 36, 32), batch_like(x, 1, 36, 32, 33).float().abs()),
    "cross_attention": lambda new: (
        x := huge(999, 16, 72), batch_like(x, 9, 16, 72), batch_like(x, 9, 16, 72),
        torch.full((len(x),), 7, dtype=torch.int32, device="cuda"),
    ),
    "causal_attention": lambda new: (x := huge(99, 8, 256), x[:, :, :4], x[:, :, 4:], new(2, 9, 4, 256), 1 / 16, 50.0),
    "rotate": lambda new: (huge(99, 12, 256), new.wide(99, 1, 256), new.wide(99, 1, 256)),
    "gated_gelu": lambda new: (huge(99, 2048, times=2),),
    "bias_silu": lambda new: (huge(63, 136), new(136)),
    "gated_depthwise": lambda new: (huge(33, 47, 512, times=2), new(3, 3, 512), new(512)),
    "multiscale": lambda new: (huge(33, 47, 192), new(5, 5, 192), new(192, 32)),
    "upsample_shuffle": lambda new: (huge(34, 48, 512), new(512), True),
}  # fmt: skip


@pytest.fixture
def kernels(monkeypatch):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 40e9:
        pytest.skip("needs 40 GB of GPU memory")
    monkeypatch.setattr(fast_paths, "kernels", False)
    return pytest.importorskip("sana_core.ops.kernels", reason="needs Triton")


@pytest.mark.parametrize("name", CASES)
def test_the_last_item(kernels, name):
    arguments = CASES[name](Maker(torch.bfloat16, "cuda"))
    batch = len(arguments[0])
    last = [each[-1:].clone() if torch.is_tensor(each) and len(each) == batch else each for each in arguments]
    result, expected = getattr(cuda if hasattr(cuda, name) else kernels, name)(*arguments), plain_form(name)(*last)
    if isinstance(result, tuple):
        result, expected = result[1], expected[1]
    if name == "attention_sums":
        result = result[-1:].sum(1, keepdim=True)
    assert relative_error(result[-1:], expected) < 2e-2


def test_the_last_quantized_rows(kernels):
    new = Maker(torch.bfloat16, "cuda")
    weight = many_blocks(new)
    expected = plain_form("dequantize")(weight[-64:], "Q4_K", 2304, torch.bfloat16)
    assert relative_error(cuda.dequantize(weight, "Q4_K", 2304, torch.bfloat16)[-64:], expected) < 1e-3
