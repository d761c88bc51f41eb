import re
from unittest import mock

import numpy as np

from benchmarks.measures import psnr, relative_error
from sana_core.autoencoder import inference

__all__ = ["latent_of", "level_gap", "psnr", "relative_error", "without_weights"]


def level_gap(picture, other):
    """The largest difference between two pictures, in levels of 255."""
    assert picture.size == other.size
    return np.abs(np.asarray(picture, int) - np.asarray(other, int)).max()


def latent_of(pipeline, prompt="a red fox", **settings):
    """What the sampler hands to the decoder, unscaled."""
    with mock.patch.object(inference, "decode", wraps=inference.decode) as decode:
        pipeline(prompt, **{"width": 96, "height": 64} | settings)
    return decode.call_args.args[1]


def without_weights(prompt):
    """Diffusers reads (word:1.2) as text, and so do we after a backslash."""
    return re.sub(r"\((?=[^()]*[a-z]:[\d.]+\))", r"\\(", prompt)
