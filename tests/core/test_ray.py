"""`--ray`. Ray is only ever started in a network namespace that has nothing but loopback."""

import importlib.util
import os
import re
import shutil
import sys

import pytest

from benchmarks.server import ROOT
from support.batches import Batch
from support.cli import run
from support.graphs import SCENES, asking
from support.loopback import run_isolated

COMMAND = [sys.executable, "-m", "sana_core"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason='needs Ray: pip install ".[ray]"')


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@needs_ray
def test_two_nodes_and_a_killed_worker_give_what_one_process_gives(tmp_path):
    rows = [f"{asking(*scene)},{place}" for place, scene in enumerate(SCENES)]
    (tmp_path / "p.csv").write_text("\n".join(["prompt,id", *rows]))
    flags = [
        "generate",
        "-m",
        "mini",
        "--vae",
        "taesana",
        "--device",
        "cpu",
        "-t",
        1,
        "--prompts",
        "p.csv",
        "--captions",
    ]
    options = {"cwd": tmp_path, "env": ENVIRONMENT}
    assert run_isolated([*COMMAND, *flags, "-o", "alone"], **options).returncode == 0
    cluster = [sys.executable, ROOT / "tests/support/two_ray_nodes.py", "shared", len(rows) // 2]
    result = run_isolated([*cluster, *COMMAND, *flags, "-o", "shared"], **options)
    assert result.returncode == 0, result.stderr
    assert "workers on 2 nodes" in result.stdout
    assert int(re.search(r"killed one at (\d+)", result.stdout)[1]) < len(rows)
    assert f"{len(rows)} drawn, 0 there already, 0 bad lines" in result.stderr
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")


@needs_ray
def test_a_local_ray_stays_on_loopback(tiny, tmp_path):
    strace = shutil.which("strace") or pytest.skip("needs strace")
    batch = Batch(tiny, tmp_path)
    (tmp_path / "p.txt").write_text('cat\n{"prompt": "dog", "image": "absent.png"}\nfox')
    trace = [strace, "--follow-forks", "--seccomp-bpf", "--trace=connect,sendto,bind", "--output=calls"]
    flags = [*batch.flags, "--prompts", "p.txt", "-o", "out", "--ray"]
    result = run_isolated([*trace, *COMMAND, *flags], cwd=tmp_path, env=ENVIRONMENT)
    assert "p.txt, line 2: " in result.stderr and "2 drawn" in result.stderr, result.stderr
    assert batch.drawn == {"00001": ("cat", 42), "00003": ("fox", 44)}
    calls = (tmp_path / "calls").read_text()
    reached = re.findall(r'(?:connect|sendto|bind)\(.*(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls)
    assert reached and set(reached) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_without_ray_the_error_says_how_to_get_it(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert Batch(tiny, tmp_path).run(["cat"], "--ray") == 1
    assert 'pip install "ray[data]"' in capsys.readouterr().err
    assert run("generate", "-p", "cat", "--ray") == 1
