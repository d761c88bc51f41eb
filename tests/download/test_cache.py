"""The hub's cache: what is taken from it, and what is repaired."""

import json
import os
import shutil
from pathlib import Path

import pytest

from sana_core.hub import catalogue
from support.downloads import DEFAULT_FILES, VAE_FILE, as_html, fill, placed, snapshot_of, with_zeros
from support.hub import (
    MAIN,
    NVIDIA,
    NVIDIA_LARGE,
    PINS,
    SANA,
    copy_pack,
    sha256,
)
from support.links import needs_links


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
