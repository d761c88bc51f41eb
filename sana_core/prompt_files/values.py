"""A setting's value, from a JSON value or from a cell as a spreadsheet writes it."""

import json
import math
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from ..errors import SanaError

_NO_VALUE = ("", "nan", "none", "null", "na", "n/a", "#n/a", "<na>", "-")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,. '’])\d{3}(\1\d{3})*")
_EXACT_FLOATS = 2**53
_UNSEEN = str.maketrans({"\xa0": " ", "\u202f": " ", "\u2007": " ", "\u200b": None, "\ufeff": None})


def clean(text: str) -> str:
    """Without the differences that no one can see, which would still change the picture."""
    return (text if text.isascii() else unicodedata.normalize("NFC", text.translate(_UNSEEN))).strip()


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _wrong(key: str, wanted: str, value: Any) -> SanaError:
    return SanaError(f"{key} must be {wanted}, not {json.dumps(value, ensure_ascii=False, default=str)[:40]}")


def text(key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise _wrong(key, "text", value)
    return clean(value)


def file_name(key: str, value: Any) -> str | None:
    """Its characters stay as they are, or it would name another file."""
    if key == "name" and isinstance(value, int | float) and not isinstance(value, bool):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if not isinstance(value, str):
        raise _wrong(key, "text", value)
    return value.strip() or None


def _bare(cell: str) -> str:
    """Less the marks with which a spreadsheet keeps a number as text."""
    return unicodedata.normalize("NFKC", clean(cell)).replace("−", "-").lstrip("='").strip('"')


def number(key: str, value: Any) -> int | float | None:
    if isinstance(value, str):
        written = _bare(value)
        if written.lower() in _NO_VALUE:
            return None
        digits = written.removesuffix("%").strip().replace(",", ".")  # no setting reaches the thousands
        if not _NUMBER.fullmatch(digits):
            raise _wrong(key, "a number", value)
        return float(Decimal(digits) / (100 if written.endswith("%") else 1))
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise _wrong(key, "a number", value)
    return float(value) if isinstance(value, Decimal) else value


def whole_number(key: str, value: Any) -> int | None:
    """Spreadsheets and pandas write 2 as 2.0, and round a long seed."""
    exact, is_rounded = value, isinstance(value, float) and abs(value) >= _EXACT_FLOATS
    if isinstance(value, str):
        written = _bare(value)
        if written.lower() in _NO_VALUE:
            return None
        if re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]000", written):
            raise SanaError(f"{key} {written} could be {written[:-4]} or {written[:-4]}000; write only its digits")
        written = re.sub(r"[,. '’]", "", written) if _GROUPED.fullmatch(written) else written
        written = re.sub(r"^([+-]?\d{1,3}(?:([,. '’])\d{3})+)(?!\2)[.,]0+$", _ungrouped, written).replace(",", ".")
        if not _NUMBER.fullmatch(written) or len(written) > 40:
            raise _wrong(key, "a whole number", value)
        exact = Decimal(written)
        is_rounded = not written.lstrip("+-").isdigit() and abs(exact) >= _EXACT_FLOATS
        is_rounded |= "e" in written.lower() and int(exact.as_tuple().exponent) > 0 and abs(exact) >= 10**11
    if is_rounded:
        raise SanaError(f"{key} {value} has lost digits on its way through a spreadsheet; store that column as text")
    is_number = isinstance(exact, int | float | Decimal) and not isinstance(exact, bool)
    if not is_number or exact != int(exact):
        raise _wrong(key, "a whole number", value)
    return int(exact)


def _ungrouped(match: re.Match[str]) -> str:
    return match[1].replace(match[2], "")


def numbers(key: str, value: Any) -> list[Any] | None:
    if isinstance(value, str):
        words = value.strip("[]() ").replace(",", " ").replace(";", " ").split()
        return [each for word in words if (each := number(key, word)) is not None] or None
    if not isinstance(value, list):
        raise _wrong(key, "a list", value)
    return [number(key, each) for each in value]


READERS: dict[str, Callable[[str, Any], Any]] = {
    "prompt": text,
    "negative_prompt": text,
    "seed": whole_number,
    "width": whole_number,
    "height": whole_number,
    "steps": whole_number,
    "guidance": number,
    "strength": number,
    "angles": numbers,
    "image": file_name,
    "mask": file_name,
    "name": file_name,
    "negative_scale": number,
    "variation_seed": whole_number,
    "variation_strength": number,
    "control_image": file_name,
    "control_strength": number,
}
