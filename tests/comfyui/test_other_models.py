"""LoRAs, plain Sana and NVIDIA's files, over HTTP."""

import pytest
import torch

from benchmarks.server import set_inputs, workflow
from sana_core import Pipeline
from support.compare import level_gap, psnr
from support.graphs import SAFETENSORS, add, output_of, swap, text_to_image
from support.models import random_lora, tensors_of, write_lora, write_plain

SETTINGS = {"prompt": "a red fox in a snowy forest", "seed": 42, "width": 96, "height": 64}


@pytest.fixture(scope="module")
def loras(server, tiny):
    folder, weights = server.base / "models/loras", tensors_of(tiny / "diffusers/transformer")
    folder.mkdir(exist_ok=True)
    write_lora(folder / "风格 a.SAFETENSORS", random_lora(weights, ["to_q", "to_v", "conv_point"]))
    kohya = {name.replace(".", "_"): pair for name, pair in random_lora(weights, ["to_out.0"], seed=1).items()}
    write_lora(folder / "kohya.safetensors", kohya, "lora_unet_{}.lora_{}.weight", ("down", "up"))
    write_lora(folder / "diffusers.safetensors", random_lora(weights, ["to_q"]))
    return folder


@pytest.fixture(scope="module")
def plain(server, tmp_path_factory):
    """Sana 2K as a .pth with no config beside it, and the folder that it came from."""
    folder = write_plain(tmp_path_factory.mktemp("2k"), qk_norm=None, sample_size=64, interpolation_scale=1.0)
    torch.save({"state_dict": tensors_of(folder)}, server.base / "models/diffusion_models/plain 2K.PTH")
    return folder


def with_loras(graph, *loras, node="SanaSprintLoraLoader"):
    model = output_of(graph, "SanaSprintDenoiserLoader")
    for name, strength in loras:
        model = add(graph, node, model=model, lora_name=name, strength_model=strength)
    graph[output_of(graph, "SanaSprintSampler")[0]]["inputs"]["model"] = model
    return graph


def test_loras_follow_the_model_in_use(server, tiny, loras):
    core, (base,) = Pipeline.load(tiny / "gguf", device="cpu"), server.run(text_to_image())
    one, two = [("风格 a.SAFETENSORS", 0.8)], [("风格 a.SAFETENSORS", 0.8), ("kohya.safetensors", -1.0)]
    for number, chosen in enumerate([one, two, [], one, [("kohya.safetensors", 0.0)]]):
        (picture,) = server.run(with_loras(text_to_image(filename_prefix=f"lora{number}"), *chosen))
        core.use_loras([(loras / name, strength) for name, strength in chosen])
        assert level_gap(picture, core(**SETTINGS)[0]) <= 1
        assert psnr(picture, base) < 40 if chosen in (one, two) else level_gap(picture, base) == 0


def test_the_stock_lora_loader_works_or_names_ours(server, tiny, loras):
    def stock(name, **files):
        return server.run(with_loras(text_to_image(**files), (name, 1.0), node="LoraLoaderModelOnly"))[0]

    with pytest.raises(RuntimeError, match=r"cannot change quantized weights.*Sana Sprint LoRA Loader"):
        stock("kohya.safetensors")
    with pytest.raises(RuntimeError, match=r"found nothing.*Sana Sprint LoRA Loader"):
        stock("diffusers.safetensors", **SAFETENSORS)
    core = Pipeline.load(tiny / "diffusers", loras=[loras / "kohya.safetensors"], device="cpu")
    assert psnr(stock("kohya.safetensors", **SAFETENSORS), core(**SETTINGS)[0]) > 40  # it rounds to bfloat16


def test_the_plain_sana_workflow(server, tiny, plain):
    graph = set_inputs(workflow("plain_sana"), unet_name="plain 2K.PTH", native_size="2048", width=96, height=64)
    graph[graph[output_of(graph, "KSampler")[0]]["inputs"]["negative"][0]]["inputs"]["text"] = "a blurry dog"
    core = Pipeline.load(tiny / "gguf", denoiser=plain, device="cpu")
    assert level_gap(server.run(graph)[0], core(**SETTINGS, negative_prompt="a blurry dog")[0]) <= 1


def test_sprints_samplers_send_plain_sana_to_ksampler(server, plain):
    graph = text_to_image(unet_name="plain 2K.PTH")
    with pytest.raises(RuntimeError, match="not Sprint; use KSampler"):
        server.run(graph)
    schedule = add(graph, "SanaSprintSchedule", steps=2, strength=1.0)
    parts = {"sigmas": schedule, "sampler": [schedule[0], 1], "negative": output_of(graph, "SanaSprintTextEncode")}
    parts |= {"add_noise": True, "noise_seed": 0, "cfg": 1.0}
    with pytest.raises(RuntimeError, match="not Sprint; use KSampler"):
        server.run(swap(graph, "SanaSprintSampler", "SamplerCustom", "model positive latent_image", **parts))
