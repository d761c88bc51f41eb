"""Prompts that never repeat, so that no timing is served from a cache."""

import random

WORDS = (  # noqa: SIM905
    "red blue green golden small large old quiet bright dark fox cat dog bird horse castle river forest city bridge "
    "mountain garden window boat tower snow rain fog night morning light shadow glass stone paper under over near with"
).split()
_rng = random.Random(0)


def new_prompt(tokens: int = 20) -> str:
    return " ".join(_rng.choices(WORDS, k=tokens))
