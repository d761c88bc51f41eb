"""Reading the weights in a prompt, such as (word:1.3). All other brackets are text, and so is one after a backslash."""

import re
import unicodedata
from typing import NamedTuple

from ..errors import SanaError, log

MAX_WEIGHTS = 64
MAX_WEIGHT = 10.0

_OPENING = "(（"
_BRACKET = re.compile(r"(?P<escape>\\?)(?P<bracket>[(（)）])")
_LONGEST_ENDING = 40
_ENDING = re.compile(r"[:：]\s*(?P<number>[-+－]?(\d+[.．。]?\d*|[.．]\d+))\s*$")
_LAST_NUMBER = re.compile(r"(?<![a-zA-Z/\d.])(\d+(\.\d+)?)$")
_RATIO_WORD = re.compile(r"((?<![a-z])(ratio|aspect|format|scale)( of| is)?|比[例率]?[为是]?)\W*$")
_LARGEST_RATIO = 4
_LARGEST_WHOLE_WEIGHT = 3  # After a space, a larger whole number is prose, as in (age: 8).


class Emphasis(NamedTuple):
    start: int
    stop: int
    weight: float


def split_weights(prompt: str) -> tuple[str, list[Emphasis]]:
    """Return the prompt without its marks, and the characters that each weight applies to. Weights may nest."""
    marks: set[int] = set()
    found: list[Emphasis] = []
    unclosed: list[re.Match[str]] = []
    for closing in _BRACKET.finditer(prompt):
        if closing["escape"]:
            marks.add(closing.start())
        elif closing["bracket"] in _OPENING:
            unclosed.append(closing)
        elif unclosed and (emphasis := _emphasis_in(prompt, (opening := unclosed.pop()).end(), closing.start())):
            marks |= {*range(opening.start(), emphasis.start), *range(emphasis.stop, closing.end())}
            # A space just inside a bracket stays, unless there is one outside it too.
            if prompt[opening.end()].isspace() and prompt[opening.start() - 1 : opening.start()].strip():
                marks.remove(opening.end())
            if prompt[emphasis.stop].isspace() and prompt[closing.end() : closing.end() + 1].isalnum():
                marks.remove(emphasis.stop)
            found.append(emphasis)
    if len(found) > MAX_WEIGHTS:
        raise SanaError(f"the prompt has {len(found)} weights; use at most {MAX_WEIGHTS}")

    def without_marks(stop: int) -> int:
        return stop - sum(place < stop for place in marks)

    plain = "".join(character for place, character in enumerate(prompt) if place not in marks)
    return plain, [Emphasis(without_marks(start), without_marks(stop), weight) for start, stop, weight in found]


def _emphasis_in(prompt: str, start: int, stop: int) -> Emphasis | None:
    """Return the weight, if any, of the text between two brackets, which `start` and `stop` enclose."""
    if (ending := _ENDING.search(prompt, max(start, stop - _LONGEST_ENDING), stop)) is None:
        return None
    words = prompt[start : ending.start()]
    number = unicodedata.normalize("NFKC", ending["number"]).replace("。", ".")
    is_prose = ending[0][1].isspace() and number.isdigit() and int(number) > _LARGEST_WHOLE_WEIGHT
    if is_prose or not words.strip() or _is_a_ratio_or_a_time(words.rstrip()[-_LONGEST_ENDING:], number):
        return None
    if abs(float(number)) > MAX_WEIGHT:
        log.warning("(...:%s) is read as text, as a weight runs from %g to %g", number, -MAX_WEIGHT, MAX_WEIGHT)
        return None
    return Emphasis(start + len(words) - len(words.lstrip()), start + len(words.rstrip()), float(number))


def _is_a_ratio_or_a_time(words: str, number: str) -> bool:
    """Tell text, such as (16:9), (at 12:30) and (ratio 1.85:1.0), from weights, such as (age 25:1.3) and (1990:0.8)."""
    if (before := _LAST_NUMBER.search(words)) is None:
        return False
    stands_as_a_ratio = before.start() == 0 or bool(_RATIO_WORD.search(words, 0, before.start()))
    return "." not in number or (stands_as_a_ratio and float(before[0]) < _LARGEST_RATIO)
