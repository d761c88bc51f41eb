"""The sizes that Sana was trained on at 1024 px. Their labels are saved in workflows, so they must not change."""

from ..sana_core.pictures.sizes import trained_sizes

CUSTOM = "custom"


def _label(width: int, height: int) -> str:
    ratio = f"{max(width, height) / min(width, height):.3g}"
    return f"{width} x {height} ({ratio}:1)" if width >= height else f"{width} x {height} (1:{ratio})"


SIZES = {_label(width, height): (width, height) for width, height in trained_sizes()}
