"""The base of our nodes."""

import weakref
from collections.abc import Hashable
from typing import Any

from comfy_api.latest import io

from . import current_prompt

_described: weakref.WeakKeyDictionary[type, dict[Hashable, Any]] = weakref.WeakKeyDictionary()


class SanaNode(io.ComfyNode):
    @classmethod
    def INPUT_TYPES(cls, *args: Any, **kwargs: Any) -> Any:
        """ComfyUI asks about three times for each node of a job, and each time would build the schema and list folders.

        So jobs share one answer. Its dropdowns may be old, as the loaders judge a file's name by themselves.
        """
        if not current_prompt.is_checking_or_scheduling():
            _described.pop(cls, None)
            return super().INPUT_TYPES(*args, **kwargs)
        answers, question = _described.setdefault(cls, {}), (args, *kwargs.items())
        if question not in answers:
            answers[question] = super().INPUT_TYPES(*args, **kwargs)
        return answers[question]
