"""A pack for the test server that tells in which nodes Gemma ran, and can make it pass for being on a GPU."""

import importlib

from aiohttp import web
from comfy.model_management import interrupt_current_processing
from server import PromptServer

import nodes

NODE_CLASS_MAPPINGS = {}
ran_in, originals = [], []


def ours(name):
    pack = nodes.NODE_CLASS_MAPPINGS["SanaSprintSave"].__module__.removesuffix(".nodes.saving")
    return importlib.import_module(f"{pack}.{name}")


def replace(owner, name, new):
    originals.append((owner, name, getattr(owner, name)))
    setattr(owner, name, new)


@PromptServer.instance.routes.post("/gemma_spy")
async def spy(request):
    """Answers with what it has seen, and starts afresh as it is told."""
    wishes, response = await request.json(), web.json_response(ran_in)
    ran_in.clear()
    while originals:
        setattr(*originals.pop())
    prompt = ours("sana_core.text.prompt")
    encode = prompt._encode_suffixes

    def watched(*args):
        ran_in.append(ours("nodes.host.current_prompt").running_node()["class_type"])
        if wishes.get("interrupts"):
            interrupt_current_processing()
        return encode(*args)

    if wishes:
        replace(prompt, "_encode_suffixes", watched)
    if wishes.get("is_ready"):
        replace(ours("nodes.host.patcher").SanaPatcher, "is_ready", lambda _: True)
    return response
