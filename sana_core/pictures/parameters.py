"""A picture's settings as the `parameters` text of AUTOMATIC1111's web UI, which Civitai and most galleries read."""

import json
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from .. import __version__

KEY = "parameters"


def parameters_text(record: Mapping[str, Any], is_sprint: bool) -> str:
    """What the record lacks is left out."""
    model = record.get("diffusion_model") or record.get("model")
    fields = {
        "Steps": len(record["angles"]) - 1 if "angles" in record else record.get("steps"),
        "Sampler": "SCM" if is_sprint else "Euler",
        "CFG scale": record.get("guidance" if is_sprint or "cfg_scale" not in record else "cfg_scale"),
        "Seed": record["seed"],
        "Size": f"{record['width']}x{record['height']}",
        "Model": model and _without_suffix(model),
        "Denoising strength": record.get("strength"),
        "Negative scale": record.get("negative_scale"),
        "Tiling": record.get("seamless"),
    }
    if strength := record.get("variation_strength"):
        fields |= {"Variation seed": record.get("variation_seed"), "Variation seed strength": strength}
    for number, (name, strength) in enumerate(record.get("loras", ()), 1):
        fields |= {f"Lora {number}": _without_suffix(name), f"Lora {number} strength": strength}
    fields["Version"] = f"sana-sprint {__version__}"
    negative = [f"Negative prompt: {record['negative_prompt']}"] if record.get("negative_prompt") else []
    settings = ", ".join(f"{name}: {_quoted(value)}" for name, value in fields.items() if value is not None)
    return "\n".join([record.get("prompt", ""), *negative, settings])


def _without_suffix(name: str) -> str:
    return PurePath(name).stem if name.endswith((".gguf", ".safetensors", ".pth")) else name


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if re.search(r"[,:\n]", str(value)) else str(value)
