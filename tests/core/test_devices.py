import gc
import platform
import sys
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from sana_core import Pipeline, SanaError, ops
from sana_core.devices import hardware
from sana_core.devices.hardware import choose_device
from sana_core.devices.precision import choose_dtype
from sana_core.ops import dispatch
from sana_core.runtime import gpu_memory, placement
from support.compare import latent_of, relative_error
from support.kernel_cases import Maker

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
CUDA = torch.device("cuda")
BROKEN_FLOAT16 = ("GeForce GTX 1660 SUPER", "GeForce GTX 1650", "GeForce MX450", "T1000 8GB", "T600", "CMP 30HX")


def pretend_card(monkeypatch, capability, card, gib=8):
    properties = SimpleNamespace(gcnArchName=card, name=card, total_memory=gib * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    monkeypatch.setattr(torch.version, "hip", card if card.startswith("gfx") else None)


def precisions(device):
    """Return that of the transformers, and the autoencoder's."""
    return choose_dtype(torch.device(device)), choose_dtype(torch.device(device), may_overflow=True)


@pytest.mark.parametrize(
    ("capability", "card", "dtype"),
    [
        ((8, 6), "NVIDIA GeForce RTX 3060", BF16),
        ((7, 5), "NVIDIA GeForce RTX 2060", F16),
        ((7, 5), "Tesla T4", F16),
        ((7, 5), "Quadro RTX 4000", F16),
        *(((7, 5), f"NVIDIA {name}", F32) for name in BROKEN_FLOAT16),
        ((6, 1), "NVIDIA GeForce GTX 1080", F32),
        ((11, 0), "gfx1100", BF16),
        ((10, 3), "gfx1030", F16),
    ],
)
def test_a_cards_precision(monkeypatch, capability, card, dtype):
    pretend_card(monkeypatch, capability, card)
    assert precisions("cuda") == (dtype, dtype)


@pytest.mark.parametrize(
    ("instructions", "in_use", "dtype"), [(True, "AVX512", BF16), (True, "AVX2", F32), (False, "AVX512", F32)]
)
def test_a_processors_precision(monkeypatch, instructions, in_use, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: instructions, raising=False)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: in_use)
    assert precisions("cpu") == (dtype, dtype)
    assert choose_dtype(torch.device("cpu"), "float32") == F32


@pytest.mark.parametrize(("macos", "dtypes"), [("13.6.1", (F16, F32)), ("14.0", (BF16, BF16)), ("26.1", (BF16, BF16))])
def test_a_macs_precision(monkeypatch, macos, dtypes):
    monkeypatch.setattr(platform, "mac_ver", lambda: (macos, ("", "", ""), "arm64"))
    assert precisions("mps") == dtypes


def test_intel_arc_is_found_and_gets_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.xpu, "is_available", lambda: True)
    monkeypatch.setattr(torch.xpu, "get_device_properties", lambda _: SimpleNamespace(total_memory=1000))
    monkeypatch.setattr(torch.xpu, "memory_allocated", lambda _: 300)
    monkeypatch.setattr(torch, "empty", lambda _, device: SimpleNamespace(device=device))
    assert choose_device() == torch.device("xpu")
    assert precisions("xpu") == (BF16, BF16) and hardware.free_memory(torch.device("xpu")) == 700


@pytest.mark.parametrize(
    ("device", "gib", "is_dense"), [("mps", 10, True), ("xpu", 10, True), ("mps", 3, False), ("cpu", 10, False)]
)
def test_apple_and_intel_hold_gguf_dequantized_where_there_is_room(tiny, monkeypatch, device, gib, is_dense):
    monkeypatch.setattr(placement, "free_memory", lambda _: gib * 2**30)
    ours = Pipeline.load(tiny / "gguf", device="cpu", dtype="float32")
    expected = latent_of(ours)
    placement.dequantize_if_there_is_room(ours.model.denoiser.network, torch.device(device))
    assert all(each.is_floating_point() for each in ours.model.denoiser.network.parameters()) == is_dense
    assert relative_error(latent_of(ours), expected) < 1e-5


def test_apples_gpu_gets_no_strided_silu_and_its_depthwise_layout(monkeypatch):
    new, seen, (silu, conv2d) = Maker(F32, "cpu"), [], (F.silu, F.conv2d)
    x, taps, bias = new(1, 5, 7, 16), new(3, 3, 16), new(16)
    expected = ops.gated_depthwise(x.clone(), taps, bias)
    monkeypatch.setattr(torch.Tensor, "is_mps", True)
    monkeypatch.setattr(F, "silu", lambda x, **more: seen.append(x) or silu(x, **more))
    monkeypatch.setattr(F, "conv2d", lambda x, weight, *more: seen.extend([x, weight]) or conv2d(x, weight, *more))
    assert relative_error(ops.gated_depthwise(x, taps, bias), expected) < 1e-6
    assert [each.is_contiguous() for each in seen] == [True] * 4


@pytest.mark.parametrize(("system", "gib", "mib"), [("linux", 16, 400), ("win32", 8, 600), ("win32", 16, 700)])
def test_the_reserve_is_comfyuis(monkeypatch, system, gib, mib):
    pretend_card(monkeypatch, (8, 9), "NVIDIA GeForce RTX 4060 Ti", gib)
    monkeypatch.setattr(hardware, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(gpu_memory, "free_memory", lambda _: 2**32)
    assert gpu_memory.GpuMemory(CUDA).free_bytes() == 2**32 - mib * 2**20


@pytest.mark.parametrize(("spare", "dtype"), [(0, torch.uint8), (2**30, BF16)])
def test_a_card_holds_quantized_weights_dequantized_where_there_is_room(tiny, monkeypatch, spare, dtype):
    denoiser = Pipeline.load(tiny / "gguf", device="cpu", dtype="bfloat16").model.denoiser
    stored = sum(weight.nbytes for weight in denoiser.network.parameters())
    monkeypatch.setattr(gpu_memory, "free_memory", lambda _: gpu_memory.WORKING_BYTES + stored + spare)
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    gpu_memory.GpuMemory(torch.device("cpu"), reserve=0).add([denoiser])
    assert denoiser.placement.is_resident and denoiser.network.blocks[0].attn1.to_q.weight.dtype == dtype


def test_a_run_visits_only_the_groups_of_a_resident_network(tiny, monkeypatch):
    monkeypatch.setattr(gpu_memory, "free_memory", lambda _: 2**33)
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    denoiser = Pipeline.load(tiny / "gguf", device="cpu", dtype="bfloat16").model.denoiser
    memory = gpu_memory.GpuMemory(torch.device("cpu"), reserve=0)
    memory.add([denoiser])
    memory.shed(denoiser, 0)
    denoiser.prepare()
    assert not denoiser.graphs.are_paused

    denoiser.clear_caches()
    monkeypatch.setattr(denoiser.placement, "pin_streamed", None)
    for unit in denoiser.units:
        if unit.group is None:
            monkeypatch.setattr(unit, "fuse", None)
    denoiser.prepare()
    denoiser.run(lambda: torch.zeros(1))
    assert len(denoiser.network.blocks[0].attn1.to_qkv.linears) < 3


@pytest.mark.parametrize(
    ("capability", "card", "has_kernels"),
    [
        ((7, 5), "Tesla T4", True),
        ((6, 1), "NVIDIA GeForce GTX 1080", False),
        ((8, 8), "AMD Radeon RX 6800 [ZLUDA]", False),
        ((11, 0), "gfx1100", False),
    ],
)
def test_the_cuda_kernels_run_on_nvidias_cards_from_turing_on(monkeypatch, capability, card, has_kernels):
    pretend_card(monkeypatch, capability, card)
    assert (dispatch.cuda_kernels_for.__wrapped__(CUDA) is not None) == has_kernels


@pytest.mark.parametrize(("backend", "has_kernels"), [("cuda", True), ("hip", False)])
def test_tritons_kernels_run_only_where_it_compiles_for_cuda(monkeypatch, backend, has_kernels):
    """ZLUDA is a CUDA build of PyTorch, with a Triton for AMD."""
    triton = pytest.importorskip("triton", reason="needs Triton")
    driver = SimpleNamespace(get_current_target=lambda: SimpleNamespace(backend=backend))
    monkeypatch.setattr(triton.runtime, "driver", SimpleNamespace(active=driver))
    pretend_card(monkeypatch, (8, 8), "some card")
    assert (dispatch.triton_kernels_for.__wrapped__(CUDA) is not None) == has_kernels


@pytest.mark.parametrize("is_portable", [False, True])
def test_the_hint_on_windows_names_the_folders_that_triton_lacks(monkeypatch, tmp_path, caplog, is_portable):
    if not is_portable:
        for folder in ("include", "libs"):
            (tmp_path / folder).mkdir()
        (tmp_path / "include/Python.h").touch()
    pretend_card(monkeypatch, (8, 9), "NVIDIA GeForce RTX 4060")
    monkeypatch.setattr(dispatch, "sys", SimpleNamespace(platform="win32", base_prefix=tmp_path))
    monkeypatch.setitem(sys.modules, "triton", None)
    assert dispatch.triton_kernels_for.__wrapped__(CUDA) is None
    assert "triton-windows" in caplog.text and ("`include` and `libs`" in caplog.text) == is_portable


def test_bfloat16_on_a_card_without_it_is_float32(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert choose_dtype(torch.device("cuda"), "bfloat16", may_overflow=True) == F32


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta", "xla"])
def test_an_absent_device(name):
    with pytest.raises(SanaError, match=f"device '{name}' is not available.* use {choose_device().type},"):
        choose_device(name)


@pytest.mark.parametrize("event", ["another model", "out of memory"])
def test_a_dropped_network_that_only_its_graphs_keep_alive(tiny, monkeypatch, event):
    monkeypatch.setattr(gpu_memory, "free_memory", lambda _: 2**33)
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    memory = gpu_memory.GpuMemory(torch.device("cpu"), reserve=0)
    dropped, kept = (Pipeline.load(tiny / "gguf", device="cpu", dtype="bfloat16").model.gemma for _ in range(2))
    memory.add([dropped])
    dropped.graphs._graphs["as a recorded call does"], was = dropped.run, weakref.ref(dropped)
    del dropped
    gc.disable()
    try:
        memory.offload() if event == "out of memory" else memory.add([kept])
    finally:
        gc.enable()
    assert was() is None
