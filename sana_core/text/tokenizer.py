"""Gemma's tokenizer, from tokenizer.json, a SentencePiece model or a GGUF file's vocabulary."""

import functools
import os
import re
import struct
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import webencodings
from torch import Tensor

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.kinds import SPIECE
from ..checkpoints.reading import failed_download
from ..errors import SanaError, explaining, refusing
from ..models.gemma import EMBEDDING
from .instruction import INSTRUCTION

_SPACE = "\u2581".encode()
# SentencePiece and GGUF number the kinds of token alike.
_NORMAL = 1
_SPECIAL_KINDS = (2, 3, 4)  # unknown, control and user-defined
_KINDS = {b"<unk>": 2} | {b"<0x%02X>" % byte: 6 for byte in range(256)}
# In protobuf: BPE that falls back to bytes, and a normalizer that neither adds nor removes a space.
_SETTINGS = bytes.fromhex("1205 1802 980201  1a04 1800 2000")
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
    if beside := tokenizer_beside(checkpoint.path, rows):
        return beside
    if isinstance(embedded := checkpoint.metadata.get(SPIECE), Tensor):
        data = embedded.flatten().view(torch.uint8).numpy().tobytes()
        return _fitting(_from_sentencepiece(data, checkpoint.path), checkpoint.path, rows)
    if has_vocabulary:
        return vocabulary()
    for path in filter(os.path.isfile, tokenizer_places(checkpoint.path)):
        _fitting(read_tokenizer(path), path, rows)  # This says why it was passed over.
    raise checkpoint.error("no tokenizer was found; put Gemma 2's tokenizer.json in the same folder")


def tokenizer_beside(model: Path, rows: int) -> Tokenizer | None:
    """Return the first that fits an embedding of so many rows. In a shared folder, some may be another model's."""
    for path in filter(os.path.isfile, tokenizer_places(model)):
        with suppress(SanaError):
            return _fitting(read_tokenizer(path), path, rows)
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
    return _with_special_tokens(backend.encode, special, backend.get_piece_size())


def _from_gguf(checkpoint: Checkpoint) -> Tokenizer:
    misfit = f"{checkpoint.path}: its vocabulary is not Gemma's; put Gemma 2's tokenizer.json beside it"
    with refusing(
        misfit, ValueError, LookupError, TypeError, AttributeError, RuntimeError, OverflowError, struct.error
    ):
        return from_pieces(
            *(checkpoint.metadata[f"tokenizer.ggml.{key}"] for key in ("tokens", "scores", "token_type"))
        )


def from_pieces(texts: Sequence[bytes], scores: Sequence[float], kinds: Sequence[int]) -> Tokenizer:
    """Give SentencePiece its model back, from the columns that llama.cpp made of it."""
    import sentencepiece

    ids = {text.replace(b" ", _SPACE): number for number, text in enumerate(texts)}
    special = {text.decode(): at for text, at in ids.items() if kinds[at] in _SPECIAL_KINDS or text == b"<bos>"}
    # llama.cpp stores special tokens with a score of -1000, where the real tokenizer has 0.
    scores = [score if kind == _NORMAL else 0 for score, kind in zip(scores, kinds, strict=True)]
    ids |= dict.fromkeys(_KINDS.keys() - ids.keys(), ids[b"<unk>"])  # SentencePiece wants a piece for every byte.
    model = b"".join(map(_piece, ids, map(scores.__getitem__, ids.values()))) + _SETTINGS
    backend = sentencepiece.SentencePieceProcessor(model_proto=model)
    numbers = list(ids.values())
    return _with_special_tokens(lambda text: [numbers[piece] for piece in backend.encode(text)], special, len(texts))


def _piece(text: bytes, score: float) -> bytes:
    """Return one of a model's pieces in protobuf's wire format, where each field begins with its tag."""
    size = len(text)
    return struct.pack(
        f"<BbBb{size}sBfBB", 0x0A, size + 9, 0x0A, size, text, 0x15, score, 0x18, _KINDS.get(text, _NORMAL)
    )


def _with_special_tokens(encode: Callable[[str], list[int]], special: dict[str, int], size: int) -> Tokenizer:
    """Find the special tokens, longest first, and give `encode` the text between them. It would spell them out."""
    splitter = re.compile("(" + "|".join(map(re.escape, sorted(special, key=len, reverse=True))) + ")")

    def pieces(text: str) -> list[int]:
        encoded = ([special[stretch]] if stretch in special else encode(stretch) for stretch in splitter.split(text))
        return list(chain.from_iterable(encoded))

    return Tokenizer(pieces, special["<bos>"], size)
