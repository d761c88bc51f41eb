from types import SimpleNamespace

import pytest
import torch

from sana_core import Pipeline, SanaError
from sana_core.checkpoints.building import dtype_for
from sana_core.devices.hardware import choose_device
from sana_core.models.components import Component
from sana_core.ops import dispatch
from support.compare import psnr

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
BROKEN_FLOAT16 = ("GeForce GTX 1660 SUPER", "GeForce GTX 1650", "GeForce MX450", "T1000 8GB", "T600", "CMP 30HX")


@pytest.mark.parametrize(
    ("device", "capability", "card", "transformers", "vae"),
    [
        ("cpu", None, "", F32, F32),
        ("mps", None, "", F16, F32),
        ("cuda", (8, 6), "NVIDIA GeForce RTX 3060", BF16, BF16),
        ("cuda", (7, 5), "NVIDIA GeForce RTX 2060", F16, F32),
        ("cuda", (7, 5), "Tesla T4", F16, F32),
        ("cuda", (7, 5), "Quadro RTX 4000", F16, F32),
        *(("cuda", (7, 5), f"NVIDIA {name}", F32, F32) for name in BROKEN_FLOAT16),
        ("cuda", (6, 1), "NVIDIA GeForce GTX 1080", F32, F32),
        ("cuda", (11, 0), "gfx1100", BF16, BF16),
        ("cuda", (10, 3), "gfx1030", F16, F32),
    ],
)
def test_precision_by_device_and_part(monkeypatch, device, capability, card, transformers, vae):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(gcnArchName=card, name=card))
    monkeypatch.setattr(torch.version, "hip", card if card.startswith("gfx") else None)
    chosen = {part: dtype_for(part, torch.device(device)) for part in Component}
    assert chosen == {
        Component.DENOISER: transformers,
        Component.GEMMA: transformers,
        Component.VAE: vae,
        Component.CONTROL_NET: transformers,
    }


@pytest.mark.parametrize(("backend", "has_kernels"), [("cuda", True), ("hip", False)])
def test_kernels_run_only_where_triton_compiles_for_cuda(monkeypatch, backend, has_kernels):
    """ZLUDA is a CUDA build of PyTorch, with a Triton for AMD."""
    triton = pytest.importorskip("triton", reason="needs Triton")
    driver = SimpleNamespace(get_current_target=lambda: SimpleNamespace(backend=backend))
    monkeypatch.setattr(triton.runtime, "driver", SimpleNamespace(active=driver))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 8))
    assert (dispatch.kernels_for.__wrapped__(torch.device("cuda")) is not None) == has_kernels


def test_bfloat16_on_a_card_without_it_is_float32(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert dtype_for(Component.VAE, torch.device("cuda"), "bfloat16") == F32


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta", "xla"])
def test_an_absent_device(name):
    with pytest.raises(SanaError, match=f"device '{name}' is not available"):
        choose_device(name)


def test_the_picture_of_a_card_without_bfloat16(tiny, pipeline, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(name="Tesla T4"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    monkeypatch.setattr("sana_core.loading.dtype_for", lambda part, *_: dtype_for(part, torch.device("cuda")))
    old_card = Pipeline.load(tiny / "diffusers", device="cpu")
    assert (old_card._gemma.dtype, old_card._denoiser.dtype, old_card._vae.dtype) == (F16, F16, F32)
    assert psnr(old_card("a cat", width=96, height=64)[0], pipeline("a cat", width=96, height=64)[0]) > 30
