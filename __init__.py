"""ComfyUI's entry point."""

from typing import Any

WEB_DIRECTORY = "web"


async def comfy_entrypoint() -> Any:
    from .nodes import SanaSprintExtension

    return SanaSprintExtension()
