import pytest

from sana_core.cli import main


@pytest.fixture(scope="session")
def command():
    """Runs `sana-sprint`, and returns its exit code."""

    def run(*words):
        try:
            return main(list(map(str, words)))
        except SystemExit as stop:
            return stop.code

    return run
