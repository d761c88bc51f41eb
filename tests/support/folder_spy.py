"""A pack for the test server that tells which folders ComfyUI was asked to list, and which schemas it built."""

import folder_paths
from aiohttp import web
from comfy_api.latest import io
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
build_schema = io.Schema.get_v1_info


def spy_on_schema(schema, *args):
    asked.append(schema.node_id)
    return build_schema(schema, *args)


io.Schema.get_v1_info = spy_on_schema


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
