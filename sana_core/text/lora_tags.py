"""The <lora:name:0.8> tags in a prompt."""

import os
import re

from ..errors import SanaError, log

_LORA_TAG = re.compile(r"<lora:(?P<name>[^<>]+?)(:(?P<strength>[^:<>\\/]*))?>")
_LORA_SUFFIXES = ("", ".safetensors", ".gguf", ".pt", ".ckpt", ".sft")


def split_lora_tags(prompt: str, folder: str | os.PathLike | None) -> tuple[str, list[tuple[str, float]]]:
    """Return the prompt without its <lora:name:0.8> tags, and their files. Without a folder, the tags stay text."""
    if folder is None:
        if _LORA_TAG.search(prompt):
            log.warning("<lora:...> is read as text; give --lora-model-dir, or use --lora FILE:STRENGTH")
        return prompt, []
    loras = []
    for tag in _LORA_TAG.finditer(prompt):
        paths = (os.path.join(folder, tag["name"] + suffix) for suffix in _LORA_SUFFIXES)
        path = next(filter(os.path.isfile, paths), None)
        if path is None:
            raise SanaError(f"{folder}: holds no LoRA called {tag['name']!r}; check the name and --lora-model-dir")
        try:
            loras.append((path, float(tag["strength"] or 1)))
        except ValueError:
            raise SanaError(f"the strength in {tag[0]} is not a number such as 0.8") from None
    return _LORA_TAG.sub("", prompt), loras
