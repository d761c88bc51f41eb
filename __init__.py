"""ComfyUI's entry point."""

from typing import Any


async def comfy_entrypoint() -> Any:
    from .nodes import SanaSprintExtension

    return SanaSprintExtension()
