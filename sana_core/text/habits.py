"""What other programs leave in a prompt: marks that they act on, and characters that cannot be seen."""

import os
import re
import unicodedata

from ..errors import SanaError, log, refusing

_NOTICES = {
    re.compile(r"\bBREAK\b|(?<![a-z])embedding:\S|\[[^\[\]]*:\s*\d*\.?\d+\s*\]|(?<!\\)\(\([^():]+\)\)"): (
        "Sana reads BREAK, embedding:name, [from:to:0.5] and ((double brackets)) as plain text."
        " To stress a word, write (word:1.3)."
    ),
    re.compile(r"\{[^{}|]*\|[^{}]*\}"): (
        "Sana reads {red|blue} as plain text. ComfyUI's page chooses one only where it is typed in the node."
    ),
    re.compile(r"(^|\s)--[a-z]\w*\s+\S"): "Flags in a prompt, such as --ar 16:9, are read as plain text.",
}
_SEARCHED_CHARACTERS = 2**12
_UNSEEN = str.maketrans({"\xa0": " ", "\u202f": " ", "\u2007": " ", "\u200b": None, "\ufeff": None})
LORA_TAG = re.compile(r"<lora:(?P<name>[^<>]+?)(:(?P<strength>[^:<>\\/]*))?>")
LORA_SUFFIXES = (".safetensors", ".gguf", ".pt", ".ckpt", ".sft")


def clean(text: str) -> str:
    """Remove differences that no one can see, as they would still change the picture."""
    return (text if text.isascii() else unicodedata.normalize("NFC", text.translate(_UNSEEN))).strip()


def habit_notices(prompt: str) -> list[str]:
    """Return a notice for each habit. Its text is fixed, so that a run of many prompts says it once."""
    return [notice for habit, notice in _NOTICES.items() if habit.search(prompt[:_SEARCHED_CHARACTERS])]


def split_lora_tags(prompt: str, folder: str | os.PathLike | None) -> tuple[str, list[tuple[str, float]]]:
    """Return the prompt without its <lora:name:0.8> tags, and their files. Without a folder, the tags stay text."""
    if folder is None:
        if LORA_TAG.search(prompt):
            log.warning("<lora:...> is read as text; give --lora-model-dir, or use --lora FILE:STRENGTH")
        return prompt, []
    prompt, tags = without_lora_tags(prompt)
    loras = []
    for name, strength in tags:
        paths = (os.path.join(folder, name + suffix) for suffix in ("", *LORA_SUFFIXES))
        if (path := next(filter(os.path.isfile, paths), None)) is None:
            raise SanaError(f"{folder}: holds no LoRA called {name!r}; check the name and --lora-model-dir")
        loras.append((path, strength))
    return prompt, loras


def without_lora_tags(prompt: str) -> tuple[str, list[tuple[str, float]]]:
    """Return the prompt without its tags, and the name and the strength in each."""
    tags = []
    for tag in LORA_TAG.finditer(prompt):
        with refusing(f"the strength in {tag[0]} is not a number such as 0.8", ValueError):
            tags.append((tag["name"], float(tag["strength"] or 1)))
    return LORA_TAG.sub("", prompt), tags
