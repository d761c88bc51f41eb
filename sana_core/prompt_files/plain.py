"""A prompt on each line, or a JSON object in its place."""

import json
import re
from collections.abc import Iterable, Iterator

from .decoding import UNDECODED, Line, is_damaged
from .rows import Columns, Row, is_comment
from .values import clean

_LOOKS_LIKE_JSON = re.compile(r"""\{\s*("|\S?prompt\S?\s*:|'\w+'\s*:)""", re.IGNORECASE)  # {red|blue} is a prompt
_LAST_COMMAS = re.compile(r"(,\s*)?\}\s*,?$")
_MARKUP = re.compile(r"[\[\]{}]+,?|-{3,}|={3,}")
_ENDS_IN_CELLS = re.compile(r"(\t\s*[\d.]+|[^\W\d][\"']?([,;]-?[\d.]+){2,})$")


def plain_rows(lines: Iterable[Line], columns: Columns, is_all_json: bool) -> Iterator[Row]:
    for number, line in lines:
        if not (text := clean(line)):
            continue
        if is_comment(text) or (is_all_json and text.startswith("//")):
            yield Row(number)
        elif is_damaged(text):
            yield Row(number, fault=UNDECODED)
        elif is_all_json or _LOOKS_LIKE_JSON.match(text):
            yield _json_row(number, line.strip().strip("\u200b"), columns)
        elif _MARKUP.fullmatch(text):
            yield Row(number, fault=f"{text[:10]} is markup, not a prompt; remove it, or put '# ' before it")
        elif _ENDS_IN_CELLS.search(text):
            yield Row(number, fault="it looks like a table's row; give the file a header, such as prompt,seed,width")
        else:
            yield Row(number, {"prompt": text})


def _json_row(number: int, text: str, columns: Columns) -> Row:
    try:
        return columns.row(number, json.loads(_LAST_COMMAS.sub("}", text), strict=False))
    except (ValueError, RecursionError) as error:
        return Row(number, fault=f"it is not valid JSON ({getattr(error, 'msg', 'too large')})")
