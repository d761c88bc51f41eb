"""A job must not grow slower as models and pictures pile up, and no list may go stale for that."""

import http.client
import json
import shutil
import uuid

import pytest

from support.graphs import MINI, add, mini, output_of


@pytest.fixture
def add_vae(server):
    file = server.base / f"models/vae/{uuid.uuid4().hex}.safetensors"

    def copy():
        shutil.copy(file.with_name(MINI["vae_name"]), file)
        return file.name

    yield copy
    file.unlink(missing_ok=True)


def with_two_saves(seed):
    graph = mini(seed=seed, filename_prefix="full/one")
    add(graph, "SanaSprintSave", images=output_of(graph, "SanaSprintDecode"), filename_prefix="full/other")
    return graph


def test_a_job_lists_no_folder_and_builds_no_schema(server):
    server.run(with_two_saves(0))
    assert {"full/one", "full/other"} <= set(server.ask("/listed_since_last_asked"))
    server.run(with_two_saves(1))
    assert server.ask("/listed_since_last_asked") == []
    names = sorted(file.stem for file in (server.base / "output/full").iterdir())
    assert names == ["one_00001_", "one_00002_", "other_00001_", "other_00002_"]


def test_a_job_opens_a_file_that_no_list_has_shown(server, add_vae):
    server.run(mini())
    assert len(server.run(mini(vae_name=add_vae()))) == 1


@pytest.mark.parametrize("route", ["/object_info", "/object_info/SanaSprintVAELoader"])
def test_the_dropdown_is_fresh_on_a_connection_that_has_posted_a_job(server, add_vae, route):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request("POST", "/prompt", json.dumps({"prompt": mini(seed=len(route), steps=4)}))
    job = json.load(connection.getresponse())["prompt_id"]
    name = add_vae()
    connection.request("GET", route)
    loader = json.load(connection.getresponse())["SanaSprintVAELoader"]
    connection.close()
    server.wait(job)
    assert name in loader["input"]["required"]["vae_name"][1]["options"]


def test_another_node_reads_a_fresh_dropdown(server, add_vae):
    name = add_vae()
    entry = server.wait(server.queue({"1": {"class_type": "ShowVAEs", "inputs": {}}}))
    assert name in entry["outputs"]["1"]["names"]


def test_a_pack_that_edits_our_inputs_changes_only_its_own(server):
    wrapped = {"class_type": "WrappedLatent", "inputs": {"width": 32, "height": 32, "batch_size": 1, "extra": 1}}
    assert server.wait(server.queue({"1": wrapped}))["outputs"]["1"]["ran"]
    assert len(server.run(mini(seed=11))) == 1


def test_a_subclass_is_checked_against_its_newest_dropdown(server):
    for choice in ("first", "second"):
        server.ask(f"/add_subclass?choice={choice}")
        entry = server.wait(server.queue({"1": {"class_type": "Subclass", "inputs": {"choice": choice}}}))
        assert entry["outputs"]["1"]["chosen"] == [choice]
