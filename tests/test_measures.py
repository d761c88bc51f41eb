"""The benchmarks' own instruments."""

import subprocess
import sys
from pathlib import Path

import pytest

CHILD = """
from benchmarks.measures import peak_resident_bytes
before = peak_resident_bytes()
b"x" * 200_000_000
print(peak_resident_bytes() - before)
"""
PARENT = "import subprocess, sys; held = b'x' * 1_500_000_000; subprocess.run([sys.executable, '-c', sys.argv[1]])"


def test_peak_memory_is_not_inherited_from_the_parent():
    growth = subprocess.check_output([sys.executable, "-c", PARENT, CHILD], cwd=Path(__file__).parents[1])
    assert int(growth) == pytest.approx(200e6, rel=0.5)
