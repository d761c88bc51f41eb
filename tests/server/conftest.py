import os

import pytest

from benchmarks.picture_server import serving
from sana_core import Pipeline


@pytest.fixture(scope="session", autouse=True)
def _has_the_extra():
    for package in ("fastapi", "pybase64", "python_multipart", "uvicorn"):
        pytest.importorskip(package, reason="needs the serve extra")


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="session")
def server(scratch):
    variables = {key: value for key, value in os.environ.items() if key != "SANA_API_KEY"} | {"TMPDIR": str(scratch)}
    with serving("-m", "mini", "--device", "cpu", variables=variables) as running:
        yield running


@pytest.fixture(scope="session")
def mini():
    return Pipeline.load("mini", device="cpu")
