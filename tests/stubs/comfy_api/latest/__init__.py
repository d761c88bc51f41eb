"""As much of ComfyUI's node API as the pack uses. The same tests run against the real one."""

from . import io

__all__ = ["ComfyExtension", "io"]


class ComfyExtension:
    pass
