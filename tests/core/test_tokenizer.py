import itertools
import shutil

import pytest
from hypothesis import given, strategies

from sana_core import SanaError
from sana_core.checkpoints.folders import open_component
from sana_core.hub.catalogue import BUNDLED
from sana_core.runtime.components import Component
from sana_core.text import prompt
from sana_core.text.instruction import INSTRUCTION
from sana_core.text.tokenizer import find_tokenizer, from_pieces, read_tokenizer


def test_a_lone_gguf_brings_its_own_vocabulary(fixtures, tmp_path):
    lone = shutil.copy(fixtures / "gguf/gemma-2-q4_k_m.gguf", tmp_path)
    own, real = find_tokenizer(open_component(lone, Component.GEMMA)), read_tokenizer(fixtures / "gguf/tokenizer.json")
    for text in (INSTRUCTION + "a red fox", "雪林中的红狐狸 🦊", "", "a\n\nb  c<pad>"):
        assert own(text) == real(text)


def test_special_tokens_split_longest_first_and_merge_at_score_zero():
    texts = ["<bos>", "<unk>", "a", "b", "▁", "ab", "  ", "   ", "▁a", "<0xC3>", "<0xA9>"]
    scores = [-1000, -1000, -1, -2, -3, -5, -1000, -1000, -4, 0, 0]
    tokenizer = from_pieces([*map(str.encode, texts)], scores, [3, 2, 1, 1, 1, 1, 4, 4, 1, 6, 6])
    assert tokenizer(" ab") == [0, 8, 3]
    assert tokenizer("  ab") == [0, 6, 5]
    assert tokenizer("▁▁▁<bos>é?") == [0, 7, 0, 9, 10, 1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_tokenizer_saved_on_windows_reads_the_same(tiny, tmp_path, encoding):
    clean = tiny / "gguf/tokenizer.json"
    (tmp_path / "saved.json").write_bytes(clean.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert read_tokenizer(tmp_path / "saved.json")("a red fox") == read_tokenizer(clean)("a red fox")


def test_a_stray_tokenizer_yields_to_the_vocabulary_but_a_given_one_is_refused(tiny, tmp_path):
    gemma = open_component(shutil.copy(tiny / "gguf/gemma-2-2b-it-q4_k_m.gguf", tmp_path), Component.GEMMA)
    (tmp_path / "tokenizer.json").write_text("{}")
    assert find_tokenizer(gemma).size == 1024
    with pytest.raises(SanaError, match=r"tokenizer\.json: is not a whole"):
        find_tokenizer(gemma, tmp_path)


def test_another_models_tokenizer_is_refused(tiny, fixtures):
    with pytest.raises(SanaError, match="has 2,048 tokens and this Gemma has 1,024"):
        find_tokenizer(open_component(tiny / "diffusers", Component.GEMMA), fixtures / "gguf")


def test_no_tokenizer(tiny, tmp_path):
    lone = shutil.copy(tiny / "diffusers/text_encoder/model.safetensors", tmp_path)
    with pytest.raises(SanaError, match="no tokenizer was found"):
        find_tokenizer(open_component(lone, Component.GEMMA))


def test_a_sound_vocabulary_comes_before_any_file_but_the_models_own(tiny, tmp_path, monkeypatch):
    shutil.copytree(tiny / "gguf", tmp_path, dirs_exist_ok=True)
    gemma = open_component(tmp_path, Component.GEMMA)
    assert find_tokenizer(gemma).json_file == tmp_path / "tokenizer.json"
    monkeypatch.setattr("sana_core.text.tokenizer.reads_as_gemma", lambda _: True)
    assert find_tokenizer(gemma).json_file is None
    own = shutil.copy(tmp_path / "tokenizer.json", gemma.path.with_suffix(".tokenizer.json"))
    assert find_tokenizer(gemma).json_file == own


def test_a_piece_may_join_a_space_to_what_comes_before_it():
    texts = ["<bos>", "<unk>", ">", "<", "▁", "▁<", ">▁<", "a"]
    tokenizer = from_pieces([*map(str.encode, texts)], [-float(number) for number in range(8)], [3, 2] + [1] * 6)
    assert tokenizer.pieces("a <> <") == [7, 5, 6]


def test_a_piece_that_is_listed_twice_takes_its_last_id():
    tokenizer = from_pieces([b"<bos>", b"<unk>", b"a", b" ", "▁".encode()], [0.0] * 5, [3, 2, 1, 1, 1])
    assert tokenizer("a a") == [0, 2, 4, 2]


@pytest.mark.parametrize(
    ("column", "spoil"),
    [
        ("tokens", lambda texts: [text for text in texts if text != b"<unk>"] + [b"other"]),
        ("tokens", lambda texts: [*texts[:-1], b"x" * 200]),
        ("tokens", lambda texts: [*texts[:-1], b""]),
        ("tokens", lambda texts: "one text"),
        ("scores", lambda scores: scores[:-1]),
        ("scores", lambda scores: [b"text"] * len(scores)),
        ("token_type", lambda kinds: kinds[:5]),
    ],
)
def test_a_spoilt_vocabulary_is_refused(tiny, tmp_path, column, spoil):
    gemma = open_component(shutil.copy(tiny / "gguf/gemma-2-2b-it-q4_k_m.gguf", tmp_path), Component.GEMMA)
    key = f"tokenizer.ggml.{column}"
    gemma.metadata[key] = spoil(gemma.metadata[key])
    with pytest.raises(SanaError, match="its vocabulary is not Gemma's"):
        find_tokenizer(gemma)


def assert_read_as_one_text(tokenizer, instruction, text):
    tokens = prompt.tokenize(tokenizer, text, instruction)
    assert [*tokens.prefix, *tokens.suffix] == tokenizer(instruction + text.strip())


@given(strategies.text("ab\n", max_size=8), strategies.text("ab\n", max_size=5), strategies.randoms())
def test_no_merge_is_lost_across_the_instructions_last_line(instruction, text, rng):
    merges = ["".join(letters) for length in (2, 3) for letters in itertools.product("ab\n", repeat=length)]
    texts = ["<bos>", "<unk>", "a", "b", "\n", *rng.sample(merges, 16)]
    tokenizer = from_pieces(
        [*map(str.encode, texts)], [-float(number) for number in range(len(texts))], [3, 2] + [1] * (len(texts) - 2)
    )
    assert_read_as_one_text(tokenizer, instruction, text)


@pytest.mark.parametrize("is_real", [False, True])
def test_the_instruction_and_the_prompt_are_read_as_one_text(request, is_real):
    file = request.getfixturevalue("real_tokenizer_file") if is_real else BUNDLED / "tokenizer/tokenizer.json"
    tokenizer = read_tokenizer(file)
    for instruction in (INSTRUCTION, "", "Draw:\n", "Draw\n\n  it", "One\n<pa"):
        for text in ("", "a red fox", "d>", "雪林\n\n🦊", ": a"):
            assert_read_as_one_text(tokenizer, instruction, text)
