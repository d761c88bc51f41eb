"""Lossless PNG in a few milliseconds. Pillow takes longer over one picture than several take to draw.

Bands of rows are filtered and deflated on threads, and their streams are joined, as pigz does.
"""

import functools
import math
import os
import struct
import zlib
from collections.abc import Mapping
from itertools import starmap
from typing import Any

import numpy as np

from ..devices.threads import Threads
from .transfer import to_bytes

try:
    from isal import isal_zlib

    _deflate: Any = isal_zlib
except ImportError:  # ISA-L has no wheel for Windows on Arm.
    _deflate = zlib

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
_PAETH = 4
_INCH = 0.0254
_IN_METRES = 1
_LEVEL = 2
# A band that shrinks this far is deflated again. There the quick search loses a fifth or more, and zlib's costs least.
_SMOOTH_SHARE = 1 / 7
_SMOOTH_LEVEL = 4
_BAND_BYTES = 3 * 2**17  # With smaller bands, the threads mostly wait for the GIL.
_ZLIB_HEADER = b"\x78\x5e"
_LAST_BLOCK = b"\x03\x00"


def encode_png(pixels: np.ndarray, texts: Mapping[str, str], exif: bytes = b"", dpi: tuple[float, ...] = ()) -> bytes:
    """Return a PNG file. `pixels` is (height, width, channels): bytes, or floats from 0 to 1."""
    height, width, channels = pixels.shape
    rows = math.ceil(height / math.ceil(height * width * channels / _BAND_BYTES))

    def band_from(top: int) -> tuple[np.ndarray, bytes]:
        filtered = _paeth_filtered(to_bytes(pixels[max(0, top - 1) : top + rows]), has_row_above=top > 0).ravel()
        return filtered, _deflated(filtered)

    header = struct.pack(">IIBBBBB", width, height, 8, _COLOUR_TYPES[channels], 0, 0, 0)
    chunks = [_chunk(b"IHDR", header), *starmap(_text_chunk, texts.items())]
    if exif:
        chunks.append(_chunk(b"eXIf", exif.removeprefix(b"Exif\0\0")))
    if dpi:
        chunks.append(_chunk(b"pHYs", struct.pack(">IIB", *(round(side / _INCH) for side in dpi), _IN_METRES)))
    chunks.append(_chunk(b"IDAT", _ZLIB_HEADER))
    adler = 1
    for filtered, chunk in _threads(os.getpid()).map(band_from, range(0, height, rows)):
        adler = _deflate.adler32(filtered, adler)
        chunks.append(chunk)
    chunks += [_chunk(b"IDAT", _LAST_BLOCK + struct.pack(">I", adler)), _chunk(b"IEND", b"")]
    return b"".join([_SIGNATURE, *chunks])


@functools.cache
def _threads(process: int) -> Threads:
    """Return this process's pool. A forked process inherits a pool without its threads, so it needs its own."""
    return Threads(min(8, os.cpu_count() or 1), "sana-png")


def _deflated(filtered: np.ndarray) -> bytes:
    data = _open_stream(_deflate.compressobj(_LEVEL, zlib.DEFLATED, -zlib.MAX_WBITS), filtered)
    if len(data) < _SMOOTH_SHARE * filtered.size:
        data = _open_stream(zlib.compressobj(_SMOOTH_LEVEL, zlib.DEFLATED, -zlib.MAX_WBITS), filtered)
    return _chunk(b"IDAT", data)


def _open_stream(compressor: Any, filtered: np.ndarray) -> bytes:
    """Compress a band, ending on a whole byte and leaving the stream open, so that the next band can follow."""
    return compressor.compress(filtered) + compressor.flush(zlib.Z_SYNC_FLUSH)


def _paeth_filtered(rows: np.ndarray, has_row_above: bool) -> np.ndarray:
    """Return for each row its filter's number, then each byte less the neighbour nearest to left + above - corner."""
    _, width, channels = rows.shape
    height = len(rows) - 1 if has_row_above else len(rows)
    framed = np.zeros((height + 1, (width + 1) * channels), np.uint8)
    framed[-len(rows) :, channels:] = rows.reshape(len(rows), -1)
    current = framed[1:, channels:]
    left = framed[1:, :-channels]
    above = framed[:-1, channels:]
    corner = framed[:-1, :-channels]

    # This is the specification's choice, without branches. Differences of bytes wrap around, as PNG's do.
    low = np.minimum(left, above)
    high = np.maximum(left, above)
    threshold = corner.astype(np.int16)
    threshold *= 3
    threshold -= left
    threshold -= above
    predicted = corner + (low - corner) * (high <= threshold).view(np.uint8)
    predicted += (high - predicted) * (threshold <= low).view(np.uint8)

    filtered = np.empty((height, 1 + width * channels), np.uint8)
    filtered[:, 0] = _PAETH
    np.subtract(current, predicted, out=filtered[:, 1:])
    return filtered


def _chunk(kind: bytes, data: bytes) -> bytes:
    checksum = _deflate.crc32(data, _deflate.crc32(kind))
    return b"".join([struct.pack(">I", len(data)), kind, data, struct.pack(">I", checksum)])


def _text_chunk(key: str, text: str) -> bytes:
    name = key.encode("latin-1", "replace").replace(b"\0", b"?")[:79] + b"\0"
    if text.isascii():
        return _chunk(b"tEXt", name + text.encode())
    # The four zeros say that it is uncompressed and names no language.
    return _chunk(b"iTXt", name + bytes(4) + text.encode(errors="replace"))
