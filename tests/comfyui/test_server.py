"""The shipped workflows and the stock nodes, over HTTP."""

import json

import pytest
from PIL import Image

from benchmarks.server import ROOT, serve, set_inputs, workflow
from sana_core import Pipeline
from sana_core.cli import main
from sana_core.hub.catalogue import BUNDLED
from support.comfy_base import furnish
from support.compare import level_gap, psnr
from support.graphs import (
    MINI,
    RELEASED,
    SAFETENSORS,
    add,
    mini,
    mini_on_latents,
    on_latents,
    output_of,
    swap,
    text_to_image,
)
from support.listener import listening
from support.models import random_lora, tensors_of, write_lora, write_plain

TILES = {"tile_size": 64, "overlap": 0, "temporal_size": 64, "temporal_overlap": 8}
LITTLE_MEMORY = """
import psutil
memory, swap = psutil.virtual_memory()._replace(available=10**9), psutil.swap_memory()._replace(free=0)
psutil.virtual_memory, psutil.swap_memory = lambda: memory, lambda: swap
NODE_CLASS_MAPPINGS = {}
"""


def at_its_own_size(name):
    return on_latents(name, fit="crop") if name == "image_to_image" else workflow(name)


@pytest.fixture(scope="module")
def core(tiny):
    pipeline = Pipeline.load(tiny / "gguf", device="cpu", dtype="float32")
    settings = {"prompt": "a red fox in a snowy forest", "seed": 42, "width": 96, "height": 64}
    return lambda **changes: pipeline(**settings | changes)[0]


@pytest.mark.parametrize("files", ["gguf", "diffusers"])
@pytest.mark.parametrize("name", ["text_to_image", "image_to_image"])
def test_workflow_matches_the_command_line(server, tiny, tmp_path, name, files):
    graph = set_inputs(at_its_own_size(name), text="a red fox", **(SAFETENSORS if files == "diffusers" else {}))
    flags = ["-i", server.base / "input/example.png", "-W", 192, "-H", 160]
    if name == "text_to_image":
        set_inputs(graph, width=256, height=192)
        flags = ["-W", 256, "-H", 192]
    flags += ["--model", tiny / files, "--device", "cpu", "-p", "a red fox", "-o", tmp_path / "cli.png"]
    assert main(["generate", *map(str, flags)]) == 0
    (picture,) = server.run(graph)
    assert level_gap(picture, Image.open(tmp_path / "cli.png")) <= 1


def test_stock_text_encode_and_decode(server, core):
    graph = swap(text_to_image(), "SanaSprintTextEncode", "CLIPTextEncode", "clip text")
    assert level_gap(server.run(swap(graph, "SanaSprintDecode", "VAEDecode", "vae samples"))[0], core()) <= 1


@pytest.mark.parametrize(
    ("inputs", "instruction"), [({"use_instruction": False}, ""), ({"instruction": "Draw "}, "Draw ")]
)
def test_the_instruction_can_change(server, core, inputs, instruction):
    assert level_gap(server.run(text_to_image(**inputs, device="cpu"))[0], core(instruction=instruction)) <= 1


def test_stock_encode_and_the_tiled_forms(server):
    graph = swap(at_its_own_size("image_to_image"), "SanaSprintEncode", "VAEEncode", "vae pixels")
    (whole,) = server.run(set_inputs(graph, dtype="float32"))
    swap(graph, "VAEEncode", "VAEEncodeTiled", "vae pixels", **TILES)
    (tiled,) = server.run(swap(graph, "SanaSprintDecode", "VAEDecodeTiled", "vae samples", **TILES))
    assert whole.size == (192, 128)
    assert level_gap(tiled, whole) <= 1


def with_flux_guidance(graph, guidance):
    guided = add(graph, "FluxGuidance", conditioning=output_of(graph, "SanaSprintTextEncode"), guidance=guidance)
    return set_inputs(graph, positive=guided), guided


def test_the_samplers_guidance_wins(server, core):
    assert level_gap(server.run(with_flux_guidance(text_to_image(guidance=2.0), 9.0)[0])[0], core(guidance=2.0)) <= 1


def test_sampler_custom_advanced(server, core):
    graph, guided = with_flux_guidance(text_to_image(), 7.0)
    schedule = add(graph, "SanaSprintSchedule", steps=3, strength=1.0)
    guider = add(graph, "BasicGuider", model=output_of(graph, "SanaSprintDenoiserLoader"), conditioning=guided)
    parts = {"noise": add(graph, "RandomNoise", noise_seed=42), "guider": guider, "sigmas": schedule}
    swap(graph, "SanaSprintSampler", "SamplerCustomAdvanced", "latent_image", sampler=[schedule[0], 1], **parts)
    assert level_gap(server.run(graph)[0], core(steps=3, guidance=7.0)) <= 1
    batch = server.run(set_inputs(graph, batch_size=2))
    assert level_gap(batch[0], core(steps=3, guidance=7.0)) <= 1
    last = add(graph, "LatentFromBatch", samples=output_of(graph, "SanaSprintEmptyLatent"), batch_index=1, length=1)
    assert level_gap(server.run(set_inputs(graph, latent_image=last))[0], batch[1]) <= 1


def test_ksampler(server, core):
    def run(steps):
        graph = text_to_image(steps=steps)
        stock = {"cfg": 1.0, "sampler_name": "lcm", "scheduler": "simple", "denoise": 1.0}
        stock["negative"] = output_of(graph, "SanaSprintTextEncode")
        return server.run(
            swap(graph, "SanaSprintSampler", "KSampler", "model positive latent_image seed steps", **stock)
        )

    # Only the first noise is drawn as we draw it.
    assert level_gap(run(1)[0], core(steps=1)) <= 1
    assert run(2)[0].size == (96, 64)


def test_batches_and_batch_index(server, core):
    graph = text_to_image(batch_size=3)
    assert [level_gap(picture, core(seed=42 + at)) <= 1 for at, picture in enumerate(server.run(graph))] == [True] * 3
    last = add(graph, "LatentFromBatch", samples=output_of(graph, "SanaSprintEmptyLatent"), batch_index=2, length=1)
    assert level_gap(server.run(set_inputs(graph, latent_image=last))[0], core(seed=44)) <= 1


def test_a_noise_mask_chooses_what_changes(server):
    def in_float32(**inputs):
        """The sampler scales a kept latent there and back, and int8 can turn its last bit into several levels."""
        return set_inputs(at_its_own_size("image_to_image"), dtype="float32", **inputs)

    def masked(value):
        graph = in_float32()
        mask = add(graph, "SolidMask", value=value, width=64, height=64)
        latent = add(graph, "SetLatentNoiseMask", samples=output_of(graph, "SanaSprintEncode"), mask=mask)
        return server.run(set_inputs(graph, latent_image=latent))[0]

    (kept,), (changed,) = (server.run(in_float32(strength=each)) for each in (0.0, 0.75))
    assert level_gap(masked(0.0), kept) <= 1
    assert level_gap(masked(1.0), changed) <= 1
    assert psnr(kept, changed) < 40


def test_a_workflow_that_release_0_1_0_wrote(server):
    (picture,) = server.run(json.loads((RELEASED / "workflow-api.json").read_bytes()))
    assert level_gap(picture, Image.open(RELEASED / "install_check.png")) <= 1


def test_the_image_to_image_template_scales_to_the_trained_area(server):
    assert server.run(mini_on_latents("image_to_image"))[0].size == (288, 224)


def test_unloading(server, core):
    server.run(text_to_image(seed=1))
    loads = server.log.count("Requested to load")
    server.ask("/free", {"unload_models": True})
    server.run(text_to_image(seed=2))  # the server frees between jobs
    assert level_gap(server.run(text_to_image(text="a cat"))[0], core(prompt="a cat")) <= 1
    assert server.log.count("Requested to load") == loads + 3


def test_the_log_is_clean(server):
    server.run(text_to_image(seed=3))
    signs = ("No VAE weights", "memory leak", "IMPORT FAILED: any name", "PRESTARTUP FAILED")
    assert not [sign for sign in signs if sign in server.log]


# SillyTavern's graph has placeholders, which test_other_programs.py fills.
@pytest.mark.parametrize("name", sorted({path.stem for path in ROOT.glob("workflows/api/*.json")} - {"sillytavern"}))
def test_no_shipped_workflow_gets_a_notice(server, client, tiny, tmp_path, name):
    """On the miniature, at its size, and with a picture and a mask."""
    photo = Image.new("RGBA", (300, 200), (40, 80, 220, 255))
    photo.paste((0, 0, 0, 0), (100, 50, 200, 150))
    photo.save(server.base / "input/photo.png")
    (server.base / "models/loras").mkdir(exist_ok=True)
    write_lora(
        server.base / "models/loras/mini.safetensors", random_lora(tensors_of(BUNDLED / "transformer"), ["to_q"])
    )
    own = MINI | {
        "width": 256,
        "height": 256,
        "image": "photo.png",
        "megapixels": 0.0625,
        "lora_name": "mini.safetensors",
    }
    if name == "plain_sana":
        write_plain(server.base / "models/diffusion_models/small", qk_norm=None, sample_size=8)
        own = {"unet_name": "small/diffusion_pytorch_model.safetensors", "width": 256, "height": 256, "steps": 2}
    graph = workflow(name)
    for inputs in (node["inputs"] for node in graph.values()):
        inputs |= {key: value for key, value in own.items() if not isinstance(inputs.get(key, []), list)}
    assert client.notices(graph) == []


def test_a_batch_whose_pictures_cannot_fit_is_refused_before_decoding(comfyui_dir, tiny, tmp_path):
    base = furnish(tmp_path, tiny)
    (base / "custom_nodes").mkdir(exist_ok=True)
    (base / "custom_nodes/little_memory.py").write_text(LITTLE_MEMORY)
    with serve(comfyui_dir, base, ["--cpu"]) as server, listening(server) as client:
        graph = mini(width=1024, height=1024, batch_size=200)
        job = client.queue(set_inputs(graph, samples=output_of(graph, "SanaSprintEmptyLatent")))
        events = client.until("execution_error", prompt_id=job)
    assert "200 pictures of 1024 x 1024 take 2.5 GB of RAM, and 1.0 GB is free" in events[-1][1]["exception_message"]
    assert "progress" not in dict(events)
