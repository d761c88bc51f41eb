"""The adapters inside real ComfyUI, in this process."""

from unittest.mock import MagicMock

import pytest
import torch

import support.comfy_path  # noqa: F401
from sana_pack.sana_core import SanaError
from sana_pack.sana_core.sampling import schedule
from sana_pack.sana_core.sampling.noise import Seed, seeds_for
from support.graphs import sample
from support.models import random_lora, tensors_of, write_lora

SIGMAS = schedule.flow_sigmas(schedule.angles(2))
TEXT = [[torch.ones(1, 5, 256), {}]]
EMPTY = {"samples": torch.zeros(1, 32, 2, 2)}


@pytest.fixture
def model(comfyui_dir, tiny):
    from sana_pack.nodes.adapters.model import load_model

    return load_model(tiny / "gguf", "float32")


def test_ksamplers_simple_schedule_is_sprints(model):
    import comfy.samplers

    sigmas = comfy.samplers.calculate_sigmas(model.get_model_object("model_sampling"), "simple", 2)
    assert sigmas.tolist() == pytest.approx(SIGMAS, abs=1e-5)


def test_the_schedule_node_gives_flow_sigmas(comfyui_dir):
    from sana_pack.nodes.sampling import SanaSprintSchedule

    assert SanaSprintSchedule.execute(2, 1.0).args[0].tolist() == pytest.approx([1, 0.78271, 0], abs=1e-5)


def test_a_cpu_takes_a_network_whole_and_unloading_clears_its_caches(model):
    cpu = torch.device("cpu")
    model.partially_load(cpu, 1)
    assert model.loaded_size() == model.model_size()
    assert model.partially_unload(cpu, 1) == 0
    model.runner.device_cache["anything"] = torch.ones(1)
    model.detach()
    assert not model.runner.device_cache


def test_a_weight_patch_takes_effect_and_comes_off(model):
    base, patched = sample(model, TEXT, EMPTY, SIGMAS, [Seed(0)]), model.clone()
    patched.add_patches({"diffusion_model.transformer_blocks.0.ff.conv_depth.weight": (torch.ones(320, 1, 3, 3),)})
    assert not torch.allclose(sample(patched, TEXT, EMPTY, SIGMAS, [Seed(0)]), base)
    assert torch.equal(sample(model, TEXT, EMPTY, SIGMAS, [Seed(0)]), base)


def test_another_models_conditioning(model):
    with pytest.raises(SanaError, match="conditioning is from another model"):
        sample(model, [[torch.ones(1, 77, 768), {}]], EMPTY, SIGMAS, [Seed(0)])


def test_a_non_finite_latent_is_an_error(model):
    with pytest.raises(SanaError, match="denoiser gave non-finite"):
        sample(model, [[torch.full((1, 5, 256), torch.nan), {}]], EMPTY, SIGMAS, [Seed(0)])


def test_progress_and_cancel(model, monkeypatch):
    import comfy.model_management as management
    import comfy.utils

    seen, expected = [], sample(model, TEXT, EMPTY, SIGMAS, [Seed(0)])
    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", lambda done, total, *_, **__: seen.append((done, total)))
    management.interrupt_current_processing(True)
    with pytest.raises(management.InterruptProcessingException):
        sample(model, TEXT, EMPTY, SIGMAS, [Seed(0)])
    assert torch.equal(sample(model, TEXT, EMPTY, SIGMAS, [Seed(0)]), expected)
    assert seen == [(1, 2), (2, 2)]


def test_the_vae_takes_tiny_pictures_and_refuses_other_latents(comfyui_dir, tiny):
    from sana_pack.nodes.adapters.vae import load_vae

    vae = load_vae(tiny / "gguf", "auto")
    assert vae.encode(torch.rand(1, 16, 16, 4)).shape == (1, 32, 1, 1)
    with pytest.raises(SanaError, match="latent is from another model"):
        vae.decode(torch.rand(1, 4, 8, 8))


def test_a_loras_memory_is_counted_and_its_base_is_untouched(model, tiny, tmp_path):
    from sana_pack.nodes.adapters.lora import with_lora

    def adapter_bytes():
        return model.runner.loras.current.nbytes

    file = write_lora(tmp_path / "a.sft", random_lora(tensors_of(tiny / "diffusers/transformer"), ["to_k"]))
    base, adapted = sample(model, TEXT, EMPTY, SIGMAS, [Seed(0)]), with_lora(model, file, 1.0)
    changed = sample(adapted.clone(), TEXT, EMPTY, SIGMAS, [Seed(0)])
    held = adapter_bytes()
    assert adapted.clone().model_size() - model.model_size() == held > 0
    assert not torch.equal(changed, base)
    assert torch.equal(sample(model, TEXT, EMPTY, SIGMAS, [Seed(0)]), base)
    assert adapter_bytes() == 0
    adapted.detach()
    assert torch.equal(sample(adapted, TEXT, EMPTY, SIGMAS, [Seed(0)]), changed)


def test_a_soft_mask_does_not_weaken_the_noise(model, monkeypatch):
    seen = []

    def denoise(denoiser, noisy, level, *_):
        seen.append((noisy.std() / level).item())
        return torch.zeros_like(noisy)

    monkeypatch.setattr("sana_pack.sana_core.sampling.denoising.denoise", denoise)
    sample(
        model, TEXT, {"samples": torch.zeros(1, 32, 16, 16), "noise_mask": torch.full((8, 8), 0.5)}, SIGMAS, [Seed(0)]
    )
    assert seen == pytest.approx([1, 1], abs=0.03)


def test_cancelling_gemma_leaves_it_sound(comfyui_dir, tiny):
    import comfy.model_management as management

    from sana_pack.nodes.adapters.clip import load_clip

    cancelled, fresh = (load_clip(tiny / "gguf", "auto", on_cpu=True) for _ in range(2))
    management.interrupt_current_processing(True)
    with pytest.raises(management.InterruptProcessingException):
        cancelled.encode("a fox")
    assert torch.equal(cancelled.encode("a fox"), fresh.encode("a fox"))


def test_editing_a_conditioning_leaves_the_cached_prompt_alone(comfyui_dir, tiny):
    from sana_pack.nodes.adapters.clip import load_clip

    clip = load_clip(tiny / "gguf", "auto", on_cpu=True)
    with torch.inference_mode():
        expected = clip.encode("a fox").clone()
        clip.encode("a fox").zero_()
        assert torch.equal(clip.encode("a fox"), expected)


def wrapped(model, calls):
    """A third party's patch, which needs ComfyUI's loop."""
    clone = model.clone()
    clone.set_model_unet_function_wrapper(lambda run, x: calls.append(1) or run(x["input"], x["timestep"], **x["c"]))
    return clone


@pytest.mark.parametrize("masked", [False, True])
def test_a_patched_model_takes_comfyuis_loop_to_the_same_latents(model, monkeypatch, masked):
    import comfy.sample

    generator, calls = torch.Generator().manual_seed(0), []
    latent = {"samples": torch.randn(3, 32, 2, 2, generator=generator)}
    latent |= {"noise_mask": torch.rand(3, 64, 64, generator=generator) ** 999} if masked else {}
    job = (TEXT, latent, schedule.flow_sigmas(schedule.angles(4, 0.9)), seeds_for(3, range(3)))
    monkeypatch.setattr("sana_pack.sana_core.sampling.denoising.pictures_at_once", lambda *_: 2)
    through_the_loop = sample(wrapped(model, calls), *job)
    monkeypatch.delattr(comfy.sample, "sample_custom")
    torch.testing.assert_close(sample(model, *job), through_the_loop, atol=1e-4, rtol=1e-4)
    assert len(calls) == 8


def test_differential_diffusion_still_changes_the_mask(model):
    latent = {"samples": torch.ones(1, 32, 2, 2), "noise_mask": torch.ones(8, 8)}
    patched = model.clone()
    patched.set_model_denoise_mask_function(lambda sigma, mask, extra_options: mask * 0)
    torch.testing.assert_close(sample(patched, TEXT, latent, SIGMAS, [Seed(0)]), latent["samples"])


def test_each_picture_gets_its_own_conditioning_mask_in_any_batch(model, monkeypatch):
    texts, chosen = torch.randn(2, 1, 5, 256, generator=torch.Generator().manual_seed(0)), [0, 0, 1, 0]
    second = torch.tensor(chosen).float().view(4, 1, 1).expand(4, 64, 64)
    positive = [[texts[0], {"mask": 1 - second}], [texts[1], {"mask": second}]]
    monkeypatch.setattr("sana_pack.sana_core.sampling.denoising.pictures_at_once", lambda *_: 2)
    together = sample(model, positive, {"samples": torch.zeros(4, 32, 2, 2)}, SIGMAS, seeds_for(0, range(4)))
    for seed, number in enumerate(chosen):
        alone = sample(model, [[texts[number], {}]], EMPTY, SIGMAS, [Seed(seed)])
        torch.testing.assert_close(together[seed], alone[0], atol=1e-4, rtol=1e-4)


def test_clones_keep_their_class(comfyui_dir, tiny):
    from sana_pack.nodes.adapters.clip import load_clip
    from sana_pack.nodes.adapters.vae import load_vae

    clip, vae = load_clip(tiny / "gguf", "auto", on_cpu=True), load_vae(tiny / "gguf", "auto")
    for original, use in ((clip, lambda each: each.encode("a fox")), (vae, lambda each: each.decode(EMPTY["samples"]))):
        clone = original.clone().clone()
        assert type(clone) is type(original) and clone.patcher is not original.patcher
        assert torch.equal(use(clone), use(original))


@pytest.mark.parametrize(
    ("flag", "changed"),
    [("fp32_unet", [0, 3]), ("fp32_text_enc", [1]), ("fp32_vae", [2]), ("force_fp32", [0, 1, 2, 3])],
)
def test_comfyuis_precision_flags(comfyui_dir, monkeypatch, flag, changed):
    from comfy.cli_args import args

    from sana_pack.nodes.adapters import patcher
    from sana_pack.sana_core.runtime.components import Component

    def asked_for(dtype):
        for component in Component:
            patcher.build_runner(None, component, torch.device("cuda"), dtype)
            yield patcher.build.call_args.args[3]

    monkeypatch.setattr(patcher, "build", MagicMock())
    monkeypatch.setattr(args, flag, True)
    assert list(asked_for("auto")) == ["float32" if place in changed else "auto" for place in range(4)]
    assert set(asked_for("float16")) == {"float16"}


def test_a_file_in_the_wrong_loader_names_the_right_one(comfyui_dir, tiny):
    from sana_pack.nodes.adapters.model import load_model

    with pytest.raises(SanaError, match=r"load it as a DC-AE, with the Sana Sprint VAE Loader$"):
        load_model(tiny / "gguf/dc-ae-f16.gguf", "auto")
