"""Symbolic links, which Windows lets few users make, and which Wine only pretends to make."""

import tempfile
from contextlib import suppress
from pathlib import Path

import pytest


def links_work():
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        (link := Path(folder, "link")).symlink_to(__file__)
        return link.exists()
    return False


needs_links = pytest.mark.skipif(not links_work(), reason="needs symbolic links")
