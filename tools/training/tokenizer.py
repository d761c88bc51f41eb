"""A small tokenizer in Gemma's style: BPE with byte fallback, so that any text has ids."""

import inspect
import json

from diffusers import SanaSprintPipeline
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import GemmaTokenizer

from tools.training.prompts import random_prompt

INSTRUCTION = "\n".join(inspect.signature(SanaSprintPipeline.__call__).parameters["complex_human_instruction"].default)
SPECIAL = ("<pad>", "<eos>", "<bos>", "<unk>", "<mask>")
VOCABULARY = 1024


def train_tokenizer() -> GemmaTokenizer:
    reserved = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))]
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.Replace(" ", "▁")
    # Merges stay inside a word, and Chinese stays one token a character.
    learner.pre_tokenizer = pre_tokenizers.Split(Regex("▁?[A-Za-z]+|[^A-Za-z]"), "isolated")
    prompts = [random_prompt().text for _ in range(3000)]
    corpus = [INSTRUCTION] * 30 + prompts + [" " + prompt for prompt in prompts]
    learner.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=VOCABULARY - len(reserved), show_progress=False))
    learned = json.loads(learner.to_str())["model"]
    pieces = reserved + sorted(learned["vocab"], key=learned["vocab"].get)
    return GemmaTokenizer(
        vocab={piece: index for index, piece in enumerate(pieces)},
        merges=[tuple(pair) for pair in learned["merges"]],
        add_bos_token=True,
    )
