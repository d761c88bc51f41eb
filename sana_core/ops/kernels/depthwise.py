"""DC-AE's multiscale projection. A program walks down a strip with its taps in registers, and reads each row once."""

import triton
import triton.language as tl
from torch import Tensor

from ..cuda.driver import blocks
from .launch import await_inputs, dot_precision, launch, padded

_FEW_CELLS = 4096  # which need shorter strips to fill a large GPU


@triton.jit
def _columns(
    at: tl.tensor, first: tl.tensor, width: tl.tensor, stride: tl.tensor, real: tl.tensor, COUNT: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Return one row, from the column `first` on, shifted once for each entry."""
    shifted = ()  # type: tuple
    for shift in tl.static_range(COUNT):
        inside = real & (first + shift >= 0) & (first + shift < width)
        shifted += (tl.load(at + shift * stride, inside, 0.0).to(tl.float32),)
    return shifted


@triton.jit
def _add_row(
    totals: tl.tensor, row: tl.tensor, taps: tl.tensor, DOWN: tl.constexpr, SIZE: tl.constexpr
) -> tuple[tl.tensor, ...]:
    results = ()  # type: tuple
    for column in tl.static_range(len(totals)):
        total = totals[column]
        for across in tl.static_range(SIZE):
            total += row[column + across] * taps[DOWN * SIZE + across]
        results += (total,)
    return results


@triton.jit(do_not_specialize=["height", "width", "rows"])
def _multiscale(
    x: tl.tensor, taps: tl.tensor, mix: tl.tensor, out: tl.tensor,
    height: tl.tensor, width: tl.tensor, channels: tl.tensor, rows: tl.tensor,
    PRECISION: tl.constexpr, PAIRS: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    groups, across, down = tl.cdiv(channels, GROUP), tl.cdiv(width, 2 * PAIRS), tl.cdiv(height, rows)
    strip, channel = tl.program_id(0) // groups, tl.program_id(0) % groups * GROUP + tl.arange(0, GROUP)[None, :]
    picture, top = (strip // across // down).to(tl.int64), strip // across % down * rows
    column = strip % across * (2 * PAIRS) + 2 * tl.arange(0, PAIRS)[:, None]
    real, bottom = channel < channels, tl.minimum(top + rows, height)
    strip_taps = _columns(taps + channel, 0, 25, channels, real, 25)  # They lie as one row of 25 columns.
    weights = tl.load(mix + channel * GROUP + tl.arange(0, GROUP)[:, None]).to(x.dtype.element_ty)
    zeros = tl.zeros((PAIRS, GROUP), tl.float32), tl.zeros((PAIRS, GROUP), tl.float32)
    sum_1, sum_2, sum_3, sum_4 = zeros, zeros, zeros, zeros
    for row in tl.range(top - 2, top + rows + 2, num_stages=5):
        line = (picture * height + row) * width
        at = x + line * channels + (column * channels + channel)
        values = _columns(at - 2 * channels, column - 2, width, channels, real & (row >= 0) & (row < height), 6)
        blurred = _add_row(sum_4, values, strip_taps, 4, 5)
        sum_4, sum_3 = _add_row(sum_3, values, strip_taps, 3, 5), _add_row(sum_2, values, strip_taps, 2, 5)
        sum_2, sum_1 = _add_row(sum_1, values, strip_taps, 1, 5), _add_row(zeros, values, strip_taps, 0, 5)
        for right in tl.static_range(2):
            target = out + line * 2 * channels + ((column + right) * 2 * channels + channel)
            inside = column + right < width
            tl.store(target, values[2 + right], inside & (row >= top) & (row < bottom))
            mixed = tl.dot(blurred[right].to(weights.dtype), weights, input_precision=PRECISION)
            tl.store(target - 4 * width * channels + channels, mixed, inside & (row - 2 >= top) & (row - 2 < bottom))


def multiscale(x: Tensor, taps: Tensor, mix: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    group = mix.shape[1]
    if group != padded(group, 16) or len(taps) != 5:
        return NotImplemented
    out = x.new_empty(batch, height, width, 2 * channels)
    rows = 16 if batch * height * width <= _FEW_CELLS else 32
    pairs = 16
    launch(
        _multiscale, (batch * blocks(height, rows) * blocks(width, 2 * pairs) * (channels // group),),
        x.contiguous(), taps, mix, out, height, width, channels, rows, dot_precision(x), pairs, group,
    )  # fmt: skip
    return out
