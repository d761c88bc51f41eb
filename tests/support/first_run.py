"""The download panel, handled as a user handles it."""

import io
import re

import numpy as np
from PIL import Image

from sana_core.cli import main
from support.hub import GEMMA_FILE

DENOISER = "sana-sprint-q8_0.gguf"
USUAL = [DENOISER, GEMMA_FILE, "tokenizer.json", "dc-ae-f16.gguf"]
HALVES = ["taesana_decoder.pth", "taesana_encoder.pth"]


def panel(ui):
    return ui.page.locator(".sana-downloads")


def button(ui, name):
    return panel(ui).get_by_role("button", name=name)


def says(ui, words):
    panel(ui).get_by_text(words).wait_for()


def offered(ui):
    button(ui, re.compile("Download|Install")).wait_for()
    return [line.rpartition("/")[2] for line in panel(ui).locator("ul").first.locator("li").all_inner_texts()]


def download(ui, outcome="The files are in place"):
    button(ui, re.compile("Download|Install")).click()
    says(ui, outcome)


def install_the_miniature(ui):
    assert main(["download", "mini", "--comfyui", str(ui.server.base)]) == 0
    ui.page.evaluate("app.refreshComboInNodes()")


def shows_an_error(ui):
    """Whether an error's frame is painted anywhere on the graph. It is red, or amber in new frontends."""
    pixels = np.asarray(Image.open(io.BytesIO(ui.page.screenshot())).convert("RGB"), int)[100:, 60:]
    return bool(((pixels[..., 0] > 170) & (pixels[..., 2] < 90)).sum(1).max() > 120)
