"""Sana Sprint without a framework: load a `Pipeline`, call it, get PIL images."""

from typing import TYPE_CHECKING, Any

from .errors import SanaError

if TYPE_CHECKING:
    from .pipeline import Pipeline

__all__ = ["Pipeline", "SanaError"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # PyTorch takes seconds to import, which --help and a mistyped flag should not wait for.
    if name == "Pipeline":
        from .pipeline import Pipeline

        return Pipeline
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
