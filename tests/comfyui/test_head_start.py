"""Gemma's start on a new prompt ahead of its node must show in nothing but the wait."""

import uuid

import pytest

from benchmarks.server import node_id, set_inputs
from support.graphs import add, mini

LOADER, TEXT = "SanaSprintGemmaLoader", "SanaSprintTextEncode"


@pytest.fixture
def spy(server):
    """Gives the nodes in which Gemma has run since the last call."""

    def ask(is_ready=True, **wishes):
        return server.ask("/gemma_spy", {"is_ready": is_ready, **wishes})

    server.run(mini(text=new_text()))
    ask()
    yield ask
    server.ask("/gemma_spy", {})


def new_text():
    return f"a red circle {uuid.uuid4().hex}"


def with_unneeded_node(**inputs):
    graph = mini(text=new_text())
    return {"0": {"class_type": TEXT, "inputs": {"clip": [node_id(graph, LOADER), 0], **inputs}}, **graph}


@pytest.mark.parametrize("inputs", [{}, {"use_instruction": False}, {"instruction": "Draw: "}], ids=str)
def test_gemma_runs_once_and_early_for_the_same_picture(server, spy, inputs):
    graph = mini(text=new_text(), **inputs)
    (early,) = server.run(graph)
    assert spy(is_ready=False) == [LOADER]
    server.ask("/free", {"free_memory": True})
    server.run(mini(text=new_text()))
    spy(is_ready=False)
    (late,) = server.run(graph)
    assert spy() == [TEXT]
    assert early.tobytes() == late.tobytes()


def test_the_prompt_that_changed_goes_first_in_a_stock_node_too(server, spy):
    graph = mini("ksampler")
    positive = node_id(graph, "CLIPTextEncode")
    negative = add(graph, "CLIPTextEncode", clip=[node_id(graph, LOADER), 0], text=new_text())
    graph[node_id(graph, "KSampler")]["inputs"]["negative"] = negative
    server.ask("/free", {"free_memory": True})
    server.run(graph)
    for key in (negative[0], positive, negative[0]):
        spy()
        graph[key]["inputs"]["text"] = new_text()
        server.run(graph)
        assert spy() == [LOADER]


def test_a_wrong_guess_is_one_run_whatever_its_weights(server, spy):
    server.run(with_unneeded_node(text="(red:1.1) " * 9))
    assert spy() == [LOADER, TEXT]


def test_gemma_in_float16_waits_for_its_node(server, spy):
    for _ in range(2):
        spy()
        server.run(mini(text=new_text(), dtype="float16"))
    assert spy() == [TEXT]


def test_a_prompt_from_another_node_waits_for_it(server, spy):
    graph = mini()
    graph[node_id(graph, TEXT)]["inputs"]["text"] = add(graph, "PrimitiveString", value=new_text())
    server.run(graph)
    assert spy() == [TEXT]


def test_another_gemma_than_the_loaded_one_waits_for_its_loader(server, spy):
    server.run(mini(text=new_text(), dtype="bfloat16"))
    assert spy() == [TEXT]


def test_a_warning_comes_once_and_from_the_prompts_node(server, client, spy):
    graph, warning = mini(text=f"{new_text()} (red:77.7)"), "(...:77.7) is read as text"
    _, events = client.run(graph)
    assert spy() == [LOADER]
    senders = [data["node"] for kind, data in events if kind == "sana_sprint.notice" and warning in data["text"]]
    assert (senders, server.log.count(warning)) == ([node_id(graph, TEXT)], 1)


def test_an_error_comes_from_the_prompts_node_and_reloads_nothing(server, client, spy):
    graph = mini(text="(red:1.1) " * 65)
    events = dict(client.until("executing", node=None, prompt_id=client.queue(graph)))
    assert events["execution_error"]["node_type"] == TEXT
    assert "65 weights" in events["execution_error"]["exception_message"]
    assert node_id(graph, LOADER) in events["execution_cached"]["nodes"]


@pytest.mark.parametrize("inputs", [{}, {"text": 1}, {"text": "", "instruction": None}], ids=str)
def test_a_node_that_no_output_needs_cannot_fail_the_job(server, spy, inputs):
    server.ask("/free", {"free_memory": True})
    for _ in ("loading", "loaded"):
        assert len(server.run(with_unneeded_node(**inputs))) == 1


def test_cancelling_meanwhile_ends_the_job_and_not_the_server(server, client, spy):
    spy(interrupts=True)
    graph = mini(text=new_text())
    events = dict(client.until("executing", node=None, prompt_id=client.queue(graph)))
    assert "execution_interrupted" in events
    assert spy() == [LOADER]
    assert len(server.run(set_inputs(graph, seed=7))) == 1
