"""Reading a picture's settings as a gallery does."""

import pytest
from PIL import Image

_opened = []  # sd-parsers remembers the last picture by its id, which Python would give to the next one.


def as_a_gallery_reads(path):
    sd_parsers = pytest.importorskip("sd_parsers", reason="needs sd-parsers")
    with Image.open(path) as picture:
        _opened.append(picture)
        info = sd_parsers.ParserManager().parse(picture)
    if info is None or info.generator != sd_parsers.data.Generators.AUTOMATIC1111:
        return None
    (sampler,) = info.samplers
    prompts = {"prompt": info.full_prompt, "negative": info.full_negative_prompt}
    return (
        prompts
        | info.metadata
        | sampler.parameters
        | {"sampler": sampler.name, "model": getattr(sampler.model, "name", None)}
    )
