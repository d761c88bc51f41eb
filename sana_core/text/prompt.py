"""From prompts to conditioning: the instruction, the window of 300 rows, and the caches that spare Gemma work."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..errors import SanaError, log
from ..models.gemma import Gemma
from ..runtime.devices import upload
from .instruction import INSTRUCTION
from .tokenizer import Tokenizer

MAX_PROMPT_TOKENS = 299
_MAX_CHARACTERS = 2**15  # far more than 299 tokens can spell
_MAX_INSTRUCTION_TOKENS = 2048  # well inside Gemma's sliding window, which can then be left out
_CACHED_PROMPTS = 32
_CACHED_INSTRUCTIONS = 3
_BUCKETS = (32, 64, 128, 208, 304)  # a graph serves every prompt up to its bucket
_BATCH_TOKENS = 1024

Value = TypeVar("Value")


@dataclass(frozen=True)
class Tokens:
    """A prompt as Gemma sees it. The conditioning is the row of BOS, then the rows of `own` after `skipped`."""

    shared: tuple[int, ...]  # BOS and the instruction, as far as they do not depend on the prompt
    own: tuple[int, ...]
    skipped: int = 0


def tokenize(tokenizer: Tokenizer, prompt: str, instruction: str = INSTRUCTION) -> Tokens:
    if not isinstance(prompt, str):
        raise SanaError(f"a prompt must be text, not {type(prompt).__name__}")
    alone = _instruction_ids(tokenizer, instruction)
    # The instruction's last token may merge with the prompt, so the window starts there.
    window = max(1, len(alone) - 1)
    ids = tokenizer(_encodable(instruction + prompt.strip()[:_MAX_CHARACTERS].lower()))
    if len(ids) > window + MAX_PROMPT_TOKENS:
        log.warning("The prompt is longer than %d tokens; the rest is left out", MAX_PROMPT_TOKENS)
    common = next((at for at in range(window) if at == len(ids) or ids[at] != alone[at]), window)
    return Tokens(tuple(ids[:common]), tuple(ids[common : window + MAX_PROMPT_TOKENS]), window - common)


@lru_cache(maxsize=2)
def _instruction_ids(tokenizer: Tokenizer, instruction: str) -> list[int]:
    ids = tokenizer(_encodable(instruction[:_MAX_CHARACTERS]))
    if len(ids) > _MAX_INSTRUCTION_TOKENS or len(instruction) > _MAX_CHARACTERS:
        raise SanaError(f"the instruction is longer than {_MAX_INSTRUCTION_TOKENS} tokens; shorten it")
    return ids


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()  # shells and JSON can both deliver lone surrogates


def encode(gemma: Gemma, prompts: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
    """Conditioning as (prompts, rows, width) padded with zeros, and the number of real rows in each."""
    text = gemma.guarded(lambda: pad_sequence(_rows(gemma, prompts), batch_first=True))
    lengths = [1 + len(tokens.own[tokens.skipped :]) for tokens in prompts]
    return text, upload(torch.tensor(lengths, dtype=torch.int32), text.device)


def _rows(gemma: Gemma, prompts: Sequence[Tokens]) -> list[Tensor]:
    cache: OrderedDict[Tokens, Tensor] = gemma.derive("prompts", OrderedDict)
    found = {tokens: cache[tokens] for tokens in prompts if tokens in cache}
    waiting = sorted(
        (tokens for tokens in set(prompts) if tokens not in found), key=lambda each: (-len(each.own), each.own)
    )
    while waiting:
        # A GPU takes several prompts in the time of one. Elsewhere each runs alone, so no padding is computed.
        room = max(1, _BATCH_TOKENS // max(32, len(waiting[0].own))) if gemma.device.type == "cuda" else 1
        group = [tokens for tokens in waiting if tokens.shared == waiting[0].shared][:room]
        found.update(zip(group, _continue(gemma, group), strict=True))
        waiting = [tokens for tokens in waiting if tokens not in found]
    return [_remember(cache, tokens, partial(found.__getitem__, tokens), _CACHED_PROMPTS) for tokens in prompts]


def _continue(gemma: Gemma, group: Sequence[Tokens]) -> list[Tensor]:
    shared, device = group[0].shared, gemma.device
    instructions: OrderedDict[tuple[int, ...], tuple[Tensor, Tensor]] = gemma.derive("instructions", OrderedDict)
    bos_row, past = _remember(instructions, shared, lambda: _begin(gemma, shared), _CACHED_INSTRUCTIONS)
    longest = max(len(tokens.own) for tokens in group)
    if not longest:
        return [bos_row] * len(group)
    bucket = next((size for size in _BUCKETS if size >= longest), longest)
    rows = bucket if gemma.graphs.usable_on(device) else longest
    stream = gemma.embed([tokens.own + (0,) * (rows - len(tokens.own)) for tokens in group])
    hidden = gemma.graphs.run(lambda stream: gemma(stream, past), [stream], context=shared)
    return [torch.cat([bos_row, own[each.skipped : len(each.own)]]) for own, each in zip(hidden, group, strict=True)]


def _begin(gemma: Gemma, shared: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The row of BOS, and the keys and values of the shared tokens."""
    record: list[Tensor] = []
    hidden = gemma(gemma.embed([shared]), gemma.no_past(), record)
    return hidden[0, :1].clone(), torch.stack(record)


def _remember(cache: OrderedDict, key: Hashable, compute: Callable[[], Value], most: int) -> Value:
    cache[key] = value = cache.pop(key) if key in cache else compute()
    if len(cache) > most:
        cache.popitem(last=False)
    return value
