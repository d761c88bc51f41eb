"""Gemma's tokenizer, from tokenizer.json, a SentencePiece model or a GGUF file's vocabulary."""

import functools
import heapq
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..errors import SanaError
from ..models.gemma import EMBEDDING
from ..weights.checkpoint import Checkpoint
from ..weights.layouts import SPIECE
from ..weights.reading import failed_download

_SPACE = "\u2581"
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_MAX_JSON_BYTES = 2**28  # Gemma's is 34 MB


@dataclass(frozen=True)
class Tokenizer:
    pieces: Callable[[str], list[int]]
    bos: int
    size: int

    def __call__(self, text: str) -> list[int]:
        return [self.bos, *self.pieces(text)]


def find_tokenizer(checkpoint: Checkpoint, given: str | Path | None = None) -> Tokenizer:
    """The tokenizer that is given, else one that lies with the model, else the model's own vocabulary."""
    rows = checkpoint.size(EMBEDDING)
    if given is not None:
        path = Path(given)
        path = next(iter(_candidates(path)), path / "tokenizer.json") if os.path.isdir(path) else path
        return _fitting(read_tokenizer(path), path, rows)
    misfit = None
    for path in _candidates(checkpoint.path.absolute().parent):
        try:
            return _fitting(read_tokenizer(path), path, rows)
        except SanaError as error:  # in a shared folder it may well belong to another model
            misfit = misfit or error
    if isinstance(embedded := checkpoint.metadata.get(SPIECE), Tensor):
        data = embedded.flatten().view(torch.uint8).numpy().tobytes()
        return _fitting(_from_sentencepiece(data, checkpoint.path), checkpoint.path, rows)
    if "tokenizer.ggml.tokens" in checkpoint.metadata:
        return _fitting(_from_gguf(checkpoint), checkpoint.path, rows)
    raise misfit or checkpoint.error("no tokenizer was found; put Gemma 2's tokenizer.json in the same folder")


def _candidates(folder: Path) -> list[Path]:
    folders = (folder, folder / "tokenizer", folder.parent / "tokenizer")
    paths = (each / name for each in folders for name in ("tokenizer.json", "tokenizer.model"))
    return [path for path in paths if os.path.isfile(path)]


def _fitting(tokenizer: Tokenizer, path: Path, rows: int) -> Tokenizer:
    if not 0.9 * rows <= tokenizer.size <= rows:  # tables may be padded a little
        raise SanaError(f"{path}: has {tokenizer.size:,} tokens and this Gemma has {rows:,}; use its own tokenizer")
    return tokenizer


def read_tokenizer(path: Path) -> Tokenizer:
    import tokenizers

    try:
        if path.stat().st_size > _MAX_JSON_BYTES:
            raise SanaError(f"{path}: is far too large for a tokenizer; give Gemma 2's tokenizer.json")
        data = path.read_bytes()
    except OSError as error:
        raise SanaError(f"{path}: cannot be read ({error.strerror}); give Gemma 2's tokenizer.json") from error
    if data.startswith(b"\n") and b"<pad>\x15" in data[:16]:  # the first piece, and the tag of its score
        return _from_sentencepiece(data, path)
    if cause := failed_download(data[:256]):
        raise SanaError(f"{path}: {cause}")
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        backend = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing more specific
        raise SanaError(f"{path}: is not a whole tokenizer of Gemma's ({_brief(error)}); download it again") from error
    backend.no_padding()
    backend.no_truncation()
    bos = backend.token_to_id("<bos>")
    if bos is None:
        raise SanaError(f"{path}: has no <bos> token, so it is not Gemma's; give Gemma 2's tokenizer.json")
    # Counting with the added tokens would copy the whole vocabulary.
    size = max([backend.get_vocab_size(False), *(number + 1 for number in backend.get_added_tokens_decoder())])
    return Tokenizer(lambda text: backend.encode(text, add_special_tokens=False).ids, bos, size)


def _brief(error: Exception) -> str:
    return str(error).partition("\n")[0][:120]


def _from_sentencepiece(data: bytes, path: Path) -> Tokenizer:
    import sentencepiece

    try:
        backend = sentencepiece.SentencePieceProcessor(model_proto=data)
        marks = {text: backend.piece_to_id(text) for text in ("<pad>", "<eos>", "<bos>", "<unk>")}
        if len(set(marks.values())) < len(marks):
            raise ValueError("it lacks Gemma's special tokens")
    except (RuntimeError, ValueError) as error:
        raise SanaError(f"{path}: its SentencePiece tokenizer is damaged or not Gemma's; download it again") from error
    splitter = re.compile(f"({'|'.join(marks)})")  # SentencePiece would spell these out, and the reference does not

    def pieces(text: str) -> list[int]:
        stretches = splitter.split(text)
        return [token for each in stretches for token in ([marks[each]] if each in marks else backend.encode(each))]

    return Tokenizer(pieces, marks["<bos>"], backend.get_piece_size())


def _from_gguf(checkpoint: Checkpoint) -> Tokenizer:
    columns = [checkpoint.metadata.get(f"tokenizer.ggml.{key}") for key in ("tokens", "scores", "token_type")]
    try:
        return from_pieces(*(column if isinstance(column, list) else [] for column in columns))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise checkpoint.error("its vocabulary is damaged; put Gemma 2's tokenizer.json in the same folder") from error


def from_pieces(texts: Sequence[str], scores: Sequence[float], kinds: Sequence[int]) -> Tokenizer:
    """SentencePiece's BPE: split on the special tokens, merge neighbours by score, and fall back to bytes."""
    ids = {text.replace(" ", _SPACE): number for number, text in enumerate(texts)}
    # llama.cpp marks special tokens with a score of -1000, where the real tokenizer has 0.
    merit = [float(score) if kind == _NORMAL else 0.0 for _, score, kind in zip(texts, scores, kinds, strict=True)]
    special = [text for text, number in ids.items() if kinds[number] in (_UNKNOWN, _CONTROL, _USER_DEFINED)]
    splitter = re.compile("(" + "|".join(map(re.escape, sorted(special, key=len, reverse=True))) + ")")
    unknown = ids["<unk>"]

    @functools.lru_cache(maxsize=64)  # the instruction's lines come back with every prompt
    def merged(text: str) -> list[int]:
        result: list[int] = []
        for piece in _merge(text, ids, merit):
            spelled = (ids.get(f"<0x{byte:02X}>", ids.get(chr(byte), unknown)) for byte in piece.encode())
            result.extend([ids[piece]] if piece in ids else spelled)
        return result

    def pieces(text: str) -> list[int]:
        result = []
        for position, stretch in enumerate(splitter.split(text)):
            result.extend([ids[stretch]] if position % 2 else merged(stretch.replace(" ", _SPACE)))
        return result

    return Tokenizer(pieces, ids["<bos>"], len(texts))


def _merge(text: str, ids: dict[str, int], merit: Sequence[float]) -> list[str]:
    """Join the best pair of neighbours, the leftmost among equals, until no pair is a token."""
    ends = {start: start + 1 for start in range(len(text))}  # of the pieces, by where they start
    starts = {end: start for start, end in ends.items()}
    queue: list[tuple[float, int, int, int]] = []

    def offer(middle: int) -> None:
        if middle in starts and middle in ends and (pair := text[starts[middle] : ends[middle]]) in ids:
            heapq.heappush(queue, (-merit[ids[pair]], starts[middle], middle, ends[middle]))

    for middle in range(1, len(text)):
        offer(middle)
    while queue:
        _, start, middle, end = heapq.heappop(queue)
        if ends.get(start) == middle and ends.get(middle) == end:
            del ends[middle], starts[middle]
            ends[start], starts[end] = end, start
            offer(start)
            offer(end)
    return [text[start:end] for start, end in ends.items()]
