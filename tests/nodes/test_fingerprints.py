"""When a loader whose file name comes from another node must run again."""

import random

import pytest


@pytest.fixture
def fingerprints(nodes):
    from sana_pack.nodes.files import fingerprints

    return fingerprints


def test_files_that_were_never_loaded_do_not_count(fingerprints, models):
    for name in ("used", "unused"):
        (models / f"loras/{name}.safetensors").touch()
    fingerprints.watched_path("loras", "used.safetensors")
    before = fingerprints.of("loras", None)
    fingerprints.watched_path("loras", "used.safetensors")
    (models / "loras/unused.safetensors").write_bytes(b"changed")
    (models / "loras/new.safetensors").touch()
    fingerprints.watched_path("loras", "new.safetensors")
    assert fingerprints.of("loras", None) == before


@pytest.mark.parametrize(("seed", "file_count"), [(0, 3), (1, 10), (2, 100)])
def test_a_cache_never_serves_an_old_file(fingerprints, models, seed, file_count):
    rng, cache, hits = random.Random(seed), {}, 0
    files = [models / f"loras/{number}.safetensors" for number in range(file_count)]
    for file in files:
        file.touch()
    for _ in range(600):
        file, action = rng.choice(files), rng.choices(["change", "named job", "linked job"], [1, 6, 12])[0]
        if action == "change":
            file.write_bytes(file.read_bytes() + b"x")
            continue
        key = action, file.name, fingerprints.of("loras", file.name if action == "named job" else None)
        hits += key in cache and action == "linked job"
        if key not in cache:
            cache[key] = fingerprints.watched_path("loras", file.name).read_bytes()
        assert cache[key] == file.read_bytes()
    assert hits
