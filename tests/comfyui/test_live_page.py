"""The Live node in Chromium, with the miniature, under both node renderers."""

import json
import math

import pytest
from PIL import Image

from benchmarks.measures import psnr
from support.browser import Frontend
from support.compare import level_gap
from support.graphs import RELEASED, asking, shown
from support.live_page import NODE, LivePage, serve_miniature
from tools.training.judge import COLOURS, judge

WATCH_CAMERA = """() => {
    const ask = MediaDevices.prototype.getUserMedia.bind(navigator.mediaDevices);
    window.tracks = [];
    navigator.mediaDevices.getUserMedia = async wish => {
        const stream = await ask(wish);
        tracks.push(...stream.getTracks());
        return stream;
    };
}"""
CAMERA_STATES = "tracks.map(track => track.readyState)"
HIDING = {
    "app mode": "app.extensionManager.command.execute('Comfy.ToggleLinear')",
    "its subgraph": "app.extensionManager.command.execute('Comfy.Graph.ExitSubgraph')",
    "another subgraph": "app.canvas.openSubgraph(outer.subgraph, outer)",
    "collapsing": f"{NODE}.collapse()",
    "panning": "app.canvas.ds.offset[0] += 9000; app.canvas.setDirty(true, true)",
    "the tab": "Object.defineProperty(document, 'hidden', {value: true, configurable: true}); 0",
}


def test_typing_changes_the_colour(live):
    assert live.sent == []
    live.press("Live")
    assert shown(live.settled()) == ("red", "circle", "white")
    live.type(asking("green", "square", "blue"))
    assert shown(live.settled()) == ("green", "square", "blue")
    assert len(live.sent) > 5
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


def test_inside_a_subgraph(live):
    live.page.evaluate(WATCH_CAMERA)
    live.page.evaluate(f"app.canvas.selectItems([{NODE}])")
    live.ui.command("Comfy.Graph.ConvertToSubgraph")
    live.page.wait_for_function("window.outer = app.graph.nodes.find(node => node.subgraph)")
    live.page.evaluate("outer.widgets?.filter(each => /seed/.test(each.name)).forEach(each => each.value = 777)")
    live.page.evaluate("app.canvas.openSubgraph(outer.subgraph, outer)")
    live.bring_into_view()
    live.press("Live")
    live.blob(128, 128)
    on_show = live.settled()
    live.ui.command("Comfy.Graph.ExitSubgraph")
    assert psnr(Image.open(live.ui.run()), on_show) > 35
    live.page.evaluate("app.canvas.openSubgraph(outer.subgraph, outer)")
    live.bring_into_view()
    live.press("Camera")
    live.until(lambda: live.page.evaluate(CAMERA_STATES) == ["live"])
    live.ui.command("Comfy.NewBlankWorkflow")
    live.until(lambda: live.page.evaluate(CAMERA_STATES) == ["ended"])
    live.until(lambda: all(socket.is_closed() for socket in live.sockets))


def test_a_bypassed_node_says_so_and_stops_the_camera(live):
    live.page.evaluate(WATCH_CAMERA)
    live.press("Camera")
    live.until(lambda: live.result().width > 1)
    live.page.evaluate(f"{NODE}.mode = 4")
    live.page.wait_for_timeout(1500)
    assert (live.message.inner_text(), live.page.evaluate(CAMERA_STATES)) == (
        "This node is muted or bypassed.",
        ["ended"],
    )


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


def test_the_camera_drives_it_and_stops_with_the_node(live):
    live.page.evaluate(WATCH_CAMERA)
    live.ui.set_widgets(strength=0.3)
    live.press("Live")
    before = live.settled()
    assert live.page.evaluate(CAMERA_STATES) == []
    live.press("Camera")
    seen = set()
    live.until(lambda: seen.add(live.result().tobytes()) or len(seen - {before.tobytes()}) > 3)
    assert judge(live.result()).background == "green"  # the fake camera's
    live.ui.photograph("camera")
    live.press("Live")
    assert live.page.evaluate(CAMERA_STATES) == ["ended"]
    live.press("Camera")
    live.until(lambda: live.page.evaluate(CAMERA_STATES) == ["ended", "live"])
    live.page.evaluate(f"app.graph.remove({NODE})")
    assert live.page.evaluate(CAMERA_STATES) == ["ended", "ended"]
    live.until(lambda: all(socket.is_closed() for socket in live.sockets))
    live.until(lambda: not live.ui.server.ask("/queue")["queue_running"])


def test_a_kept_png_draws_the_same_pixels_on_a_fresh_page(live, renderer):
    live.press("Live")
    live.type(asking("red", "square", "white"))
    live.blob(140, 120)
    on_show = live.settled()
    live.press("Live")
    live.ui.set_widgets(prompt="something else", seed=7)  # not what is on show
    kept = live.keep()
    assert psnr(Image.open(kept), on_show) > 35  # a frame is a JPEG

    live.ui.server.ask("/free", {"free_memory": True})
    fresh = LivePage(Frontend(live.page.context.browser.new_page(), live.ui.server))
    fresh.ui.open(nodes_2=renderer == "nodes 2")
    fresh.ui.drop(kept)
    fresh.bring_into_view()
    assert fresh.value("sketch") == live.value("sketch") != ""
    assert fresh.pad.evaluate("pad => pad.getContext('2d').getImageData(420, 360, 1, 1).data[3]") == 255
    assert level_gap(Image.open(fresh.ui.run(is_shown=False)), Image.open(kept)) == 0
    fresh.bring_into_view()
    fresh.press("Live")
    assert level_gap(fresh.settled(), on_show) == 0
    fresh.page.close()


def uploads(live):
    return {
        path.relative_to(live.ui.server.base / "input").as_posix() for path in live.ui.server.base.glob("input/*/*")
    }


@pytest.mark.parametrize("source", ["camera", "photo", "brush"])
def test_what_the_page_saves_and_queues_holds_only_the_sketchs_name(live, source, tmp_path):
    before, queued = uploads(live), []
    live.page.on("request", lambda request: request.url.endswith("/prompt") and queued.append(request.post_data))
    live.press("Camera" if source == "camera" else "Live")
    if source == "photo":
        Image.effect_noise((900, 600), 50).save(tmp_path / "photo.png")
        live.pad.dispatch_event("drop", {"dataTransfer": live.ui.transfer_of(tmp_path / "photo.png")})
    elif source == "brush":
        live.blob(128, 128)
    live.until(lambda: any(message["inputs"].get("sketch") for message in live.sent) and live.result().width > 1)
    if source != "camera":
        live.settled()
    live.page.wait_for_timeout(1500)
    stored = live.page.evaluate(
        "async () => JSON.stringify([await app.graphToPrompt(), {...localStorage}, {...sessionStorage}])"
    )
    assert ("base64" in stored, uploads(live)) == (False, before)

    pictures = [Image.open(live.keep()), Image.open(live.ui.run(is_shown=False))]
    names = {node["inputs"].get("sketch") for each in pictures for node in json.loads(each.info["prompt"]).values()}
    assert names - {None} == uploads(live) - before != set()
    assert "base64" not in str([queued, [each.info for each in pictures]])
    assert all(any(name in each.info["workflow"] for name in names - {None}) for each in pictures)


def test_on_another_server_the_node_says_that_the_sketch_is_missing(live, renderer):
    live.press("Live")
    live.blob(128, 128)
    live.settled()
    kept = live.keep()
    (live.ui.server.base / "input" / live.value("sketch")).unlink()
    fresh = LivePage(Frontend(live.page.context.browser.new_page(), live.ui.server))
    fresh.ui.open(nodes_2=renderer == "nodes 2")
    fresh.ui.drop(kept)
    fresh.bring_into_view()
    fresh.until(lambda: "sketch is missing" in fresh.message.inner_text())
    fresh.ui.photograph(f"missing {renderer}")
    with pytest.raises(RuntimeError, match="the sketch is missing"):
        fresh.ui.run()
    fresh.bring_into_view()
    fresh.blob(128, 128)
    assert (fresh.message.inner_text(), shown(Image.open(fresh.ui.run()))[0]) == ("", "red")
    fresh.page.close()


def test_a_released_workflow_with_an_inline_sketch(live):
    kept = RELEASED / "live-kept.png"
    live.ui.drop(kept)
    live.bring_into_view()
    assert live.sketch().getpixel((140, 120)) == (*COLOURS["red"], 255)
    picture = Image.open(live.ui.run())
    assert level_gap(picture, Image.open(kept)) <= 1
    assert "base64" in str(Image.open(kept).info) and "base64" not in str(picture.info)


@pytest.mark.parametrize(
    "hidden_by", ["app mode", "its subgraph", "another subgraph", "collapsing", "panning", "the tab"]
)
def test_the_camera_stops_out_of_sight(live, hidden_by):
    live.page.evaluate(WATCH_CAMERA)
    if "subgraph" in hidden_by:
        live.page.evaluate(f"app.canvas.selectItems([{NODE if hidden_by == 'its subgraph' else 'app.graph.nodes[1]'}])")
        live.ui.command("Comfy.Graph.ConvertToSubgraph")
        live.page.wait_for_function("window.outer = app.graph.nodes.find(node => node.subgraph)")
    if hidden_by == "its subgraph":
        live.page.evaluate("app.canvas.openSubgraph(outer.subgraph, outer)")
    live.bring_into_view()
    live.press("Camera")
    live.until(lambda: live.result().width > 1)
    live.press("Fill the window")
    live.page.wait_for_timeout(500)
    live.page.keyboard.press("Escape")
    live.page.wait_for_timeout(500)
    assert live.page.evaluate(CAMERA_STATES) == ["live"]
    live.page.evaluate(HIDING[hidden_by])
    try:
        live.page.wait_for_function(f"{CAMERA_STATES}[0] === 'ended'", timeout=5000)
    finally:
        live.page.evaluate("delete document.hidden")
        if hidden_by == "app mode":
            live.page.evaluate(HIDING[hidden_by])
        if hidden_by == "another subgraph":  # The page would try to return there in the next workflow.
            live.page.evaluate(HIDING["its subgraph"])


def test_the_sketch_survives_a_reload(live):
    live.blob(128, 128)
    sketch, pixels = live.value("sketch"), live.sketch()
    live.ui.reload()
    live.page.wait_for_function(f"window.app?.canvas?.graph && {NODE}")
    assert live.value("sketch") == sketch
    live.bring_into_view()
    live.until(lambda: live.sketch() == pixels)
    assert not (live.ui.server.base / "input" / sketch).exists()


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


def test_a_shared_sketch_that_is_an_address_is_not_fetched(live):
    asked = []
    live.page.on("request", lambda request: asked.append(request.url))
    live.ui.set_widgets(sketch=f"http://127.0.0.1:{live.ui.server.port}/spy.png")
    live.press("Live")
    live.until(lambda: "sketch is missing" in live.message.inner_text())
    assert not [url for url in asked if "spy" in url]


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
    live.page.locator("textarea:visible").first.press_sequentially(" on a white background // note", delay=40)
    on_show, (colour,) = live.settled(), {each.split()[1] for each in prompts_sent()}
    assert prompts_sent()[-1] == f"a {colour} circle on a white background " and shown(on_show)[0] == colour
    assert json.loads(Image.open(live.keep()).info["sana_sprint"])["prompt"] == prompts_sent()[-1]
    exported = live.page.evaluate(
        "async () => Object.values((await app.graphToPrompt()).output).map(node => node.inputs.prompt)"
    )
    assert prompts_sent()[-1] in exported
    live.until(lambda: live.press("New seed") or prompts_sent()[-1].split()[1] != colour)
