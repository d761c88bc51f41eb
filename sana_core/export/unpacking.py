"""A built network's weights as plain tensors, whatever form its file gave them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

from ..devices.precision import is_finite
from ..errors import SanaError
from ..models.layers import Linear, frozen, parameter_slots
from ..weights.formats import DenseWeight
from ..weights.low_rank import Lora


def merged(name: str, weight: Tensor, loras: Sequence[Lora]) -> Tensor:
    weight = weight.float()
    for lora in loras:
        if (delta := lora.delta(name)) is not None:
            weight = weight + delta.view(weight.shape)
    return weight


def halved(values: Tensor, name: str) -> Tensor:
    if not is_finite(halves := values.half()):
        raise SanaError(f"tensor {name} has values that float16 cannot hold; use a model whose weights fit it")
    return halves


@contextmanager
def unpacked(root: nn.Module, loras: Sequence[Lora]) -> Iterator[None]:
    """Hold the weights in float32 for a while, with the LoRAs merged in. Refuse any that do not fit float16."""
    with ExitStack() as undo:
        for name, shape, owner, leaf in parameter_slots(root):
            is_matrix = isinstance(owner, Linear) and leaf == "weight"
            attribute = "matrix" if is_matrix else leaf
            original = getattr(owner, attribute)
            undo.callback(setattr, owner, attribute, original)
            values = merged(name, original.dense()[:, : shape[1]] if is_matrix else original, loras).contiguous()
            halved(values, name)
            setattr(owner, attribute, DenseWeight.of(values) if is_matrix else frozen(values))
        yield
