"""Sana Sprint Save beside the stock Save Image."""

import io
import json
import shutil

import pytest
from PIL import Image

from benchmarks.server import serve
from support.comfy_base import furnish
from support.compare import level_gap
from support.graphs import add, mini, output_of, shown
from support.listener import listening

EXTRAS = {"extra_data": {"extra_pnginfo": {"workflow": {"nodes": ["雪"]}}}}


def saving(node, prefix, colour=0x336699, count=1, **inputs):
    graph = {
        "1": {"class_type": "EmptyImage", "inputs": {"width": 37, "height": 21, "batch_size": count, "color": colour}}
    }
    add(graph, node, images=["1", 0], filename_prefix=prefix, **inputs)
    return graph


def saved(server, graph):
    """The files' names under the output folder, and their pictures."""
    entry = server.wait(server.queue(graph, **EXTRAS))
    pictures = server.pictures(entry)
    return [f"{file['subfolder']}/{file['filename']}" for file in entry["outputs"]["2"]["images"]], pictures


@pytest.mark.parametrize("prefix", ["plain", "a b/图 %width%x%height%", "n%batch_num%", "x/../100%s {0}", "%year%/a"])
def test_the_names_and_notes_are_the_stock_nodes(server, prefix):
    stock_names, stock = saved(server, saving("SaveImage", f"stock/{prefix}", count=2))
    graph = saving("SanaSprintSave", f"ours/{prefix}", count=2)
    names, ours = saved(server, graph)
    assert names == [name.replace("stock", "ours") for name in stock_names]
    assert level_gap(ours[1], stock[1]) == 0
    assert ours[0].info.keys() == stock[0].info.keys()
    assert ours[0].info["workflow"] == stock[0].info["workflow"]
    assert json.loads(ours[0].info["prompt"]) == graph


def test_both_nodes_count_on_from_each_other(server):
    nodes = ["SanaSprintSave", "SaveImage", "SanaSprintSave"]
    names = [saved(server, saving(node, "count", colour))[0] for colour, node in enumerate(nodes)]
    assert names == [[f"/count_0000{number}_.png"] for number in (1, 2, 3)]


def test_the_counter_follows_what_others_do_to_the_folder(server):
    def next_name(colour):
        return saved(server, saving("SanaSprintSave", "follow/a", colour))[0][0]

    assert [next_name(1), next_name(2)] == ["follow/a_00001_.png", "follow/a_00002_.png"]
    (server.base / "output/follow/a_00040_.png").touch()
    assert next_name(3) == "follow/a_00041_.png"
    shutil.rmtree(server.base / "output/follow")
    assert next_name(4) == "follow/a_00001_.png"


def test_saving_under_one_prefix_does_not_hide_a_change_from_another(server):
    def next_name(stem, colour):
        return saved(server, saving("SanaSprintSave", f"two/{stem}", colour))[0][0]

    assert [next_name("a", 1), next_name("b", 2)] == ["two/a_00001_.png", "two/b_00001_.png"]
    (server.base / "output/two/b_00040_.png").touch()
    assert [next_name("a", 3), next_name("b", 4)] == ["two/a_00002_.png", "two/b_00041_.png"]


def test_no_file_is_overwritten(server):
    first, second = (saved(server, saving("SanaSprintSave", "b%batch_num%", colour, 2))[0] for colour in (1, 2))
    assert len({*first, *second}) == 4


@pytest.mark.parametrize("prefix", ["../outside", "a/../../outside", "{base}/outside"])
def test_nothing_is_written_outside_the_output_folder(server, prefix):
    with pytest.raises(RuntimeError, match="inside the output folder"):
        saved(server, saving("SanaSprintSave", prefix.format(base=server.base)))
    assert not list(server.base.glob("outside*"))


@pytest.mark.parametrize(("suffix", "kind"), [("jpg", "JPEG"), ("webp", "WEBP")])
def test_the_lossy_formats(server, suffix, kind):
    (name,), (picture,) = saved(server, saving("SanaSprintSave", "lossy", format=suffix, quality=90))
    assert (name.rpartition(".")[2], picture.format) == (suffix, kind)
    assert level_gap(picture, Image.new("RGB", (37, 21), "#336699")) <= 3


def test_keeping_nothing_sends_the_picture_to_its_own_client(server, client):
    graph, before = mini(keep=False, seed=77), set(server.base.rglob("*.png"))
    with listening(server) as other:
        files, events = client.run(graph)
        _, heard_by_the_other = other.run(saving("PreviewImage", "", colour=77))
    (frame,) = (data for kind, data in events if kind == "bytes")
    assert shown(Image.open(io.BytesIO(frame[8:]))) == ("red", "circle", "blue")
    assert not files
    assert not [file for file in set(server.base.rglob("*.png")) - before if "ComfyUI_temp" not in file.name]
    assert "bytes" not in dict(heard_by_the_other)


def test_disable_metadata(comfyui_dir, tiny, tmp_path):
    graph = mini()
    for suffix in ("jpg", "webp"):
        images = output_of(graph, "SanaSprintDecode")
        add(graph, "SanaSprintSave", images=images, filename_prefix=suffix, format=suffix)
    with serve(comfyui_dir, furnish(tmp_path, tiny), ["--cpu", "--disable-metadata"]) as server:
        assert len(server.pictures(server.wait(server.queue(graph, **EXTRAS)))) == 3
    for file in (tmp_path / "output").glob("*_00001_.*"):
        assert b"prompt" not in file.read_bytes() and b"workflow" not in file.read_bytes()
