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
from ..models.gemma import Gemma, KVCache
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
    """A prompt as Gemma sees it. The conditioning is the row of BOS, then the rows of `suffix` after `skipped`."""

    prefix: tuple[int, ...]  # BOS and the instruction, as far as they do not depend on the prompt
    suffix: tuple[int, ...]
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


def encode_prompts(gemma: Gemma, tokenizer: Tokenizer, prompts: Sequence[tuple[str, str]]) -> tuple[Tensor, Tensor]:
    """`encode`, for pairs of a prompt and its instruction."""
    for _, instruction in prompts:
        if not isinstance(instruction, str):
            raise SanaError(f'the instruction must be text, not {type(instruction).__name__}; give "" for none')
    tokens = {pair: tokenize(tokenizer, *pair) for pair in dict.fromkeys(prompts)}
    return encode(gemma, [tokens[pair] for pair in prompts])


def encode(gemma: Gemma, prompts: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
    """The text as (prompts, rows, width) padded with zeros, and the number of real rows in each."""
    text = gemma.run(lambda: pad_sequence(_rows(gemma, prompts), batch_first=True))
    lengths = [1 + len(tokens.suffix[tokens.skipped :]) for tokens in prompts]
    return text, upload(torch.tensor(lengths, dtype=torch.int32), text.device)


def clear_prompt_cache(gemma: Gemma) -> None:
    """For timing a prompt twice. The instruction stays cached."""
    gemma.derived.pop("prompts", None)


def _rows(gemma: Gemma, prompts: Sequence[Tokens]) -> list[Tensor]:
    cache: OrderedDict[Tokens, Tensor] = gemma.derive("prompts", OrderedDict)
    found = {tokens: cache[tokens] for tokens in prompts if tokens in cache}
    longest_first = sorted(set(prompts) - found.keys(), key=lambda tokens: (-len(tokens.suffix), tokens.suffix))
    while waiting := [tokens for tokens in longest_first if tokens not in found]:
        longest = waiting[0]
        # A GPU takes several prompts in the time of one. Elsewhere each runs alone, so no padding is computed.
        batch_size = max(1, _BATCH_TOKENS // max(32, len(longest.suffix))) if gemma.device.type == "cuda" else 1
        batch = [tokens for tokens in waiting if tokens.prefix == longest.prefix][:batch_size]
        found.update(zip(batch, _encode_suffixes(gemma, batch), strict=True))
    return [_remember(cache, tokens, partial(found.__getitem__, tokens), _CACHED_PROMPTS) for tokens in prompts]


def _encode_suffixes(gemma: Gemma, batch: Sequence[Tokens]) -> list[Tensor]:
    prefix = batch[0].prefix
    prefixes: OrderedDict[tuple[int, ...], tuple[Tensor, KVCache]] = gemma.derive("prefixes", OrderedDict)
    bos_row, kv_cache = _remember(prefixes, prefix, lambda: _encode_prefix(gemma, prefix), _CACHED_INSTRUCTIONS)
    length = max(len(tokens.suffix) for tokens in batch)
    if length == 0:
        return [bos_row] * len(batch)
    if gemma.graphs.usable_on(gemma.device):
        length = next((bucket for bucket in _BUCKETS if bucket >= length), length)
    stream = gemma.embed([tokens.suffix + (0,) * (length - len(tokens.suffix)) for tokens in batch])
    hidden = gemma.graphs.run(lambda stream: gemma(stream, kv_cache), [stream], context=prefix)
    kept = (rows[tokens.skipped : len(tokens.suffix)] for rows, tokens in zip(hidden, batch, strict=True))
    return [torch.cat([bos_row, rows]) for rows in kept]


def _encode_prefix(gemma: Gemma, prefix: tuple[int, ...]) -> tuple[Tensor, KVCache]:
    """The row of BOS and the KV cache. A copy on the host outlasts Gemma's unloading."""
    on_host: OrderedDict[Hashable, tuple[Tensor, Tensor]] = gemma.host_cache.setdefault("prefixes", OrderedDict())

    def compute() -> tuple[Tensor, Tensor]:
        hidden, kv_cache = gemma.prefill(prefix)
        return hidden[:1].to("cpu", copy=True), kv_cache.layers.cpu()

    bos_row, layers = _remember(on_host, (prefix, gemma.dtype), compute, _CACHED_INSTRUCTIONS)
    return bos_row.to(gemma.device), KVCache(layers.to(gemma.device))


def _remember(cache: OrderedDict, key: Hashable, compute: Callable[[], Value], most: int) -> Value:
    cache[key] = value = cache.pop(key) if key in cache else compute()
    if len(cache) > most:
        cache.popitem(last=False)
    return value
