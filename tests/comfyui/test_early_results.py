"""A job so quick that its picture reaches the page before the answer to Run does."""

import pytest

from support.browser import template
from support.graphs import asking, shown

WISH = ("yellow", "triangle", "blue")
HOLD_THE_ANSWER = """() => {
    const {api} = app;
    api.queuePrompt = async (...job) => {
        delete api.queuePrompt;
        const ended = new Promise(resolve => api.addEventListener("execution_success", resolve, {once: true}));
        const answer = await api.queuePrompt(...job);
        await ended;
        return answer;
    };
}"""
INTO_A_SUBGRAPH = """() => {
    const {node} = app.graph.convertToSubgraph(new Set(app.graph.findNodesByType("SanaSprintSave")));
    app.canvas.openSubgraph(node.subgraph, node);
}"""
AS_ANOTHER_WORKFLOW = """async () => {
    const {api} = app, {output, workflow} = await app.graphToPrompt();
    api.dispatchCustomEvent("promptQueueing", {requestId: -1, batchCount: 1});
    await api.queuePrompt(0, {output, workflow: {...workflow, id: crypto.randomUUID()}});
    const before = JSON.stringify(app.nodeOutputs);
    api.dispatchCustomEvent("promptQueued", {requestId: -1, batchCount: 1, number: 0});
    await new Promise(resolve => setTimeout(resolve, 2000));
    return [before, JSON.stringify(app.nodeOutputs)];
}"""


@pytest.fixture(params=[False, True], ids=["canvas", "nodes 2"])
def ui(live_browser, request):
    live_browser.open(nodes_2=request.param)
    live_browser.load(template("install_check"))
    live_browser.close_dialogs()
    live_browser.set_widgets(text=asking(*WISH))
    live_browser.page.evaluate(HOLD_THE_ANSWER)
    yield live_browser
    assert live_browser.our_errors() == []


def test_a_kept_picture_is_shown(ui):
    assert shown(ui.pixels_of(ui.picture_in_save(ui.run().name))) == WISH


def test_a_picture_that_is_not_kept_is_shown(ui):
    ui.set_widgets(keep=False)
    ui.command("Comfy.QueuePrompt")
    picture = ui.page.wait_for_function(
        "[...document.querySelectorAll('.sana-unkept img')].find(each => each.naturalWidth)"
    )
    assert shown(ui.pixels_of(picture)) == WISH


def test_a_picture_is_shown_in_a_subgraph(ui):
    ui.page.evaluate(INTO_A_SUBGRAPH)
    assert shown(ui.pixels_of(ui.picture_in_save(ui.run().name))) == WISH


def test_another_workflows_result_is_left_to_the_frontend(ui):
    before, after = ui.page.evaluate(AS_ANOTHER_WORKFLOW)
    assert after == before
