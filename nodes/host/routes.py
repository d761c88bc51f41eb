"""Serving the templates and web files from a folder whose name ComfyUI's own static routes cannot match."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from . import current_prompt


def serve_under_odd_name() -> None:
    """aiohttp's static routes answer 404 if their prefix has a space or a character beyond ASCII."""
    pack = Path(os.path.abspath(__file__)).parents[2]
    server = current_prompt.server()
    if server is None or quote(pack.name, safe="()+,=@") == pack.name:
        return
    only_ours = "".join(f"\\U{ord(character):08x}" for character in pack.name)
    for prefix, folder in (("workflow_templates", "workflows"), ("extensions", "web")):
        server.routes.get(f"/{prefix}/{{pack:{only_ours}}}/{{file:.+}}")(_handler(pack / folder))


def _handler(folder: Path) -> Any:
    from aiohttp import web

    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}

    async def handle(request: Any) -> Any:
        if request.match_info["file"] not in files:
            raise web.HTTPNotFound
        return web.FileResponse(files[request.match_info["file"]])

    return handle
