"""Gemma's tokenizer, from tokenizer.json, a SentencePiece model or a GGUF file's vocabulary."""

import functools
import heapq
import os
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import webencodings
from torch import Tensor

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.gguf_file import Strings
from ..checkpoints.kinds import SPIECE
from ..checkpoints.reading import failed_download
from ..errors import SanaError, explaining, refusing
from ..models.gemma import EMBEDDING
from .instruction import INSTRUCTION

_SPACE = "\u2581"
_MAX_JSON_BYTES = 2**28  # Gemma's is 34 MB
_PROBE = "a  b\n\n<b>雪林中的红狐狸</b>\t\U0001fabf<pad>"
_GEMMAS_READING = 0x709980FB  # the checksum of the real tokenizer's ids


@dataclass(frozen=True)
class Tokenizer:
    pieces: Callable[[str], list[int]]
    bos: int
    size: int
    json_file: Path | None = None  # the tokenizer.json that it was read from, if any

    def __call__(self, text: str) -> list[int]:
        return [self.bos, *self.pieces(text)]


def find_tokenizer(checkpoint: Checkpoint, given: str | os.PathLike | None = None) -> Tokenizer:
    """Return the tokenizer that is given, else one that lies with the model, else the model's own vocabulary.

    A GGUF's vocabulary that proves to be Gemma's comes before a tokenizer.json, which takes a second longer to read.
    """
    rows = checkpoint.size(EMBEDDING)
    if given is not None:
        path = Path(given)
        if os.path.isdir(path):
            path = next(filter(os.path.isfile, _usual_places(path)), path / "tokenizer.json")
        return _fitting(read_tokenizer(path), path, rows)
    has_vocabulary = "tokenizer.ggml.tokens" in checkpoint.metadata
    vocabulary = functools.cache(lambda: _fitting(_from_gguf(checkpoint), checkpoint.path, rows))
    with suppress(SanaError):
        if has_vocabulary and not os.path.isfile(own_tokenizer_path(checkpoint.path)) and reads_as_gemma(vocabulary()):
            return vocabulary()
    misfit = None
    try:
        if beside := tokenizer_beside(checkpoint.path, rows):
            return beside
    except SanaError as error:  # In a shared folder it may well belong to another model.
        misfit = error
    if isinstance(embedded := checkpoint.metadata.get(SPIECE), Tensor):
        data = embedded.flatten().view(torch.uint8).numpy().tobytes()
        return _fitting(_from_sentencepiece(data, checkpoint.path), checkpoint.path, rows)
    if has_vocabulary:
        return vocabulary()
    raise misfit or checkpoint.error("no tokenizer was found; put Gemma 2's tokenizer.json in the same folder")


def tokenizer_beside(model: Path, rows: int) -> Tokenizer | None:
    """Return the first that fits an embedding of so many rows. If there are some and none fits, that is an error."""
    misfit = None
    for path in filter(os.path.isfile, tokenizer_places(model)):
        try:
            return _fitting(read_tokenizer(path), path, rows)
        except SanaError as error:
            misfit = misfit or error
    if misfit:
        raise misfit
    return None


def reads_as_gemma(tokenizer: Tokenizer) -> bool:
    # Wrong scores would show in the instruction, and wrongly marked special tokens in what follows it.
    return zlib.crc32(str(tokenizer(INSTRUCTION + _PROBE)).encode()) == _GEMMAS_READING


def own_tokenizer_path(model: Path) -> Path:
    """Return the tokenizer's name for a folder in which tokenizer.json is another model's."""
    return model.with_suffix(".tokenizer.json")


def tokenizer_places(model: Path) -> list[Path]:
    return [own_tokenizer_path(model), *_usual_places(model.absolute().parent)]


def _usual_places(folder: Path) -> list[Path]:
    folders = (folder, folder / "tokenizer", folder.parent / "tokenizer")
    return [place / name for place in folders for name in ("tokenizer.json", "tokenizer.model")]


def _fitting(tokenizer: Tokenizer, path: Path, rows: int) -> Tokenizer:
    if not 0.9 * rows <= tokenizer.size <= rows:  # Tables may be padded a little.
        raise SanaError(f"{path}: has {tokenizer.size:,} tokens and this Gemma has {rows:,}; use its own tokenizer")
    return tokenizer


def read_tokenizer(path: Path) -> Tokenizer:
    fix = "give Gemma 2's tokenizer.json"
    with explaining(f"{path}: cannot be read", fix, OSError):
        if path.stat().st_size > _MAX_JSON_BYTES:
            raise SanaError(f"{path}: is far too large for a tokenizer; {fix}")
        data = path.read_bytes()
    if data.startswith(b"\n") and b"<pad>\x15" in data[:16]:  # These are the first piece and the tag of its score.
        return _from_sentencepiece(data, path)
    if cause := failed_download(data[:256]):
        raise SanaError(f"{path}: {cause}")
    # The library raises nothing more specific.
    with explaining(f"{path}: is not a whole tokenizer of Gemma's", fix, Exception):
        backend = _json_backend(webencodings.decode(data, "utf-8", "strict")[0])
    if (bos := backend.token_to_id("<bos>")) is None:
        raise SanaError(f"{path}: has no <bos> token, so it is not Gemma's; {fix}")
    added = backend.added_tokens if hasattr(backend, "added_tokens") else backend.get_added_tokens_decoder()
    # Counting with the added tokens would copy the whole vocabulary.
    size = max(backend.get_vocab_size(False), max(added, default=0) + 1)
    return Tokenizer(lambda text: list(backend.encode(text, add_special_tokens=False).ids), bos, size, path)


def _json_backend(text: str) -> Any:
    import tokenizers

    backend: Any = tokenizers.Tokenizer.from_str(text)
    if hasattr(backend, "compile"):  # From tokenizers 1.0, only a compiled tokenizer encodes.
        backend.padding = backend.truncation = None
        return backend.compile()
    backend.no_padding()
    backend.no_truncation()
    return backend


def _from_sentencepiece(data: bytes, path: Path) -> Tokenizer:
    import sentencepiece

    with refusing(
        f"{path}: is not Gemma's SentencePiece model; give Gemma 2's tokenizer.json", RuntimeError, ValueError
    ):
        backend = sentencepiece.SentencePieceProcessor(model_proto=data)
        special = {text: backend.piece_to_id(text) for text in ("<pad>", "<eos>", "<bos>", "<unk>")}
        if len(set(special.values())) < len(special):
            raise ValueError("it lacks Gemma's special tokens")
    # SentencePiece would spell the special tokens out, and the reference does not.
    return Tokenizer(_with_special_tokens(backend.encode, special), special["<bos>"], backend.get_piece_size())


def _with_special_tokens(encode: Callable[[str], list[int]], special: dict[str, int]) -> Callable[[str], list[int]]:
    """Return an encoder that finds the special tokens, longest first, and gives `encode` the text between them."""
    longest_first = sorted(special, key=len, reverse=True)
    splitter = re.compile("(" + "|".join(map(re.escape, longest_first)) + ")")

    def pieces(text: str) -> list[int]:
        encoded = ([special[stretch]] if stretch in special else encode(stretch) for stretch in splitter.split(text))
        return list(chain.from_iterable(encoded))

    return pieces


def _from_gguf(checkpoint: Checkpoint) -> Tokenizer:
    columns = [checkpoint.metadata.get(f"tokenizer.ggml.{key}") for key in ("tokens", "scores", "token_type")]
    columns = [column.decoded() if isinstance(column, Strings) else column for column in columns]
    try:
        return from_pieces(*(column if isinstance(column, list) else [] for column in columns))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise checkpoint.error("its vocabulary is not Gemma's; put Gemma 2's tokenizer.json beside it") from error


def from_pieces(texts: Sequence[str], scores: Sequence[float], kinds: Sequence[int]) -> Tokenizer:
    """Build SentencePiece's BPE: split on special tokens, merge neighbours by score, and fall back to bytes."""
    from gguf import TokenType

    spaced = [text.replace(" ", _SPACE) for text in texts]
    ids = dict(zip(spaced, range(len(spaced)), strict=True))
    score_of, kind_of = (np.array(column, float).reshape(len(texts)) for column in (scores, kinds))
    # llama.cpp stores special tokens with a score of -1000, where the real tokenizer has 0.
    priority = np.where(kind_of == TokenType.NORMAL, score_of, 0.0).tolist()
    is_special = np.isin(kind_of, (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED))
    special = {text: ids[text] for text in ("<unk>", *compress(spaced, is_special.tolist()))}
    # No piece joins a space to what comes before it, but for these characters. Elsewhere words can be merged apart.
    joining = {
        text[at - 1] for text in spaced if _SPACE in text[1:] for at in range(1, len(text)) if text[at] == _SPACE
    }
    word_starts = re.compile(f"(?<![{re.escape(''.join(joining | {_SPACE}))}])(?={_SPACE})")

    @functools.lru_cache(maxsize=4096)
    def encode_word(word: str) -> list[int]:
        result: list[int] = []
        for piece in _merge(word, ids, priority):
            spelled = (ids.get(f"<0x{byte:02X}>", ids.get(chr(byte), ids["<unk>"])) for byte in piece.encode())
            result += [ids[piece]] if piece in ids else spelled
        return result

    def encode(text: str) -> list[int]:
        return [token for word in word_starts.split(text.replace(" ", _SPACE)) for token in encode_word(word)]

    return Tokenizer(_with_special_tokens(encode, special), ids["<bos>"], len(texts))


def _merge(text: str, ids: dict[str, int], priority: Sequence[float]) -> list[str]:
    """Join the best pair of neighbours, the leftmost among equals, until no pair is a token."""
    ends = {start: start + 1 for start in range(len(text))}  # of the pieces, by where they start
    starts = {end: start for start, end in ends.items()}
    queue: list[tuple[float, int, int, int]] = []

    def offer(middle: int) -> None:
        if middle in starts and middle in ends and (pair := text[starts[middle] : ends[middle]]) in ids:
            heapq.heappush(queue, (-priority[ids[pair]], starts[middle], middle, ends[middle]))

    for middle in range(1, len(text)):
        offer(middle)
    while queue:
        _, start, middle, end = heapq.heappop(queue)
        if ends.get(start) == middle and ends.get(middle) == end:
            del ends[middle], starts[middle]
            ends[start] = end
            starts[end] = start
            offer(start)
            offer(end)
    return [text[start:end] for start, end in ends.items()]
