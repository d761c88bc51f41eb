"""The sizes that Sana was trained on at 1024 px. Their labels are saved in workflows, so they must not change."""

CUSTOM = "custom"

_EITHER_WAY = (
    (1024, 960), (1088, 960), (1088, 896), (1152, 896), (1152, 832), (1216, 832), (1280, 768), (1344, 768),
    (1408, 704), (1472, 704), (1536, 640), (1600, 640), (1728, 576), (2048, 512),
)  # fmt: skip
_WIDE = sorted([*_EITHER_WAY, (1344, 704), (1664, 576), (1792, 576), (1856, 512)], key=lambda size: size[0] / size[1])
_TALL = [size[::-1] for size in _EITHER_WAY]


def _label(width: int, height: int) -> str:
    ratio = f"{max(width, height) / min(width, height):.3g}"
    return f"{width} x {height} ({ratio}:1)" if width >= height else f"{width} x {height} (1:{ratio})"


SIZES = {_label(width, height): (width, height) for width, height in ((1024, 1024), *_WIDE, *_TALL)}
