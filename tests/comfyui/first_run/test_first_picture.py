"""From a template to a picture without leaving the page."""

import threading

import pytest
from PIL import Image

from sana_core import Pipeline
from support.browser import template
from support.compare import level_gap
from support.first_run import USUAL, button, download, install_the_miniature, offered, panel, says, shows_an_error
from support.graphs import MINI, asking, shown
from support.hub import GEMMA_FILE, default_package

RED_NODES = "app.graph.nodes.filter(node => node.has_errors).length"
NOTE = """note => {
    const text = note.querySelector("p"), zoom = note.getBoundingClientRect().width / note.offsetWidth;
    return {
        pixels: parseFloat(getComputedStyle(text).fontSize) * zoom,
        fits: [note, text.parentElement].every(each => each.scrollHeight <= each.clientHeight + 1),
        colours: new Set([...note.querySelectorAll("p, a")].map(each => getComputedStyle(each).color)).size,
    };
}"""


@pytest.mark.parametrize("is_refused_first", [False, True], ids=["at once", "after a run"])
def test_a_download_leaves_a_clean_page_that_draws(ui, hub, tiny, is_refused_first):
    ui.open_template("text_to_image")
    assert offered(ui) == USUAL
    size = sum(len(data) for files in default_package(tiny).values() for data in files.values())
    assert all(words in panel(ui).inner_text() for words in (f"({size // 10**6 + 1} MB)", "Apache-2.0", "Gemma Terms"))
    if is_refused_first:
        button(ui, "Close").click()
        ui.press_run()
        assert offered(ui) == USUAL
    ui.page.get_by_test_id("error-overlay").wait_for()
    assert (hub.requests, ui.page.evaluate(RED_NODES), shows_an_error(ui)) == ([], 3, True)

    download(ui)
    ui.page.get_by_test_id("error-overlay").wait_for(state="hidden")
    ui.page.wait_for_timeout(500)
    assert not shows_an_error(ui)
    assert "Press Run" in panel(ui).inner_text()
    ui.photograph(f"in place {is_refused_first}")
    ui.set_widgets(width=256, height=256)
    settings = {"seed": ui.export()["6"]["inputs"]["seed"], "width": 256, "height": 256}
    (expected,) = Pipeline.load(tiny / "gguf", device="cpu")("a red fox in a snowy forest", **settings)
    assert level_gap(Image.open(ui.run()), expected) <= 1
    assert ui.page.evaluate(RED_NODES) == 0


def test_a_tab_that_was_out_of_sight_is_clean_too(ui, hub):
    hub.gates[GEMMA_FILE] = gate = threading.Event()
    ui.load(template("text_to_image"))
    button(ui, "Download").click()
    ui.command("Comfy.NewBlankWorkflow")
    ui.page.wait_for_function("!app.graph.nodes.length")
    gate.set()
    says(ui, "The files are in place")
    ui.page.locator(".workflow-tabs .workflow-tab").nth(-2).click()
    ui.page.wait_for_function("app.graph.nodes.length")
    ui.page.wait_for_timeout(3000)
    assert (shows_an_error(ui), ui.page.get_by_test_id("error-overlay").is_visible()) == (False, False)


def test_typing_goes_on_through_the_end_of_a_download(ui, hub):
    hub.gates[GEMMA_FILE] = gate = threading.Event()
    ui.load(template("text_to_image"))
    offered(ui)
    ui.press_run()
    ui.page.wait_for_timeout(1000)
    button(ui, "Download").click()
    prompt = ui.page.locator("textarea:visible").first
    prompt.fill("be")
    gate.set()
    says(ui, "The files are in place")
    ui.page.keyboard.type("fore and after", delay=60)
    assert prompt.input_value() == "before and after"


@pytest.mark.parametrize("name", ["text_to_image", "live"])
def test_a_template_is_ready_for_app_mode(ui, name):
    install_the_miniature(ui)
    ui.load(template(name))
    button(ui, "Close").click()
    ui.set_widgets(**MINI, width=256, height=256)
    ui.command("Comfy.RefreshNodeDefinitions")
    ui.command("Comfy.ToggleLinear")
    try:
        ui.page.get_by_test_id("app-mode-widget-item").locator("textarea").fill(asking("green", "square", "white"))
        ui.page.get_by_test_id("linear-run-button").get_by_role("button", name="Run").last.click()
        script = """() => [...document.querySelectorAll("img[src*='/view']")]
            .find(each => each.naturalWidth && each.checkVisibility() && each.width > 150)"""
        assert shown(ui.pixels_of(ui.page.wait_for_function(script))) == ("green", "square", "white")
        ui.photograph(f"app mode {name}")
    finally:
        ui.command("Comfy.ToggleLinear")


def test_notes_are_legible(ui):
    for name in ("text_to_image", "live_miniature", "inpainting", "plain_sana"):
        ui.open_template(name)
        ui.page.wait_for_timeout(500)
        note = ui.page.locator(".comfy-markdown:visible, .widget-markdown:visible").evaluate(NOTE)
        assert (note["pixels"] > 11, note["fits"], note["colours"]) == (True, True, 1), (name, note)
