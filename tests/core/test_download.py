"""Downloads, each in a fresh process from a copy of the pack whose catalogue describes the tiny model."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from PIL import Image

from sana_core import Pipeline
from sana_core.checkpoints.folders import open_component
from sana_core.hub import catalogue
from sana_core.hub.comfyui import MODEL_FOLDERS
from sana_core.models.components import Component
from sana_core.text.tokenizer import find_tokenizer
from support.cli import run
from support.hub import (
    EXPIRED_TOKEN,
    GEMMA,
    GEMMA_FILE,
    LITE,
    MAIN,
    NVIDIA,
    NVIDIA_LARGE,
    PINS,
    SANA,
    TAESD,
    copy_pack,
    default_package,
    git_hash,
    sha256,
    stand_in_hub,
)
from support.links import needs_links

VAE_FILE = "dc-ae-f16.gguf"
DEFAULT_FILES = [VAE_FILE, GEMMA_FILE, "sana-sprint-q8_0.gguf", "tokenizer.json"]


@pytest.fixture
def hub(tiny):
    with stand_in_hub(default_package(tiny)) as running:
        yield running


@pytest.fixture
def pack(hub, tmp_path):
    return copy_pack(tmp_path / "pack", hub.repositories)


@pytest.fixture
def command(hub, pack, tmp_path):
    def command(*args, start=("-m", "sana_core"), cwd=pack, **variables):
        clean = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        environment = clean | hub.environment(tmp_path / "hf") | variables
        hub.requests.clear()
        return subprocess.run([sys.executable, *start, *args], cwd=cwd, env=environment, capture_output=True, text=True)

    return command


@pytest.fixture
def comfyui(tmp_path):
    for folder in MODEL_FOLDERS.values():
        (tmp_path / "Comfy UI/models" / folder).mkdir(parents=True)
    return tmp_path / "Comfy UI"


@pytest.fixture
def download(command, comfyui):
    def download(*args, code=0, **variables):
        result = command("download", *args, "--comfyui", comfyui, **variables)
        assert (result.returncode, "Traceback" in result.stderr) == (code, False), result.stderr
        return result.stderr

    return download


@pytest.fixture
def generate(command, tmp_path):
    def generate():
        result = command("generate", "-p", "a cat", "-W", "32", "-H", "32", "-o", tmp_path / "a.png")
        assert result.returncode == 0, result.stderr
        return result.stderr

    return generate


def with_zeros(data):
    return data[:-70_000] + bytes(2**16) + data[-70_000 + 2**16 :]


def as_html(data):
    return b"<html>".ljust(len(data))


def placed(comfyui):
    return sorted(path.name for path in comfyui.rglob("*") if path.is_file())


def test_the_pins_are_the_published_ones(published):
    files = {(file.repository, file.path): file for name in catalogue.NAMES for file in catalogue.package(name).files}
    default = json.loads((published / "default_package.json").read_bytes())["files"]
    ours = [(f.repository, f.revision, f.path, f.size, f.hash) for f in catalogue.package("sprint-0.6b-gguf").files]
    assert sorted(ours) == sorted(tuple(entry.values()) for entry in default)
    listed = json.loads((published / "hub_files.json").read_bytes())
    for (repository, path), file in files.items():
        if repository in listed:
            entry = listed[repository]["files"][path]
            assert (file.revision, file.size) == (listed[repository]["revision"], entry["bytes"])
            assert file.hash == entry["sha256"]


def test_a_bare_generate_fetches_the_pinned_files_once(hub, generate, tmp_path):
    said = generate()
    assert hub.downloaded() == DEFAULT_FILES
    for _, path in hub.requests:
        assert all(pin["revision"] in path for repository, pin in PINS.items() if repository in path)
    assert all(words in said for words in (" MB ", "Apache-2.0", "prohibited_use_policy"))
    generate()
    assert not hub.requests
    assert json.loads(Image.open(tmp_path / "a.png").info["sana_sprint"])["model"] == "sprint-0.6b-gguf"


@pytest.mark.parametrize("flags", [[], ["--quant", "q4_k_m"]])
def test_a_revision_that_is_gone_is_an_error(hub, download, comfyui, flags):
    hub.has_pinned_revisions = False
    hub.repositories[SANA]["sana-sprint-q4_k_m.gguf"] = b"q4" * 999
    assert "HTTP 404, so the pinned file is gone" in download(*flags, code=1)
    assert not [path for _, path in hub.requests if "/main" in path or MAIN in path]
    assert not placed(comfyui)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("verb", ["HEAD", "GET"])
def test_a_busy_hub_is_given_the_time_that_it_asks_for(hub, download, comfyui, verb, status):
    hub.busy[verb, VAE_FILE] = status
    download()
    assert placed(comfyui) == DEFAULT_FILES
    # Newer clients repeat a failed HEAD request at once, before they begin to wait.
    assert hub.refused in ((1, 2) if verb == "HEAD" else (1,))


def test_an_expired_token_does_not_block_a_public_file(hub, download, comfyui):
    hub.repositories[SANA]["dc-ae-decoder-f16.gguf"] = b"decoder"
    download("--decoder-only", HF_TOKEN=EXPIRED_TOKEN)
    assert placed(comfyui) == ["dc-ae-decoder-f16.gguf", *DEFAULT_FILES[1:]]


CANCEL = """
from sana_core.hub import catalogue
from sana_core.hub.download import Cancelled, Download, Observer

class Impatient(Observer):
    def update(self, activity, done=0, total=0):
        if 0 < done < total:
            raise Cancelled

package = catalogue.package("sprint-0.6b-gguf")
try:
    Download(package, Impatient(), str).fetch(package.files[:1], thorough=True)
except Cancelled:
    import psutil
    print("cancelled, with children:", psutil.Process().children())
"""


def test_progress_is_heard_and_cancel_ends_a_stalled_download(hub, pack, command, download, comfyui, tmp_path):
    name = "sana-sprint-q8_0.gguf"
    data = hub.repositories[SANA][name] = bytes(25 * 2**20)  # The client writes 10 MiB at a time.
    copy_pack(pack, hub.repositories)
    hub.gates[name] = gate = threading.Event()
    result = command(start=("-c", CANCEL), HF_HUB_DOWNLOAD_TIMEOUT="100")
    assert result.stdout.strip() == "cancelled, with children: []", result.stderr
    assert not [*tmp_path.glob("hf/hub/*/snapshots/*/*"), *tmp_path.glob("hf/hub/*/blobs/*.*.incomplete")]
    gate.set()
    download()
    assert (comfyui / "models/diffusion_models" / name).read_bytes() == data


def test_python_downloads_by_name_and_then_finds_the_files_offline(hub, command):
    start = "from sana_core.hub import catalogue; from sana_core.hub.download import cached, download; "
    find = start + "p = catalogue.package('sprint-0.6b-gguf'); print(*cached(p, p.files).values(), sep='\\n')"
    line = command(start=("-c", find)).stderr.splitlines()[-1]
    assert '`sana_core.download("sprint-0.6b-gguf")` or `sana-sprint download sprint-0.6b-gguf`' in line
    assert not hub.requests

    result = command(start=("-c", start + "print(*download('sprint-0.6b-gguf'), sep='\\n')"))
    denoiser, gemma, tokenizer, vae = map(Path, result.stdout.splitlines())
    assert (result.stderr, gemma.read_bytes()) == ("", hub.repositories[GEMMA][GEMMA_FILE])
    tokenizer.unlink()
    assert command(start=("-c", find)).stdout.splitlines() == [str(denoiser), str(gemma), str(vae)]
    vae.write_bytes(with_zeros(vae.read_bytes()))
    assert f"no intact copy of {VAE_FILE};" in command(start=("-c", find)).stderr
    assert not hub.requests


def test_extra_model_paths_are_searched_and_the_default_one_is_filled(hub, download, comfyui, tmp_path):
    (comfyui / "extra_model_paths.yaml").write_text(
        "empty:\n"
        "old:\n  clip: |\n    ../nothing\n    ../encoders\n  diffusion_models: ../spare/diffusion_models\n"
        "big:\n  base_path: $BIG_DISK\n  is_default: true\n  vae: models/vae\n"
    )
    (tmp_path / "encoders").mkdir()
    (tmp_path / "encoders" / GEMMA_FILE).write_bytes(hub.repositories[GEMMA][GEMMA_FILE])
    download(BIG_DISK=str(tmp_path / "big"))
    assert GEMMA_FILE not in hub.downloaded()
    assert placed(tmp_path / "encoders") == [GEMMA_FILE, "tokenizer.json"]
    assert placed(tmp_path / "big/models/vae") == [VAE_FILE]
    assert placed(comfyui / "models") == ["sana-sprint-q8_0.gguf"]


@pytest.mark.parametrize("text", ["a: [", "just words", "a:\n  vae: [one, two]"])
def test_a_broken_extra_model_paths_is_named(comfyui, capsys, text):
    (comfyui / "extra_model_paths.yaml").write_text(text)
    assert run("download", "mini", "--comfyui", comfyui) == 1
    assert "extra_model_paths.yaml: cannot be read" in capsys.readouterr().err


def test_files_without_a_pin_are_found_in_the_listing_and_checked(hub, download, comfyui):
    hub.repositories[SANA] |= {"gguf/sana-sprint-q4_k_m.gguf": b"q4" * 999, "dc-ae-decoder-f16.gguf": b"decoder"}
    flags = ["--quant", "Q4_K_M", "--decoder-only"]
    for name, wrong in (("gguf/sana-sprint-q4_k_m.gguf", b"q5" * 999), ("dc-ae-decoder-f16.gguf", b"encoder")):
        hub.spoilt = {name: wrong}
        assert f"what arrived as {name} does not have its hash" in download(*flags, code=1)
    hub.spoilt.clear()
    download(*flags)
    assert (comfyui / "models/diffusion_models/sana-sprint-q4_k_m.gguf").read_bytes() == b"q4" * 999
    assert (comfyui / "models/vae/dc-ae-decoder-f16.gguf").read_bytes() == b"decoder"


@pytest.mark.parametrize("spoil", [with_zeros, lambda data: data + b"more"])
def test_wrong_bytes_are_never_kept(hub, download, comfyui, spoil):
    hub.spoilt[VAE_FILE] = spoil(hub.repositories[SANA][VAE_FILE])
    assert "does not have its hash" in download(code=1)
    assert not list(comfyui.parent.rglob(VAE_FILE))
    hub.spoilt.clear()
    download()
    assert placed(comfyui) == DEFAULT_FILES


@pytest.mark.parametrize(("spoil", "place"), [(with_zeros, os.link), (as_html, shutil.copy)])
@needs_links
def test_one_download_repairs_both_copies_that_the_hubs_client_left(hub, download, comfyui, tmp_path, spoil, place):
    good, cache = hub.repositories[SANA][VAE_FILE], tmp_path / "hf/hub" / f"models--{SANA.replace('/', '--')}"
    blob, pointer = cache / "blobs" / sha256(good), cache / "snapshots" / PINS[SANA]["revision"] / VAE_FILE
    for folder in (blob.parent, pointer.parent):
        folder.mkdir(parents=True)
    blob.write_bytes(spoil(good))
    pointer.symlink_to(blob)
    place(blob, comfyui / "models/vae" / VAE_FILE)
    download()
    assert [path.read_bytes() == good for path in (blob, pointer, comfyui / "models/vae" / VAE_FILE)] == [True] * 3
    assert placed(comfyui) == sorted([*DEFAULT_FILES, f"{VAE_FILE}.replaced"])


def test_a_cached_file_that_changed_is_fetched_again_by_generate(hub, generate, tmp_path):
    generate()
    (cached,) = tmp_path.glob(f"hf/hub/*/snapshots/*/{VAE_FILE}")
    cached.write_bytes(with_zeros(cached.read_bytes()))
    assert "is not the published file" in generate()
    assert hub.downloaded() == [VAE_FILE]


def test_files_that_are_in_place_need_no_network_or_cache(hub, download, comfyui, tmp_path):
    download()
    shutil.rmtree(tmp_path / "hf")
    download()
    assert not hub.requests
    assert placed(comfyui) == DEFAULT_FILES


def snapshot_of(home, repository, commit):
    return home / "hf/hub" / f"models--{repository.replace('/', '--')}" / "snapshots" / commit


def fill(snapshot, files):
    """Write plain files, as release 0.1.0 did, and as the hub's client does without symbolic links."""
    for name, data in files.items():
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).write_bytes(data)


def test_another_snapshot_is_used_only_where_it_has_the_pinned_file(hub, download, comfyui, tmp_path):
    newer = with_zeros(hub.repositories[SANA][VAE_FILE])
    for repository, files in hub.repositories.items():
        fill(snapshot_of(tmp_path, repository, MAIN), files)
    fill(snapshot_of(tmp_path, SANA, MAIN), {VAE_FILE: newer})
    download()
    assert hub.downloaded() == [VAE_FILE]
    assert (comfyui / "models/vae" / VAE_FILE).read_bytes() == hub.repositories[SANA][VAE_FILE]
    assert (snapshot_of(tmp_path, SANA, MAIN) / VAE_FILE).read_bytes() == newer


def test_the_cache_of_release_0_1_0_needs_no_network(hub, download, comfyui, tmp_path):
    for repository, files in hub.repositories.items():
        fill(snapshot_of(tmp_path, repository, PINS[repository]["revision"]), files)
    snapshot, name, data = snapshot_of(tmp_path, SANA, PINS[SANA]["revision"]), "sana-sprint-q4_k_m.gguf", b"q4" * 999
    fill(snapshot, {name: data})
    record = {f"snapshots/{snapshot.name}/{name}": {"hash": sha256(data), "bytes": len(data), "modified": 0}}
    (snapshot.parents[1] / "sana-sprint-checked.json").write_text(json.dumps(record))
    download("--quant", "q4_k_m")
    assert not hub.requests
    assert (comfyui / "models/diffusion_models" / name).read_bytes() == data


def test_shards_come_from_one_snapshot(hub, pack, command, tmp_path):
    files = hub.repositories[NVIDIA] = {path: path.encode() * 99 for path in PINS[NVIDIA]["files"]}
    copy_pack(pack, hub.repositories)
    first = next(iter(files))
    fill(snapshot_of(tmp_path, NVIDIA, MAIN), {first: files[first]})
    paths = map(Path, command("download", "sprint-0.6b").stdout.splitlines())
    one, other = (path for path in paths if "text_encoder" in path.parts)
    assert one.parent == other.parent


def test_a_tokenizer_that_cannot_be_had_costs_a_notice(hub, download, generate, comfyui):
    del hub.repositories[NVIDIA]
    assert "Gemma's own vocabulary takes its place" in download()
    assert placed(comfyui) == DEFAULT_FILES[:-1]
    generate()
    assert not hub.requests


@pytest.mark.parametrize("other", [b"{}", b"<html>"])
def test_another_models_tokenizer_is_left_alone(download, comfyui, other):
    folder = comfyui / "models/text_encoders"
    (folder / "tokenizer.json").write_bytes(other)
    said = download() + download()
    assert "remove" not in said and "delete" not in said
    assert (folder / "tokenizer.json").read_bytes() == other
    found = find_tokenizer(open_component(folder / GEMMA_FILE, Component.GEMMA)).json_file
    assert found.name == "gemma-2-2b-it-q4_k_m.tokenizer.json"


def test_what_the_user_put_there_is_never_lost(hub, download, comfyui):
    own, spoilt = hub.repositories[SANA]["sana-sprint-q8_0.gguf"] + b"own", with_zeros(hub.repositories[SANA][VAE_FILE])
    (comfyui / "models/diffusion_models/sana-sprint-q8_0.gguf").write_bytes(own)
    (comfyui / "models/vae" / VAE_FILE).write_bytes(spoilt)
    said = download()
    assert "left as it is" in said and f"kept as {VAE_FILE}.replaced" in said
    assert (comfyui / "models/diffusion_models/sana-sprint-q8_0.gguf").read_bytes() == own
    assert (comfyui / f"models/vae/{VAE_FILE}.replaced").read_bytes() == spoilt
    assert (comfyui / "models/vae" / VAE_FILE).read_bytes() == hub.repositories[SANA][VAE_FILE]


def test_a_download_that_breaks_off_never_looks_complete(hub, download, comfyui):
    hub.cuts[GEMMA_FILE] = 100
    assert f"{GEMMA}/resolve" in download(code=1).splitlines()[-1]
    assert not list(comfyui.parent.rglob(GEMMA_FILE))
    hub.cuts.clear()
    download()
    assert "sana-sprint-q8_0.gguf" not in hub.downloaded()
    assert (comfyui / "models/text_encoders" / GEMMA_FILE).read_bytes() == hub.repositories[GEMMA][GEMMA_FILE]


@pytest.mark.parametrize(
    ("trouble", "variables", "cause"),
    [
        ({"refusal": (403, {})}, {}, "HTTP 403"),
        ({"refusal": (401, {"X-Error-Code": "GatedRepo"})}, {}, "gated"),
        ({"refusal": (503, {"Retry-After": 0})}, {}, "HTTP 503"),
        ({"claimed_size": 10**15}, {}, "GB free"),
        ({}, {"HF_HUB_OFFLINE": "1"}, "offline mode"),
    ],
)
def test_failures_say_what_to_do(hub, download, comfyui, trouble, variables, cause):
    vars(hub).update(trouble)
    hub.repositories[SANA]["sana-sprint-q4_k_m.gguf"] = b"q4" * 999
    line = download("--quant", "q4_k_m", code=1, **variables).splitlines()[-1]
    assert all(words in line for words in (cause, SANA, str(comfyui / "models/vae" / VAE_FILE), "--model mini"))
    assert not placed(comfyui)


def test_the_diffusers_packages_share_all_but_the_denoiser(hub, pack, download, comfyui):
    for repository in (NVIDIA, NVIDIA_LARGE):
        hub.repositories[repository] = {path: f"{repository}/{path}".encode() for path in PINS[repository]["files"]}
    copy_pack(pack, {NVIDIA: hub.repositories[NVIDIA]})
    download("sprint-0.6b")
    assert len(hub.downloaded()) == 5
    assert b"/vae/" in (comfyui / "models/vae/dc-ae-1.1.safetensors").read_bytes()
    download("sprint-1.6b")
    assert len(hub.downloaded()) == 1
    assert b"1.6B" in (comfyui / "models/diffusion_models/sana-sprint-1.6b-bf16.safetensors").read_bytes()


@needs_links
def test_a_cache_with_all_of_the_large_model_needs_no_network(hub, pack, download, comfyui, tmp_path):
    files = {file.path: file.path.encode() for file in catalogue.package("sprint-1.6b").files}
    copy_pack(pack, {NVIDIA: files, NVIDIA_LARGE: files})
    snapshot = snapshot_of(tmp_path, NVIDIA_LARGE, PINS[NVIDIA_LARGE]["revision"])
    cache = snapshot.parents[1]
    (cache / "blobs").mkdir(parents=True)
    for file in catalogue.package("sprint-1.6b").files:
        blob, pointer = cache / "blobs" / sha256(file.path.encode()), snapshot / file.path
        blob.write_bytes(file.path.encode())
        pointer.parent.mkdir(parents=True, exist_ok=True)
        pointer.symlink_to(blob)
    download("sprint-1.6b")
    assert not hub.requests
    assert len(placed(comfyui)) == 5


@pytest.mark.parametrize("portable", [False, True])
def test_the_pack_finds_the_comfyui_around_it(hub, command, comfyui, portable):
    pack = copy_pack(comfyui / "custom_nodes" / "any name", hub.repositories)
    # -I leaves the current folder off the path, as the portable Python does.
    how = {"start": ("-I", pack / "sana_core"), "cwd": comfyui.parent} if portable else {"cwd": pack}
    assert command("download", "mini", **how).returncode == 0
    assert not hub.requests
    names = {
        file.component: file.placed_name for file in reversed(catalogue.package("mini").files)
    }  # the first of each
    denoiser, gemma, vae = (comfyui / "models" / MODEL_FOLDERS[each] / names[each] for each in list(Component)[:3])
    (picture,) = Pipeline.load(denoiser=denoiser, text_encoder=gemma, vae=vae)("red circle")
    assert picture.size == (256, 256)
    assert [picture] == Pipeline.load(catalogue.BUNDLED)("red circle")
    assert command("download", **how).returncode == 0
    assert set(DEFAULT_FILES) <= set(placed(comfyui / "models"))


@pytest.mark.parametrize("name", ["vae/install-check-dc-ae.safetensors", "text_encoders/install-check/tokenizer.json"])
def test_a_broken_file_under_one_of_our_names_is_set_aside(comfyui, name):
    file = comfyui / "models" / name
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(b"<html>")
    assert [run("download", "mini", "--comfyui", comfyui) for _ in range(2)] == [0, 0]
    assert [each.read_bytes() for each in file.parent.glob("*.replaced*")] == [b"<html>"]
    assert file.stat().st_size > 10_000


@pytest.mark.parametrize("name", ["vae/" + VAE_FILE, "text_encoders/tokenizer.json"])
@pytest.mark.parametrize("extra", [b"", b" "])
def test_what_the_user_copied_over_a_linked_file_is_not_lost(download, comfyui, name, extra):
    download()
    target = comfyui / "models" / name
    published = target.read_bytes()
    own = published[:-9] + b"fine-tune" + extra
    target.write_bytes(own)
    download()
    assert {own, published} <= {path.read_bytes() for path in target.parent.iterdir() if path.is_file()}


def test_the_other_autoencoders(hub, pack, download, command, comfyui, tmp_path):
    """TAESANA comes from GitHub, which has no listing and must not see the user's token."""
    halves = {f"taesana_{half}.pth": bytes([len(half), ord(half[0])]) * 40_000 for half in ("decoder", "encoder")}
    hub.repositories |= {TAESD: halves, LITE: {"diffusion_pytorch_model.safetensors": b"lite" * 999}}
    copy_pack(pack, hub.repositories, github=f"http://127.0.0.1:{hub.server_port}")
    hub.spoilt["taesana_decoder.pth"] = with_zeros(halves["taesana_decoder.pth"])
    assert "does not have its hash" in download("taesana", code=1)
    hub.spoilt.clear()
    assert "Ollin Boer Bohan: MIT" in download("taesana", HF_TOKEN="hf_secret")
    assert {name: (comfyui / "models/vae" / name).read_bytes() for name in halves} == halves
    download("taesana")
    assert not hub.requests
    download("dc-ae-lite", HF_TOKEN="hf_secret")
    assert (comfyui / "models/vae/dc-ae-lite.safetensors").read_bytes() == b"lite" * 999
    assert (hub.tokens[TAESD], hub.tokens[LITE]) == (None, "Bearer hf_secret")


def test_taesanas_pin_is_the_published_encoders(published):
    encoder, path = catalogue.package("taesana").files[1], published / "taesana/taesana_encoder.pth"
    assert (encoder.size, encoder.hash) == (path.stat().st_size, git_hash(path.read_bytes()))
