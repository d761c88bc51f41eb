import asyncio

import pytest

import sana_pack
import support.comfy_path  # noqa: F401


@pytest.fixture(scope="session")
def nodes():
    """The pack's node classes by id, reached as ComfyUI reaches them."""

    async def load():
        extension = await sana_pack.comfy_entrypoint()
        await extension.on_load()
        return await extension.get_node_list()

    return {node.define_schema().node_id: node for node in asyncio.run(load())}


@pytest.fixture
def models(tmp_path):
    """An extra models folder, added as extra_model_paths.yaml adds one."""
    import folder_paths

    names = ("diffusion_models", "text_encoders", "vae", "vae_approx", "loras", "checkpoints", "controlnet")
    for name in names:
        (tmp_path / name).mkdir()
        folder_paths.add_model_folder_path(name, str(tmp_path / name))
    folder_paths.filename_list_cache.clear()
    yield tmp_path
    for name in names:
        folder_paths.folder_names_and_paths[name][0].remove(str(tmp_path / name))
    folder_paths.filename_list_cache.clear()
