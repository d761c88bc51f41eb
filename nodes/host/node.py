"""The base of our nodes."""

from collections.abc import Hashable
from typing import Any

from comfy_api.latest import io

from . import current_prompt

_answers: dict[type, dict[Hashable, Any]] = {}  # by the arguments, which older ComfyUI has


class SanaNode(io.ComfyNode):
    @classmethod
    def INPUT_TYPES(cls, *args: Any, **kwargs: Any) -> Any:
        """ComfyUI asks about three times for each node of a job, and each time would build the schema and list folders.

        So jobs reuse one answer. Its dropdowns may be old, as our loaders judge a file's name by themselves.
        Another pack's subclass may not do that, and always gets a new answer.
        """
        if SanaNode not in cls.__bases__ or not current_prompt.is_checking_or_scheduling():
            _answers.pop(cls, None)
            return super().INPUT_TYPES(*args, **kwargs)
        answers, question = _answers.setdefault(cls, {}), (args, *kwargs.items())
        if question not in answers:
            answers[question] = super().INPUT_TYPES(*args, **kwargs)
        return _copied(answers[question])


def _copied(value: Any) -> Any:
    """Packs that wrap a node edit its answer. `deepcopy` would take nearly as long as building it."""
    if type(value) is dict:
        return {key: _copied(each) for key, each in value.items()}
    if type(value) is tuple:
        return tuple(map(_copied, value))
    return value.copy() if type(value) is list else value
