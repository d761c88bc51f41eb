"""Marks that other programs act on, and that reach Gemma as they are typed."""

import re

_NOTICES = {
    re.compile(r"\bBREAK\b|(?<![a-z])embedding:\S|\[[^\[\]]*:\s*\d*\.?\d+\s*\]|(?<!\\)\(\([^():]+\)\)"): (
        "Sana reads BREAK, embedding:name, [from:to:0.5] and ((double brackets)) as plain text."
        " To stress a word, write (word:1.3)."
    ),
    re.compile(r"(^|\s)--[a-z]\w*\s+\S"): "Flags in a prompt, such as --ar 16:9, are read as plain text.",
}


def habit_notices(prompt: str) -> list[str]:
    """Each text is fixed, so that a run of many prompts says it once."""
    return [notice for habit, notice in _NOTICES.items() if habit.search(prompt[: 2**12])]
