"""What galleries and chat apps get from the nodes."""

import json
import re

import pytest
from PIL import Image

from benchmarks.server import ROOT, node_id, set_inputs
from support.cli import run
from support.compare import level_gap
from support.galleries import as_a_gallery_reads
from support.graphs import MINI, add, asking, mini, output_of, shown, swap

GREEN = ("green", "square", "white")


def saved(server, graph):
    entry = server.wait(server.queue(graph, extra_data={"extra_pnginfo": {"workflow": {"nodes": []}}}))
    files = entry["outputs"][node_id(graph, "SanaSprintSave")]["images"]
    return [server.base / "output" / each["subfolder"] / each["filename"] for each in files]


def small(**inputs):
    return mini(width=64, height=32, **inputs)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
def test_picture_37_of_a_batch_has_its_own_seed(server, tmp_path, suffix):
    graph = small(text="红色 circle", batch_size=38)
    graph = set_inputs(graph, seed=add(graph, "PrimitiveInt", value=100))
    lossless, file = saved(server, graph)[36], saved(server, set_inputs(graph, format=suffix))[36]
    read = as_a_gallery_reads(file)
    assert read.items() >= {"prompt": "红色 circle", "seed": "136", "steps": "2", "Size": "64x32"}.items()
    (again,) = server.run(small(text=read["prompt"], seed=int(read["seed"])))
    assert level_gap(again, Image.open(lossless)) <= 1
    assert run("generate", "--from", file, "--device", "cpu", "-o", tmp_path / "again.png") == 0
    assert level_gap(Image.open(tmp_path / "again.png"), Image.open(lossless)) <= 1
    assert (b"SanaSprintSampler" in file.read_bytes()) == (suffix != "jpg")


def test_stock_nodes_around_our_sampler_and_a_variation(server):
    graph = swap(small(variation_strength=0.3, batch_size=2), "SanaSprintDecode", "VAEDecode", "vae samples")
    graph = swap(graph, "SanaSprintTextEncode", "CLIPTextEncode", "clip text")
    negative = add(graph, "CLIPTextEncode", clip=output_of(graph, "SanaSprintGemmaLoader"), text="blur")
    graph[node_id(graph, "SanaSprintSampler")]["inputs"]["negative"] = negative
    wanted = {"negative": "blur", "seed": "42", "Variation seed": "1001", "Variation seed strength": "0.3"}
    assert as_a_gallery_reads(saved(server, graph)[1]).items() >= wanted.items()


def test_what_is_not_sure_is_not_written(server):
    graph = small(seed=5)
    prompt = output_of(graph, "SanaSprintTextEncode")
    set_inputs(graph, positive=add(graph, "ConditioningConcat", conditioning_to=prompt, conditioning_from=prompt))
    (file,) = saved(server, graph)
    assert as_a_gallery_reads(file).items() >= {"prompt": "", "seed": "5"}.items()
    assert "sana_sprint" not in Image.open(file).info

    graph = small(batch_size=2)
    set_inputs(
        graph, images=add(graph, "ImageFromBatch", image=output_of(graph, "SanaSprintDecode"), batch_index=1, length=1)
    )
    assert not {"parameters", "sana_sprint"} & Image.open(saved(server, graph)[0]).info.keys()


def test_save_passes_its_pictures_on_and_fills_in_a_linked_date(server):
    graph = small(seed=77)
    set_inputs(graph, filename_prefix=add(graph, "PrimitiveString", value="%date:yyyy-MM-dd%/at-%date:hhmm%"))
    second = add(graph, "SanaSprintSave", images=output_of(graph, "SanaSprintSave"), filename_prefix="second")
    outputs = server.wait(server.queue(graph))["outputs"]
    (first,), (again,) = (outputs[key]["images"] for key in (node_id(graph, "SanaSprintSave"), second[0]))
    assert re.fullmatch(r"\d{4}-\d\d-\d\d/at-\d{4}_00001_\.png", f"{first['subfolder']}/{first['filename']}")
    assert as_a_gallery_reads(server.base / "output" / again["filename"])["seed"] == "77"


def test_habits_get_one_notice(server, client):
    notices = client.notices(small(text="a (((red))) circle BREAK embedding:x [a:b:0.5]"))
    assert sum("as plain text" in each for each in notices) == 1


def test_open_webuis_graph(server):
    """It writes into the nodes that headless.md names, and reads only the stock save nodes."""
    graph = mini("open_webui")
    graph["4"]["inputs"]["text"], graph["6"]["inputs"]["seed"] = asking(*GREEN), 1125899906842624
    graph["5"]["inputs"] |= {"width": 250, "height": 256, "batch_size": 2}
    entry = server.wait(server.queue(graph))
    assert [graph[key]["class_type"] for key in entry["outputs"]] == ["SaveImage"]
    assert list(map(shown, server.pictures(entry))) == [GREEN] * 2


def test_sillytaverns_graph(server):
    text = (ROOT / "workflows/api/sillytavern.json").read_text()
    values = {"prompt": asking(*GREEN), "negative_prompt": "", "seed": 2**53 - 1, "width": 256, "height": 256}
    for name, value in values.items():
        text = text.replace(f'"%{name}%"', json.dumps(value))
    assert "%" not in text
    assert list(map(shown, server.run(set_inputs(json.loads(text), **MINI)))) == [GREEN]
