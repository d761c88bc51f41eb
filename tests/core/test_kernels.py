"""Each Triton kernel against its plain form: on the GPU if there is one, otherwise in Triton's interpreter."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from benchmarks.server import ROOT
from sana_core.devices.hardware import FastPaths
from sana_core.ops import dispatch, norms
from support.compare import relative_error
from support.kernel_cases import CUDA_CASES, DEVICE, FUSED_CASES, TRITON_CASES, Maker, plain_form

pytest.importorskip("triton", reason="needs Triton")
from sana_core.ops import kernels

TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3} | ({torch.bfloat16: 1e-2} if DEVICE == "cuda" else {})


def test_every_kernel_has_a_case():
    # test_int8_kernels.py has these.
    in_int8 = {"add_shortcut", "channel_ranges", "pack_rows", "packed_linear", "rounded_conv"}
    cases = {name.partition("-")[0] for name in (*TRITON_CASES, *FUSED_CASES)}
    assert cases == {name for name, each in vars(kernels).items() if callable(each)} - in_int8


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("case", TRITON_CASES)
def test_kernel_matches_its_plain_form(case, dtype, monkeypatch):
    monkeypatch.setattr(dispatch.fast_paths, "kernels", False)
    name = case.partition("-")[0]
    result = getattr(kernels, name)(*TRITON_CASES[case](dtype, DEVICE))
    expected = plain_form(name)(*TRITON_CASES[case](torch.float64, "cpu"))
    for ours, theirs in zip(
        *((each if isinstance(each, tuple) else (each,)) for each in (result, expected)), strict=True
    ):
        if name == "attention_sums":
            ours, theirs = ours.sum(1), theirs.sum(1)
        assert relative_error(ours, theirs) < TOLERANCES[dtype]


@pytest.mark.parametrize("case", FUSED_CASES)
def test_hoppers_convolutions_match_their_plain_forms(case, monkeypatch):
    if DEVICE == "cpu" and kernels.tiled_conv.HAS_DESCRIPTORS:
        monkeypatch.setattr(kernels.tiled_conv, "is_hopper", lambda _: True)
        monkeypatch.setattr(kernels.tiled_conv, "_processors", lambda _: 3)
    if not kernels.tiled_conv.is_hopper(torch.device(DEVICE)):
        pytest.skip("needs a Hopper card or the interpreter, and Triton 3.5")
    monkeypatch.setattr(dispatch.fast_paths, "kernels", False)
    name = case.partition("-")[0]
    expected = plain_form(name)(*FUSED_CASES[case](Maker(torch.float64, "cpu")))
    for dtype in TOLERANCES.keys() - {torch.float32}:
        result = getattr(kernels, name)(*FUSED_CASES[case](Maker(dtype, DEVICE)))
        assert relative_error(result, expected) < TOLERANCES[dtype]


def test_a_kernel_has_one_name_in_tritons_cache_whichever_is_built_first():
    script = """
import sys, triton
from sana_core.ops import kernels
found = {
    (module.__name__, name): each
    for module in vars(kernels).values() if isinstance(module, type(sys))
    for name, each in vars(module).items() if isinstance(each, triton.JITFunction) and "await_inputs()\\n" in each.src
}
for name in sorted(found, reverse=sys.argv[1] == "backwards"):
    print(*name, found[name].cache_key)
"""

    def names(order):
        command, compiling = [sys.executable, "-c", script, order], os.environ | {"TRITON_INTERPRET": "0"}
        return set(subprocess.check_output(command, cwd=ROOT, env=compiling, text=True).splitlines())

    forwards = names("forwards")
    assert len(forwards) > 8
    assert forwards == names("backwards")


def test_kernels_that_cannot_be_built_fall_back_with_one_line(monkeypatch, caplog):
    attempts = []

    def unbuildable(*args):
        attempts.append(args)
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(dispatch, "fast_paths", FastPaths(kernels=True))
    monkeypatch.setattr(
        dispatch, "cuda_kernels_for", lambda _: SimpleNamespace(rms_norm=unbuildable, add_normed=unbuildable)
    )
    for name in ("rms_norm", "rms_norm", "add_normed"):
        arguments = CUDA_CASES[name](torch.float32, "cpu")
        torch.testing.assert_close(getattr(norms, name)(*arguments), plain_form(name)(*arguments))
    assert len(attempts) == 2
    assert len(caplog.records) == 1
