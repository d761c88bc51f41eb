"""Running a command in a network namespace that has nothing but loopback."""

import shutil
import subprocess

import pytest

# Its own process ids too, so that whatever it leaves behind ends with it.
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_ISOLATED = [*_UNSHARE, "sh", "-c", 'ip link set lo up && "$@"', "sh"]


def run_isolated(command, **options):
    if not shutil.which("unshare") or subprocess.run([*_ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace: Linux, with unshare and ip")
    return subprocess.run([*_ISOLATED, *map(str, command)], capture_output=True, text=True, timeout=240, **options)
