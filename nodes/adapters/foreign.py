"""Our own sentence for a node that reaches for a part of another model. Each error is also the kind that it expects."""

from typing import Any, NoReturn

from torch import nn

from ...sana_core.errors import SanaError


class SanaKeyError(SanaError, KeyError):
    __str__ = SanaError.__str__  # a KeyError's would put quotes around it


class SanaAttributeError(SanaError, AttributeError):
    pass


class Entries(dict[str, Any]):
    """A dictionary of ours in the place where other nodes look for another model's entries."""

    fix = "bypass it"

    def __missing__(self, key: str) -> NoReturn:
        raise SanaKeyError(f"this node is for another model: Sana has no {key!r}; {self.fix}")


class TokenEntries(Entries):
    fix = "use the Sana Sprint Text Encode, or the plain CLIP Text Encode"


class Attributes(nn.Module):
    """A module of ours in the place where other nodes look for another model's attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            raise SanaAttributeError(f"this node is for another model: Sana has no {name!r}; bypass it") from None
