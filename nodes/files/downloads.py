"""The routes behind the download button. A request names a package, and never an address or a path."""

import os
import threading
from pathlib import Path
from typing import Any

import folder_paths

from ...sana_core.errors import SanaError, log
from ...sana_core.hub import comfyui
from ...sana_core.hub.catalogue import File, Package
from ...sana_core.hub.download import Cancelled, Observer
from .. import notices
from .offers import offers

_ROUTE = "/sana_sprint/download"


def is_enabled() -> bool:
    """Set where the server starts, as anyone who can open the page can change the page's own settings."""
    return os.environ.get("SANA_DOWNLOADS", "1").strip().lower() not in ("0", "false", "no", "off")


def _place_of(file: File) -> Path:
    roots = folder_paths.get_folder_paths(comfyui.MODEL_FOLDERS[file.component])
    return comfyui.place_among([Path(root) for root in roots], file)


class _Task(Observer):
    """One package's download, on a thread of its own, so that jobs go on meanwhile."""

    def __init__(self, package: Package) -> None:
        self.status: dict[str, Any] = {"package": package.name, "state": "running", "text": "", "done": 0, "total": 0}
        self.cancelled = threading.Event()
        threading.Thread(target=self._run, args=[package], daemon=True).start()

    def update(self, activity: str, done: int = 0, total: int = 0) -> None:
        if self.cancelled.is_set():
            raise Cancelled
        self.status = self.status | {"text": activity} | ({"done": done, "total": total} if total else {})

    def _run(self, package: Package) -> None:
        with notices.collected() as warnings:
            try:
                comfyui.install(package, _place_of, self)
                outcome = {"state": "done", "text": ""}
            except Cancelled:
                outcome = {"state": "cancelled", "text": ""}
            except Exception as error:
                outcome = {"state": "failed", "text": str(error)}
                log.error("%s", error, exc_info=not isinstance(error, SanaError))
        self.status = self.status | outcome | {"notices": warnings}


def _described(package: Package) -> dict[str, Any]:
    missing = [file for file in package.files if not _place_of(file).exists()]
    sizes = [file.size for file in missing]
    return {
        "name": package.name,
        "licences": package.licences,
        "files": [f"{comfyui.MODEL_FOLDERS[file.component]}/{file.placed_name}" for file in package.files],
        "bytes": None if None in sizes else sum(filter(None, sizes)),
        "bundled": package.files[0].repository is None,
        "site": "github.com" if package.files[0].address else "huggingface.co",
    }


class _Routes:
    def __init__(self) -> None:
        self._task: _Task | None = None

    @property
    def _status(self) -> dict[str, Any]:
        return self._task.status if self._task else {"state": "idle"}

    async def packages(self, request: Any) -> Any:
        packages = [_described(offer.package) | {"arguments": offer.arguments} for offer in offers().values()]
        return _reply({"enabled": is_enabled(), "packages": packages})

    async def status(self, request: Any) -> Any:
        return _reply(self._status)

    async def start(self, request: Any) -> Any:
        if not is_enabled():
            return _reply({"error": "Downloads are turned off on this server."}, 403)
        # Another site's page cannot send this type without the server's leave.
        is_json = request.content_type == "application/json"
        try:
            offer = offers().get((await request.json())["package"]) if is_json else None
        except (ValueError, KeyError, TypeError):
            offer = None
        if offer is None:
            return _reply({"error": f'Send {{"package": NAME}} as JSON, with one of: {", ".join(offers())}.'}, 400)
        if self._status["state"] != "running":
            self._task = _Task(offer.package)
        elif self._status["package"] != offer.package.name:
            return _reply({"error": f"{self._status['package']} is being downloaded; wait for it."}, 409)
        return _reply(self._status)

    async def cancel(self, request: Any) -> Any:
        if self._task:
            self._task.cancelled.set()
        return _reply(self._status)


def _reply(body: dict[str, Any], status: int = 200) -> Any:
    from aiohttp import web

    return web.json_response(body, status=status)


def register(server: Any) -> None:
    routes = _Routes()
    server.routes.get("/sana_sprint/packages")(routes.packages)
    server.routes.get(_ROUTE)(routes.status)
    server.routes.post(_ROUTE)(routes.start)
    server.routes.delete(_ROUTE)(routes.cancel)
