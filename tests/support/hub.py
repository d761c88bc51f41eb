"""A stand-in for the Hugging Face hub, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, headers, body=b"", length=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body) if length is None else length, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append((self.command, path, self.headers.get("Range")))
        if repository := hub.repositories.get(path.removeprefix("/api/models/")):
            files = [{"rfilename": name, "size": hub.claimed_size or len(data)} for name, data in repository.items()]
            return self.answer(200, {}, json.dumps({"id": path, "sha": COMMIT, "siblings": files}).encode())
        match = re.fullmatch(r"/(.+?/.+?)/resolve/\w+/(.+)", path)
        if not match or match[2] not in hub.repositories.get(match[1], {}):
            return self.answer(404, {})
        if hub.refusal is not None:
            return self.answer(403, hub.refusal)
        data = hub.repositories[match[1]][match[2]]
        start = int(re.search(r"\d+", self.headers.get("Range", "0"))[0])
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        body = data[start:]
        if self.command == "GET" and hub.cuts.get(match[2], 0) > 0:
            hub.cuts[match[2]] -= 1
            body = body[: len(body) * 9 // 10]
        return self.answer(206 if start else 200, headers, body, len(data) - start)

    do_HEAD = do_GET


@contextmanager
def stand_in_hub(repositories):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.repositories, hub.requests, hub.cuts, hub.refusal, hub.claimed_size = repositories, [], {}, None, None
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
