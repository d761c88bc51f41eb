"""Keeping an inline sketch, which may be a photograph or a webcam's frame, out of the pictures that people post."""

from collections.abc import Iterator
from typing import Any

from ..current_prompt import is_a_node, is_link
from .settings import NODE_ID
from .sketch import is_inline

# No file has this name, so the node says that its sketch is missing and does not draw without it.
_LEFT_OUT = "sana_sprint/left-out.png"


def without_inline_sketches(notes: dict[str, Any]) -> dict[str, Any]:
    """Other packs' inline pictures stay, as their workflows need them."""
    holders = [each for each in _within(notes) if isinstance(each, dict) and _is_live(each)]
    holders += _sketch_sources(notes.get("prompt") or {})
    sketches = {each for each in _within(holders) if isinstance(each, str) and is_inline(each)}
    return _replaced(notes, sketches) if sketches else notes


def _is_live(node: dict[str, Any]) -> bool:
    return NODE_ID in (node.get("class_type"), node.get("type"))


def _sketch_sources(graph: dict[str, Any]) -> list[Any]:
    nodes = {key: node for key, node in graph.items() if is_a_node(node)}
    waiting, found = [node["inputs"].get("sketch") for node in nodes.values() if _is_live(node)], []
    while waiting:
        if is_link(link := waiting.pop()) and (source := nodes.pop(link[0], None)):
            found.append(source)
            waiting += source["inputs"].values()
    return found


def _within(value: Any) -> Iterator[Any]:
    waiting = [value]
    while waiting:
        yield (value := waiting.pop())
        if isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value


def _replaced(value: Any, sketches: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(each, sketches) for key, each in value.items()}
    if isinstance(value, list):
        return [_replaced(each, sketches) for each in value]
    return _LEFT_OUT if isinstance(value, str) and value in sketches else value
