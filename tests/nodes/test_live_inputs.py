"""What the Live node makes of messages, settings and sketches."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import support.comfy_path  # noqa: F401
from benchmarks.server import set_inputs, workflow
from sana_pack.nodes.live.sketch import MAX_CHARACTERS, read_sketch, without_inline_sketches
from sana_pack.nodes.live.stream import Settings, Stream
from sana_pack.sana_core import SanaError
from support.live_client import data_url

PNG = data_url(Image.effect_noise((64, 64), 50))


def opened(**inputs):
    stream = Stream()
    stream.put(json.dumps({"id": 0, "graph": set_inputs(workflow("live"), **inputs)}))
    return stream, stream.waiting.graph


@given(st.lists(st.one_of(st.none(), st.dictionaries(st.sampled_from(["seed", "steps"]), st.integers(1, 4)))))
def test_what_is_taken_is_the_newest_input_with_all_earlier_changes(events):
    stream, graph = opened()
    expected, newest, is_new = dict(stream.waiting.values), 0, True
    for changes in [*events, None]:
        if changes is None:
            taken = stream.take(graph)
            assert (taken and (taken.id, taken.values)) == ((newest, expected) if is_new else None)
        else:
            newest, expected = newest + 1, expected | changes
            stream.put(json.dumps({"id": newest, "inputs": changes}))
        is_new = changes is not None


def test_a_new_graph_starts_afresh_and_a_link_wins():
    stream, old = opened()
    stream.put('{"id": 1, "inputs": {"seed": 9}}')
    stream.put(json.dumps({"id": 2, "graph": set_inputs(workflow("live"), prompt=["9", 0]), "inputs": {"prompt": "x"}}))
    assert stream.has_left(old) and stream.take(old) is None
    assert stream.waiting.values["seed"] == 42 and "prompt" not in stream.waiting.values


def test_after_a_refused_graph_the_waiting_input_is_drawn_and_later_ones_are_refused():
    stream, graph = opened()
    with pytest.raises(SanaError, match="has 0 Sana Sprint Live"):
        stream.put('{"id": 1, "graph": {}}')
    with pytest.raises(SanaError, match="first message"):
        stream.put('{"id": 2, "inputs": {"seed": 9}}')
    assert not stream.has_left(graph) and stream.take(graph).id == 0


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("[" * 10**5, "must be JSON"),
        ('{"id": 1, "inputs": []}', "must be JSON"),
        ('{"id": -1}', "id must be a whole number"),
        ('{"id": 1}', "first message"),
        ('{"id": 1, "inputs": {"model": 1}}', "no input 'model'"),
        ('{"id": 1, "graph": {"nodes": []}}', "not in API format"),
        ('{"id": 1, "graph": {}}', "has 0 Sana Sprint Live"),
    ],
    ids=range(7),
)
def test_a_bad_message(message, cause):
    with pytest.raises(SanaError, match=cause):
        Stream().put(message)


@pytest.mark.parametrize(
    "values",
    [{"prompt": 1}, {"prompt": "x" * 40000}, {"seed": -1}, {"steps": 9}, {"strength": "1"}, {"height": 2080}],
    ids=range(6),
)
def test_a_bad_setting(values):
    with pytest.raises(SanaError, match=next(iter(values))):
        Settings.checked(values)


def test_a_sketch_is_a_file_of_the_input_folder_and_of_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr("folder_paths.get_input_directory", lambda: str(tmp_path / "input"))
    (tmp_path / "input/own").mkdir(parents=True)
    for name in ("input/own/a.png", "input2.png"):
        Image.new("RGB", (1, 1), "red").save(tmp_path / name)
    assert read_sketch("own/a.png").tolist() == read_sketch("own\\a.png").tolist() == [[[[1, 0, 0]]]]
    for name in ("../input2.png", str(tmp_path / "input2.png"), "own", "a\0", "a" * 10**5):
        with pytest.raises(SanaError, match="the sketch is missing"):
            read_sketch(name)


def test_inline_sketches_leave_the_notes_and_other_packs_pictures_stay():
    own, linked, muted, theirs = (PNG + "=" * count for count in range(4))
    graph = {
        "1": {"class_type": "SanaSprintLive", "inputs": {"sketch": own}},
        "2": {"class_type": "SanaSprintLive", "inputs": {"sketch": ["3", 0]}},
        "3": {"class_type": "PrimitiveString", "inputs": {"value": linked}},
        "4": {"class_type": "Painter", "inputs": {"picture": theirs}},
    }
    inner = [
        {"type": "SanaSprintLive", "widgets_values": [muted]},
        {"type": "PrimitiveString", "widgets_values": [linked]},
    ]
    notes = {"prompt": graph, "workflow": {"definitions": {"subgraphs": [{"nodes": inner}]}}}
    before, cleaned = json.dumps(notes), json.dumps(without_inline_sketches(notes))
    assert (cleaned.count("data:"), theirs in cleaned, json.dumps(notes)) == (1, True, before)


def test_a_sketch_lies_on_white_and_a_blank_one_is_none():
    pad = Image.new("RGBA", (2, 1))
    assert read_sketch("") is None and read_sketch(data_url(pad)) is None
    pad.putpixel((0, 0), (255, 0, 0, 255))
    assert read_sketch(data_url(pad)).tolist() == [[[[1, 0, 0], [1, 1, 1]]]]


@pytest.mark.parametrize(
    ("sketch", "cause"),
    [
        ("sketch.png", "the sketch is missing"),
        (PNG[:1002], "cannot be read"),
        (PNG[:1003], "cannot be read"),
        (PNG[:22] + "雪", "cannot be read"),
        (PNG[:22] + base64.b64encode(b"%!PS-Adobe-3.0").decode(), "of another kind"),
        (data_url(Image.new("1", (2049, 8))), "more than 2048 px"),
        (PNG + "A" * MAX_CHARACTERS, "longer than 8 MB"),
    ],
    ids=range(7),
)
def test_a_bad_sketch(sketch, cause):
    with pytest.raises(SanaError, match=cause):
        read_sketch(sketch)
