import numpy as np

from benchmarks.measures import psnr, relative_error

__all__ = ["level_gap", "psnr", "relative_error"]


def level_gap(picture, other):
    """The largest difference between two pictures, in levels of 255."""
    assert picture.size == other.size
    return np.abs(np.asarray(picture, int) - np.asarray(other, int)).max()
