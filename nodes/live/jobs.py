"""Live frames in ComfyUI's queue, so that they never race another job for the GPU.

One job draws frame after frame. It ends when the inputs pause, or as soon as another job waits.
"""

import asyncio
import copy
import math
import time
import uuid
from collections.abc import Callable
from itertools import chain
from typing import Any

from PIL import Image

from ...sana_core.errors import BAD_JSON, SanaError, explaining
from ...sana_core.pictures.transfer import to_images
from .. import current_prompt, notices
from .drawing import FrameDrawer
from .stream import DEFAULTS, FrameInput, LiveGraph, Settings, Stream

MAX_FRAMES_A_SECOND = 60
_LINGER_SECONDS = 1.0  # It outlasts the pause between two keystrokes, as starting a job costs as much as a frame.
_TURN_SECONDS = 0.15  # Live clients take turns this long, so that each frame is not a job of its own.
_RETRY_SECONDS = 0.5  # ComfyUI logs each failure at length, and a camera sends 30 inputs a second.
_OUTPUT_KEY = "sana_sprint_live_output"

Answer = Callable[[int, Image.Image | str], None]  # an input's id, and its picture or its error

_jobs: dict[str, "LiveJob"] = {}


def running() -> "LiveJob | None":
    return _jobs.get(current_prompt.running_ids()[0] or "")


class LiveJob:
    """`answer` and `on_notice` are called from the thread that runs jobs too."""

    def __init__(self, stream: Stream, graph: LiveGraph, answer: Answer, on_notice: Callable[[str], None]) -> None:
        self._stream = stream
        self._graph = graph
        self._answer = answer
        self._on_notice = on_notice
        self._id = str(uuid.uuid4())
        self._server = current_prompt.server()
        self._queue = self._server.prompt_queue
        self._failure = "This frame was cancelled. The next change draws again."
        self._has_drawn = False
        self._in_hand: FrameInput | None = None

    async def run(self) -> None:
        """Queue the job and wait for its end. If it fails, answer the input that it was for with the error."""
        # No socket has the job's id for its own, so ComfyUI's progress messages reach no one.
        with notices.diverted(self._on_notice, self._id):
            try:
                await self._enqueue()
                await self._wait()
            except SanaError as error:
                self._failure = str(error)
            finally:
                _jobs.pop(self._id, None)
        if unanswered := self._in_hand or (None if self._has_drawn else self._stream.take(self._graph)):
            self._answer(unanswered.id, self._failure)
            await asyncio.sleep(_RETRY_SECONDS)

    def draw_frames(self, drawer: FrameDrawer, node_values: dict[str, Any]) -> None:
        """Draw for as long as inputs come. Only those of `node_values` count that other nodes feed."""
        import comfy.model_management

        self._in_hand = self._stream.take(self._graph)
        turn_ends = time.monotonic() + _TURN_SECONDS
        while self._in_hand:
            self._has_drawn = True
            started = time.monotonic()
            linked = {name: value for name, value in node_values.items() if self._graph.is_linked(name)}
            try:
                picture, _ = drawer.draw(Settings.checked(self._in_hand.values | linked))
                self._answer(self._in_hand.id, to_images([picture])[0])
            except SanaError as error:
                self._answer(self._in_hand.id, str(error))
            self._in_hand = None
            time.sleep(max(0.0, started + 1 / MAX_FRAMES_A_SECOND - time.monotonic()))
            deadline = time.monotonic() + _LINGER_SECONDS
            while not self._in_hand and time.monotonic() < deadline and self._may_go_on(drawer, turn_ends):
                comfy.model_management.throw_exception_if_processing_interrupted()
                self._in_hand = self._stream.take(self._graph, timeout=0.005)

    def _may_go_on(self, drawer: FrameDrawer, turn_ends: float) -> bool:
        waiting = [job for _, job, *_ in self._queue.get_current_queue_volatile()[1]]
        if time.monotonic() < turn_ends:
            waiting = [job for job in waiting if job not in _jobs]
        is_needed_elsewhere = waiting or self._queue.get_flags(reset=False)
        return not (is_needed_elsewhere or self._stream.has_left(self._graph) or drawer.has_a_changed_file())

    async def _enqueue(self) -> None:
        import execution

        nodes = self._server.trigger_on_prompt({"prompt": self._nodes(), "client_id": self._id})["prompt"]
        with explaining("ComfyUI cannot read the graph", "export it again", *BAD_JSON):
            is_valid, summary, outputs, node_errors = await execution.validate_prompt(self._id, nodes, [_OUTPUT_KEY])
        if not is_valid:
            raise SanaError(_refusal(summary, node_errors))
        extras = {"client_id": self._id, "create_time": int(time.time() * 1000), "preview_method": "none"}
        _jobs[self._id] = self
        self._queue.put((self._place_in_line(), self._id, nodes, extras, outputs, {}))  # The last is for secrets.

    def _nodes(self) -> dict[str, Any]:
        """Return the graph to queue. Any client can read the queue, so the node's prompt and sketch stay out of it."""
        nodes = copy.deepcopy(self._graph.nodes)
        key = self._graph.key
        nodes[key]["inputs"] |= {name: value for name, value in DEFAULTS.items() if not self._graph.is_linked(name)}
        nodes[key]["inputs"]["job"] = self._id  # An unknown input is ignored, but keeps ComfyUI from using its cache.
        # ComfyUI runs only what feeds an output. This one is blocked, and writes nothing.
        inputs = {"images": [key, 0], "filename_prefix": "", "keep": False}
        return nodes | {_OUTPUT_KEY: {"class_type": "SanaSprintSave", "inputs": inputs}}

    def _place_in_line(self) -> float:
        """Return the job's number. Frames and other jobs alternate, so that neither waits for all of the other."""
        running_now, waiting = self._queue.get_current_queue_volatile()
        if others := [number for number, job, *_ in waiting if job not in _jobs]:
            another_is_running = any(job not in _jobs for _, job, *_ in running_now)
            return math.nextafter(min(others), -math.inf if another_is_running else math.inf)
        self._server.number += 1
        return self._server.number - 1

    async def _wait(self) -> None:
        """Wait until the job has ended or someone has cleared the queue, and take it out of the history."""
        while any(item[1] == self._id for item in chain(*self._queue.get_current_queue_volatile())):
            if self._stream.has_left(self._graph):
                self._queue.delete_queue_item(lambda item: item[1] == self._id)
            await asyncio.sleep(0.02)
        if entry := self._queue.get_history(self._id).get(self._id):
            self._queue.delete_history_item(self._id)
            self._note_failure(entry)

    def _note_failure(self, history_entry: dict[str, Any]) -> None:
        events = dict((history_entry.get("status") or {}).get("messages", ()))
        if error := events.get("execution_error"):
            is_ours = any(mark in error["exception_type"] for mark in ("sana_core.", ".Sana"))
            self._failure = ("" if is_ours else f"{error['node_type']}: ") + error["exception_message"].strip()
        elif "execution_interrupted" not in events:
            self._failure = "A node upstream holds back Live's model, clip or vae. Switch that branch on."


def _refusal(summary: dict[str, Any], node_errors: dict[str, Any]) -> str:
    texts = []
    for node in node_errors.values():
        for error in node["errors"]:
            if error["type"] == "custom_validation_failed":
                texts.append(error["details"].partition(" - ")[2] or error["details"])
            else:
                texts.append(f"{node['class_type']}: {error['message']}: {error['details']}")
    return "\n".join(dict.fromkeys(texts)) or f"{summary['message']} {summary['details']}".strip()
