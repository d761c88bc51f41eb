"""The Live node in Chromium, with the miniature, under both node renderers."""

import json
import math

import pytest
from PIL import Image

from support.browser import Frontend
from support.graphs import asking, shown
from support.live_page import LivePage, serve_miniature
from tools.training.judge import COLOURS, judge


def test_typing_changes_the_colour(live):
    assert live.sent == []
    live.press("Live")
    assert shown(live.settled()) == ("red", "circle", "white")
    live.type("")
    for key in asking("green", "square", "blue"):  # A busy page would send several keys as one change.
        live.page.keyboard.type(key)
        live.until(lambda: live.sent[-1]["inputs"].get("prompt") == live.value("prompt"))
    assert shown(live.settled()) == ("green", "square", "blue")
    assert " fps" in live.rate.inner_text()
    assert (live.ui.server.ask("/history"), live.ui.toasts("Sana").count()) == ({}, 0)


def test_a_blob_becomes_the_prompted_shape_where_it_was_painted(live):
    live.ui.set_widgets(prompt=asking("red", "square", "white"), strength=0.5)
    live.press("Live")
    for place in ((112, 112), (144, 144)):
        live.press("Clear")
        live.blob(*place)
        assert judge(live.sketch().convert("RGB")).shape != "square"
        reading = judge(live.settled())
        assert (reading.colour, reading.shape) == ("red", "square")
        assert math.dist(reading.centre, place) < 12


def test_the_pads_tools(live):
    live.stroke((20, 128), (236, 128))
    live.panel.get_by_label("Colour").fill("#2850dc")
    live.stroke((0, 60), (255, 60))
    live.press("Fill")
    live.stroke((128, 20))
    assert [live.sketch().getpixel((128, y)) for y in (20, 100, 128)] == [
        (*COLOURS["blue"], 255),
        (0, 0, 0, 0),
        (*COLOURS["red"], 255),
    ]
    live.press("Eraser")
    live.stroke((128, 128))
    assert live.sketch().getpixel((128, 128))[3] == 0
    live.page.keyboard.press("Control+z")
    assert live.sketch().getpixel((128, 128))[3] == 255
    painted = live.value("sketch")
    live.press("Clear")
    assert live.value("sketch") == ""
    live.press("Undo")
    assert live.value("sketch") == painted


def test_keys_after_a_click_on_a_button(live):
    live.press("Live")
    live.blob(128, 128)
    painted = live.value("sketch")
    live.press("Clear")
    live.page.keyboard.press("Space")
    live.page.keyboard.press("Control+z")
    live.page.wait_for_timeout(300)
    assert (live.value("sketch"), live.button("Live").get_attribute("aria-pressed")) == (painted, "true")


def test_keep_writes_each_time_with_the_workflow_as_it_is_now(live):
    live.press("Live")
    live.settled()
    first = live.keep()
    live.page.evaluate("app.graph.nodes[0].title = 'Renamed'")
    second = live.keep()
    assert second != first and "Renamed" in Image.open(second).info["workflow"]


def test_switching_off_at_once_leaves_no_socket_and_no_error(live):
    live.button("Live").evaluate("button => { button.click(); button.click() }")
    live.until(lambda: live.sockets and all(socket.is_closed() for socket in live.sockets))
    assert (live.sent, live.ui.our_errors()) == ([], [])


@pytest.mark.parametrize("pointer", ["pen", "touch"])
def test_a_pen_and_a_finger_paint(live, pointer):
    devtools = live.page.context.new_cdp_session(live.page)
    for kind, place in (("Start", (60, 60)), ("Move", (120, 120)), ("Move", (190, 190)), ("End", (190, 190))):
        point = dict(zip("xy", live.point(*place), strict=True))
        if pointer == "touch":
            devtools.send(
                "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": [point] * (kind != "End")}
            )
        else:
            name = {"Start": "mousePressed", "Move": "mouseMoved", "End": "mouseReleased"}[kind]
            pen = {"pointerType": "pen", "force": 0.5, "button": "left", "clickCount": 1}
            devtools.send("Input.dispatchMouseEvent", {"type": name} | point | pen)
    assert [live.sketch().getpixel(place)[3] for place in ((150, 150), (60, 190))] == [255, 0]


def test_a_dropped_picture_takes_the_pads_place(live, tmp_path):
    Image.new("RGB", (3000, 2000), COLOURS["green"]).save(tmp_path / "photo.png")
    live.ui.set_widgets(strength=0.2)
    live.press("Live")
    live.pad.dispatch_event("drop", {"dataTransfer": live.ui.transfer_of(tmp_path / "photo.png")})
    assert judge(live.settled()).background == "green"
    assert live.page.evaluate("app.graph.nodes.length") == 6


def test_nothing_is_sent_while_nothing_changes_or_the_tab_is_hidden(live):
    live.press("Live")
    live.settled()
    live.page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    live.ui.set_widgets(prompt=asking("blue", "circle", "white"))
    live.page.wait_for_timeout(700)
    assert len(live.sent) == 1
    live.page.evaluate("delete document.hidden")
    assert shown(live.settled()) == ("blue", "circle", "white")
    assert len(live.sent) == 2


def test_an_error_shows_in_the_node_once_and_a_change_upstream_mends_it(live):
    live.ui.set_widgets(unet_name="mine.gguf")
    live.press("Live")
    live.type(asking("blue", "circle", "white"))
    live.until(lambda: "mine.gguf: is not in models/diffusion_models" in live.message.inner_text())
    assert live.page.get_by_text("is not in models/diffusion_models").count() == 1
    live.ui.photograph("error")
    live.ui.set_widgets(unet_name="install-check-denoiser.safetensors")
    assert shown(live.settled()) == ("blue", "circle", "white")
    assert live.message.inner_text() == ""


def test_it_fills_the_window(live):
    live.press("Live")
    live.press("Fill the window")
    assert live.pad.bounding_box()["height"] > 400
    live.page.get_by_role("dialog").get_by_label("Prompt", exact=True).fill(asking("yellow", "square", "black"))
    assert shown(live.settled()) == ("yellow", "square", "black")
    live.ui.photograph("whole window")
    live.page.keyboard.press("Escape")
    live.until(lambda: live.pad.bounding_box()["height"] < 400)
    assert live.value("prompt") == asking("yellow", "square", "black")


def test_it_follows_the_theme(live, renderer):
    levels = []
    for theme in ("light", "dark"):
        live.ui.open(nodes_2=renderer == "nodes 2", theme=theme)
        live.load()
        live.press("Live")
        live.blob(128, 128)
        live.settled()
        live.ui.photograph(f"{theme} {renderer}")
        levels.append(live.button("Undo").evaluate("each => getComputedStyle(each).backgroundColor.match(/\\d+/)[0]"))
    assert int(levels[0]) > 160 > 80 > int(levels[1])


def test_it_goes_on_after_the_server_restarts(live_browser, comfyui_dir, tmp_path):
    with serve_miniature(comfyui_dir, tmp_path) as server:
        live = LivePage(Frontend(live_browser.page.context.browser.new_page(), server))
        live.ui.open()
        live.load()
        live.press("Live")
        live.settled()
    live.until(lambda: live.rate.inner_text() == "Waiting for the server")
    live.ui.set_widgets(prompt=asking("green", "triangle", "black"))
    with serve_miniature(comfyui_dir, tmp_path, server.port):
        live.until(lambda: shown(live.result()) == ("green", "triangle", "black"))
    live.page.close()


def test_a_choice_is_held_while_the_seed_is(live):
    def prompts_sent():
        return [each["inputs"]["prompt"] for each in live.sent if "prompt" in each.get("inputs", {})]

    live.type("a {red|green|yellow|black} circle")
    live.press("Live")
    live.settled()
    live.prompt.press_sequentially(" on a white background // note", delay=40)
    on_show, (colour,) = live.settled(), {each.split()[1] for each in prompts_sent()}
    assert prompts_sent()[-1] == f"a {colour} circle on a white background " and shown(on_show)[0] == colour
    assert json.loads(Image.open(live.keep()).info["sana_sprint"])["prompt"] == prompts_sent()[-1]
    exported = live.page.evaluate(
        "async () => Object.values((await app.graphToPrompt()).output).map(node => node.inputs.prompt)"
    )
    assert prompts_sent()[-1] in exported
    live.until(lambda: live.press("New seed") or prompts_sent()[-1].split()[1] != colour)
