"""A server with the pack is, until a Sana node runs, as one without it."""

import shutil

import pytest

from benchmarks.server import ROOT, serve
from support.comfy_base import furnish
from support.graphs import MINI, mini

STOCK_GRAPH = {
    "1": {"class_type": "EmptyImage", "inputs": {"width": 64, "height": 64, "batch_size": 1, "color": 0}},
    "2": {"class_type": "SaveImage", "inputs": {"images": ["1", 0], "filename_prefix": "stock"}},
    # Nothing needs these loaders, so ComfyUI does not open their files.
    "3": {"class_type": "UNETLoader", "inputs": {"unet_name": MINI["unet_name"], "weight_dtype": "default"}},
    "4": {"class_type": "VAELoader", "inputs": {"vae_name": MINI["vae_name"]}},
}


@pytest.fixture
def base(tiny, tmp_path):
    furnish(tmp_path, tiny)
    shutil.copytree(ROOT / "tests/support/witness", tmp_path / "custom_nodes/witness")
    shutil.copy(next(tiny.glob("diffusers/vae/*.safetensors")), tmp_path / "models/vae")
    return tmp_path


def after_a_stock_job(server):
    has_our_nodes = "SanaSprintSampler" in server.ask("/object_info")
    assert len(server.run(STOCK_GRAPH)) == 1
    return has_our_nodes, server.ask("/witness")


def test_loading_the_pack_and_a_stock_job_change_nothing(comfyui_dir, base):
    without_us = ["--cpu", "--disable-all-custom-nodes", "--whitelist-custom-nodes", "witness"]
    with serve(comfyui_dir, base, without_us) as server:
        has_our_nodes, alone = after_a_stock_job(server)
    assert (has_our_nodes, alone["opened"]) == (False, [])
    with serve(comfyui_dir, base, ["--cpu"]) as server:
        assert after_a_stock_job(server) == (True, alone)
        server.run(mini())
        at_work = server.ask("/witness")
    assert at_work["opened"] and at_work["threads"] != alone["threads"], "the witness is blind"
    for key in ("frozen", "folder keys", "log filters", "replaced queue methods"):
        assert at_work[key] == alone[key]
