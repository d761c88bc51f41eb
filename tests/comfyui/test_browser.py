"""The templates, the help and the notices, as a user meets them. SANA_SCREENSHOTS names a folder for pictures."""

import io
import itertools
import json
import random
import re

import pytest
import torch
from PIL import Image, ImageDraw

from benchmarks.server import ROOT, serve, workflow
from sana_core.hub.catalogue import BUNDLED
from sana_core.pictures import writing
from sana_core.records.picture_files import recorded_in
from support.browser import PACK, find_chromium, frontend_of, template
from support.comfy_base import furnish
from support.compare import level_gap, psnr
from support.graphs import MINI, RELEASED, asking, shown
from support.models import random_lora, tensors_of, write_lora, write_plain
from support.old_workflows import PLAIN, SPRINT, as_saved, old_graph
from tools.training.judge import COLOURS

TEMPLATES = sorted(path.stem for path in (ROOT / "workflows").glob("*.json"))
WISH = ("yellow", "triangle", "blue")
SMALL = MINI | {"text": asking(*WISH), "width": 256, "height": 256, "seed": 1, "noise_seed": 1}
CHANGES = {
    "install_check": {},
    "image_to_image": SMALL | {"image": "start.png", "strength": 0.95},
    "inpainting": SMALL | {"image": "masked.png", "megapixels": 0.06, "strength": 1},
    "outpainting": SMALL | {"image": "narrow.png", "megapixels": 0.06, "left": 224, "right": 0},
    "edit": SMALL | {"image": "circle.png", "strength": 0.9},
    "live": SMALL | {"prompt": asking(*WISH)},
    "live_miniature": {"prompt": asking(*WISH)},
    "lora": SMALL | {"strength_model": 0.1},
    "upscale_and_refine": SMALL | {"image": "wished.png"},
    "plain_sana": {"width": 64, "height": 64, "steps": 2},  # the miniature is a Sprint, so this one is random
}
HEAR_NOTICES = """() => {
    if (!window.notices) app.api.addEventListener("sana_sprint.notice", ({detail}) => notices.push(detail.text));
    window.notices = [];
}"""
OFF_THE_SCREEN = """() => app.graph.nodes.filter(({pos, size}) => {
    const [right, bottom] = app.canvasPosToClientPos([pos[0] + size[0], pos[1] + size[1]]);
    return right > innerWidth || bottom > innerHeight;
}).map(node => node.title)"""
TEXT_IN_THE_MIDDLE = "document.elementFromPoint(innerWidth / 2, innerHeight / 2).value"
LINKS_BEHIND_NODES = """() => {
    const {canvas, graph} = app, {scale, offset} = canvas.ds, kept = [...offset];
    Object.assign(canvas.ds, {scale: 0.2, offset: [100, 300]});  // only what is in view is drawn
    canvas.draw(true, true);
    const paths = [...canvas.renderedPaths].map(each => each.path).filter(Boolean);
    Object.assign(canvas.ds, {scale, offset: kept});
    const pen = Object.assign(document.createElement("canvas").getContext("2d"), {lineWidth: 6});
    const isCrossed = ({pos: [left, top], size: [width, height]}) => {
        for (let y = top - 26; y < top + height; y += 4)
            for (const x of [left + 24, left + width / 2, left + width - 24])
                if (paths.some(path => pen.isPointInStroke(path, x, y))) return true;
    };
    return paths.length < graph.links.size ? ["no paths"] : graph.nodes.filter(isCrossed).map(node => node.title);
}"""

under_both_renderers = pytest.mark.parametrize("ui", ["canvas", "nodes 2"], indirect=True)


@pytest.fixture(scope="module")
def opened(comfyui_dir, tiny, tmp_path_factory):
    chromium, base = find_chromium(), furnish(tmp_path_factory.mktemp("browser"), tiny)
    plain = tensors_of(write_plain(tmp_path_factory.mktemp("plain")))
    torch.save({"state_dict": plain}, base / "models/diffusion_models/SANA1.5_1.6B_1024px.pth")
    (base / "models/loras").mkdir()
    write_lora(base / "models/loras/your-lora.safetensors", random_lora(tensors_of(BUNDLED / "transformer"), ["to_q"]))
    start = Image.new("RGB", (256, 256), COLOURS["blue"])
    start.save(base / "input/start.png")
    start.crop((0, 0, 32, 256)).save(base / "input/narrow.png")
    circle = start.copy()
    ImageDraw.Draw(circle).ellipse((64, 64, 192, 192), COLOURS["red"])
    circle.save(base / "input/circle.png")
    wished = start.copy()
    ImageDraw.Draw(wished).regular_polygon((128, 140, 80), 3, fill=COLOURS["yellow"])
    wished.save(base / "input/wished.png")
    start.putalpha(255)
    ImageDraw.Draw(start).rectangle((32, 32, 223, 223), (*COLOURS["blue"], 0))
    start.save(base / "input/masked.png")
    flags = ["--cpu", "--preview-method", "auto"]
    with (
        serve(comfyui_dir, base, flags, frontend=True, pack_name=PACK) as server,
        frontend_of(server, chromium) as frontend,
    ):
        yield frontend


@pytest.fixture
def ui(opened, request):
    """In English, and on the canvas unless the test asks for a renderer, whatever the test before it chose."""
    look = ("en", getattr(request, "param", "canvas") == "nodes 2", "dark")
    if opened.opened_as != look:
        opened.open(*look)
    opened.errors.clear()
    opened.page.evaluate(HEAR_NOTICES)
    opened.clear_toasts()
    yield opened
    opened.photograph(request.node.name)
    opened.close_dialogs()
    assert opened.our_errors() == []


def untitled(graph):
    """Stock nodes' titles differ between ComfyUI's versions."""
    for node in graph.values():
        if not node["class_type"].startswith("SanaSprint"):
            del node["_meta"]
    return graph


def overlapping(boxes):
    return [
        (one, other)
        for one, other in itertools.combinations(boxes, 2)
        if all(one[at] < other[at] + other[at + 2] and other[at] < one[at] + one[at + 2] for at in (0, 1))
    ]


def test_the_template_browser_lists_them_all(ui):
    ui.browse_templates()
    for name in TEMPLATES:
        ui.page.get_by_test_id(f"template-workflow-{name}").wait_for(state="attached")


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_opens_exports_and_draws(ui, name):
    ui.open_template(name)
    assert ui.page.evaluate("app.graph.nodes.filter(n => !n.comfyClass).map(n => n.type)") == ["MarkdownNote"]
    assert untitled(ui.export()) == untitled(workflow(name))
    ui.photograph(f"opened {name}")
    ui.page.wait_for_timeout(300)
    assert not ui.page.evaluate("app.canvas.low_quality"), "too small to show text"
    assert ui.page.evaluate(LINKS_BEHIND_NODES) == []
    if "SanaSprintRedraw" in json.dumps(template(name)):
        assert ui.page.evaluate(OFF_THE_SCREEN) == []
    ui.close_dialogs()
    ui.set_widgets(**CHANGES.get(name, SMALL))
    if name == "edit":
        ui.page.locator("textarea:visible").first.fill(asking("red", "circle", "blue"))
    picture = Image.open(ui.run())
    assert [text for text in ui.page.evaluate("window.notices.splice(0)") if "trained on about" not in text] == []
    if name == "plain_sana":
        assert picture.size == (64, 64)
    elif name == "seamless":  # The miniature knows no textures, so its shape is lost.
        assert (shown(picture)[2], json.loads(picture.info["sana_sprint"])["seamless"]) == ("blue", "both")
    else:
        assert shown(picture) == (("red", "circle", "blue") if name == "install_check" else WISH)
    boxes = ui.page.evaluate("app.graph.nodes.map(n => [n.pos[0], n.pos[1] - 30, n.size[0], n.size[1] + 30])")
    assert overlapping(boxes) == []


@pytest.mark.parametrize("file_format", ["png", "webp"])
def test_a_saved_picture_restores_its_graph(ui, file_format):
    ui.load(template("install_check"))
    ui.set_widgets(text="白色背景上的绿色正方形", seed=7, format=file_format)
    graph, file = ui.export(), ui.run()
    ui.load(template("ksampler"))
    ui.drop(file)
    assert ui.export() == graph
    assert shown(Image.open(ui.run())) == ("green", "square", "white")


def test_a_date_and_a_widget_in_the_prefix_are_filled_in(ui):
    ui.load(template("install_check"))
    ui.set_widgets(filename_prefix="on-%date:yyyy-MM_yy%-%SanaSprintSampler.steps%-%width%-%no.such%")
    assert re.fullmatch(r"on-\d\d(\d\d)-\d\d_\1-2-256-%no\.such%_00001_\.png", ui.run().name)


@pytest.mark.parametrize("nodes_2", [True, False], ids=["nodes 2", "canvas"])
def test_pictures_that_are_not_kept_are_shown_in_the_place_of_the_last_file(ui, nodes_2):
    def on_show():
        script = """() => [...document.querySelectorAll(".sana-unkept img, .lg-node img[src*='/view']")]
            .filter(each => each.naturalWidth && each.checkVisibility()).map(each => each.src)"""
        return ui.page.evaluate(script)

    def run_unkept():
        before = on_show()
        ui.command("Comfy.QueuePrompt")
        ui.page.wait_for_function(
            "old => [...document.querySelectorAll('.sana-unkept img')].some(each => !old.includes(each.src))",
            arg=before,
        )
        ui.page.wait_for_timeout(1000)  # The job has ended by now.
        return on_show()

    ui.open(nodes_2=nodes_2)
    ui.load(template("install_check"))
    ui.close_dialogs()
    ui.run()
    graph = ui.export()
    ui.set_widgets(keep=False, batch_size=2, text=asking(*WISH))
    for _ in range(2):
        assert [address[:5] for address in run_unkept()] == ["blob:"] * 2
        assert shown(ui.pixels_of(ui.page.locator(".sana-unkept img").first)) == WISH
        assert not ui.page.evaluate("""app.graph.nodes.find(node => node.type === "SanaSprintSave").imgs?.length""")
    ui.photograph(f"unkept {nodes_2}")
    assert [node["inputs"].keys() for node in ui.export().values()] == [
        node["inputs"].keys() for node in graph.values()
    ]
    ui.set_widgets(keep=True, batch_size=1)
    ui.run()
    assert not [address for address in on_show() if address.startswith("blob:")]


@pytest.mark.parametrize("file_format", writing.FORMATS)
def test_chromium_reads_what_pillow_reads(ui, file_format):
    rng = random.Random(0)
    sizes = [(1, 1), (1201, 1103), *((rng.randrange(1, 600, 2), rng.randrange(1, 600, 2)) for _ in range(12))]
    for width, height in sizes:
        coarse = torch.rand(1, rng.choice([1, 3]), 5, 5, generator=torch.Generator().manual_seed(width))
        pixels = torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear")[0].permute(1, 2, 0)
        data = writing.encode(pixels.numpy(), file_format, {"prompt": "雪"})
        assert level_gap(ui.decode(data), Image.open(io.BytesIO(data)).convert("RGB")) <= (file_format != "png") * 8


def test_a_workflow_that_release_0_1_0_wrote(ui):
    ui.load(json.loads((RELEASED / "workflow.json").read_bytes()))
    assert level_gap(Image.open(ui.run()), Image.open(RELEASED / "install_check.png")) <= 1


@pytest.mark.parametrize("name", sorted(path.stem for path in RELEASED.glob("templates/*.json")))
def test_a_template_of_release_0_2_0(ui, name):
    ui.load(json.loads((RELEASED / f"templates/{name}.json").read_bytes()))
    ui.close_dialogs()
    ui.set_widgets(**CHANGES[name])
    if name == "edit":
        ui.page.locator("textarea:visible").first.fill(asking("red", "circle", "blue"))
    assert shown(Image.open(ui.run())) == WISH


def test_a_workflow_saved_with_backslashes(ui):
    saved = json.dumps(template("install_check"))
    ui.load(json.loads(saved.replace('"install-check/', '"install-check\\\\')))
    assert ui.export()["2"]["inputs"]["clip_name"] == "install-check/model.safetensors"


def test_a_missing_model_is_offered_or_else_named(ui):
    ui.load(template("install_check"))
    ui.set_widgets(unet_name="sana-sprint-q6_k.gguf")
    ui.command("Comfy.QueuePrompt")
    ui.page.get_by_role("button", name="Download", exact=True).wait_for()
    ui.page.get_by_role("link", name="sana-sprint-q6_k.gguf").wait_for()
    ui.set_widgets(unet_name="mine.gguf")
    ui.command("Comfy.QueuePrompt")
    ui.toasts("mine.gguf: is not in models/diffusion_models").wait_for()
    ui.errors.clear()  # the frontend logs the refusal


def test_a_notice_shows_once(ui):
    ui.load(template("install_check"))
    for weight in (1.2, 1.3):
        ui.set_widgets(text=f"a circle <lora:style:{weight}>")
        ui.run()
    assert ui.toasts("in a prompt is read as text").count() == 1


def test_an_empty_mask_is_named_each_time_even_from_the_cache(ui):
    ui.load(template("inpainting"))
    ui.set_widgets(**CHANGES["inpainting"] | {"image": "start.png", "control_after_generate": "fixed"})
    for number, seed in enumerate((1, 2, 2)):
        ui.set_widgets(seed=seed)
        ui.run()
        ui.toasts("The mask is empty").nth(number).wait_for()


def test_our_error_is_shown_with_the_bare_file_name(ui):
    (ui.server.base / "models/diffusion_models/sub folder").mkdir()
    (ui.server.base / "models/diffusion_models/sub folder/my model.gguf").write_text("<html>")
    ui.page.evaluate("app.refreshComboInNodes()")
    ui.load(template("install_check"))
    ui.set_widgets(unet_name="sub folder/my model.gguf")
    ui.command("Comfy.QueuePrompt")
    assert ui.toasts("HTML page").inner_text().startswith("my model.gguf: this is an HTML page, not the file;")


@pytest.mark.parametrize("repository", [SPRINT, PLAIN])
def test_an_extra_models_workflow_opens_and_runs(ui, tmp_path, repository):
    (tmp_path / "old.json").write_text(json.dumps(as_saved(old_graph("a red fox", repository))))
    ui.drop(tmp_path / "old.json")
    ui.page.wait_for_function("app.graph.nodes.some(node => node.type === 'Note')")
    ui.page.wait_for_timeout(1000)
    assert "was made for ComfyUI_ExtraModels" in ui.page.evaluate(TEXT_IN_THE_MIDDLE)
    assert ui.page.evaluate("app.graph.nodes.filter(n => !n.comfyClass).length") == 1
    (expected,) = ui.server.run(old_graph("a red fox", repository))
    assert (expected.size, level_gap(Image.open(ui.run()), expected)) == ((352, 704), 0)


def test_the_size_follows_the_aspect_ratio(ui):
    ui.load(template("install_check"))
    ui.set_widgets(aspect_ratio="1344 x 768 (1.75:1)")
    assert list(ui.export()["5"]["inputs"].values()) == [1344, 768, 1, "1344 x 768 (1.75:1)"]
    ui.set_widgets(width=512)
    assert list(ui.export()["5"]["inputs"].values()) == [512, 768, 1, "custom"]


@pytest.mark.parametrize(
    ("locale", "title", "phrase"),
    [("en", "Sana Sprint Sampler", "cells of 32 px"), ("zh", "Sana Sprint 采样器", "32 像素")],
)
def test_search_and_help(ui, locale, title, phrase):
    ui.open(locale)
    ui.load(template("install_check"))
    ui.command("Workspace.SearchBox.Toggle")
    ui.page.locator("input:focus").fill("sana")
    found = ui.page.get_by_role("option").filter(has_text="Sana Sprint")
    found.nth(9).wait_for(state="attached")
    ui.photograph(f"search {locale}")
    ours = [node for name, node in ui.server.ask("/object_info").items() if name.startswith("SanaSprint")]
    seen = set()
    for _ in ours:  # New frontends draw only the rows near the chosen one.
        seen |= set(found.all_text_contents())
        ui.page.keyboard.press("ArrowDown")
    assert (len(seen), sum(title in text for text in seen)) == (len(ours), 1)
    ui.close_dialogs()
    ui.page.evaluate("app.canvas.selectItems(app.graph.findNodesByType('SanaSprintSampler'))")
    ui.page.locator("[data-testid=info-button], button:has([class*='lucide--info'])").first.click()
    ui.page.get_by_text(phrase).first.wait_for()


def test_no_nodes_overlap_under_nodes_2(ui):
    ui.open(nodes_2=True)
    for name in TEMPLATES:
        ui.open_template(name)
        ui.close_dialogs()
        ui.photograph(f"nodes 2 {name}")
        ui.page.wait_for_timeout(500)
        boxes = [node.bounding_box() for node in ui.page.locator(".lg-node").all()]
        assert len(boxes) == len(template(name)["nodes"])
        assert overlapping([[box["x"], box["y"], box["width"], box["height"]] for box in boxes]) == [], name


def test_text_encode_takes_dynamic_prompts(ui):
    ui.load(template("install_check"))
    ui.set_widgets(text="a {yellow|black} square on a blue background // note")
    prompt = json.loads(Image.open(ui.run()).info["sana_sprint"])["prompt"]
    assert prompt in [f"a {colour} square on a blue background " for colour in ("yellow", "black")]


@pytest.mark.parametrize("file_format", ["png", "webp"])
@under_both_renderers
def test_a_dropped_picture_of_a_batch_with_choices_is_drawn_again(ui, file_format):
    ui.load(template("install_check"))
    ui.close_dialogs()
    ui.page.locator("textarea:visible").first.fill("a {red|green|white} {circle|square} on a blue background \\{a\\}")
    ui.set_widgets(batch_size=3, seed=5, format=file_format, filename_prefix=f"batch-{file_format}")
    ui.run()
    third = max(ui.server.base.glob(f"output/batch-{file_format}*"))
    ui.command("Comfy.NewBlankWorkflow")
    ui.page.wait_for_timeout(500)
    ui.drag_in(third, 500, 400)
    ui.page.get_by_role("button", name="Use them").click()
    again = ui.run()
    assert recorded_in(again) == recorded_in(third) and recorded_in(third)["seed"] == 7
    assert psnr(Image.open(again), Image.open(third)) > 45
    ui.command("Comfy.NewBlankWorkflow")
    ui.page.wait_for_timeout(500)
    with ui.loading():
        ui.drag_in(again, 500, 400)
    ui.page.wait_for_timeout(500)
    assert ui.page.get_by_role("button", name="Use them").count() == 0


@under_both_renderers
def test_braces_from_a_linked_prompt_get_a_notice(ui):
    ui.load(template("install_check"))
    script = """prompt => {
        const words = LiteGraph.createNode("PrimitiveString");
        const [encode] = app.graph.findNodesByType("SanaSprintTextEncode");
        app.graph.add(words);
        words.widgets[0].value = prompt;
        words.connect(0, encode, encode.findInputSlot("text"));
    }"""
    ui.page.evaluate(script, f"a {{red|blue}} circle {ui.opened_as}")  # A prompt from the cache gets no notice.
    ui.close_dialogs()
    ui.press_run()
    ui.toasts("as plain text").wait_for()


@under_both_renderers
def test_the_note_on_variations_is_true(ui):
    def drawn(variation_seed):
        ui.set_widgets(variation_seed=variation_seed)
        ui.run()
        return {Image.open(file).tobytes() for file in sorted(ui.server.base.glob("output/varied*"))[-4:]}

    ui.load(template("variations"))
    ui.close_dialogs()
    note = ui.page.locator(".comfy-markdown:visible, .widget-markdown:visible")
    step = int(re.search(r"adding (\d+) to", note.inner_text())[1])
    ui.set_widgets(**SMALL, filename_prefix="varied")
    assert len(drawn(1000) | drawn(1000 + step)) == 8
