"""What the tests of downloads share: file names, damage, and the layout of the cache."""

from support.hub import GEMMA_FILE

VAE_FILE = "dc-ae-f16.gguf"
DEFAULT_FILES = [VAE_FILE, GEMMA_FILE, "sana-sprint-q8_0.gguf", "tokenizer.json"]


def with_zeros(data):
    return data[:-70_000] + bytes(2**16) + data[-70_000 + 2**16 :]


def as_html(data):
    return b"<html>".ljust(len(data))


def placed(comfyui):
    return sorted(path.name for path in comfyui.rglob("*") if path.is_file())


def snapshot_of(home, repository, commit):
    return home / "hf/hub" / f"models--{repository.replace('/', '--')}" / "snapshots" / commit


def fill(snapshot, files):
    """Write plain files, as release 0.1.0 did, and as the hub's client does without symbolic links."""
    for name, data in files.items():
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).write_bytes(data)
