"""A job must not grow slower as models pile up, and no list may go stale for that."""

import http.client
import json
import shutil
import uuid
from pathlib import Path

import pytest

from support.graphs import MINI, mini


@pytest.fixture
def add_vae(server):
    file = server.base / f"models/vae/{uuid.uuid4().hex}.safetensors"

    def copy():
        shutil.copy(file.with_name(MINI["vae_name"]), file)
        return file.name

    yield copy
    file.unlink(missing_ok=True)


def test_a_folder_is_searched_again_only_once_it_has_changed(server, add_vae):
    def searched_by_a_job(seed):
        server.run(mini(seed=seed))
        return {Path(each).name for each in server.ask("/searched_since_last_asked")}

    searched_by_a_job(0)
    assert searched_by_a_job(1) == set()
    add_vae()
    assert searched_by_a_job(2) == {"vae"}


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
