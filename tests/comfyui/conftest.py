import pytest

from benchmarks.server import serve
from support.comfy_base import furnish
from support.listener import listening


@pytest.fixture(scope="session")
def server(comfyui_dir, tiny, tmp_path_factory):
    """Real ComfyUI on the CPU."""
    with serve(comfyui_dir, furnish(tmp_path_factory.mktemp("comfyui"), tiny), ["--cpu"]) as running:
        yield running


@pytest.fixture
def client(server):
    with listening(server) as listener:
        yield listener
