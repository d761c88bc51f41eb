import shutil

import pytest

from benchmarks.server import ROOT, serve
from support.comfy_base import furnish
from support.listener import listening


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
