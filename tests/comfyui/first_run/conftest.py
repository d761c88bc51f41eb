"""An empty ComfyUI and a stand-in hub, under both node renderers."""

import shutil

import pytest

from benchmarks.server import serve
from sana_core.hub.catalogue import BUNDLED
from support.browser import PACK, find_chromium, frontend_of
from support.first_run import HALVES, panel
from support.hub import TAESD, copy_pack, default_package, stand_in_hub


@pytest.fixture(scope="module")
def hub(tiny):
    halves = {name: (BUNDLED / "taesana" / name).with_suffix(".safetensors").read_bytes() for name in HALVES}
    with stand_in_hub(default_package(tiny) | {TAESD: halves}) as running:
        yield running


@pytest.fixture(scope="module")
def browser(comfyui_dir, hub, tmp_path_factory):
    chromium, base = find_chromium(), tmp_path_factory.mktemp("first")
    environment = hub.environment(base / "hf")
    copy_pack(base / "custom_nodes" / PACK, hub.repositories, environment["HF_ENDPOINT"])
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        with (
            serve(comfyui_dir, base, ["--cpu"], frontend=True, pack_name=PACK) as server,
            frontend_of(server, chromium) as frontend,
        ):
            yield frontend


@pytest.fixture(scope="module", params=[False, True], ids=["canvas", "nodes 2"])
def nodes_2(browser, request):
    browser.open(nodes_2=request.param)
    # The page reopens its last workflow, whose offer the first test could take for its own.
    browser.command("Comfy.NewBlankWorkflow")
    panel(browser).wait_for(state="hidden")
    return request.param


@pytest.fixture
def ui(browser, nodes_2, hub, request):
    """The page of a ComfyUI that has no models."""
    for folder in ("models", "hf"):
        shutil.rmtree(browser.server.base / folder, ignore_errors=True)
    (browser.server.base / "models").mkdir()
    hub.requests.clear()
    browser.page.evaluate("app.refreshComboInNodes()")
    browser.errors.clear()
    yield browser
    browser.photograph(request.node.name)
    hub.refusal = None
    while hub.gates:
        hub.gates.popitem()[1].set()
    browser.page.unroute_all()
    browser.clear_toasts()
    browser.close_dialogs()
    assert [text for text in browser.our_errors() if "/extensions/" in text and ".js" in text] == []
