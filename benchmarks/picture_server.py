"""Starting `sana-sprint serve`, and calling it."""

import base64
import http.client
import io
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from .server import ROOT


@dataclass
class PictureServer:
    process: subprocess.Popen
    log_file: Path
    port: int = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def send(self, path: str, body: Any = None, headers: Mapping[str, str] | None = None) -> http.client.HTTPConnection:
        """Return the connection, with the answer still to come."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request(
            "GET" if body is None else "POST", path, data, {"Content-Type": "application/json", **(headers or {})}
        )
        return connection

    def ask(self, path: str, body: Any = None, headers: Mapping[str, str] | None = None) -> tuple[int, Any]:
        return answer_on(self.send(path, body, headers))


def answer_on(connection: http.client.HTTPConnection) -> tuple[int, Any]:
    with closing(connection):
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def decoded(text: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(text)))


@contextmanager
def serving(*flags: Any, variables: Mapping[str, str] | None = None) -> Iterator[PictureServer]:
    command = [sys.executable, "-m", "sana_core", "serve", "--port", "0", *map(str, flags)]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        server = PictureServer(
            subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, env=variables), Path(log.name)
        )
        try:
            while not (started := re.search(r"Serving on .*:(\d+)\n", server.log_file.read_text())):
                if server.process.poll() is not None:
                    raise RuntimeError(server.log_file.read_text())
                time.sleep(0.1)
            server.port = int(started[1])
            yield server
        finally:
            server.process.kill()
            server.process.wait()
