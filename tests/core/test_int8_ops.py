"""Int8's arithmetic, and each of Numba's kernels against its plain form in float64."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.server import ROOT
from sana_core import ops
from sana_core.devices.threads import on_this_thread
from sana_core.ops import dispatch, int8, matmul
from sana_core.weights.formats import DenseWeight
from support.compare import relative_error
from support.kernel_cases import CUDA_CASES, Maker, plain_form, res_weights

pytestmark = pytest.mark.usefixtures("int8_works")
ROUNDING_CASES = {
    "round_rows": lambda new: (new(19, 192), new(192), new(192), 64, 162),
    "round_rows-unrotated": lambda new: (new(3, 9 * 32), new(9 * 32), new(9 * 32), 1, 254),
    "round_tokens": lambda new: (new(37, 160) + 1, 32, 200),
    "channel_ranges": lambda new: (new(7, 5, 40) + 2 * new(40),),
    "round_cells": lambda new: (new(7, 5, 40), -1, 9, new(40).abs() / 50 + 0.0123, new(40).round() + 99, 200),
    "round_cells-inside": lambda new: (new(7, 1, 32), 2, 3, new(32).abs() / 50 + 0.0123, new(32).round() + 99, 255),
}
CASES = {name: lambda dtype, device, case=case: case(Maker(dtype, device)) for name, case in ROUNDING_CASES.items()}
CASES |= {name: CUDA_CASES[name] for name in ("rms_norm-wide", "rms_norm-all")}


@pytest.fixture(params=["kernels", "plain"])
def in_int8(request, monkeypatch):
    monkeypatch.setattr(dispatch.fast_paths, "kernels", request.param == "kernels")
    with on_this_thread(dispatch.in_int8, True):
        yield
    assert not dispatch.fast_paths.kernels_failed


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_every_kernel_has_a_case():
    kernels = {name for name, each in vars(dispatch.cpu_kernels()).items() if callable(each)}
    assert kernels == {name.partition("-")[0] for name in CASES}


@pytest.mark.parametrize("case", CASES)
def test_a_kernel_matches_its_plain_form(case):
    name = case.partition("-")[0]
    result = getattr(dispatch.cpu_kernels(), name)(*CASES[case](torch.float32, "cpu"))
    expected = (getattr(int8, name, None) or plain_form(name))(*CASES[case](torch.float64, "cpu"))
    pairs = list(zip(*(each if isinstance(each, tuple) else (each,) for each in (result, expected)), strict=True))
    ties = 0
    for ours, theirs in pairs:
        if ours.is_floating_point():
            assert relative_error(ours, theirs) < (1e-3 if ties else 1e-5)
        else:  # A value halfway between two levels may go either way.
            gaps = (ours.int() - theirs.int()).abs()
            ties = gaps.sum()
            assert ours.dtype == theirs.dtype and gaps.max() <= 1 and ties <= ours.numel() // 500


@pytest.mark.parametrize("inputs", [32, 96, 1152])
@pytest.mark.parametrize("tokens", [1, 700])
@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_matmul_with_outliers_in_its_inputs(in_int8, tokens, inputs, is_swapped):
    x, weight, bias = random(1, tokens, inputs), random(72, inputs, seed=1), random(72, seed=2)
    x[..., 5] *= 30
    x *= random(1, tokens, 1, seed=3).mul(3).exp()
    rounded = matmul.to_int8(DenseWeight.of(weight), inputs, is_swapped)
    errors = (ops.linear(x, rounded, bias) - F.linear(x, weight, bias)).norm(dim=-1) / F.linear(x, weight).norm(dim=-1)
    assert 0.001 < errors.max() < 0.025
    assert relative_error(rounded.dense(), weight) < 0.01


def test_a_swapped_matmul_has_only_the_error_of_its_weights(in_int8):
    x, weight, bias = random(2, 9, 192), DenseWeight.of(random(72, 192, seed=1)), random(72, seed=2)
    rounded = matmul.to_int8(weight, 192, is_swapped=True)
    assert relative_error(ops.linear(x, rounded, bias), F.linear(x, rounded.dense(), bias)) < 2e-4


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([(3, 1), (3, 2), (2, 1)]), st.integers(1, 4))
def test_a_convolution_with_uneven_channels_in_bands(height, width, geometry, rows):
    kernel, stride = geometry
    x = (random(2, height, width, 64) + 3) * random(64, seed=1).exp()
    weight, bias = random(40, 64, kernel, kernel, seed=2), random(40, seed=3)
    expected = ops.conv(x, weight, bias, stride)
    with pytest.MonkeyPatch.context() as patch, on_this_thread(dispatch.in_int8, True):
        patch.setattr(int8, "_PIECE_VALUES", rows * width * 40)
        assert 1e-4 < relative_error(ops.conv(x, weight, bias, stride), expected) < 0.025


@pytest.mark.parametrize("piece", [1, 1500, 2**21])
def test_blocks_and_doublings(in_int8, monkeypatch, piece):
    monkeypatch.setattr(int8, "_PIECE_VALUES", piece)
    x = random(1, 7, 5, 32)
    for operation, arguments in (
        (ops.res_block, (res_weights(Maker(torch.float32, "cpu"), 32),)),
        (ops.doubling_conv, (random(64, 32, 2, 2, seed=1), random(64))),
    ):
        with on_this_thread(dispatch.in_int8, False):
            expected = operation(x, *arguments)
        assert 1e-4 < relative_error(operation(x, *arguments), expected) < 0.025


def test_the_largest_levels_do_not_saturate(in_int8):
    """Without VNNI, a pair of products has only 16 bits."""
    x = torch.ones(1, 40, 40, 64)
    weight = random(64, 64, 3, 3).sign()
    assert relative_error(ops.conv(x, weight), F.conv2d(x.permute(0, 3, 1, 2), weight, padding=1).movedim(1, 3)) < 0.01


@pytest.mark.parametrize("bad", [torch.nan, -torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("is_swapped", [False, True])
def test_what_is_not_finite_shows_in_the_result(in_int8, bad, is_swapped):
    for place in range(2):
        x, weight = inputs = random(1, 3, 3, 64), random(64, 64, 3, 3)
        inputs[place].view(-1)[9 * 7] = bad
        assert not ops.conv(x, weight).isfinite().all()
        assert not ops.linear(x, matmul.to_int8(DenseWeight.of(weight[..., 0, 0]), 64, is_swapped)).isfinite().all()


@pytest.mark.parametrize("is_swapped", [False, True])
def test_zeros_stay_zeros(in_int8, is_swapped):
    x, weight = random(1, 3, 3, 64), random(64, 64, 3, 3)
    for inputs, filters in ((x * 0, weight), (x, weight * 0)):
        assert ops.conv(inputs, filters).abs().max() < 1e-12
        assert (
            ops.linear(inputs, matmul.to_int8(DenseWeight.of(filters[..., 0, 0]), 64, is_swapped)).abs().max() < 1e-12
        )


def test_the_kernels_run_on_pytorchs_threads_from_several_callers_and_leave_their_number():
    script = """
import torch
from concurrent.futures import ThreadPoolExecutor
from sana_core.ops import cpu, int8
torch.set_num_threads(2)
x = torch.randn(64, 9, 32)
assert all(map(torch.equal, cpu.channel_ranges(x), int8.channel_ranges(x)))
assert torch.get_num_threads() == 2
assert all(torch.equal(lows, x.amin((0, 1))) for lows, _ in ThreadPoolExecutor(4).map(cpu.channel_ranges, [x] * 99))
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"NUMBA_NUM_THREADS": "3"}, check=True)
