"""A line of flags, as in the prompt files of AUTOMATIC1111's web UI: --prompt "a fox" --seed 7."""

import re
import shlex
from dataclasses import replace

from ...errors import SanaError
from .rows import Columns, Row
from .values import READERS

_FLAG_LINE = re.compile(r"--(prompt|negative_prompt|seed|steps|width|height|cfg_scale)\s|--\w+\s(.*\s)?--prompt\s")
_OUR_NAMES = {"subseed": "variation_seed", "subseed_strength": "variation_strength"}


def is_a_flag_line(text: str) -> bool:
    return _FLAG_LINE.match(text) is not None


def flag_row(number: int, text: str, columns: Columns) -> Row:
    try:
        words = shlex.split(text)
    except ValueError:
        return Row(number, fault="a quotation mark is not closed; put the prompt in double quotes")
    values: dict[str, list[str]] = {}
    for word in words:
        if re.fullmatch(r"--\w+", word):
            current = values[_OUR_NAMES.get(word[2:], word[2:])] = []
        else:
            current.append(word)
    entry = {key: " ".join(own) for key, own in values.items()}
    cfg_scale, prompt = entry.pop("cfg_scale", None), entry.pop("prompt", None)
    row = columns.row(number, {columns.asked_for or "prompt": prompt} | entry)
    if cfg_scale is None or row.fault:
        return row
    try:  # It is not Sprint's guidance, whose range is far narrower.
        return replace(row, settings=row.settings | {"cfg_scale": READERS["guidance"]("cfg_scale", cfg_scale)})
    except SanaError as error:
        return Row(number, fault=str(error))
