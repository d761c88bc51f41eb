"""A pack for the test server that tells which folders were searched."""

import folder_paths
from aiohttp import web
from server import PromptServer

NODE_CLASS_MAPPINGS = {}
searched, search = [], folder_paths.recursive_search
folder_paths.recursive_search = lambda root, *args, **kwargs: searched.append(root) or search(root, *args, **kwargs)


@PromptServer.instance.routes.get("/searched_since_last_asked")
async def listed(request):
    response = web.json_response(searched)
    searched.clear()
    return response
