"""The nodes. Their ids, input names and widget order are a public contract: add optional inputs last, only."""

from comfy_api.latest import ComfyExtension, io

from . import current_prompt, notices
from .editing import SanaSprintEdit
from .files import downloads, routes
from .latents import SanaSprintDecode, SanaSprintEmptyLatent, SanaSprintEncode
from .live import socket
from .live.node import SanaSprintLive
from .loaders import (
    SanaSprintControlNetLoader,
    SanaSprintDenoiserLoader,
    SanaSprintGemmaLoader,
    SanaSprintLoraLoader,
    SanaSprintNoiseLoraLoader,
    SanaSprintVAELoader,
)
from .migration import incoming
from .sampling import SanaSprintSampler, SanaSprintSchedule
from .saving import SanaSprintSave
from .text import SanaSprintTextEncode

NODES: list[type[io.ComfyNode]] = [
    SanaSprintDenoiserLoader,
    SanaSprintGemmaLoader,
    SanaSprintVAELoader,
    SanaSprintLoraLoader,
    SanaSprintNoiseLoraLoader,
    SanaSprintControlNetLoader,
    SanaSprintTextEncode,
    SanaSprintEmptyLatent,
    SanaSprintSampler,
    SanaSprintEdit,
    SanaSprintSchedule,
    SanaSprintEncode,
    SanaSprintDecode,
    SanaSprintSave,
    SanaSprintLive,
]


class SanaSprintExtension(ComfyExtension):
    async def on_load(self) -> None:
        notices.forward_warnings()
        if server := current_prompt.server():
            for module in (routes, downloads, incoming, socket):
                module.register(server)

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return NODES
