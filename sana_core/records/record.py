"""The record of a picture: its settings, and its files by name and by content."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ..pictures.sizes import Size
from ..sampling import schedule
from ..sampling.noise import Seed
from ..settings import PICTURE_KEYS, Location, Settings
from ..text.habits import clean
from ..text.instruction import INSTRUCTION

CONTENTS = "contents"  # This holds the fingerprints of the model's files, under the keys of their names.
DEFAULTS = "defaults"  # In a stored record, this lists the keys that were not asked for.
# A record names each file of `ModelSettings` as the flags do.
FILE_KEYS = {
    "model": "model",
    "denoiser": "diffusion_model",
    "text_encoder": "llm",
    "vae": "vae",
    "tokenizer": "tokenizer",
    "control_net": "control_net",
    "noise_lora": "noise_lora",
}
SETTING_KEYS = [setting.name for setting in fields(Settings) if setting.name not in ("batch_size", "tile_size")]
_PRECISIONS = "precisions"
_INCOMPLETE = "incomplete"
_TEXT_KEYS = ("prompt", "negative_prompt")
_RECORDED_CHARACTERS = 2**15  # This is more than the model reads, and less than PNG readers refuse.


def name_of(path: Location) -> str | None:
    """Return a file's name without its folder, as pictures get shared and folders moved."""
    return None if path is None else os.path.basename(os.path.abspath(path))


class Record(dict[str, Any]):
    """What a picture was drawn from, under the keys of its JSON. Each method returns a new record."""

    def __or__(self, entries: Mapping[str, Any]) -> "Record":  # type: ignore[override]
        return Record({**self, **entries})

    def with_settings(self, **settings: Any) -> "Record":
        """Add fields of `Settings`, ahead of the files. One that is not set is left out."""
        entries = {}
        for key, value in settings.items():
            if key in PICTURE_KEYS:
                value = name_of(value)
            elif key in _TEXT_KEYS:
                value = (value or "")[:_RECORDED_CHARACTERS]
            is_set = value != INSTRUCTION if key == "instruction" else value is not False and value not in (None, "")
            if key == "prompt" or (is_set and key in SETTING_KEYS):
                entries[key] = value
        return Record(entries) | self | entries

    def with_seed(self, seed: Seed) -> "Record":
        variation = {"variation_seed": seed.variation, "variation_strength": seed.variation_strength}
        return self | {"seed": seed.value} | (variation if seed.variation_strength else {})

    def with_file(self, key: str, name: str, fingerprint: str | None) -> "Record":
        """Add a model's file. A package's name stands for its files, and so has no fingerprint."""
        return self | {key: name} | ({CONTENTS: self.contents | {key: fingerprint}} if fingerprint else {})

    def with_lora(self, name: str, strength: float, fingerprint: str | None) -> "Record":
        contents = self.contents | {"loras": [*self.contents.get("loras", ()), [fingerprint, strength]]}
        return self | {"loras": [*self.get("loras", ()), [name, strength]], CONTENTS: contents}

    def with_precisions(self, precisions: Mapping[str, str]) -> "Record":
        """Add what networks computed in, under their names in `ModelSettings`."""
        return self | {_PRECISIONS: self.precisions | dict(precisions)} if precisions else self

    def incomplete_if(self, leaves_something_out: bool) -> "Record":
        """Mark a record from which its picture cannot be drawn again."""
        return self | {_INCOMPLETE: True} if leaves_something_out else self

    @property
    def is_complete(self) -> bool:
        return _INCOMPLETE not in self

    @property
    def contents(self) -> dict[str, Any]:
        return self[CONTENTS] if isinstance(self.get(CONTENTS), dict) else {}

    @property
    def precisions(self) -> dict[str, Any]:
        """A record without them is from before int8, when `auto` meant the device's usual float type."""
        return self[_PRECISIONS] if isinstance(self.get(_PRECISIONS), dict) else {}

    def with_defaults(self, size: Size, is_sprint: bool | None) -> "Record":
        """Return the record as it is stored. `is_sprint` is None if no model drew the picture."""
        upscale = self.get("upscale", 1)
        usual: dict[str, Any] = {"width": round(size[0] / upscale), "height": round(size[1] / upscale)}
        if is_sprint is not None and "angles" not in self:
            usual["steps"] = schedule.default_steps(is_sprint)
        if "source_prompt" in self and "angles" not in self:
            usual |= {"steps": schedule.EDIT_STEPS, "strength": schedule.EDIT_STRENGTH}
        elif "image" in self and "source_prompt" not in self:
            usual["strength"] = schedule.default_strength(self.get("angles"), upscale > 1)
        elif upscale > 1 and "image" not in self:
            usual["strength"] = schedule.UPSCALE_STRENGTH
        defaults = {key: value for key, value in usual.items() if key not in self}
        return self | defaults | {DEFAULTS: list(defaults)}

    def without_defaults(self) -> "Record":
        return Record({key: value for key, value in self.items() if key not in (DEFAULTS, *self[DEFAULTS])})

    def differences(self, other: "Record") -> list[str]:
        """Return the keys that differ. Files go by their content, or by name if one record has no fingerprints."""
        by_content = CONTENTS in self and CONTENTS in other
        ours, theirs = (record._comparable(by_content) for record in (self, other))
        return sorted(key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key))

    def _comparable(self, by_content: bool) -> dict[str, Any]:
        entries = dict(self) | (self.contents if by_content else {}) | {CONTENTS: None, _PRECISIONS: None}
        for key in PICTURE_KEYS:
            if f"{key}_sha256" in entries:
                entries[key] = entries.pop(f"{key}_sha256")
        return entries | {key: clean(str(entries.get(key, ""))) for key in _TEXT_KEYS}
