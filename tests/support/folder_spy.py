"""A pack for the test server that tells which folders were listed and which schemas built, and that reads ours."""

import folder_paths
from aiohttp import web
from comfy_api.latest import io
from server import PromptServer

import nodes

asked, choices = [], []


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


class WrappedLatent:
    """Edits what one of our nodes says of its inputs."""

    RETURN_TYPES, FUNCTION, CATEGORY, OUTPUT_NODE = (), "run", "tests", True

    @classmethod
    def INPUT_TYPES(cls):
        inputs = nodes.NODE_CLASS_MAPPINGS["SanaSprintEmptyLatent"].INPUT_TYPES()
        inputs["required"]["extra"] = ("INT", {})
        inputs["required"]["width"][1]["max"] = 32
        return inputs

    def run(self, **_):
        return {"ui": {"ran": [True]}}


@PromptServer.instance.routes.get("/add_subclass")
async def add_subclass(request):
    """Of one of our nodes, with a dropdown of its own that this route fills."""
    choices[:] = request.query.getall("choice")
    if "Subclass" not in nodes.NODE_CLASS_MAPPINGS:

        class Subclass(nodes.NODE_CLASS_MAPPINGS["SanaSprintEmptyLatent"]):
            OUTPUT_NODE = True

            @classmethod
            def define_schema(cls):
                return io.Schema("Subclass", inputs=[io.Combo.Input("choice", choices.copy())])

            @classmethod
            def execute(cls, choice):
                return io.NodeOutput(ui={"chosen": [choice]})

        nodes.NODE_CLASS_MAPPINGS["Subclass"] = Subclass
    return web.json_response({})


NODE_CLASS_MAPPINGS = {"ShowVAEs": ShowVAEs, "WrappedLatent": WrappedLatent}
