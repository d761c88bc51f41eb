"""A pack for the test server that tells which folders ComfyUI was asked to list."""

import folder_paths
from aiohttp import web
from server import PromptServer

import nodes

asked = []


def spying(function):
    def spy(name, *args):
        asked.append(name)
        return function(name, *args)

    return spy


folder_paths.get_filename_list = spying(folder_paths.get_filename_list)
folder_paths.get_save_image_path = spying(folder_paths.get_save_image_path)


@PromptServer.instance.routes.get("/listed_since_last_asked")
async def listed(request):
    response = web.json_response(asked)
    asked.clear()
    return response


class ShowVAEs:
    """Reads another node's dropdown in the middle of a job, as packs that choose models at random do."""

    RETURN_TYPES, FUNCTION, CATEGORY, OUTPUT_NODE = (), "run", "tests", True
    INPUT_TYPES = classmethod(lambda cls: {"required": {}})

    def run(self):
        _, details = nodes.NODE_CLASS_MAPPINGS["SanaSprintVAELoader"].INPUT_TYPES()["required"]["vae_name"]
        return {"ui": {"names": details["options"]}}


NODE_CLASS_MAPPINGS = {"ShowVAEs": ShowVAEs}
