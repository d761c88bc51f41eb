"""The panel during a download, and when one goes wrong."""

import re
import threading
import time

import psutil
import pytest

from benchmarks.server import serve
from support.browser import PACK, template
from support.first_run import USUAL, button, download, offered, panel, says
from support.hub import GEMMA_FILE, HANG_UP, copy_pack

ROUTE = "/sana_sprint/download"


def is_in_reach(locator):
    script = """each => {
        const {x, y, width, height} = each.getBoundingClientRect();
        return each.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }"""
    return locator.evaluate(script)


def test_the_panel_behaves_as_a_download_dialog(ui, hub):
    def stalls():
        says(ui, f"Downloading {GEMMA_FILE}")
        ui.page.wait_for_timeout(600)
        assert ui.server.ask(ROUTE)["state"] == "running"

    def cancel():
        button(ui, "Cancel").click()
        assert re.search("Stopping|was stopped", panel(ui).inner_text())
        panel(ui).get_by_text("was stopped").wait_for(timeout=5000)
        assert (ui.server.ask(ROUTE)["state"], list(ui.server.base.glob("models/*/*.gguf"))) == ("cancelled", [])

    hub.gates[GEMMA_FILE] = gate = threading.Event()
    ui.load(template("text_to_image"))
    box = button(ui, "Download").bounding_box()
    ui.page.mouse.dblclick(box["x"] + box["width"] - 20, box["y"] + 10, delay=60)
    stalls()
    assert 0 < panel(ui).get_by_role("progressbar").evaluate("bar => bar.position") < 1
    ui.photograph("the download")

    with ui.page.expect_event("requestfailed", lambda request: request.url.endswith(ROUTE)):
        ui.page.route(f"**{ROUTE}", lambda route: route.abort(), times=1)
    stalls()
    cancel()

    button(ui, "Download").click()
    stalls()
    ui.reload()
    stalls()
    cancel()
    gate.set()
    download(ui)


def test_a_refusal_is_a_line_and_links_with_the_buttons_in_view(ui, hub):
    hub.refusal = (403, {})
    ui.load(template("text_to_image"))
    download(ui, "The download failed")
    cause = panel(ui).get_by_role("alert").inner_text()
    assert "HTTP 403" in cause and "://" not in panel(ui).inner_text()
    links = panel(ui).locator("ul").first.get_by_role("link").evaluate_all("links => links.map(link => link.href)")
    assert [link.rpartition("/")[2] for link in links] == USUAL
    assert is_in_reach(button(ui, "Download")) and is_in_reach(button(ui, "Close"))
    ui.photograph("the refusal")
    hub.refusal = None
    download(ui)


@pytest.mark.parametrize(("refusal", "cause"), [((503, {}), "HTTP 503"), (HANG_UP, "cannot be reached")])
def test_the_panel_says_why_it_waits(ui, hub, refusal, cause):
    hub.refusal = refusal
    ui.load(template("text_to_image"))
    download(ui, re.compile(f"Waiting for the hub.*{cause}"))
    hub.refusal = None
    says(ui, "The files are in place")


def test_the_panel_stays_out_of_the_way(ui):
    ui.load(template("text_to_image"))
    offered(ui)
    assert is_in_reach(panel(ui))
    ui.browse_templates()
    ui.page.get_by_test_id("template-workflow-live").wait_for()
    assert not is_in_reach(panel(ui)), "the dialog is above it"
    ui.close_dialogs()
    button(ui, "Close").click()
    ui.set_widgets(steps=3)
    ui.page.mouse.click(700, 620)
    with ui.loading():
        ui.page.keyboard.press("Control+z")
    ui.page.wait_for_timeout(1000)
    assert (ui.export()["6"]["inputs"]["steps"], panel(ui).count()) == (2, 0)


def test_in_chinese_and_the_light_theme(ui, nodes_2):
    with ui.in_another_profile() as other:
        other.open("zh", nodes_2, "light")
        other.load(template("live"))
        says(other, "此工作流需要")
        other.photograph(f"chinese {nodes_2}")
        assert panel(other).evaluate("each => getComputedStyle(each).backgroundColor") == "rgb(255, 255, 255)"
        other.page.get_by_role("button", name="橡皮擦").wait_for()
        button(other, "下载").click()
        says(other, "文件已就绪")
    ui.server.ask("/settings", {"Comfy.Locale": "en", "Comfy.ColorPalette": "dark"})


def test_a_download_ends_when_comfyui_is_killed(comfyui_dir, hub, tmp_path, monkeypatch):
    hub.gates[GEMMA_FILE] = gate = threading.Event()
    for name, value in (hub.environment(tmp_path / "hf") | {"HF_HUB_DOWNLOAD_TIMEOUT": "100"}).items():
        monkeypatch.setenv(name, value)
    copy_pack(tmp_path / "custom_nodes" / PACK, hub.repositories)
    with serve(comfyui_dir, tmp_path, ["--cpu"], pack_name=PACK) as server:
        hub.requests.clear()
        server.ask(ROUTE, {"package": "sprint-0.6b-gguf"})
        while GEMMA_FILE not in hub.downloaded():
            assert server.ask(ROUTE)["state"] == "running"
        (child,) = psutil.Process(server.process.pid).children()
    try:
        deadline = time.monotonic() + 30
        while child.is_running() and child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.1)
    finally:
        gate.set()
