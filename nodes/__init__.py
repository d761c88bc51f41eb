"""The nodes. Their ids, input names and widget order are a public contract: add optional inputs last, only."""

from comfy_api.latest import ComfyExtension, io

from .host import downloads, incoming, live_socket, notices, routes, start_up
from .latents import SanaSprintDecode, SanaSprintEmptyLatent, SanaSprintEncode
from .live.node import SanaSprintLive
from .loaders import (
    SanaSprintControlNetLoader,
    SanaSprintDenoiserLoader,
    SanaSprintGemmaLoader,
    SanaSprintLoraLoader,
    SanaSprintVAELoader,
)
from .sampling import SanaSprintSampler, SanaSprintSchedule
from .saving import SanaSprintSave
from .text import SanaSprintTextEncode

NODES: list[type[io.ComfyNode]] = [
    SanaSprintDenoiserLoader,
    SanaSprintGemmaLoader,
    SanaSprintVAELoader,
    SanaSprintLoraLoader,
    SanaSprintControlNetLoader,
    SanaSprintTextEncode,
    SanaSprintEmptyLatent,
    SanaSprintSampler,
    SanaSprintSchedule,
    SanaSprintEncode,
    SanaSprintDecode,
    SanaSprintSave,
    SanaSprintLive,
]


class SanaSprintExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        notices.forward_warnings()  # older ComfyUI never calls on_load
        routes.serve_under_odd_name()
        downloads.add_routes()
        incoming.add_hooks()
        live_socket.add_route()
        start_up.prepare()
        return NODES
