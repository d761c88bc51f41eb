import shutil

import pytest

from benchmarks.server import ROOT, serve
from support.browser import find_chromium, frontend_of
from support.comfy_base import furnish
from support.listener import listening
from support.live_page import LivePage, serve_miniature


@pytest.fixture(scope="session")
def server(comfyui_dir, tiny, tmp_path_factory):
    """Real ComfyUI on the CPU."""
    base = furnish(tmp_path_factory.mktemp("comfyui"), tiny)
    shutil.copytree(ROOT / "tests/support/other_packs", base / "custom_nodes/other_packs")
    shutil.copy(ROOT / "tests/support/folder_spy.py", base / "custom_nodes")
    with serve(comfyui_dir, base, ["--cpu"]) as running:
        yield running


@pytest.fixture
def client(server):
    with listening(server) as listener:
        yield listener


@pytest.fixture(scope="module")
def live_browser(comfyui_dir, tmp_path_factory):
    chromium = find_chromium()
    with serve_miniature(comfyui_dir, tmp_path_factory.mktemp("live")) as server, frontend_of(server, chromium) as ui:
        yield ui


@pytest.fixture(scope="module", params=["canvas", "nodes 2"])
def renderer(live_browser, request):
    live_browser.open(nodes_2=request.param == "nodes 2")
    return request.param


@pytest.fixture
def live(live_browser, renderer, request):
    """The miniature's Live template, newly opened."""
    live_browser.errors.clear()
    live_browser.server.ask("/history", {"clear": True})
    page = LivePage(live_browser)
    page.load()
    yield page
    live_browser.photograph(request.node.name)
    assert live_browser.our_errors() == []
