"""What Live keeps across tabs and reloads, and what it says meanwhile, under both node renderers."""

import pytest
from PIL import Image

from support.browser import Frontend
from support.compare import level_gap, psnr
from support.graphs import asking, shown
from support.live_page import LivePage
from tools.training.judge import COLOURS

RED, WHITE = COLOURS["red"], (255, 255, 255)
TABS = "app.extensionManager.workflow.openWorkflows.map(each => each.path).sort()"
NO_CAMERA = """name => {
    navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException("as a test", name));
}"""

SLOW_DISK = """() => new Promise(resolve => indexedDB.open("sana_sprint").onsuccess = ({target: {result}}) => {
    const drafts = result.transaction("drafts", "readwrite").objectStore("drafts");
    const hold = () => resolve(void (drafts.count().onsuccess = hold));
    hold();
})"""


@pytest.fixture
def fresh(live_browser, renderer):
    """Live in a browser that has stored nothing."""
    with live_browser.in_another_profile() as ui:
        ui.open(nodes_2=renderer == "nodes 2")
        page = LivePage(ui)
        page.load()
        yield page
        assert ui.our_errors() == []


def bring_back(live, place):
    live.press("Earlier sketches")
    live.panel.locator(".sana-live-earlier button").nth(place).click()


def test_every_tab_with_a_detailed_sketch_survives_a_reload(fresh, tmp_path):
    bands = [Image.effect_noise((768, 768), 90) for _ in range(3)]
    Image.merge("RGB", bands).save(tmp_path / "noise.png")
    fresh.drop(tmp_path / "noise.png", "Sketch pad")
    fresh.until(lambda: fresh.value("sketch"))
    fresh.press("Live")
    kept = []
    for y in (40, 100, 160, 220):
        fresh.stroke((40, y), (216, y))
        fresh.settled()
        kept.append(fresh.keep())
    for file in kept:
        fresh.ui.drop(file)
        fresh.page.wait_for_timeout(1000)
    tabs, sketch = fresh.page.evaluate(TABS), fresh.value("sketch")
    fresh.ui.reload()
    fresh.until(lambda: fresh.page.evaluate(TABS) == tabs, 10)
    fresh.bring_into_view()
    assert (len(tabs), fresh.value("sketch")) == (6, sketch)
    fresh.until(lambda: fresh.colour_at(128, 220) == pytest.approx(RED, abs=8))


def test_each_painting_can_be_got_back(fresh, renderer):
    def rows():
        return [fresh.colour_at(128, y) == RED for y in (60, 128, 196)]

    fresh.stroke((40, 60), (216, 60))
    fresh.stroke((40, 128), (216, 128))
    second = LivePage(Frontend(fresh.page.context.new_page(), fresh.ui.server))
    second.ui.open(nodes_2=renderer == "nodes 2")
    second.load()
    second.stroke((40, 196), (216, 196))
    second.page.wait_for_timeout(2000)
    second.page.close()
    fresh.press("Camera")
    fresh.until(lambda: fresh.colour_at(128, 60) != RED)
    fresh.ui.reload()
    fresh.bring_into_view()
    fresh.press("Clear")

    fresh.press("Earlier sketches")
    fresh.panel.locator(".sana-live-earlier button").first.wait_for()
    fresh.ui.photograph(f"earlier {renderer}")
    fresh.press("Earlier sketches")
    for expected in ([True, True, False], [False, False, True]):
        bring_back(fresh, -1)  # The oldest becomes the newest.
        fresh.until(lambda expected=expected: rows() == expected, 5)


def test_a_workflow_tab_is_as_it_was_left(fresh):
    fresh.press("Live")
    fresh.blob(128, 128)
    fresh.press("Eraser")
    for is_on in (True, False):
        on_show = fresh.settled()
        fresh.page.locator(".workflow-tabs .workflow-tab").first.click()
        fresh.until(lambda: all(socket.is_closed() for socket in fresh.sockets))
        fresh.page.locator(".workflow-tabs .workflow-tab").last.click()
        fresh.bring_into_view()
        assert level_gap(fresh.result(), on_show) == 0
        assert fresh.button("Live").get_attribute("aria-pressed") == str(is_on).lower()
        if is_on:
            fresh.press("Live")
    assert fresh.panel.get_by_label("Brush size").input_value() == "228"
    assert (fresh.button("Eraser").get_attribute("aria-pressed"), fresh.colour_at(128, 128)) == ("true", RED)
    assert fresh.keep().exists()
    fresh.press("Undo")
    assert (fresh.value("sketch"), fresh.colour_at(128, 128)) == ("", WHITE)


def test_two_frames_that_arrive_together_give_a_true_rate(live_browser, renderer):
    held = []

    def hold(socket):
        socket.connect_to_server().on_message(lambda frame: held.append(lambda: socket.send(frame)))

    with live_browser.in_another_profile() as ui:
        ui.page.route_web_socket("**/sana_sprint/live", hold)
        ui.open(nodes_2=renderer == "nodes 2")
        live = LivePage(ui)
        live.load()
        live.press("Live")
        live.until(lambda: len(held) == 1)
        live.press("New seed")
        live.until(lambda: len(held) == 2)
        ui.page.wait_for_timeout(2000)
        for deliver in held:
            deliver()
        ui.page.wait_for_timeout(500)
        assert 0 < float(live.rate.inner_text().partition(" fps")[0]) <= 1


def test_a_double_click_keeps_once_and_its_message_goes_with_its_picture(live):
    live.press("Live")
    live.settled()
    before = set(live.ui.server.base.glob("output/*.png"))
    live.button("Keep").dblclick(delay=50)
    file = live.saved()
    live.press("New seed")
    live.until(lambda: live.message.inner_text() == "", 10)
    assert set(live.ui.server.base.glob("output/*.png")) - before == {file}


def test_a_kept_picture_brings_its_settings_back(live):
    names = ("prompt", "seed", "strength", "sketch")
    live.press("Live")
    live.blob(140, 120)
    on_show, settings, file = live.settled(), [live.value(name) for name in names], live.keep()
    live.type(asking("green", "square", "blue"))
    live.ui.set_widgets(strength=0.9)
    for name in ("New seed", "Clear"):
        live.press(name)
    assert level_gap(live.settled(), on_show) > 50
    live.keep()
    live.panel.get_by_label("Kept pictures").get_by_title(file.name).click()
    live.until(lambda: live.value("sketch"))
    assert [live.value(name) for name in names] == settings
    assert level_gap(live.settled(), on_show) == 0
    assert live.prompt.input_value() == settings[0]


@pytest.mark.parametrize(("error", "advice"), [("NotFoundError", "Connect one"), ("NotAllowedError", "Allow it")])
def test_the_cameras_advice_suits_its_fault(live, error, advice):
    live.page.evaluate(NO_CAMERA, error)
    try:
        live.press("Camera")
        live.until(lambda: advice in live.message.inner_text(), 5)
    finally:
        live.page.evaluate("delete navigator.mediaDevices.getUserMedia")


def prompt_on_show(live):
    return live.prompt.input_value()


@pytest.mark.parametrize("disk", ["as it is", "slow"])
def test_a_reload_keeps_the_last_words_and_stroke(fresh, disk):
    fresh.page.wait_for_timeout(1000)
    if disk == "slow":
        fresh.stroke((40, 40), (216, 40))
        fresh.page.evaluate(SLOW_DISK)  # No later write ends before the reload.
    fresh.stroke((40, 128), (216, 128))
    fresh.type("last words", delay=0)
    fresh.page.reload()
    fresh.ui.await_start()
    fresh.bring_into_view()
    fresh.until(lambda: (prompt_on_show(fresh), fresh.colour_at(128, 128)) == ("last words", RED), 10)


def test_the_strip_with_live_off_and_undoing_it(live):
    live.press("Live")
    first, first_file, first_prompt = live.settled(), live.keep(), prompt_on_show(live)
    live.type(typed := asking("green", "square", "blue"))
    live.blob(128, 128)
    live.settled()
    live.press("Live")
    live.panel.get_by_label("Kept pictures").get_by_title(first_file.name).click()
    live.until(lambda: psnr(live.result(), first) > 35, 10)
    live.press("Keep")
    live.until(lambda: live.saved() != first_file)
    assert level_gap(Image.open(live.saved()), Image.open(first_file)) == 0
    live.page.keyboard.press("Control+z")
    live.until(lambda: (prompt_on_show(live), live.colour_at(128, 128)) == (typed, RED), 5)
    live.page.keyboard.press("Control+y")
    live.until(lambda: (prompt_on_show(live), live.colour_at(128, 128)) == (first_prompt, WHITE), 5)


def test_a_picture_from_the_assets_panel_becomes_the_sketch(fresh):
    fresh.type(asking("yellow", "square", "blue"))
    fresh.ui.run()
    fresh.page.get_by_role("button", name="Assets").first.click()
    asset = fresh.page.locator("[draggable=true]:has(img)").first
    asset.wait_for()
    fresh.bring_into_view()
    asset.hover()
    fresh.page.mouse.down()
    fresh.page.mouse.move(*fresh.point(128, 128), steps=8)
    fresh.page.mouse.move(*fresh.point(130, 130))
    fresh.page.mouse.up()
    fresh.until(lambda: shown(fresh.sketch()) == ("yellow", "square", "blue"), 10)


def test_clearing_an_empty_pad_keeps_redo_and_picking_a_colour_keeps_fill(live):
    live.stroke((40, 128), (216, 128))
    for name in ("Undo", "Clear", "Redo", "Fill", "Eyedropper"):
        live.press(name)
    assert live.colour_at(128, 128) == RED
    live.page.mouse.click(*live.point(128, 128))
    live.page.mouse.click(*live.point(9, 9))
    assert live.colour_at(250, 250) == RED


def test_the_full_window_on_a_phone(fresh):
    fresh.press("Fill the window")
    fresh.page.set_viewport_size({"width": 390, "height": 844})
    window = fresh.page.locator("dialog.sana-live-window")
    fresh.ui.photograph("phone")
    assert [each.bounding_box()["width"] > 300 for each in window.locator("textarea").all()] == [True, True]
    boxes = [each.bounding_box() for each in window.locator("button:visible, input:visible, canvas").all()]
    assert all(box["x"] + box["width"] <= 390 and box["y"] + box["height"] <= 844 for box in boxes)
    assert fresh.pad.bounding_box()["width"] > 150
