"""The routes behind the download button. A request names a package and its parts, and never an address or a path."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import folder_paths
from aiohttp import web

from ...sana_core.errors import SanaError, log
from ...sana_core.hub import comfyui
from ...sana_core.hub.catalogue import File, Package
from ...sana_core.hub.download import Cancelled, DownloadError, Observer
from .. import notices
from .folders import Offer, offers

_ROUTE = "/sana_sprint/download"


def _is_enabled() -> bool:
    # This is set where the server starts, as anyone who can open the page can change the page's settings.
    return os.environ.get("SANA_DOWNLOADS", "1").strip().lower() not in ("0", "false", "no", "off")


def _folder_of(file: File) -> str:
    return comfyui.MODEL_FOLDERS[file.component]


def _place_of(file: File) -> Path:
    return comfyui.place_among([Path(root) for root in folder_paths.get_folder_paths(_folder_of(file))], file)


class _Downloader(Observer):
    """It fetches one package at a time, on a thread of its own, so that jobs go on meanwhile."""

    def __init__(self) -> None:
        self.status: dict[str, Any] = {"state": "idle"}
        self.cancelled = threading.Event()

    def start(self, package: Package, asked: dict[str, Any]) -> None:
        self.status = asked | {"state": "running", "text": "", "done": 0, "total": 0}
        self.cancelled.clear()
        threading.Thread(target=self._run, args=[package], daemon=True).start()

    def update(self, activity: str, done: int = 0, total: int = 0) -> None:
        if self.cancelled.is_set():
            raise Cancelled
        self.status = self.status | {"text": activity} | ({"done": done, "total": total} if total else {})

    def _run(self, package: Package) -> None:
        warnings: list[str] = []
        with notices.diverted(warnings.append):
            try:
                comfyui.install(package, _place_of, self)
                outcome = {"state": "done"}
            except Cancelled:
                outcome = {"state": "cancelled"}
            except Exception as error:
                cause = error.__cause__ if isinstance(error, DownloadError) else error
                outcome = {"state": "failed", "text": str(cause)}
                log.error("%s", error, exc_info=not isinstance(error, SanaError))
        self.status = self.status | {"text": "", "notices": warnings} | outcome


_downloader = _Downloader()


def _described_file(file: File) -> dict[str, Any]:
    place = _place_of(file)
    is_there = place.exists() and file.size in (None, place.stat().st_size)
    return {
        "folder": _folder_of(file),
        "name": file.placed_name,
        "url": file.repository and file.url,
        "bytes": 0 if is_there else file.size,
    }


def _described(offer: Offer) -> dict[str, Any]:
    return {
        "name": offer.package.name,
        "arguments": offer.arguments,
        "licences": offer.package.licences,
        "files": list(map(_described_file, offer.package.files)),
    }


async def _on_packages(request: web.Request) -> web.Response:
    return web.json_response({"enabled": _is_enabled(), "packages": list(map(_described, offers().values()))})


async def _on_status(request: web.Request) -> web.Response:
    return web.json_response(_downloader.status)


async def _on_start(request: web.Request) -> web.Response:
    if not _is_enabled():
        return web.json_response({"error": "Downloads are turned off on this server."}, status=403)
    # Another site's page cannot send this type without the server's leave.
    try:
        body = await request.json() if request.content_type == "application/json" else {}
        package = offers()[body["package"]].package
        folders = set(body.get("folders", comfyui.MODEL_FOLDERS.values()))
    except (ValueError, KeyError, TypeError):
        return web.json_response(
            {"error": f'Send {{"package": NAME}} as JSON, with one of: {", ".join(offers())}.'}, status=400
        )
    files = tuple(file for file in package.files if _folder_of(file) in folders)
    asked = {"package": package.name, "folders": sorted(set(map(_folder_of, files)))}
    if _downloader.status["state"] != "running":
        _downloader.start(replace(package, files=files), asked)
    elif not asked.items() <= _downloader.status.items():
        return web.json_response(
            {"error": f"{_downloader.status['package']} is being downloaded; wait for it."}, status=409
        )
    return web.json_response(_downloader.status)


async def _on_cancel(request: web.Request) -> web.Response:
    _downloader.cancelled.set()
    return web.json_response(_downloader.status)


def register(server: Any) -> None:
    server.routes.get("/sana_sprint/packages")(_on_packages)
    server.routes.get(_ROUTE)(_on_status)
    server.routes.post(_ROUTE)(_on_start)
    server.routes.delete(_ROUTE)(_on_cancel)
