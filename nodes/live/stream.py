"""Live's inputs: the settings of a frame, and the messages in which a client changes them.

Only a client's newest input waits to be drawn, so frames never queue up or pass each other.
"""

import json
import threading
from dataclasses import asdict, dataclass
from typing import Any

from ...sana_core import limits
from ...sana_core.errors import SanaError
from ...sana_core.sampling import schedule
from ..current_prompt import Node, is_a_node, is_link

NODE_ID = "SanaSprintLive"
MAX_SIDE = 2048
MAX_STEPS = 8
MAX_PROMPT_CHARACTERS = 2**15
MAX_ID = 2**32 - 1


@dataclass(frozen=True)
class Settings:
    """What a frame is drawn from: the Live node's widgets."""

    prompt: str = ""
    negative_prompt: str = ""
    seed: int = 42
    steps: int = schedule.DEFAULT_STEPS
    guidance: float = schedule.DEFAULT_GUIDANCE
    strength: float = 0.8  # At two steps, this is the most that takes one call of the model.
    width: int = limits.DEFAULT_SIDE
    height: int = limits.DEFAULT_SIDE
    sketch: str = ""

    @classmethod
    def checked(cls, values: dict[str, Any]) -> "Settings":
        # A frame's values do not pass through ComfyUI's own checks.
        settings = cls(**values)
        limits.check_text("sketch", settings.sketch)
        prompts = (limits.check_text(name, getattr(settings, name)) for name in ("prompt", "negative_prompt"))
        if max(map(len, prompts)) > MAX_PROMPT_CHARACTERS:
            raise SanaError(f"a prompt may have {MAX_PROMPT_CHARACTERS:,} characters; shorten it")
        limits.check_seed(settings.seed)
        limits.check_whole("steps", settings.steps, 1, MAX_STEPS)
        limits.check_guidance(settings.guidance)
        limits.check_number("strength", settings.strength, 0, 1)
        for name in ("width", "height"):
            limits.check_whole(name, getattr(settings, name), limits.CELL, MAX_SIDE)
        limits.check_size(settings.width, settings.height)
        return settings


DEFAULTS = asdict(Settings())


@dataclass(frozen=True, eq=False)
class LiveGraph:
    """An API graph, and which of its nodes is the Live one."""

    nodes: dict[str, Node]
    key: str

    @property
    def inputs(self) -> dict[str, Any]:
        return self.nodes[self.key]["inputs"]

    def is_linked(self, name: str) -> bool:
        return is_link(self.inputs.get(name))


@dataclass(frozen=True, eq=False)
class FrameInput:
    id: int
    graph: LiveGraph
    values: dict[str, Any]  # of the widgets that no other node feeds


class Stream:
    """The server's loop puts inputs in, and the thread that runs jobs takes them out."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._graph: LiveGraph | None = None
        self._values: dict[str, Any] = {}
        self.waiting: FrameInput | None = None
        self.is_closed = False

    def put(self, text: str) -> None:
        """Take a message. What it leaves out stays as it was, until another graph comes."""
        message = _parsed(text)
        if "graph" in message:
            self._graph = None  # If this graph is refused, what follows is not meant for the one before.
            self._graph = _live_graph(message["graph"])
            self._values = {name: value for name, value in self._graph.inputs.items() if name in DEFAULTS}
        elif self._graph is None:
            raise SanaError('the first message must have a "graph", in API format')
        values = self._values | message["inputs"]
        self._values = {name: value for name, value in values.items() if not self._graph.is_linked(name)}
        with self._changed:
            self.waiting = FrameInput(message["id"], self._graph, self._values)
            self._changed.notify()

    def take(self, graph: LiveGraph, timeout: float = 0) -> FrameInput | None:
        """Return the newest input, if it is for this graph."""
        with self._changed:
            self._changed.wait_for(lambda: self.waiting is not None, timeout)
            if self.waiting is None or self.waiting.graph is not graph:
                return None
            taken = self.waiting
            self.waiting = None
            return taken

    def has_left(self, graph: LiveGraph) -> bool:
        """Return whether no more input can come for this graph."""
        return self.is_closed or self._graph not in (None, graph)  # It is read once, as `put` may change it meanwhile.

    def close(self) -> None:
        with self._changed:
            self.waiting = None
            self.is_closed = True


def _parsed(text: str) -> dict[str, Any]:
    """Return a message whose `id` and `inputs` are there and can be used."""
    try:
        message = json.loads(text)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict) or not isinstance(message.setdefault("inputs", {}), dict):
        raise SanaError('a message must be JSON such as {"id": 1, "inputs": {"prompt": "a fox"}}')
    limits.check_whole("a message's id", message.get("id"), 0, MAX_ID)
    if unknown := message["inputs"].keys() - DEFAULTS.keys():
        raise SanaError(f"Live has no input {min(unknown)[:40]!r}; use {', '.join(DEFAULTS)}")
    return message


def _live_graph(nodes: Any) -> LiveGraph:
    if not isinstance(nodes, dict) or not all(map(is_a_node, nodes.values())):
        raise SanaError("the graph is not in API format; take workflows/api/live.json, or use ComfyUI's Export (API)")
    keys = [key for key, node in nodes.items() if node["class_type"] == NODE_ID]
    if len(keys) != 1:
        raise SanaError(f"the graph has {len(keys)} Sana Sprint Live nodes; it must have one")
    if unplugged := [name for name in ("model", "clip", "vae") if name not in nodes[keys[0]]["inputs"]]:
        raise SanaError(f"connect {', '.join(unplugged)}, from the Sana Sprint Denoiser, Gemma and VAE Loaders")
    return LiveGraph(nodes, keys[0])
