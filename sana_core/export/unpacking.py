"""A built network's weights as plain tensors, whatever form its file gave them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor, nn

from ..errors import SanaError
from ..models.layers import Linear, frozen
from ..models.network import is_finite
from ..weights import packed
from ..weights.lora import Lora


def shapes(root: nn.Module) -> dict[str, tuple[int, ...]]:
    """Of all parameters, unpacked and without padding."""
    matrices = {
        f"{name}.weight": (layer.outputs, layer.inputs)
        for name, layer in root.named_modules()
        if isinstance(layer, Linear)
    }
    return {name: tuple(parameter.shape) for name, parameter in root.named_parameters()} | matrices


def merged(name: str, weight: Tensor, loras: Sequence[Lora]) -> Tensor:
    """In float32."""
    weight = weight.float()
    for lora in loras:
        if (delta := lora.delta(name)) is not None:
            weight = weight + delta.view(weight.shape)
    return weight


def halved(values: Tensor, name: str) -> Tensor:
    if not is_finite(halves := values.half()):
        raise SanaError(f"tensor {name} has values that float16 cannot hold; it may be damaged, so download it again")
    return halves


@contextmanager
def unpacked(root: nn.Module, loras: Sequence[Lora]) -> Iterator[None]:
    """For a while, the weights are in float32, have the LoRAs merged in, and are known to fit float16."""
    held = []
    try:
        for name, shape in shapes(root).items():
            path, _, leaf = name.rpartition(".")
            owner = root.get_submodule(path)
            values = getattr(owner, leaf)
            held.append((owner, leaf, values))
            if isinstance(owner, Linear) and leaf == "weight" and owner.quant:
                values = packed.decode(values, owner.quant)[:, : shape[1]]
            values = merged(name, values, loras).contiguous()
            halved(values, name)
            setattr(owner, leaf, frozen(values))
        yield
    finally:
        for owner, leaf, values in held:
            setattr(owner, leaf, values)
