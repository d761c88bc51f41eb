"""When the page offers files, and which."""

import json

import pytest
from PIL import Image

from benchmarks.server import workflow
from support.browser import template
from support.first_run import (
    DENOISER,
    HALVES,
    USUAL,
    button,
    download,
    install_the_miniature,
    offered,
    panel,
    shows_an_error,
)
from support.graphs import MINI, shown
from support.live_page import LivePage
from support.old_workflows import SPRINT, as_saved, old_graph


def drag_in(ui, graph, file):
    file.write_text(json.dumps(graph))
    ui.command("Comfy.NewBlankWorkflow")
    panel(ui).wait_for(state="hidden")
    ui.page.wait_for_timeout(500)
    ui.drag_in(file, 500, 400)


@pytest.mark.parametrize(
    ("name", "fetched", "lacking"),
    [
        ("plain_sana", USUAL[1:], "diffusion_models/SANA1.5_1.6B_1024px.pth"),
        ("lora", USUAL, "loras/your-lora.safetensors"),
        ("live", USUAL[:3] + HALVES, None),
    ],
    ids=["plain_sana", "lora", "live"],
)
def test_only_what_the_graph_needs_is_fetched(ui, hub, name, fetched, lacking):
    ui.load(template(name))
    assert offered(ui) == fetched
    download(ui, "The download is complete" if lacking else "The files are in place")
    assert hub.downloaded() == sorted(fetched)
    if lacking:
        assert lacking in panel(ui).inner_text() and "Press Run" not in panel(ui).inner_text()


@pytest.mark.parametrize(("size", "denoiser"), [("0.6B", DENOISER), ("1.6B", "sana-sprint-1.6b-bf16.safetensors")])
def test_the_miniature_does_not_stand_in_for_sana(ui, tmp_path, size, denoiser):
    install_the_miniature(ui)
    drag_in(ui, as_saved(old_graph("a fox", SPRINT.replace("0.6B", size))), tmp_path / "old.json")
    assert sorted(offered(ui)) == sorted([denoiser, *USUAL[1:]])
    assert "install-check" not in json.dumps(ui.export())


@pytest.mark.parametrize("graph", [old_graph("a fox"), workflow("text_to_image")], ids=["extra models", "ours"])
def test_an_api_graph_gets_the_offer(ui, tmp_path, graph):
    ui.load(template("install_check"))
    tabs = "app.extensionManager.workflow.openWorkflows.length"
    before = ui.page.evaluate(tabs)
    drag_in(ui, graph, tmp_path / f"{tmp_path.name}.json")
    assert offered(ui) == USUAL
    others = ui.page.evaluate("app.graph.nodes.filter(node => !node.comfyClass).map(node => node.type)")
    assert others == (["Note"] if "SanaSprint" not in json.dumps(graph) else [])
    ui.page.wait_for_function(f"{tabs} === {before + 2}")  # a blank one, and this
    download(ui)
    ui.set_widgets(width=64, height=96)
    assert Image.open(ui.run()).size == (64, 96)


@pytest.mark.parametrize("damage", ["cut off", "no tokenizer", "cut off, in Live"])
def test_a_damaged_model_is_offered_again(ui, damage):
    install_the_miniature(ui)
    if damage == "no tokenizer":
        (ui.server.base / "models/text_encoders/install-check/tokenizer.json").unlink()
    else:
        model = ui.server.base / "models/diffusion_models/install-check-denoiser.safetensors"
        model.write_bytes(model.read_bytes()[:100_000])
    ui.load(template("live_miniature" if "Live" in damage else "install_check"))
    ui.close_dialogs()
    if "Live" in damage:
        ui.page.get_by_role("button", name="Live", exact=True).click()
    else:
        ui.press_run()
    assert offered(ui) == (["model.safetensors", "tokenizer.json"] if damage == "no tokenizer" else [model.name])
    ui.photograph(damage)
    if "Live" in damage:
        button(ui, "Install").click()
        picture = LivePage(ui).settled()
    else:
        download(ui)
        picture = Image.open(ui.run())
    assert shown(picture)[:2] == ("red", "circle")


def test_the_offer_follows_the_loaders(ui, hub):
    install_the_miniature(ui)
    ui.load(template("text_to_image"))
    assert offered(ui) == USUAL
    ui.choose("SanaSprintDenoiserLoader", "unet_name", MINI["unet_name"])
    panel(ui).get_by_text(DENOISER).wait_for(state="hidden")
    download(ui)
    assert hub.downloaded() == sorted(USUAL[1:])


def test_a_promoted_file_is_offered(ui):
    install_the_miniature(ui)
    ui.load(template("install_check"))
    ui.page.evaluate("app.canvas.selectItems([app.graph.nodes[0]])")
    ui.command("Comfy.Graph.ConvertToSubgraph")
    ui.page.wait_for_function("window.outer = app.graph.nodes.find(node => node.subgraph)")
    ui.page.evaluate("""() => {
        const [loader] = outer.subgraph.nodes, input = loader.inputs.find(({name}) => name === "unet_name");
        if (input.link == null) outer.subgraph.addInput("file", "COMBO").connect(input, loader);
    }""")
    ui.page.wait_for_function("outer.widgets.length")
    ui.page.evaluate("name => { outer.widgets[0].value = name }", DENOISER)
    ui.press_run()
    assert offered(ui) == [DENOISER]
    download(ui)
    ui.page.wait_for_timeout(500)
    assert not shows_an_error(ui)


def test_a_file_that_is_removed_while_the_page_is_open_is_offered(ui):
    install_the_miniature(ui)
    ui.load(template("install_check"))
    ui.close_dialogs()
    (ui.server.base / "models/diffusion_models" / MINI["unet_name"]).unlink()
    ui.press_run()
    assert offered(ui) == [MINI["unet_name"]]


def test_live_before_the_install_points_to_the_button(ui):
    ui.load(template("live_miniature"))
    button(ui, "Close").click()
    live = LivePage(ui)
    live.bring_into_view()
    live.press("Live")
    assert "Press the button" in live.until(live.message.inner_text)
    button(ui, "Install").click()
    assert shown(live.settled())[:2] == ("red", "circle")
    live.press("Live")
