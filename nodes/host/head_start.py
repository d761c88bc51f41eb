"""Gemma starts on a job's new prompt while ComfyUI still works out what to run, which takes about as long.

The result waits in the core's cache of prompts. So a wrong guess costs a few milliseconds, and changes no picture.
"""

import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import torch

from ...sana_core.errors import log
from ...sana_core.text import prompt
from ..text import chosen_instruction
from . import current_prompt, notices

_ENCODING_NODES = ("SanaSprintTextEncode", "CLIPTextEncode")

_Prompt = tuple[str, str]  # the text and its instruction
_clips: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()  # by their loaders' inputs
_last_prompts: weakref.WeakKeyDictionary[Any, list[_Prompt]] = weakref.WeakKeyDictionary()  # by CLIP


def note_loaded(loader_inputs: Hashable, clip: Any) -> None:
    _clips[loader_inputs] = clip
    _last_prompts[clip] = list(_typed_prompts())


def give(loader_inputs: Hashable) -> None:
    """Call it from the Gemma Loader's fingerprint, the first thing that a job asks of it on the executor's thread."""
    try:
        clip = _clips.get(loader_inputs)
        if clip is not None and (new := _first_new_prompt(clip)) and _can_start(clip.patcher):
            with notices.muted():  # the prompt's own node gives them
                tokens = prompt.tokenize(clip.tokenizer.core, *new)
            gemma = clip.patcher.network
            with gemma.uncancelled():  # ComfyUI expects an interruption only from a node
                prompt.encode_one(gemma, tokens.plain())  # each weight would be one more run
    except Exception as error:  # ComfyUI would reload the file for it; the prompt's node meets it again, and reports it
        log.debug("Gemma has no head start (%r)", error)


def _can_start(patcher: Any) -> bool:
    """In float16, a prompt that no output needs could overflow, and leave Gemma in float32 for the others."""
    return patcher.is_ready() and patcher.network.dtype != torch.float16


def _first_new_prompt(clip: Any) -> _Prompt | None:
    known, prompts = _last_prompts.get(clip, []), list(_typed_prompts())
    _last_prompts[clip] = prompts
    return next((each for each in prompts if each not in known), None)


def _typed_prompts() -> Iterator[_Prompt]:
    """Those that go straight to the loader that ComfyUI is at, and wait for no other node."""
    link_to_loader = [current_prompt.running_ids()[1], 0]
    for node in filter(current_prompt.is_a_node, current_prompt.graph().values()):
        inputs = node["inputs"]
        links = list(filter(current_prompt.is_link, inputs.values()))
        if node["class_type"] in _ENCODING_NODES and links == [link_to_loader]:
            text, instruction = inputs.get("text"), inputs.get("instruction", "")
            if isinstance(text, str) and isinstance(instruction, str):  # ComfyUI checks only the nodes that it needs
                yield text, chosen_instruction(inputs.get("use_instruction", True), instruction)
