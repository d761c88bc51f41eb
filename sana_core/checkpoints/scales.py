"""FP8 files keep each weight's scale in a tensor beside it. This joins the two."""

import math
import re

from torch import Tensor

from ..weights.formats import ScaledWeight, Weight
from .checkpoint import Checkpoint, list_some

# As ComfyUI, compressed-tensors, transformers and Quanto name them.
_SCALE = re.compile(r"(?P<module>.+)\.(scale_weight|weight_scale|weight_scale_inv|weight\._scale)")
# These say how to compute in FP8, and we compute in 16 bits or more.
_UNUSED = re.compile(r"(.+\.)?(scaled_fp8|comfy_quant|scale_input|input_scale|output_scale)")
_USUAL_BLOCK = 128


def join_scales(checkpoint: Checkpoint) -> None:
    """Join FP8 weights to their scales. Those of integer and 4-bit weights stay, and later give the format away."""
    tensors = checkpoint.tensors
    for name, scale in list(tensors.items()):
        if _UNUSED.fullmatch(name):
            del tensors[name]
        elif match := _SCALE.fullmatch(name):
            target = f"{match['module']}.weight"
            stored_as = f"{target}._data" if name.endswith("._scale") else target
            weight = tensors.get(stored_as)
            # Microscaling formats have one-byte scales, in an order of their own.
            if weight and weight.shape and weight.is_decodable and scale.is_decodable and scale.data.itemsize > 1:
                del tensors[name], tensors[stored_as]
                tensors[target] = _scaled(checkpoint, name, weight, scale.data.float())


def _scaled(checkpoint: Checkpoint, name: str, weight: Weight, scale: Tensor) -> ScaledWeight:
    """Return the weight with its scales: one for all of it, for each row, or for each block of rows and columns."""
    rows = weight.shape[0]
    columns = math.prod(weight.shape[1:])
    if scale.numel() > 0 and rows * columns > 0:
        scale = scale.reshape(len(scale) if scale.ndim else 1, -1)
        block_rows = _block_side(rows, scale.shape[0])
        block_columns = _block_side(columns, scale.shape[1])
        if block_rows and block_columns:
            return ScaledWeight(weight.data, weight.shape, scale.repeat_interleave(block_rows, 0)[:rows], block_columns)
    raise checkpoint.unfit(f"the scale {list_some([name])} does not divide its weight, of the shape {weight.shape}")


def _block_side(size: int, blocks: int) -> int | None:
    if blocks == -(-size // _USUAL_BLOCK):
        return _USUAL_BLOCK
    return size // blocks if size % blocks == 0 else None
