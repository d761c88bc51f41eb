"""Weights that stay on the host, in part or whole, draw the same picture."""

import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from sana_core import Pipeline
from sana_core.devices import hardware
from sana_core.devices.hardware import fast_paths
from sana_core.devices.host_memory import PinnedMemory
from sana_core.loading import load_model
from sana_core.runtime import gpu_memory
from sana_core.runtime.gpu_memory import GpuMemory, Residency
from sana_core.runtime.graphs import Graphs
from sana_core.weights.formats import QuantizedWeight
from support.compare import level_gap, psnr
from support.models import random_lora, tensors_of, write_lora

DEVICE = torch.device("cuda", 0)


def draw(model, prompt="a red fox"):
    pipeline = Pipeline(model)
    return pipeline(prompt, image=pipeline(prompt, width=224, height=160)[0])[0]


def runners(model):
    return [model.gemma, model.denoiser, model.vae]


def stored_bytes(runner):
    return sum(unit.device_bytes(None) for unit in runner.units)


@pytest.fixture
def spare(monkeypatch):
    """Sets the bytes that weights may take, beside the room to work in."""

    def set_spare(model, spare_bytes):
        def free_memory(_):
            held = sum(each.placement.resident_bytes for each in runners(model) if each.placement)
            return gpu_memory.WORKING_BYTES + hardware.reserved_bytes(torch.device("cuda")) + spare_bytes - held

        monkeypatch.setattr(gpu_memory, "free_memory", free_memory)
        monkeypatch.setattr(gpu_memory, "_WORTH_A_CHANGE", 0)

    return set_spare


@pytest.mark.parametrize("files", ["diffusers", "gguf"])
@pytest.mark.parametrize("residency", Residency)
@pytest.mark.parametrize("pins", [True, False])
def test_streamed_weights_with_a_lora(tiny, tmp_path, spare, files, residency, pins):
    lora = write_lora(tmp_path / "a.sft", random_lora(tensors_of(tiny / "diffusers/transformer"), ["to_k", "to_q"]))
    model = load_model(tiny / files, loras=[lora])
    spare(model, 2**28)
    expected = draw(model)
    GpuMemory(DEVICE, residency, pinned=PinnedMemory(None if pins else 0)).add(runners(model))
    for number in range(4):
        draw(model, "warm " * (number + 1))
    assert level_gap(draw(model), expected) == 0
    assert model.gemma.placement.is_resident == (residency is Residency.ALL)
    assert model.denoiser.placement.is_resident == (residency is not Residency.NONE)
    assert bool(len(model.gemma.graphs)) == (pins or residency is Residency.ALL)


def test_weights_follow_the_free_memory_and_the_instruction_is_encoded_once(tiny, spare, monkeypatch):
    model = load_model(tiny / "diffusers")
    expected, sizes = draw(model), list(map(stored_bytes, runners(model)))
    monkeypatch.setattr(model.gemma.network, "prefill", None)
    spare(model, -gpu_memory.WORKING_BYTES + gpu_memory.LEAST_WORKING_BYTES)
    model.denoiser.memory.add(runners(model))
    assert [each.placement.resident_bytes for each in runners(model)] == [0, 0, 0]
    assert level_gap(draw(model), expected) == 0
    spare(model, sum(sizes) - sizes[0])
    assert level_gap(draw(model), expected) == 0
    assert model.denoiser.placement.is_resident and 0 < model.gemma.placement.resident_bytes < sizes[0]
    spare(model, sum(sizes))
    assert level_gap(draw(model), expected) == 0
    assert all(each.placement.is_resident for each in runners(model))


def test_running_out_of_memory_makes_weights_give_way(tiny, monkeypatch):
    model = load_model(tiny / "diffusers")
    expected, forward = draw(model), model.denoiser.network.forward

    def cramped(*args):
        if model.denoiser.placement.resident_bytes:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return forward(*args)

    monkeypatch.setattr(model.denoiser.network, "forward", cramped)
    assert level_gap(draw(model), expected) == 0


@pytest.mark.parametrize("kernels", [True, False])
def test_quantized_weights_are_unpacked_where_there_is_room(tiny, spare, monkeypatch, kernels):
    monkeypatch.setattr(fast_paths, "kernels", kernels)
    model = load_model(tiny / "gguf")
    spare(model, 2**28)
    layer, expected = model.gemma.network.blocks[0].mlp.up_proj, draw(model)
    assert not isinstance(layer.matrix, QuantizedWeight)
    spare(model, sum(map(stored_bytes, runners(model))))
    model.denoiser.memory.add(runners(model))
    assert isinstance(layer.matrix, QuantizedWeight)
    assert psnr(draw(model), expected) > 40


def test_a_network_whose_file_was_overwritten_is_never_read_again(tiny, tmp_path, spare):
    model = load_model(shutil.copytree(tiny / "gguf", tmp_path / "model"), mmap=True)
    (tmp_path / "model/gemma-2-2b-it-q4_k_m.gguf").write_bytes(b"")
    spare(model, 2**28)
    model.denoiser.memory.add([model.denoiser])
    assert model.gemma.placement is None


def test_the_host_holds_a_streamed_weight_once(tiny):
    model = load_model(tiny / "gguf", offload=True)
    expected = draw(model)
    addresses = [weight.data.data_ptr() for unit in model.gemma.placement.units for weight in unit.on_host]
    model.denoiser.memory.add(runners(model))
    on_host = [weight.data for unit in model.gemma.placement.units for weight in unit.on_host]
    assert all(each.is_pinned() for each in on_host)
    assert [each.data_ptr() for each in on_host] == addresses
    assert psnr(draw(model), expected) > 60


def test_threads_with_their_own_loras_share_the_gpu(tiny, tmp_path):
    tensors, pipeline = tensors_of(tiny / "diffusers/transformer"), Pipeline.load(tiny / "gguf")
    loras = [write_lora(tmp_path / f"{seed}.sft", random_lora(tensors, ["conv_point"], seed=seed)) for seed in (1, 2)]

    def pictures(lora):
        pipeline.use_loras([(lora, 8)])
        return [pipeline(f"fox {number}", width=96, height=64)[0] for number in range(12)]

    expected = list(map(pictures, loras))
    with ThreadPoolExecutor(2) as threads:
        for ours, alone in zip(threads.map(pictures, loras), expected, strict=True):
            assert min(map(psnr, ours, alone)) > 45
    assert psnr(expected[0][0], expected[1][0]) < 40


def test_loading_frees_a_model_that_was_dropped(tiny):
    model = load_model(tiny / "diffusers")
    for number in range(6):
        draw(model, f"fox {number}")
    dropped = weakref.ref(model.denoiser)
    del model
    load_model(tiny / "diffusers")
    assert dropped() is None


def test_garbage_with_graphs_does_not_spoil_a_capture():
    x, graphs = torch.ones(8, device=DEVICE), Graphs("new", patience=1)
    held = [Graphs("old", patience=1)]
    held[0].run(torch.sin, [x])

    def dropping_the_old(x):
        if torch.cuda.is_current_stream_capturing():
            cycle = [held.pop()]
            cycle.append(cycle)
            del cycle
            held.extend([] for _ in range(500_000))  # enough for a full collection
        return x * 2

    graphs.run(dropping_the_old, [x])
    assert len(graphs) == 1
