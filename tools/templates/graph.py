"""A workflow as columns of nodes, and the two JSON forms that ComfyUI reads."""

from dataclasses import dataclass, field
from typing import Any

from .kinds import KINDS, SEED_WIDGETS, Kind

WIDTH = 340
TITLE = 30  # a node's title bar lies above its position
_GAP, _MARGIN, _GROUP_TITLE = 24, 14, 44
_COLUMN = WIDTH + 2 * _MARGIN + _GAP
_NOTE_HEIGHT = 190
_SOCKET, _WIDGET = 20, 24


@dataclass(frozen=True)
class Output:
    node: "Node"
    slot: int = 0


@dataclass
class Node:
    id: int
    type: str
    title: str | None
    inputs: dict[str, Any]
    position: tuple[int, int]
    properties: dict[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> Kind:
        return KINDS[self.type]

    @property
    def height(self) -> int:
        rows = max(len(self.kind.sockets.split()), len(self.kind.outputs.split()))
        widgets = len(self.kind.widgets) + sum(name in SEED_WIDGETS for name in self.kind.widgets)
        return rows * _SOCKET + widgets * _WIDGET + 16 + self.kind.room

    def links(self) -> list[tuple[str, Output]]:
        return [(name, self.inputs[name]) for name in self.kind.sockets.split()]


@dataclass
class Group:
    title: str
    left: int
    bottom: int = _GROUP_TITLE


@dataclass
class Workflow:
    title: str
    subtitle: str
    note: str
    after_a_run: str = "randomize"  # what becomes of the seed
    nodes: list[Node] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)

    def column(self, title: str) -> None:
        """Start a group to the right of the last one. Nodes are added to it from the top down."""
        self.groups.append(Group(title, len(self.groups) * _COLUMN))

    def add(self, node_type: str, title: str | None = None, **inputs: Any) -> Output:
        kind, group = KINDS[node_type], self.groups[-1]
        if inputs.keys() - kind.widgets.keys() != set(kind.sockets.split()):
            raise ValueError(f"{node_type} takes links to {kind.sockets!r}, and the widgets {list(kind.widgets)}")
        position = (group.left + _MARGIN, group.bottom + TITLE)
        self.nodes.append(node := Node(len(self.nodes) + 1, node_type, title, kind.widgets | inputs, position))
        group.bottom += TITLE + node.height + _GAP
        return Output(node)

    def api_form(self) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            return [str(value.node.id), value.slot] if isinstance(value, Output) else value

        return {
            str(node.id): {
                "class_type": node.type,
                "inputs": {name: plain(value) for name, value in node.inputs.items()},
                "_meta": {"title": node.title or node.kind.title},
            }
            for node in self.nodes
        }

    def ui_form(self) -> dict[str, Any]:
        ends = [(source, node, slot) for node in self.nodes for slot, (_, source) in enumerate(node.links())]
        links = [
            [number, source.node.id, source.slot, node.id, slot, source.node.kind.outputs.split()[source.slot]]
            for number, (source, node, slot) in enumerate(ends, 1)
        ]
        note = {
            "id": len(self.nodes) + 1,
            "type": "MarkdownNote",
            "title": self.title,
            "pos": [0, -_NOTE_HEIGHT - _GAP],
            "size": [2 * _COLUMN - _GAP, _NOTE_HEIGHT],
            "flags": {},
            "order": len(self.nodes),
            "mode": 0,
            "properties": {},
            "widgets_values": [self.note],
        }
        groups = [
            {
                "id": number,
                "title": each.title,
                "bounding": [each.left, 0, WIDTH + 2 * _MARGIN, each.bottom],
                "color": "#3f789e",
            }
            for number, each in enumerate(self.groups, 1)
        ]
        return {
            "last_node_id": note["id"],
            "last_link_id": len(links),
            "nodes": [*(self._drawn(node, links) for node in self.nodes), note],
            "links": links,
            "groups": groups,
            "version": 0.4,
        }

    def _drawn(self, node: Node, links: list[list[Any]]) -> dict[str, Any]:
        values = []
        for name in node.kind.widgets:
            values += [node.inputs[name], *[self.after_a_run] * (name in SEED_WIDGETS)]
        incoming = [link for link in links if link[3] == node.id]
        return {
            "id": node.id,
            "type": node.type,
            **({"title": node.title} if node.title else {}),
            "pos": list(node.position),
            "size": [WIDTH, node.height],
            "flags": {},
            "order": node.id - 1,
            "mode": 0,
            "inputs": [
                {"name": name, "type": link[5], "link": link[0]}
                for name, link in zip(node.kind.sockets.split(), incoming, strict=True)
            ],
            "outputs": [
                {"name": kind, "type": kind, "links": [link[0] for link in links if link[1:3] == [node.id, slot]]}
                for slot, kind in enumerate(node.kind.outputs.split())
            ],
            "properties": {"Node name for S&R": node.type, **node.properties},
            "widgets_values": values,
        }
