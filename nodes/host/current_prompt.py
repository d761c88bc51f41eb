"""The job that ComfyUI's server is running. Without a server there is none."""

import sys
from typing import Any

Node = dict[str, Any]


def server() -> Any:
    return getattr(getattr(sys.modules.get("server"), "PromptServer", None), "instance", None)


def graph() -> dict[str, Node]:
    running = list(server().prompt_queue.currently_running.values()) if server() else []
    return running[0][2] if running else {}


def running_node() -> Node:
    from comfy_execution.utils import get_executing_context

    context = get_executing_context()
    return graph().get(context.node_id, {}) if context else {}


def source_of(node: Node, name: str) -> Node:
    """The node that feeds an input."""
    link = node.get("inputs", {}).get(name)
    return graph().get(link[0], {}) if isinstance(link, list) else {}
