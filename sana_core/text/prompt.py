"""From prompts to conditioning: the instruction, the window of 300 rows, and the caches that spare Gemma work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from ..devices.hardware import upload
from ..devices.precision import at_least_float32
from ..errors import SanaError, log
from ..files.versions import require_unchanged
from ..limits import check_text
from ..models.gemma import Gemma
from ..runtime.layers import Cache
from ..runtime.runner import Runner
from .emphasis import MAX_WEIGHTS, Emphasis, split_weights
from .instruction import INSTRUCTION
from .stored_prefixes import stored_prefix
from .tokenizer import Tokenizer

MAX_PROMPT_TOKENS = 299
_MAX_CHARACTERS = 2**15  # far more than 299 tokens can spell
_MAX_INSTRUCTION_TOKENS = 2048  # well inside Gemma's sliding window, which can then be left out
_CACHED_PROMPTS = 32
_CACHED_INSTRUCTIONS = 3
_BUCKETS = (32, 64, 128, 208, 304)  # A graph serves every prompt up to its bucket.
_BATCH_TOKENS = 1024
_PADDING = 0


@dataclass(frozen=True)
class Tokens:
    """A prompt as Gemma sees it. The conditioning is the row of BOS, then the rows of `suffix` after `skipped`."""

    prefix: tuple[int, ...]  # BOS and the instruction, as far as they do not depend on the prompt
    suffix: tuple[int, ...]
    skipped: int = 0
    weights: tuple[Emphasis, ...] = ()  # over tokens of `suffix`
    hidden: range = range(0)  # tokens of `suffix` that are taken out, to find what they contribute

    def without(self, emphasis: Emphasis) -> "Tokens":
        return replace(self, weights=(), hidden=range(emphasis.start, emphasis.stop))


def tokenize(tokenizer: Tokenizer, prompt: str, instruction: str = INSTRUCTION) -> Tokens:
    alone = _instruction_ids(tokenizer, check_text("the instruction", instruction, 'give "" for none'))
    # The instruction's last token may merge with the prompt, so the window starts there.
    window = max(1, len(alone) - 1)
    plain, weights = split_weights(_encodable(check_text("a prompt", prompt).strip()[:_MAX_CHARACTERS].lower()))
    text = _encodable(instruction) + plain
    ids = tokenizer(text)
    if len(ids) > window + MAX_PROMPT_TOKENS:
        log.warning("The prompt is longer than %d tokens; the rest is left out", MAX_PROMPT_TOKENS)
    common = _shared_length(ids, alone[:window])
    suffix = tuple(ids[common : window + MAX_PROMPT_TOKENS])
    by_token = []
    for start, stop, weight in weights:
        first, last = _tokens_over(tokenizer, text, ids, len(instruction) + start, len(instruction) + stop)
        emphasis = Emphasis(max(0, first - common), min(len(suffix), last - common), weight)
        if emphasis.start < emphasis.stop and weight != 1:
            by_token.append(emphasis)
    return Tokens(tuple(ids[:common]), suffix, window - common, tuple(by_token))


def _tokens_over(tokenizer: Tokenizer, text: str, ids: list[int], start: int, stop: int) -> tuple[int, int]:
    """Return the places of the tokens that spell any of `text[start:stop]`. Not every tokenizer gives offsets."""
    first = _shared_length(ids, tokenizer(text[:start]))
    up_to_stop = tokenizer(text[:stop])
    if _shared_length(ids, up_to_stop) == len(up_to_stop):
        return first, len(up_to_stop)
    # A token runs on past `stop`.
    return first, len(ids) - _shared_length(ids[::-1], tokenizer.pieces(text[stop:])[::-1])


def _shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    shortest = min(len(one), len(other))
    return next((at for at in range(shortest) if one[at] != other[at]), shortest)


@lru_cache(maxsize=4)
def _instruction_ids(tokenizer: Tokenizer, instruction: str) -> list[int]:
    ids = tokenizer(_encodable(instruction[:_MAX_CHARACTERS]))
    if len(ids) > _MAX_INSTRUCTION_TOKENS or len(instruction) > _MAX_CHARACTERS:
        raise SanaError(f"the instruction is longer than {_MAX_INSTRUCTION_TOKENS} tokens; shorten it")
    return ids


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()  # Shells and JSON can both deliver lone surrogates.


def encode(gemma: Runner[Gemma], prompts: Sequence[Tokens]) -> list[Tensor]:
    """Return the (tokens, channels) that the denoiser reads of each prompt."""
    rows = gemma.run(lambda: torch.cat(_weighted_rows(gemma, prompts)))
    return list(rows.split([1 + len(tokens.suffix[tokens.skipped :]) for tokens in prompts]))


def clear_prompt_cache(gemma: Runner[Gemma]) -> None:
    """Forget the prompts, so that one can be timed twice. The instruction stays cached."""
    gemma.device_cache.pop("prompts", None)


def _weighted_rows(gemma: Runner[Gemma], prompts: Sequence[Tokens]) -> list[Tensor]:
    """Return each prompt's rows. A weight scales the change that taking its words out makes in every later row."""
    ablations = [tokens.without(emphasis) for tokens in prompts for emphasis in tokens.weights]
    room = _CACHED_PROMPTS + min(len(ablations), MAX_WEIGHTS)
    plain_rows = _rows(gemma, [replace(tokens, weights=()) for tokens in prompts], room)
    ablated_rows = iter(_rows(gemma, ablations, room))
    results = []
    for tokens, plain in zip(prompts, plain_rows, strict=True):
        wide = at_least_float32(plain.dtype)
        changes = ((emphasis.weight - 1) * (plain.to(wide) - next(ablated_rows)) for emphasis in tokens.weights)
        results.append(sum(changes, start=plain).to(plain.dtype))
    return results


def _rows(gemma: Runner[Gemma], prompts: Sequence[Tokens], room: int) -> list[Tensor]:
    cache = gemma.device_cache.remember("prompts", Cache)
    found = {tokens: cache[tokens] for tokens in prompts if tokens in cache}
    longest_first = sorted(
        set(prompts) - found.keys(), key=lambda new: (-len(new.suffix), new.suffix, new.hidden.start, new.hidden.stop)
    )
    while waiting := [tokens for tokens in longest_first if tokens not in found]:
        longest = waiting[0]
        # A GPU takes several prompts in the time of one. Elsewhere each runs alone, so no padding is computed.
        batch_size = max(1, _BATCH_TOKENS // max(32, len(longest.suffix))) if gemma.device.type == "cuda" else 1
        batch = [tokens for tokens in waiting if tokens.prefix == longest.prefix][:batch_size]
        found.update(zip(batch, _encode_suffixes(gemma, batch), strict=True))
    return [cache.remember(tokens, found.__getitem__, tokens, most=room) for tokens in prompts]


def _encode_suffixes(gemma: Runner[Gemma], batch: Sequence[Tokens]) -> list[Tensor]:
    prefix = batch[0].prefix
    prefixes = gemma.device_cache.remember("prefixes", Cache)
    bos_row, kv_cache = prefixes.remember(prefix, _encode_prefix, gemma, prefix, most=_CACHED_INSTRUCTIONS)
    length = max(len(tokens.suffix) for tokens in batch)
    if length == 0:
        return [bos_row] * len(batch)
    if gemma.graphs.usable_on(gemma.device):
        length = next((bucket for bucket in _BUCKETS if bucket >= length), length)
    ids = np.full((len(batch), length), _PADDING)
    visible = np.ones((len(batch), length), np.int32)
    for row, tokens in enumerate(batch):
        ids[row, : len(tokens.suffix)] = tokens.suffix
        visible[row, tokens.hidden.start : tokens.hidden.stop] = 0
    inputs = [gemma.network.embed(np.where(visible, ids, _PADDING))]
    if not visible.all():
        inputs.append(upload(torch.from_numpy(visible), gemma.device))

    states = gemma.graphs.run(lambda x, *rest: gemma.network(x, kv_cache, *rest), inputs, context=prefix)
    kept = (rows[tokens.skipped : len(tokens.suffix)] for rows, tokens in zip(states, batch, strict=True))
    return [torch.cat([bos_row, rows]) for rows in kept]


def _encode_prefix(gemma: Runner[Gemma], prefix: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return the row of BOS and the KV cache. A copy on the host outlasts Gemma's unloading."""
    on_host = gemma.host_cache.remember("prefixes", Cache)

    def compute() -> tuple[Tensor, Tensor]:
        hidden, kv_cache = gemma.network.prefill(prefix)
        require_unchanged(gemma.mapped_files)  # What is stored goes by the weights as they were before.
        return hidden[:1].to("cpu", copy=True), kv_cache.cpu()

    find = partial(stored_prefix, gemma.network, prefix, compute)
    bos_row, layers = on_host.remember((prefix, gemma.network.dtype), find, most=_CACHED_INSTRUCTIONS)
    return bos_row.to(gemma.device), layers.to(gemma.device)
