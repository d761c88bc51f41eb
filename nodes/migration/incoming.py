"""Translating a graph before ComfyUI checks it, whether it comes from the API or from the page."""

import asyncio
from typing import Any

from aiohttp import web

from ...sana_core.errors import BAD_JSON
from .. import current_prompt, notices
from .files import FileChooser
from .saved_workflow import translate_workflow
from .translation import summary, translate


def _on_prompt(request: dict[str, Any]) -> dict[str, Any]:
    graph = request.get("prompt") if isinstance(request, dict) else None
    if not isinstance(graph, dict) or not all(map(current_prompt.is_a_node, graph.values())):
        return request  # ComfyUI will say what is wrong with it.
    files = FileChooser()
    if changes := translate(graph, current_prompt.node_classes().keys(), files):
        notices.say_to(request.get("client_id"), summary(changes, files))
    return request


async def _on_workflow(request: Any) -> Any:
    files = FileChooser()
    try:
        workflow = await request.json()
        translator: Any = translate_workflow if "nodes" in workflow else translate
        changes = await asyncio.to_thread(translator, workflow, current_prompt.node_classes(), files)
    except BAD_JSON:
        return web.json_response({"error": "Send a workflow as ComfyUI's page saves or exports it."}, status=400)
    return web.json_response({"workflow": workflow, "text": summary(changes, files)} if changes else {})


def register(server: Any) -> None:
    server.add_on_prompt_handler(_on_prompt)
    server.routes.post("/sana_sprint/translate")(_on_workflow)
