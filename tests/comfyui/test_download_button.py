"""From an empty ComfyUI to a picture without leaving the page, against a stand-in hub."""

import threading
import time

import pytest
from PIL import Image

from benchmarks.server import serve, workflow
from sana_core import Pipeline
from support.browser import PACK, find_chromium, frontend_of
from support.compare import level_gap
from support.graphs import shown
from support.hub import GEMMA_FILE, copy_pack, default_package, stand_in_hub

ROUTE = "/sana_sprint/download"


@pytest.fixture
def hub(tiny):
    with stand_in_hub(default_package(tiny)) as running:
        yield running


@pytest.fixture
def start(comfyui_dir, hub, tmp_path, monkeypatch):
    for name, value in hub.environment(tmp_path / "hf").items():
        monkeypatch.setenv(name, value)
    copy_pack(tmp_path / "custom_nodes" / PACK, hub.repositories)
    return lambda **settings: serve(comfyui_dir, tmp_path, ["--cpu"], pack_name=PACK, **settings)


def outcome(server):
    for _ in range(300):
        if (status := server.ask(ROUTE))["state"] != "running":
            return status
        time.sleep(0.1)
    raise TimeoutError(status)


def test_open_press_run(start, hub, tiny):
    chromium = find_chromium()
    with start(frontend=True) as server, frontend_of(server, chromium) as ui:
        ui.open()
        ui.open_template("text_to_image")
        panel = ui.page.get_by_label("Sana Sprint downloads")
        download = panel.get_by_role("button", name="Download sprint-0.6b-gguf")
        download.wait_for()
        ui.photograph("the offer")
        size = sum(len(data) for files in hub.repositories.values() for data in files.values())
        assert all(words in panel.inner_text() for words in (f"({size // 10**6 + 1} MB)", "Apache-2.0", "Gemma Terms"))

        panel.get_by_role("button", name="Close").click()
        ui.close_dialogs()
        ui.command("Comfy.QueuePrompt")  # the refusal brings the offer back
        download.wait_for()
        assert not hub.requests

        hub.gates[GEMMA_FILE] = gate = threading.Event()
        download.click()
        panel.get_by_text(f"Downloading {GEMMA_FILE}").wait_for()
        assert 0 < panel.get_by_role("progressbar").evaluate("bar => bar.position") < 1
        ui.photograph("the download")
        with ui.page.expect_response(lambda reply: reply.request.method == "DELETE"):
            panel.get_by_role("button", name="Cancel").click()
        panel.get_by_text("was stopped").wait_for()
        gate.set()
        assert not list(server.base.glob("models/*/*.gguf"))

        download.click()
        panel.get_by_text("The files are in place").wait_for()
        ui.close_dialogs()
        ui.set_widgets(width=256, height=256)
        pipeline = Pipeline.load(tiny / "gguf", device="cpu")
        (expected,) = pipeline(
            "a red fox in a snowy forest", seed=ui.export()["6"]["inputs"]["seed"], width=256, height=256
        )
        assert level_gap(Image.open(ui.run()), expected) <= 1

        ui.open_template("install_check")
        panel.get_by_role("button", name="Install mini").click()
        panel.get_by_text("The files are in place").wait_for()
        ui.close_dialogs()
        assert shown(Image.open(ui.run())) == ("red", "circle", "blue")
        ui.photograph("the picture")


def test_the_route_takes_only_a_packages_name(start, hub):
    with start() as server:
        for body in ({"package": "../../etc"}, {"url": "http://127.0.0.1:1/a"}, {"package": ["mini"]}, [1]):
            with pytest.raises(RuntimeError, match=r"with one of: sprint-0.6b-gguf"):
                server.ask(ROUTE, body)
        assert not hub.requests

        hub.spoilt[GEMMA_FILE] = b"<html>"
        server.ask(ROUTE, {"package": "sprint-0.6b-gguf"})
        assert "cannot download" in outcome(server)["text"]
        hub.spoilt.clear()
        del hub.repositories[list(hub.repositories)[-1]]
        server.ask(ROUTE, {"package": "sprint-0.6b-gguf"})
        assert "Gemma's own vocabulary takes its place" in outcome(server)["notices"][0]
        graph = workflow("text_to_image")
        graph["5"]["inputs"] |= {"width": 64, "height": 64}
        assert server.run(graph)[0].size == (64, 64)


def test_a_shared_server_can_turn_it_off(start, hub, monkeypatch):
    monkeypatch.setenv("SANA_DOWNLOADS", "0")
    with start() as server:
        assert server.ask("/sana_sprint/packages")["enabled"] is False
        with pytest.raises(RuntimeError, match="turned off"):
            server.ask(ROUTE, {"package": "sprint-0.6b-gguf"})
    assert not hub.requests
