"""Live frames over the socket of a real ComfyUI."""

import asyncio
import io
import json
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks.server import ROOT, node_id, set_inputs, workflow
from sana_core import Pipeline
from sana_core.hub.catalogue import BUNDLED, BUNDLED_TAESANA
from sana_core.pictures import writing
from support.compare import level_gap
from support.graphs import MINI, add, asking, mini, output_of, shown
from support.live_client import data_url, live_client
from support.models import random_lora, tensors_of, write_lora
from tools.training.judge import COLOURS

LIVE = "SanaSprintLive"


def graph(**inputs):
    return set_inputs(workflow("live_miniature"), **inputs)


def sketch():
    pad = Image.new("RGBA", (300, 200))
    ImageDraw.Draw(pad).ellipse((110, 50, 210, 150), COLOURS["green"])
    return pad


def as_a_frame(picture):
    return Image.open(io.BytesIO(writing.encode(np.asarray(picture), "jpg", {}, 90)))


def wait_until_idle(server):
    deadline = time.monotonic() + 30
    while server.ask("/prompt")["exec_info"]["queue_remaining"]:
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def live(server):
    with live_client(server) as client:
        yield client
    wait_until_idle(server)


@pytest.mark.parametrize("vae", [BUNDLED_TAESANA, BUNDLED / "vae"])
def test_a_frame_a_run_and_python_give_one_picture(server, live, vae):
    inputs = {"prompt": "a (green:1.2) square", "negative_prompt": "black", "seed": 5, "steps": 4, "strength": 0.6}
    workflow = graph(sketch=data_url(sketch()), width=256, height=192, **inputs)
    if vae != BUNDLED_TAESANA:
        set_inputs(workflow, vae_name=MINI["vae_name"])
    (run,) = server.run(workflow)
    assert level_gap(live.draw(workflow), as_a_frame(run)) == 0
    (expected,) = Pipeline.load(BUNDLED, vae=vae, device="cpu")(image=sketch(), width=256, height=192, **inputs)
    assert level_gap(run, expected) <= 1


def test_its_latent_feeds_the_other_autoencoder(server):
    workflow = graph()
    vae = add(workflow, "SanaSprintVAELoader", vae_name=MINI["vae_name"])
    set_inputs(workflow, images=add(workflow, "SanaSprintDecode", vae=vae, samples=output_of(workflow, LIVE, 1)))
    assert level_gap(server.run(workflow)[0], server.run(mini(text=asking("red", "circle", "white")))[0]) == 0


def test_an_empty_pad_is_text_to_image_and_the_noise_is_held(live):
    first = live.draw(graph())
    assert level_gap(live.draw(sketch=data_url(sketch())), first) > 50
    assert level_gap(live.draw(strength=1), first) == 0
    assert level_gap(live.draw(strength=0.3, sketch=data_url(Image.new("RGBA", (64, 64)))), first) == 0
    assert live.notices == []


def test_a_lora_and_a_linked_prompt_apply(server, live):
    (server.base / "models/loras").mkdir(exist_ok=True)
    write_lora(
        server.base / "models/loras/live.safetensors", random_lora(tensors_of(BUNDLED / "transformer"), ["to_q"])
    )
    workflow = graph()
    plain, inputs = live.draw(workflow), workflow[node_id(workflow, LIVE)]["inputs"]
    lora = {"lora_name": "live.safetensors", "strength_model": 1}
    inputs["model"] = add(workflow, "SanaSprintLoraLoader", model=inputs["model"], **lora)
    assert level_gap(live.draw(workflow), plain) > 0
    workflow = graph()
    set_inputs(workflow, prompt=add(workflow, "PrimitiveString", value=asking("blue", "square", "black")))
    assert shown(live.draw(workflow, prompt="a red circle")) == ("blue", "square", "black")


def test_a_linked_sketch_is_not_answered_from_the_cache(server, live):
    workflow = graph()
    set_inputs(workflow, sketch=add(workflow, "PrimitiveString", value=data_url(sketch())))
    first = live.draw(workflow)
    wait_until_idle(server)
    assert level_gap(live.draw(), first) == 0


def test_the_newest_input_wins(live):
    live.draw(graph())
    for seed in range(300):
        live.send(seed=seed)
    live.send(prompt=asking("yellow", "triangle", "blue"))
    answers = [live.receive()]
    while answers[-1][0] != live.last_id:
        answers.append(live.receive())
    numbers = [number for number, _ in answers]
    assert numbers == sorted(set(numbers))
    assert len(numbers) < 100
    assert shown(answers[-1][1]) == ("yellow", "triangle", "blue")
    with pytest.raises(asyncio.TimeoutError):
        live.receive(timeout=0.5)


def test_frames_leave_nothing_and_reach_no_one_else(server, client, live):
    def files():
        return sorted(path for name in ("input", "output", "temp") for path in (server.base / name).rglob("*"))

    def is_live(entry):  # The last test's job may still be on its way out.
        return any("job" in node["inputs"] for node in entry["prompt"][2].values())

    files_before, jobs_before = files(), {job for job, entry in server.ask("/history").items() if not is_live(entry)}
    live.draw(graph(prompt="a secret", sketch=data_url(sketch())))
    assert b"secret" not in server.fetch("/queue") and b"base64" not in server.fetch("/queue")
    for seed in range(5):
        live.draw(seed=seed)
    wait_until_idle(server)
    deadline = time.monotonic() + 30
    while server.ask("/history").keys() != jobs_before:  # A job shows there for a moment after it ends.
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert files() == files_before
    assert {kind for kind, _ in client.events.queue} == {"status"}


def test_frames_and_other_jobs_take_turns(server, live):
    live.draw(graph())
    jobs = [server.queue(mini(seed=1000 + number, batch_size=4)) for number in range(8)]
    finished_at_each_frame = []
    while not finished_at_each_frame or finished_at_each_frame[-1] < len(jobs):
        live.draw(seed=len(finished_at_each_frame))
        finished_at_each_frame.append(len(server.ask("/history").keys() & jobs))
        assert len(finished_at_each_frame) <= 2 * len(jobs)
    assert len(set(finished_at_each_frame)) >= len(jobs) // 2


def test_two_clients_each_get_their_own_frames(server, live):
    with live_client(server) as other:
        live.draw(graph(prompt=asking("red", "square", "blue")))
        other.draw(graph(prompt=asking("green", "circle", "black")))
        for seed in range(3):
            live.send(seed=seed)
            other.send(seed=seed)
            assert shown(live.receive()[1]) == ("red", "square", "blue")
            assert shown(other.receive()[1]) == ("green", "circle", "black")


def test_a_frame_that_is_cleared_or_abandoned_leaves_the_queue(server, live):
    def wait_for_pending(count):
        deadline = time.monotonic() + 10
        while len(server.ask("/queue")["queue_pending"]) != count:
            assert time.monotonic() < deadline

    server.queue(mini(batch_size=2000))
    wait_for_pending(0)
    with live_client(server) as leaving:
        leaving.send(graph())
        wait_for_pending(1)
    wait_for_pending(0)
    live.send(graph())
    wait_for_pending(1)
    server.ask("/queue", {"clear": True})
    assert "was cancelled" in live.receive()[1]
    server.ask("/interrupt", {})
    assert shown(live.draw(seed=1)) == ("red", "circle", "white")


def test_it_goes_on_after_an_interrupt_and_after_its_models_are_freed(server, live):
    first = live.draw(graph())
    for route, body in (("/interrupt", {}), ("/free", {"free_memory": True})):
        server.ask(route, body)
        wait_until_idle(server)
        assert level_gap(live.draw(), first) == 0


def test_a_file_that_is_overwritten_between_frames(server, live):
    file = server.base / "models/diffusion_models/changing.safetensors"
    shutil.copy(file.with_name(MINI["unet_name"]), file)
    first = live.draw(graph(unet_name=file.name))
    file.write_text("<html>")
    time.sleep(0.1)
    assert "HTML page" in live.draw(seed=1)
    shutil.copy(file.with_name(MINI["unet_name"]), file)
    assert level_gap(live.draw(seed=42), first) == 0


def test_errors_name_their_cause_and_the_stream_goes_on(live):
    assert live.draw(graph(vae_name="absent.gguf")).startswith("absent.gguf: is not in models/vae")
    assert "is not a multiple of 32" in live.draw(graph(width=100))
    assert "from 32 to 2048" in live.draw(width=4096)
    assert "neither in the input folder" in live.draw(width=256, sketch=str(ROOT / "icon.png"))
    live.send_text("{")
    assert "must be JSON" in live.receive()[1]
    unplugged = graph()
    del unplugged[node_id(unplugged, LIVE)]["inputs"]["clip"]
    live.send(unplugged)
    assert "connect clip" in live.receive()[1]
    live.send(seed=1)
    assert "must have a" in live.receive()[1]  # and is not drawn with the graph before
    assert isinstance(live.draw(graph(clip=["99", 0])), str)
    assert shown(live.draw(graph())) == ("red", "circle", "white")


def test_a_notice_comes_once(live):
    live.draw(graph(prompt="a circle <lora:x:1>"))
    live.draw(graph(prompt="a square <lora:x:1>"))
    assert ["is read as text" in text for text in live.notices] == [True]


def test_the_limits_of_size_and_clients(server, live):
    with ExitStack() as stack:
        *_, last = (stack.enter_context(live_client(server)) for _ in range(16))
        assert "16 live clients" in last.receive()[1]
    with pytest.raises((AssertionError, ConnectionError)):
        live.draw(graph(), sketch="x" * 10 * 2**20)
    with live_client(server) as another:
        assert another.draw(graph()).size == (256, 256)


def test_the_headless_example(server, tmp_path):
    sketch().save(tmp_path / "sketch.png")
    command = [sys.executable, ROOT / "headless/live.py", ROOT / "workflows/api/live_miniature.json"]
    command += [asking("green", "circle", "white"), "--sketch", "sketch.png", "--server", f"127.0.0.1:{server.port}"]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert lines[-1].endswith("frame_007.jpg")
    assert shown(Image.open(tmp_path / lines[-1])) == ("green", "circle", "white")


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
def test_an_inline_sketch_draws_as_its_file_does_and_stays_out_of_the_picture(server, client, suffix):
    sketch = Image.effect_noise((64, 64), 50)
    sketch.save(server.base / "input/sketch.png")
    graph = set_inputs(workflow("live_miniature"), sketch=data_url(sketch), format=suffix)
    notes = {"workflow": {"nodes": [{"type": "SanaSprintLive", "widgets_values": [data_url(sketch)]}]}}
    (inline,), _ = client.run(graph, extra_data={"extra_pnginfo": notes})
    recorded = str([inline.info, dict(inline.getexif())])
    assert "base64" not in recorded
    assert ("widgets_values" in recorded) == (suffix != "jpg")  # A JPEG keeps no workflow.
    assert level_gap(server.run(set_inputs(graph, sketch="sketch.png"))[0], inline) == 0
    Image.new("RGB", (64, 64), "green").save(server.base / "input/sketch.png")
    assert level_gap(server.run(graph)[0], inline) > 1
    if suffix == "png":
        assert "the sketch is missing" in client.outcome(json.loads(inline.info["prompt"])).error
