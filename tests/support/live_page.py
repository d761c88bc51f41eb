"""The Live node in the page, handled as a user handles it."""

import base64
import io
import json
import time

from PIL import Image

from benchmarks.server import serve
from sana_core.cli import main
from support.browser import PACK, template

NODE = """app.canvas.graph.nodes.find(node => node.type === "SanaSprintLive")"""


def serve_miniature(comfyui_dir, base, port=0):
    (base / "models").mkdir(exist_ok=True)
    assert main(["download", "mini", "--comfyui", str(base)]) == 0
    return serve(comfyui_dir, base, ["--cpu"], frontend=True, pack_name=PACK, port=port)


class LivePage:
    def __init__(self, ui):
        self.ui, self.page, self.sent, self.sockets = ui, ui.page, [], []
        self.panel = ui.page.locator(".sana-live:visible")
        self.message, self.rate = self.panel.locator(".sana-live-message"), self.panel.locator(".sana-live-rate")
        self.pad = self.panel.get_by_label("Sketch pad")
        ui.page.on("websocket", self._on_socket)

    def _on_socket(self, socket):
        if socket.url.endswith("/sana_sprint/live"):
            self.sockets.append(socket)
            socket.on("framesent", lambda text: self.sent.append(json.loads(text)))

    def load(self, name="live_miniature"):
        self.ui.load(template(name))
        self.bring_into_view()

    def bring_into_view(self):
        self.ui.close_dialogs()
        script = f"""() => {{
            const [left, top] = {NODE}.pos;
            Object.assign(app.canvas.ds, {{scale: 0.64, offset: [640 - left, 170 - top]}});
            app.canvas.setDirty(true, true);
        }}"""
        self.page.wait_for_timeout(500)  # the page fits the view once more after loading
        self.page.evaluate(script)
        self.page.wait_for_timeout(300)
        self.pad.wait_for()

    def button(self, name):
        return self.panel.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()

    def value(self, name):
        return self.page.evaluate(f"name => {NODE}.widgets.find(widget => widget.name === name).value", name)

    @property
    def prompt(self):
        """A note has a text area too, and after a slow start it comes first."""
        return self.page.locator("textarea:visible:not(.comfy-markdown *, .widget-markdown *)").first

    def type(self, text, delay=15):
        self.prompt.fill("")
        self.prompt.press_sequentially(text, delay=delay)

    def point(self, x, y):
        """From the picture's pixels, of 256."""
        box = self.pad.bounding_box()
        return box["x"] + box["width"] * x / 256, box["y"] + box["height"] * y / 256

    def stroke(self, *points):
        self.page.mouse.move(*self.point(*points[0]))
        self.page.mouse.down()
        for point in points[1:]:
            self.page.mouse.move(*self.point(*point), steps=4)
        self.page.mouse.up()

    def blob(self, x, y):
        self.panel.get_by_label("Brush size").fill("228")
        self.stroke((x - 15, y - 15), (x + 18, y - 5), (x - 8, y + 18), (x - 15, y - 15))

    def drop(self, file, on):
        box = self.panel.get_by_label(on, exact=True).bounding_box()
        self.ui.drag_in(file, box["x"] + box["width"] / 2, box["y"] + box["height"] * 0.8)

    def colour_at(self, x, y):
        """As the pad shows it, on white."""
        return Image.alpha_composite(Image.new("RGBA", (256, 256), "white"), self.sketch()).getpixel((x, y))[:3]

    def sketch(self):
        return _picture(self.pad.evaluate("canvas => canvas.toDataURL()")).convert("RGBA").resize((256, 256))

    def result(self):
        return _picture(self.panel.get_by_label("Result", exact=True).evaluate("canvas => canvas.toDataURL()")).convert(
            "RGB"
        )

    def until(self, condition, seconds=30):
        deadline = time.monotonic() + seconds
        while not (outcome := condition()):
            assert time.monotonic() < deadline, self.message.inner_text()
            self.page.wait_for_timeout(100)
        return outcome

    def settled(self):
        """The result, once the server has nothing more to draw."""
        self.page.wait_for_timeout(400)
        self.until(
            lambda: self.result().width > 1 and not self.ui.server.ask("/prompt")["exec_info"]["queue_remaining"]
        )
        return self.result()

    def keep(self):
        self.press("Keep")
        return self.saved()

    def saved(self):
        return self.ui.server.base / "output" / self.until(lambda: self.message.inner_text().partition("Saved ")[2])


def _picture(data_url):
    return Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2])))
