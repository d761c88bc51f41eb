"""Joining a Ray cluster, or starting one that stays on this machine."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import SanaError, first_line

LOCAL = "local"
_HOME_VARIABLES = ("HOME", "USERPROFILE")
# Some clusters report even that statistics are off, unless the address for that is none.
NO_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "none"}


def local_variables() -> dict[str, str]:
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only. Ray reads it on import, on Linux too
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # it would keep one in the private home, where no worker looks
    }


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def private_home() -> Iterator[dict[str, str]]:
    """Even with usage statistics off, a starting Ray asks three cloud metadata addresses which cloud it is in.

    It does not if its home folder holds a cluster's configuration, so it gets one that does.
    """
    with tempfile.TemporaryDirectory(prefix="sana-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield dict.fromkeys(_HOME_VARIABLES, home)


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yield the module `ray`."""
    if "://" in address:
        raise SanaError(f"--ray {address}: Ray Data cannot work through a client; run on a node, with --ray auto")
    with _environment(NO_STATISTICS | (local_variables() if address == LOCAL else {})), private_home() as home:
        try:
            import ray
            import ray.data
        except ImportError as error:
            raise SanaError(f'--ray needs Ray Data ({first_line(error)}); run pip install "ray[data]"') from None
        options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address == LOCAL:
            # The workers get the real home back, where the models and the kernels are cached.
            real_home = dict.fromkeys(_HOME_VARIABLES, os.path.expanduser("~"))
            options |= {"include_dashboard": False, "runtime_env": {"env_vars": real_home}}
            options["object_store_memory"] = 2**28  # only numbers pass through it
        try:
            with _environment(home if address == LOCAL else {}):
                ray.init(address, **options)
        except (OSError, ValueError, RuntimeError) as error:
            raise SanaError(f"--ray {address}: Ray did not answer ({first_line(error)}); check the address") from error
        try:
            yield ray
        finally:
            ray.shutdown()
