"""The prompt node."""

from typing import Any

from comfy_api.latest import io

from ..sana_core.errors import SanaError
from ..sana_core.text.instruction import INSTRUCTION
from .inputs import named


class SanaSprintTextEncode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            **named("SanaSprintTextEncode", "Text Encode"),
            description="Turns a prompt into conditioning, after the instruction that Sana was trained with.",
            inputs=[
                io.Clip.Input("clip", tooltip="From the Sana Sprint Gemma Loader."),
                io.String.Input(
                    "text",
                    multiline=True,
                    dynamic_prompts=True,
                    tooltip="English or Chinese, up to 299 tokens. (word:1.3) stresses a word.",
                ),
                io.Boolean.Input(
                    "use_instruction", default=True, optional=True, tooltip="Off for plain Sana's negative prompt."
                ),
                io.String.Input(
                    "instruction",
                    default="",
                    optional=True,
                    tooltip="Your own text to put before the prompt. Empty means Sana's standard instruction.",
                ),
            ],
            outputs=[io.Conditioning.Output()],
        )

    @classmethod
    def execute(cls, clip: Any, text: str, use_instruction: bool = True, instruction: str = "") -> io.NodeOutput:
        if not getattr(getattr(clip, "tokenizer", None), "is_sana", False):
            raise SanaError("this CLIP is from another model; connect the Sana Sprint Gemma Loader")
        instruction = instruction if instruction.strip() else INSTRUCTION
        tokens = clip.tokenize(text, instruction=instruction if use_instruction else "")
        return io.NodeOutput(clip.encode_from_tokens_scheduled(tokens))
