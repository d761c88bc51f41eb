"""The settings that a picture records, and whether two records are of the same picture."""

import os
from dataclasses import replace
from typing import Any

from ..devices.precision import dtype_name
from ..hub.catalogue import DEFAULT_PACKAGE
from ..sampling.noise import Seed
from ..sampling.schedule import DEFAULT_STRENGTH, EDIT_STEPS, EDIT_STRENGTH
from ..settings import PICTURE_KEYS, Location, ModelSettings, Settings
from ..text.instruction import INSTRUCTION
from .prompt_files.values import clean

Record = dict[str, Any]

CONTENTS = "contents"  # fingerprints of the model's files, by flag
# A record names each file of `ModelSettings` as the flags do.
FILE_KEYS = {"model": "model", "denoiser": "diffusion_model", "text_encoder": "llm", "vae": "vae"}
FILE_KEYS |= {"tokenizer": "tokenizer", "control_net": "control_net", "noise_lora": "noise_lora"}
_MAY_BE_EMPTY = ("prompt", "instruction")
_TEXT_KEYS = ("prompt", "negative_prompt")
_RECORDED_CHARACTERS = 2**15  # more than the model reads, and less than PNG readers refuse


def record_of(settings: Settings, model: ModelSettings, hashes: Record, contents: Record | None = None) -> Record:
    """Say what a picture was drawn from. Files go without their folders, as pictures get shared and folders moved."""
    record = {key: value for key, value in vars(settings).items() if key not in ("batch_size", "tile_size")}
    record |= {key: _name_of(record[key]) for key in PICTURE_KEYS}
    record |= {key: (record[key] or "")[:_RECORDED_CHARACTERS] for key in _TEXT_KEYS}
    record |= {"trained_size": bool(settings.trained_size) or None}
    record["loras"] = [[_name_of(file), strength] for file, strength in model.loras]
    files = {key: _name_of(getattr(model, name)) for name, key in FILE_KEYS.items()}
    tokenizer, control_net, noise_lora = (files.pop(key) for key in ("tokenizer", "control_net", "noise_lora"))
    record |= (files if any(files.values()) else {"model": DEFAULT_PACKAGE}) | hashes
    record |= {"tokenizer": tokenizer, "native_size": model.native_side, "dtype": dtype_name(model.dtype or "auto")}
    record |= {"control_net": control_net, "noise_lora": noise_lora, CONTENTS: contents or None}
    if settings.instruction == INSTRUCTION:
        del record["instruction"]
    return {key: value for key, value in record.items() if value not in (None, "", []) or key in _MAY_BE_EMPTY}


def _name_of(path: Location) -> str | None:
    return None if path is None else os.path.basename(os.path.abspath(path))


def with_seed(settings: Settings, seed: Seed) -> Settings:
    """Return the settings that draw one picture of a batch alone."""
    variation = seed.variation if seed.variation_strength else settings.variation_seed
    return replace(settings, seed=seed.value, variation_seed=variation, batch_size=1)


def with_defaults(record: Record, size: tuple[int, int], default_steps: int | None) -> Record:
    usual = {"width": size[0], "height": size[1], "steps": None if "angles" in record else default_steps}
    usual_strength = {"strength": DEFAULT_STRENGTH} if "image" in record else {}
    if "source_prompt" in record:
        usual_strength = {} if "angles" in record else {"steps": EDIT_STEPS, "strength": EDIT_STRENGTH}
    defaults = {key: value for key, value in (usual | usual_strength).items() if value and key not in record}
    return record | defaults | {"defaults": list(defaults)}


def without_defaults(record: Record) -> Record:
    return {key: value for key, value in record.items() if key not in ("defaults", *record["defaults"])}


def differences(stored: Record, wanted: Record) -> list[str]:
    """Return the keys that differ. Files go by their content, or by name in a record that has no fingerprints."""
    by_content = CONTENTS in stored and CONTENTS in wanted
    stored, wanted = _comparable(stored, by_content), _comparable(wanted, by_content)
    return sorted(key for key in stored.keys() | wanted.keys() if stored.get(key) != wanted.get(key))


def _comparable(record: Record, by_content: bool) -> Record:
    record = dict(record)
    contents = record.pop(CONTENTS, {})
    if by_content and isinstance(contents, dict):
        record |= contents
    for key in PICTURE_KEYS:
        if f"{key}_sha256" in record:
            record[key] = record.pop(f"{key}_sha256")
    return record | {key: clean(str(record.get(key, ""))) for key in _TEXT_KEYS}
