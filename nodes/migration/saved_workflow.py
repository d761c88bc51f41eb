"""The same translation for a workflow as the page saves it, with its places, sockets and links."""

import copy
from collections.abc import Mapping
from typing import Any

from ..current_prompt import Node, is_link
from .files import FileChooser
from .translation import WIDGETS, Graph, translate

Drawn = dict[str, Any]  # a node, or a graph, in the page's form

_LINK_FIELDS = ("id", "origin_id", "origin_slot", "target_id", "target_slot", "type")
_WIDGET_TYPES = ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO")
_CONTROL = "control_after_generate"


def translate_workflow(workflow: Drawn, node_classes: Mapping[str, Any], files: FileChooser) -> list[str]:
    drawings = (workflow, *(workflow.get("definitions") or {}).get("subgraphs", ()))
    return list(dict.fromkeys(change for each in drawings for change in _Drawing(each, node_classes).translate(files)))


class _Drawing:
    def __init__(self, drawing: Drawn, node_classes: Mapping[str, Any]) -> None:
        self._drawing = drawing
        self._classes = node_classes
        self._nodes = {str(node["id"]): node for node in drawing["nodes"]}
        links = [link for link in drawing.get("links") or () if link]
        self._has_plain_links = all(isinstance(link, list) for link in links) and "state" not in drawing
        as_objects = (dict(zip(_LINK_FIELDS, link, strict=False)) if isinstance(link, list) else link for link in links)
        self._links = {link["id"]: link for link in as_objects}

    def translate(self, files: FileChooser) -> list[str]:
        before = {key: self._read(node) for key, node in self._nodes.items()}
        graph: Graph = copy.deepcopy(before)
        if changes := translate(graph, self._classes.keys(), files):
            self._nodes = {key: self._nodes[key] for key in graph}
            for key, node in graph.items():
                if node != before[key]:
                    self._write(self._nodes[key], node)
            self._settle()
        return changes

    def _read(self, drawn: Drawn) -> Node:
        inputs = self._values_of(drawn)
        for socket in drawn.get("inputs") or ():
            link = self._links.get(socket.get("link"))
            is_typed = link and self._nodes.get(str(link["origin_id"]), {}).get("type") == "PrimitiveNode"
            # A primitive keeps its widget's value up to date. Names and ratios are needed as values.
            if link and not (is_typed and isinstance(inputs.get(socket["name"]), str) and socket["name"] != "text"):
                inputs[socket["name"]] = [str(link["origin_id"]), link["origin_slot"]]
        return {"class_type": drawn["type"], "inputs": inputs}

    def _write(self, drawn: Drawn, node: Node) -> None:
        inputs = node["inputs"]
        old_values = self._values_of(drawn)
        if node["class_type"] != drawn["type"]:
            self._redraw(drawn, node["class_type"], inputs, old_values)
        elif old_values:
            drawn["widgets_values"] = [
                old if is_link(inputs[name]) else inputs[name] for name, old in old_values.items()
            ]
        for slot, socket in enumerate(drawn.get("inputs") or ()):
            value = inputs.get(socket["name"])
            if socket.get("link") is not None and isinstance(value, int):
                value = self._add_number(drawn, socket["name"], value)
            socket["link"] = self._link(value, drawn, slot, socket) if is_link(value) else None

    def _values_of(self, drawn: Drawn) -> dict[str, Any]:
        values = drawn.get("widgets_values")
        return dict(zip(WIDGETS.get(drawn["type"], ()), values, strict=False)) if isinstance(values, list) else {}

    def _redraw(self, drawn: Drawn, kind: str, inputs: dict[str, Any], old_values: dict[str, Any]) -> None:
        schema = self._classes[kind].define_schema()
        sockets = []
        values = []
        for declared in schema.inputs:
            socket = {"name": declared.id, "type": declared.get_io_type(), "link": None}
            value = inputs.get(declared.id)
            if socket["type"] not in _WIDGET_TYPES:
                sockets.append(socket)
                continue
            if is_link(value):
                sockets.append(socket | {"widget": {"name": declared.id}})
                value = old_values.get(declared.id)
            values.append(declared.default if value is None else value)
            if getattr(declared, _CONTROL, False):
                values.append(old_values.get(_CONTROL, "fixed"))
        drawn |= {
            "type": kind,
            "inputs": sockets,
            "outputs": [{"name": output.get_io_type(), "type": output.get_io_type()} for output in schema.outputs],
            "widgets_values": values,
            "properties": {"Node name for S&R": kind},
        }

    def _add_number(self, drawn: Drawn, name: str, value: Any) -> list[Any]:
        """Add a stock node that gives the value, for a node whose widgets we do not know."""
        number = self._next_id("last_node_id", "lastNodeId", [node["id"] for node in self._nodes.values()])
        place = drawn["pos"] if isinstance(drawn["pos"], list) else [drawn["pos"]["0"], drawn["pos"]["1"]]
        place = [place[0] - 240, place[1] + (130 if name == "height" else 0)]
        self._nodes[str(number)] = {
            "id": number, "type": "PrimitiveInt", "title": name, "mode": 0, "order": 0, "pos": place, "size": [210, 82],
            "flags": {}, "properties": {}, "inputs": [], "outputs": [{"name": "INT", "type": "INT"}],
            "widgets_values": [value, "fixed"],
        }  # fmt: skip
        return [str(number), 0]

    def _link(self, source: list[Any], drawn: Drawn, slot: int, socket: dict[str, Any]) -> int:
        # A source that is no node is a subgraph's input.
        origin = self._nodes[source[0]]["id"] if source[0] in self._nodes else int(source[0])
        number: int = socket.get("link") or -1
        if number not in self._links or self._links[number]["origin_id"] != origin:
            number = self._next_id("last_link_id", "lastLinkId", list(self._links))
        self._links[number] = self._links.get(number, {}) | {
            "id": number,
            "origin_id": origin,
            "origin_slot": source[1],
            "target_id": drawn["id"],
            "target_slot": slot,
            "type": socket["type"],
        }
        return number

    def _next_id(self, old_key: str, state_key: str, taken: list[Any]) -> int:
        counters, key = (self._drawing["state"], state_key) if "state" in self._drawing else (self._drawing, old_key)
        counters[key] = 1 + max([counters.get(key) or 0, *(number for number in taken if isinstance(number, int))])
        return counters[key]

    def _settle(self) -> None:
        """Keep the links that a socket still holds, and list each at its source."""
        held = {socket.get("link") for node in self._nodes.values() for socket in node.get("inputs") or ()}
        held |= {number for output in self._drawing.get("outputs", ()) for number in output.get("linkIds", ())}
        links = [link for number, link in self._links.items() if number in held]

        def leaving(origin: Any, slot: int) -> list[int]:
            return [link["id"] for link in links if (link["origin_id"], link["origin_slot"]) == (origin, slot)]

        for node in self._nodes.values():
            for slot, output in enumerate(node.get("outputs") or ()):
                output["links"] = leaving(node["id"], slot)
        for slot, entry in enumerate(self._drawing.get("inputs", ())):
            entry["linkIds"] = leaving(self._drawing["inputNode"]["id"], slot)
        self._drawing["nodes"] = list(self._nodes.values())
        self._drawing["links"] = (
            [[link[field] for field in _LINK_FIELDS] for link in links] if self._has_plain_links else links
        )
