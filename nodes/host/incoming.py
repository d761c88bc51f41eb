"""What is done to a graph before ComfyUI checks it: from the API, and from the page."""

import asyncio
from typing import Any

from ..extra_models.files import FileChooser
from ..extra_models.saved_workflow import translate_workflow
from ..extra_models.translation import summary, translate
from . import current_prompt, notices
from .advice.loaders import misplaced_files


def _on_prompt(request: dict[str, Any]) -> dict[str, Any]:
    current_prompt.note_posting()
    graph = request.get("prompt") if isinstance(request, dict) else None
    if not isinstance(graph, dict) or not all(map(current_prompt.is_a_node, graph.values())):
        return request  # ComfyUI will say what is wrong with it
    files = FileChooser()
    changes = translate(graph, current_prompt.node_classes().keys(), files)
    for text in [*([summary(changes, files)] if changes else []), *misplaced_files(graph)]:
        notices.say_to(request.get("client_id"), text)
    return request


async def _on_workflow(request: Any) -> Any:
    from aiohttp import web

    files = FileChooser()
    try:
        workflow = await request.json()
        changes = await asyncio.to_thread(translate_workflow, workflow, current_prompt.node_classes(), files)
    except (ValueError, KeyError, TypeError, AttributeError, IndexError):
        return web.json_response({"error": "Send a workflow as ComfyUI's page saves it."}, status=400)
    return web.json_response({"workflow": workflow, "text": summary(changes, files)} if changes else {})


def add_hooks() -> None:
    if server := current_prompt.server():
        server.add_on_prompt_handler(_on_prompt)
        server.routes.post("/sana_sprint/translate")(_on_workflow)
