"""The script that ComfyUI runs before all else, in a Python with no packages but a stand-in for Triton."""

import subprocess
import sys

import pytest

from benchmarks.server import ROOT

_RUN = """
import runpy, sys, threading
script, packages = sys.argv[1:3]
sys.path.append(packages)
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).startswith(packages) and print(args[0]))
runpy.run_path(script)
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join()
"""
_LIBRARY, _PTXAS = "_C/libtriton.so", "backends/nvidia/bin/ptxas"
_COMPILER = [_LIBRARY, _PTXAS, f"{_PTXAS}-blackwell"]


@pytest.mark.parametrize(
    ("files", "flags", "opened"),
    [
        (["__init__.py", *_COMPILER], [], _COMPILER),
        (["__init__.py", *_COMPILER], ["--cpu"], []),
        (["__init__.py", _LIBRARY], [], [_LIBRARY, _PTXAS]),
        (["__init__.py", "_C/libtriton.pyd", f"{_PTXAS}.exe"], [], [_LIBRARY]),
        (_COMPILER, [], []),
        ([], [], []),
    ],
    ids=["linux", "cpu", "no ptxas", "windows", "half uninstalled", "no triton"],
)
def test_it_opens_only_tritons_compiler_and_says_nothing(tmp_path, files, flags, opened):
    triton = tmp_path / "triton"
    for name in files:
        (triton / name).parent.mkdir(parents=True, exist_ok=True)
        (triton / name).write_text("raise ImportError")
    command = [sys.executable, "-I", "-S", "-c", _RUN, ROOT / "prestartup_script.py", tmp_path, *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    assert result.stdout.splitlines() == [str(triton / name) for name in opened]
    assert not result.stderr
