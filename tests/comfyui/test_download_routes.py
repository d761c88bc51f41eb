"""The routes behind the download button, against a stand-in hub. first_run/ has the page."""

import time

import pytest

from benchmarks.server import serve, workflow
from support.browser import PACK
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


def test_the_route_takes_only_a_packages_name(start, hub):
    with start() as server:
        for body in (
            {"package": "../../etc"},
            {"url": "http://127.0.0.1:1/a"},
            {"package": ["mini"]},
            [1],
            {"package": "mini", "folders": 1},
        ):
            with pytest.raises(RuntimeError, match=r"with one of: sprint-0.6b-gguf"):
                server.ask(ROUTE, body)
        assert not hub.requests

        hub.spoilt[GEMMA_FILE] = b"<html>"
        server.ask(ROUTE, {"package": "sprint-0.6b-gguf"})
        assert outcome(server)["text"] == f"what arrived as {GEMMA_FILE} does not have its hash"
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
