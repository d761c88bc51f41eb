"""Live's pad as an artist handles it, with real keys and a real pointer, under both node renderers."""

import base64

import pytest
from PIL import Image

from benchmarks.measures import psnr
from support.graphs import asking
from support.live_page import NODE
from tools.training.judge import COLOURS

RED, GREEN, BLUE, WHITE = COLOURS["red"], COLOURS["green"], COLOURS["blue"], (255, 255, 255)
ROWS = (60, 128, 196)
CONTROL = 2  # among the browser's modifiers


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (900, 600), GREEN).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def press_as(live, key, code, modifiers=0):
    """Press the key in this place, on a layout that gives it another character."""
    devtools = live.page.context.new_cdp_session(live.page)
    event = {"key": key, "code": code, "modifiers": modifiers, "windowsVirtualKeyCode": ord(code[-1].upper())}
    for kind in ("rawKeyDown", "keyUp"):
        devtools.send("Input.dispatchKeyEvent", event | {"type": kind})


def is_near(colour, expected):
    return max(abs(one - other) for one, other in zip(colour, expected, strict=True)) < 6


def choose_colour(live, colour):
    live.panel.get_by_label("Colour").fill(f"#{bytes(colour).hex()}")


@pytest.mark.parametrize("case", ["plain", "caps lock", "russian", "after escape", "after a drop"])
def test_ctrl_z_takes_strokes_and_leaves_the_prompt(live, case, photo):
    if case == "after escape":
        live.press("Fill the window")
    prompt = (
        (live.page.get_by_role("dialog") if case == "after escape" else live.page).locator("textarea:visible").first
    )
    prompt.click()
    live.page.keyboard.press("End")
    live.page.keyboard.type(", big")
    for y in ROWS:
        live.stroke((40, y), (216, y))
    if case == "after escape":
        live.page.keyboard.press("Escape")
        live.until(lambda: not live.page.locator("dialog").count())
    if case == "after a drop":
        prompt.click()
        live.drop(photo, "Sketch pad")
        live.until(lambda: is_near(live.colour_at(5, 5), GREEN))
        live.page.keyboard.press("Control+z")
    for left in (2, 1, 0):
        press_as(live, {"caps lock": "Z", "russian": "я"}.get(case, "z"), "KeyZ", CONTROL)
        assert [live.colour_at(128, y) for y in ROWS] == [RED] * left + [WHITE] * (3 - left)
    assert (live.value("prompt"), live.value("sketch")) == (f"{asking('red', 'circle', 'white')}, big", "")


def test_redo(live):
    live.stroke((40, 60), (216, 60))
    painted = live.value("sketch")
    for redo in ("Control+Shift+Z", "Control+y", None):
        live.page.keyboard.press("Control+z")
        assert live.colour_at(128, 60) == WHITE
        live.page.keyboard.press(redo) if redo else live.press("Redo")
        assert (live.colour_at(128, 60), live.value("sketch")) == (RED, painted)
    live.press("Undo")
    live.stroke((40, 196), (216, 196))
    live.press("Redo")
    assert [live.colour_at(128, y) for y in ROWS] == [WHITE, WHITE, RED]


def test_a_fill_covers_white_paint(live):
    live.stroke((20, 230), (236, 230))
    live.stroke((128, 100))
    choose_colour(live, WHITE)
    live.panel.get_by_label("Brush size").fill("128")
    live.stroke((128, 100))
    choose_colour(live, BLUE)
    live.press("Fill")
    live.stroke((20, 20))
    assert (live.sketch().crop((0, 0, 256, 200)).getcolors(), live.colour_at(128, 230)) == (
        [(256 * 200, (*BLUE, 255))],
        RED,
    )


@pytest.mark.parametrize("tool", ["Eraser", "Brush"])
def test_a_pad_that_looks_empty_is_empty(live, photo, tool):
    live.press("Live")
    from_the_prompt = live.settled()
    live.drop(photo, "Sketch pad")
    live.until(lambda: live.value("sketch"))
    assert live.settled() != from_the_prompt
    choose_colour(live, WHITE)
    live.press(tool)
    live.panel.get_by_label("Brush size").fill("256")
    live.stroke(*((x, y) for y in range(3, 256, 62) for x in (3, 253, 3)))
    assert (live.value("sketch"), live.settled()) == ("", from_the_prompt)


@pytest.mark.parametrize("way", ["drop", "drop in the whole window", "paste", "paste with the node selected"])
def test_a_picture_lands_on_the_pad(live, photo, way):
    if "window" in way:
        live.press("Fill the window")
    if "drop" in way:
        live.drop(photo, "Result")
    else:
        live.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        script = """encoded => navigator.clipboard.write([new ClipboardItem({
            "image/png": new Blob([Uint8Array.from(atob(encoded), c => c.charCodeAt(0))], {type: "image/png"})})])"""
        live.page.evaluate(script, base64.b64encode(photo.read_bytes()).decode())
        if "selected" in way:
            title = f"app.canvas.ds.convertOffsetToCanvas([{NODE}.pos[0] + 300, {NODE}.pos[1] - 15])"
            live.page.mouse.click(*live.page.evaluate(title))
        else:
            live.press("Brush")
        live.page.mouse.move(200, 600)
        live.page.keyboard.press("Control+v")
    live.until(lambda: is_near(live.colour_at(128, 128), GREEN), 10)
    live.page.wait_for_timeout(300)
    assert (live.page.evaluate("app.graph.nodes.length"), len(live.page.context.pages)) == (6, 1)


def test_the_result_becomes_the_sketch(live):
    assert live.button("Use the result as the sketch").is_disabled()
    live.ui.set_widgets(prompt=asking("green", "square", "blue"))
    live.press("Live")
    result = live.settled()
    live.button("Use the result as the sketch").dblclick()
    assert psnr(live.sketch().convert("RGB"), result) > 30
    live.until(lambda: live.sent[-1]["inputs"].get("sketch"))
    live.page.keyboard.press("Control+z")
    assert live.value("sketch") == ""


def test_the_keys_and_the_outline(live):
    def outline():
        return live.panel.locator(".sana-live-outline").bounding_box()

    live.stroke((128, 128))
    left, _, right, _ = live.sketch().getbbox()
    width = outline()["width"]
    assert width == pytest.approx(live.point(right, 0)[0] - live.point(left, 0)[0], abs=4)
    assert (outline()["x"] + width / 2, outline()["y"] + width / 2) == pytest.approx(live.point(128, 128), abs=1.5)
    live.page.keyboard.press("]")
    assert outline()["width"] == pytest.approx(width * 1.25, abs=1)
    press_as(live, "х", "BracketLeft")
    assert outline()["width"] == pytest.approx(width, abs=1)
    for key, tool in (("e", "Eraser"), ("g", "Fill"), ("i", "Eyedropper"), ("B", "Brush")):
        live.page.keyboard.press(key)
        assert live.button(tool).get_attribute("aria-pressed") == "true"
    live.type("be [it]")
    assert (live.value("prompt"), live.button("Brush").get_attribute("aria-pressed")) == ("be [it]", "true")
    live.page.mouse.move(200, 600)
    assert outline() is None


def test_the_eyedropper_and_recent_colours(live):
    live.ui.set_widgets(prompt=asking("green", "square", "white"))
    live.press("Live")
    green = live.settled().getpixel((128, 128))
    live.press("Live")
    live.stroke((40, 60))
    live.press("Eyedropper")
    live.panel.get_by_label("Result", exact=True).click()
    live.stroke((128, 60))
    assert live.colour_at(128, 60) == pytest.approx(green, abs=12)
    live.page.keyboard.down("Alt")
    live.stroke((40, 60))
    live.page.keyboard.up("Alt")
    live.stroke((216, 60))
    live.panel.locator(".sana-live-swatches button").first.click()
    live.stroke((128, 196))
    assert (live.colour_at(216, 60), live.colour_at(128, 196)) == (RED, live.colour_at(128, 60))
    assert live.panel.locator(".sana-live-swatches button").count() == 2
