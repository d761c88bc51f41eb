"""A prompt on each line, or in its place a JSON object, or flags as in AUTOMATIC1111: --prompt "a fox" --seed 7."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...errors import SanaError
from ...text.habits import clean
from .decoding import UNDECODED, Line
from .json_documents import entries_in
from .rows import Columns, Row, is_comment
from .values import READERS

_JSON_OBJECT = re.compile(r'\{\s*("[^"]*"|\W?prompt\W?)\s*:')  # It must have a key, as {red|blue} is a prompt.
_LAST_COMMAS = re.compile(r"(,\s*)?\}\s*,?$")
_FLAG_LINE = re.compile(r"--(prompt|negative_prompt|seed|steps|width|height|cfg_scale)\s|--\w+\s(.*\s)?--prompt\s")
_OUR_NAMES = {"subseed": "variation_seed", "subseed_strength": "variation_strength"}


def plain_rows(lines: Iterable[Line], columns: Columns, is_all_json: bool) -> Iterator[Row]:
    for number, line in lines:
        text = clean(line)
        if is_comment(text, is_all_json):
            yield Row(number)
        elif "\0" in text:
            yield Row(number, fault=UNDECODED)
        elif text and (is_all_json or _JSON_OBJECT.match(text)):
            try:
                value = json.loads(_LAST_COMMAS.sub("}", line.strip().strip("\u200b")), strict=False)
            except (ValueError, RecursionError) as error:
                yield Row(number, fault=f"it is not valid JSON ({getattr(error, 'msg', 'too large')}); fix it")
            else:
                yield from (columns.row(number, entry) for entry in entries_in(value, columns))
        elif _FLAG_LINE.match(text):
            yield _flag_row(number, text, columns)
        elif text:
            yield Row(number, {"prompt": text})


def _flag_row(number: int, text: str, columns: Columns) -> Row:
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
    entry = {key: " ".join(value) for key, value in values.items()}
    cfg_scale = entry.pop("cfg_scale", None)
    row = columns.row(number, {columns.prompt_key: entry.pop("prompt", None)} | entry)
    if cfg_scale is None or row.fault:
        return row
    try:  # It is not Sprint's guidance, whose range is far narrower.
        return replace(row, settings=row.settings | {"cfg_scale": READERS["guidance"]("cfg_scale", cfg_scale)})
    except SanaError as error:
        return Row(number, fault=str(error))
