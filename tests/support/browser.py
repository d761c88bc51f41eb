"""ComfyUI's real frontend in headless Chromium."""

import base64
import io
import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image

from benchmarks.server import ROOT

PACK = "Sana Sprint-1.0 (1) 图"
_FAKE_CAMERA = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
_TOURS = ["appMode", "firstRun"]
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def find_chromium(needs_frontend=True):
    pytest.importorskip("playwright", reason="needs Playwright: pip install playwright")
    if needs_frontend:
        pytest.importorskip("comfyui_frontend_package", reason="needs ComfyUI's frontend package")
    names = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip("needs Chromium on PATH, or set CHROMIUM")


class Frontend:
    def __init__(self, page, server):
        self.page, self.server, self.errors = page, server, []
        self.opened_as = None
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        page.on("console", self._hear)
        page.on("dialog", lambda dialog: dialog.accept())

    def _hear(self, message):
        if message.type in ("error", "warning"):
            self.errors.append(f"{message.text} {message.location['url']}")

    def our_errors(self):
        """Less the frontend's own probes: of other hosts, and for en.md before the page for any language."""
        ours = (text for text in self.errors if "sana" in text.lower() or "invalid workflow" in text.lower())
        return [text for text in ours if "https://" not in text and not text.endswith("/en.md")]

    def close_dialogs(self):
        # On a busy machine the page can miss the end of its loading mask's fade, and the mask then takes every click.
        self.page.locator(".p-blockui-mask.p-overlay-mask-leave").evaluate_all(
            "masks => masks.forEach(mask => mask.dispatchEvent(new Event('animationend')))"
        )
        for _ in range(20):
            if not self.page.locator("[role=dialog]:visible, .p-dialog-mask:visible").count():
                return
            self.page.keyboard.press("Escape")
            self.page.wait_for_timeout(300)

    def open(self, locale="en", nodes_2=False, theme="dark"):
        settings = {"Comfy.TutorialCompleted": True, "Comfy.Locale": locale, "Comfy.VueNodes.Enabled": nodes_2}
        self.server.ask(
            "/settings", settings | {"Comfy.ColorPalette": theme, "Comfy.OnboardingCoachmarks.Seen": _TOURS}
        )
        self.page.goto(f"http://127.0.0.1:{self.server.port}")
        self.await_start()
        self.opened_as = (locale, nodes_2, theme)

    def reload(self):
        self.page.wait_for_timeout(2000)  # the page saves its draft after a pause
        self.page.reload()
        self.await_start()

    def await_start(self):
        self.page.wait_for_function("window.app?.extensionManager?.workflow?.activeWorkflow", timeout=90_000)
        self.page.evaluate(
            """() => app.registerExtension({name: "test", afterConfigureGraph() { window.loaded = true }})"""
        )
        self.close_dialogs()

    @contextmanager
    def loading(self):
        self.page.evaluate("window.loaded = false")
        yield
        self.page.wait_for_function("window.loaded")
        self.page.wait_for_function("!app.extensionManager.spinner")

    def command(self, name):
        self.page.evaluate("name => { app.extensionManager.command.execute(name) }", name)

    def browse_templates(self):
        self.command("Comfy.BrowseTemplates")
        self.page.get_by_role("dialog").get_by_text(PACK, exact=True).first.click()

    def open_template(self, name):
        self.browse_templates()
        card = self.page.get_by_test_id(f"template-workflow-{name}")
        card.scroll_into_view_if_needed()
        self.page.wait_for_function("card => card.querySelector('img')?.naturalWidth > 0", arg=card.element_handle())
        with self.loading():
            card.locator("img").first.click(force=True)
            card.wait_for(state="hidden")
            # New frontends first offer their own download, if the template lists a file that they can fetch.
            for button in self.page.get_by_role("dialog").get_by_role("button", name="Just open").all():
                button.click()

    def load(self, workflow):
        self.page.evaluate("async workflow => { await app.loadGraphData(workflow) }", workflow)

    def transfer_of(self, file):
        script = """([name, encoded]) => {
            const type = name.endsWith(".json") ? "application/json" : `image/${name.split(".").pop()}`;
            const transfer = new DataTransfer();
            const bytes = Uint8Array.from(atob(encoded), c => c.charCodeAt(0));
            transfer.items.add(new File([bytes], name, {type}));
            return transfer;
        }"""
        return self.page.evaluate_handle(script, [file.name, base64.b64encode(file.read_bytes()).decode()])

    def drag_in(self, file, x, y):
        """Drop a file from outside the browser, which decides where the events go."""
        devtools = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [str(file)], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            devtools.send("Input.dispatchDragEvent", {"type": kind, "x": x, "y": y, "data": data})

    def drop(self, file):
        with self.loading():
            self.page.dispatch_event("#graph-canvas", "drop", {"dataTransfer": self.transfer_of(file)})

    def decode(self, data):
        script = """async encoded => {
            const bitmap = await createImageBitmap(new Blob([Uint8Array.from(atob(encoded), c => c.charCodeAt(0))]));
            const {width, height} = bitmap;
            const canvas = Object.assign(document.createElement("canvas"), {width, height});
            canvas.getContext("2d").drawImage(bitmap, 0, 0);
            return canvas.toDataURL().split(",")[1];
        }"""
        redrawn = self.page.evaluate(script, base64.b64encode(data).decode())
        return Image.open(io.BytesIO(base64.b64decode(redrawn))).convert("RGB")

    def pixels_of(self, picture):
        script = """picture => {
            const size = {width: picture.naturalWidth, height: picture.naturalHeight};
            const canvas = Object.assign(document.createElement("canvas"), size);
            canvas.getContext("2d").drawImage(picture, 0, 0);
            return canvas.toDataURL().split(",")[1];
        }"""
        return Image.open(io.BytesIO(base64.b64decode(picture.evaluate(script)))).convert("RGB")

    def export(self):
        return json.loads(self.page.evaluate("async () => JSON.stringify((await app.graphToPrompt()).output)"))

    def set_widgets(self, **values):
        script = """values => app.graph.nodes
            .filter(node => !node.isVirtualNode).flatMap(node => node.widgets ?? []).forEach(widget => {
            if (widget.name in values) { widget.value = values[widget.name]; widget.callback?.(widget.value); }
        })"""
        self.page.evaluate(script, values)

    def run(self):
        """Queue the graph, wait until its save node shows its picture, and return the file."""
        with self.page.expect_response(
            lambda reply: reply.url.endswith("/prompt") and reply.request.method == "POST"
        ) as sent:
            self.command("Comfy.QueuePrompt")
        assert sent.value.ok, sent.value.text()
        entry = self.server.wait(sent.value.json()["prompt_id"])
        self.server.pictures(entry)
        saved, *_ = (
            each for output in entry["outputs"].values() for each in output["images"] if each["type"] == "output"
        )
        self.picture_in_save(saved["filename"])
        return self.server.base / "output" / saved["filename"]

    def picture_in_save(self, name):
        # A node loads its picture when it is drawn.
        script = """name => {
            const node = app.canvas.graph.nodes.find(node => node.type.includes("Save"));
            app.canvas.centerOnNode(node);
            return [...(node.imgs ?? []), ...document.querySelectorAll(".lg-node img[src*='/view']")]
                .find(picture => picture.naturalWidth && new URL(picture.src).searchParams.get("filename") === name);
        }"""
        return self.page.wait_for_function(script, arg=name, polling=200)

    def choose(self, node_type, widget, value):
        """Choose in a dropdown with the pointer, under either renderer."""
        script = """([type, name]) => {
            const [node] = app.graph.findNodesByType(type), widget = node.widgets.find(each => each.name === name);
            const drawn = document.querySelector(`.lg-node[data-node-id="${node.id}"] .lg-node-widget`);
            const onCanvas = [node.pos[0] + node.size[0] * 0.7, node.pos[1] + widget.y + 10];
            if (!drawn) return app.canvasPosToClientPos(onCanvas);
            const {x, y, width, height} = drawn.getBoundingClientRect();
            return [x + width * 0.7, y + height / 2];
        }"""
        self.page.wait_for_timeout(500)
        self.page.mouse.click(*self.page.evaluate(script, [node_type, widget]))
        self.page.get_by_text(value).last.click()

    def press_run(self):
        self.page.get_by_role("button", name="Run", exact=True).first.click()

    @contextmanager
    def in_another_profile(self):
        """A browser with no tabs and no stored drafts."""
        with _new_context(self.page.context.browser) as context:
            yield Frontend(context.new_page(), self.server)

    def toasts(self, words):
        return self.page.locator(".p-toast, .z-toast").get_by_text(words)

    def clear_toasts(self):
        self.page.evaluate("() => { const {toast} = app.extensionManager; (toast.dismissAll ?? toast.removeAll)() }")

    def photograph(self, name):
        if folder := os.environ.get("SANA_SCREENSHOTS"):
            self.page.wait_for_timeout(600)
            self.page.screenshot(path=Path(folder, f"{name}.png"))


def _new_context(browser):
    context = browser.new_context(viewport={"width": 1366, "height": 650})
    context.set_default_timeout(20_000)
    return context


def template(name):
    return json.loads((ROOT / "workflows" / f"{name}.json").read_bytes())


@contextmanager
def launched(chromium):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # The frontend asks other hosts for news and file sizes; no name resolves, so nothing leaves this machine.
        offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=chromium, args=[*_QUIET, *_FAKE_CAMERA, *offline])
        yield browser
        browser.close()


@contextmanager
def frontend_of(server, chromium):
    with launched(chromium) as browser:
        yield Frontend(_new_context(browser).new_page(), server)
