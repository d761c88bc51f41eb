"""Sana Sprint Save beside the stock Save Image."""

import io
import json
import shutil
from collections import Counter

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


def test_the_same_job_sends_its_picture_each_time_but_saves_it_once(server, client):
    for _ in range(3):
        assert [kind for kind, _ in client.run(saving("SanaSprintSave", "sent", keep=False))[1]].count("bytes") == 1
    assert saved(server, saving("SanaSprintSave", "once"))[0] == saved(server, saving("SanaSprintSave", "once"))[0]


@pytest.mark.parametrize("value", ["nan", "inf"])
def test_a_picture_that_is_not_finite_is_an_error_and_the_others_are_saved(server, client, value):
    graph = saving("SanaSprintSave", value, count=3)
    graph["2"]["inputs"]["images"] = add(graph, "Overflow", images=["1", 0], value=value)
    assert "picture 2 of 3 holds NaN or infinite values" in client.outcome(graph).error
    files = (server.base / "output").glob(f"{value}_*")
    assert [Image.open(file).getcolors() for file in files] == [[(37 * 21, (0x33, 0x66, 0x99))]] * 2


@pytest.mark.parametrize("suffix", ["jpg", "webp"])
def test_many_entries_in_extra_pnginfo(server, suffix):
    notes = {f"pack {number}": number for number in range(8)}
    job = server.queue(saving("SanaSprintSave", "notes", format=suffix), extra_data={"extra_pnginfo": notes})
    (picture,) = server.pictures(server.wait(job))
    assert {f"{key}:{value}" for key, value in notes.items()} <= set(picture.getexif().values())


def test_two_servers_share_an_output_folder(comfyui_dir, server, tmp_path):
    with serve(comfyui_dir, tmp_path, ["--cpu", "--output-directory", str(server.base / "output")]) as other:
        graphs = [saving("SanaSprintSave", "shared/a", colour, count=20) for colour in range(20)]
        jobs = [(each, each.queue(graph)) for each, graph in zip([server, other] * 10, graphs, strict=True)]
        for each, job in jobs:
            each.wait(job)
    blues = Counter(Image.open(file).getpixel((0, 0))[2] for file in (server.base / "output/shared").iterdir())
    assert blues == dict.fromkeys(range(20), 20)


def test_disable_metadata(comfyui_dir, tiny, tmp_path):
    graph = mini()
    for suffix in ("jpg", "webp"):
        images = output_of(graph, "SanaSprintDecode")
        add(graph, "SanaSprintSave", images=images, filename_prefix=suffix, format=suffix)
    with serve(comfyui_dir, furnish(tmp_path, tiny), ["--cpu", "--disable-metadata"]) as server:
        assert len(server.pictures(server.wait(server.queue(graph, **EXTRAS)))) == 3
    for file in (tmp_path / "output").glob("*_00001_.*"):
        assert b"prompt" not in file.read_bytes() and b"workflow" not in file.read_bytes()
