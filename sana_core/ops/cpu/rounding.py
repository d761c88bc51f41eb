"""The passes before an int8 product: finding ranges, and rounding."""

import numpy as np
import torch
from numba import float32 as f32
from numba import int32 as i32
from numba import prange
from numpy import ndarray
from torch import Tensor

from ...weights.int8 import LARGEST_LEVEL, LEAST_STEP
from .launch import helper, kernel

_MAGNITUDE = 0x7FFFFFFF  # the bits of a float32 but for its sign
_ROWS = 8  # So many share one scratch row.


@helper
def _rotate(row: ndarray, size: int) -> None:
    """Apply the fast Walsh-Hadamard transform in place, without its division by the root of `size`."""
    pieces = 1
    while pieces < size:
        half = len(row) // (2 * pieces)
        for piece in range(pieces):
            left = row[2 * piece * half :]
            right = left[half:]
            for at in range(half):
                difference = left[at] - right[at]
                left[at] += right[at]
                right[at] = difference
        pieces *= 2


@kernel
def _round_rows(
    rows: ndarray, gains: ndarray, counts: ndarray, rotation: int, pair: int, levels: ndarray, facts: ndarray
) -> None:
    for group in prange(-(-len(rows) // _ROWS)):
        row = np.empty(rows.shape[1], np.float32)
        for number in range(group * _ROWS, min(group * _ROWS + _ROWS, len(rows))):
            for at in range(len(row)):
                row[at] = rows[number, at] * gains[at]
            _rotate(row, rotation)
            peak = i32(0)
            for at in range(len(row) // 2):
                single = np.maximum(abs(row[2 * at]), abs(row[2 * at + 1])) * f32(1 / LARGEST_LEVEL)
                both = abs(row[2 * at] + row[2 * at + 1]) * f32(1 / pair)
                peak = max(peak, np.float32(np.maximum(single, both)).view(np.int32))
            scale = np.int32(peak).view(np.float32) + f32(LEAST_STEP)
            total = f32(0)
            for at in range(len(row)):
                level = np.rint(row[at] / scale)
                levels[number, at] = i32(level)
                total += level * counts[at]
            facts[0, number] = scale * rotation**-0.5
            facts[1, number] = total * facts[0, number]


def round_rows(rows: Tensor, gains: Tensor, counts: Tensor, rotation: int, pair: int) -> tuple[Tensor, ...]:
    levels = rows.new_empty(rows.shape, dtype=torch.int8)
    facts = rows.new_empty(2, len(rows))
    _round_rows(rows, gains, counts, rotation, pair, levels, facts)
    return levels, *facts


@kernel
def _round_tokens(x: ndarray, rotation: int, top: int, levels: ndarray, facts: ndarray) -> None:
    for token in prange(len(x)):
        row = x[token].copy()
        _rotate(row, rotation)
        bits = row.view(np.int32)
        peak = i32(0)
        for at in range(len(row)):
            peak = max(peak, i32(bits[at] & _MAGNITUDE))
        step = np.int32(peak).view(np.float32) / f32(top // 2) + f32(LEAST_STEP)
        for at in range(len(row)):
            levels[token, at] = i32(np.rint(row[at] / step)) + i32(top // 2)
        facts[0, token] = step * rotation**-0.5
        facts[1, token] = facts[0, token] * -(top // 2)


def round_tokens(x: Tensor, rotation: int, top: int) -> tuple[Tensor, ...]:
    levels = x.new_empty(x.shape, dtype=torch.uint8)
    facts = x.new_empty(2, len(x))
    _round_tokens(x, rotation, top, levels, facts)
    return levels, *facts


@kernel
def _row_ranges(x: ndarray, lows: ndarray, highs: ndarray) -> None:
    for row in prange(len(x)):
        for column in range(x.shape[1]):
            for at in range(x.shape[2]):
                lows[row, at] = np.minimum(lows[row, at], x[row, column, at])
                highs[row, at] = np.maximum(highs[row, at], x[row, column, at])


def channel_ranges(x: Tensor) -> tuple[Tensor, Tensor]:
    lows, highs = x.new_zeros(2, len(x), x.shape[2])
    _row_ranges(x, lows, highs)
    return lows.amin(0), highs.amax(0)


@kernel
def _round_cells(x: ndarray, first: int, gains: ndarray, zeros: ndarray, top: int, levels: ndarray) -> None:
    for row in prange(len(levels)):
        for column in range(levels.shape[1]):
            if 0 <= first + row < len(x) and 0 < column <= x.shape[1]:
                cell = x[first + np.int64(row), column - 1]
                for at in range(len(gains)):
                    levels[row, column, at] = min(max(i32(np.rint(cell[at] * gains[at] + zeros[at])), i32(0)), i32(top))
            else:
                for at in range(len(gains)):
                    levels[row, column, at] = i32(zeros[at])


def round_cells(x: Tensor, first: int, count: int, steps: Tensor, zeros: Tensor, top: int) -> Tensor:
    levels = x.new_empty(count, x.shape[1] + 2, x.shape[2], dtype=torch.uint8)
    _round_cells(x, first, 1 / steps, zeros, top, levels)
    return levels
