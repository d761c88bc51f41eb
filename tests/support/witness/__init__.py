"""A pack that reports the state of ComfyUI's process. Its prestartup script has watched since before any pack."""

import gc
import logging
import sys

import execution
import folder_paths
from aiohttp import web
from server import PromptServer

NODE_CLASS_MAPPINGS = {}


@PromptServer.instance.routes.get("/witness")
async def report(request):
    queue = PromptServer.instance.prompt_queue
    return web.json_response(
        {
            "modules": sorted(name for name in sys.modules if name.partition(".")[0] in ("gguf", "triton")),
            "threads": sorted(set(sys.witness["threads"])),
            "opened": sorted(set(sys.witness["opened"])),
            "frozen": gc.get_freeze_count(),
            "folder keys": sorted(folder_paths.folder_names_and_paths),
            "log filters": len(logging.getLogger().filters),
            "replaced queue methods": sorted(vars(queue).keys() & vars(execution.PromptQueue).keys()),
        }
    )
