"""What the networks have in common: a precision, their operations, and state derived from their weights."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch

from ..devices.precision import FLOAT8, dtype_name
from ..ops import Operations
from ..weights.formats import DenseWeight, Weight
from .components import Component
from .layers import Layer, Linear


class Network(Layer):
    component: ClassVar[Component]

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype  # This is the activations' type. Narrower weights are widened as they are used.
        self.host_cache: dict[Hashable, Any] = {}  # This derived state outlasts a move.
        self.runner: Any = None  # `runner_of` keeps it here, so that it hears of changes and goes with the network.

    @property
    def label(self) -> str:
        return self.component.label

    @property
    def device(self) -> torch.device:
        return self.get_parameter(self._small_weight).device

    @cached_property
    def _small_weight(self) -> str:
        """Large weights may be streamed from the host, so a small one shows where the network runs."""
        return next(name for name, each in self.named_parameters() if each.ndim == 1)

    @property
    def precision(self) -> str:
        are_in_float8 = [layer.in_float8 for layer in self.float8_layers()]
        if not any(are_in_float8):
            return dtype_name(self.dtype)
        return FLOAT8 if all(are_in_float8) else f"partly {FLOAT8}"

    def all_layers(self) -> list[Layer]:
        return [module for module in self.modules() if isinstance(module, Layer)]

    def float8_layers(self) -> Sequence[Layer]:
        """List the layers in which FP8 saves more than converting their input costs."""
        return []

    def occasional_parts(self) -> Sequence[torch.nn.Module]:
        """List the parts that not every picture needs, which are the first to be streamed."""
        return []

    def use_operations(self, operations: Operations) -> None:
        self.clear_caches()
        for layer in self.all_layers():
            layer.ops = operations

    def clear_caches(self) -> None:
        """Drop all that was computed from the weights. Whoever changes a weight must call this."""
        self.host_cache.clear()
        self.clear_device_caches()

    def clear_device_caches(self) -> None:
        if self.runner:
            self.runner.graphs.clear()
        for layer in self.all_layers():
            layer.derived.clear()

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        if self.runner:
            self.runner.leave()
        self.clear_device_caches()
        return super()._apply(*args, **kwargs)


def named_weights(root: torch.nn.Module) -> Iterator[tuple[str, Weight]]:
    """Return every parameter, in its format."""
    for path, module in root.named_modules():
        for leaf, parameter in module.named_parameters(recurse=False):
            is_matrix = isinstance(module, Linear) and leaf == "weight"
            yield f"{path}.{leaf}".removeprefix("."), module.matrix if is_matrix else DenseWeight.of(parameter)


def parameter_shapes(root: torch.nn.Module) -> dict[str, tuple[int, ...]]:
    """Return the shapes as they would be dequantized and without padding."""
    shapes = {name: tuple(parameter.shape) for name, parameter in root.named_parameters()}
    for path, module in root.named_modules():
        if isinstance(module, Linear):
            shapes[f"{path}.weight"] = (module.outputs, module.inputs)
    return shapes
