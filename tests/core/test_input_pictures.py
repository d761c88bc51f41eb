"""Input pictures come out upright, in their own colours and unstretched. Strength 0 shows what the model is given."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageDraw

from sana_core import SanaError
from sana_core.pictures.reading import open_image

GROUND, DISC = (120, 20, 60), (40, 200, 250)


def drawing(width=1000, height=750):
    """A disc in the upper left quarter, which a stretch would make oval and a turn would move."""
    picture, radius = Image.new("RGB", (width, height), GROUND), height // 6
    x, y = width // 4, height // 4
    ImageDraw.Draw(picture).ellipse((x - radius, y - radius, x + radius, y + radius), DISC)
    return picture


def turned(path, orientation, turn):
    exif = Image.Exif()
    exif[0x0112] = orientation
    drawing().transpose(turn).save(
        path, exif=exif, **{"quality": 100, "subsampling": 0} if path.suffix == ".jpg" else {}
    )


def sixteen_bits(path):
    Image.fromarray(np.asarray(drawing().convert("L")).astype(np.uint16) * 257).save(path)


FORMS = {
    "rgba.png": lambda path: drawing().convert("RGBA").save(path),
    "palette.png": lambda path: drawing().quantize(4).save(path),
    "cmyk.tiff": lambda path: drawing().convert("CMYK").save(path),
    "grey.png": lambda path: drawing().convert("L").save(path),
    "grey-16.png": sixteen_bits,
    "grey-16.tiff": sixteen_bits,
    "grey-float.tiff": lambda path: Image.fromarray(np.asarray(drawing().convert("L"), np.float32) / 255).save(path),
    "turned.jpg": lambda path: turned(path, 6, Image.Transpose.ROTATE_90),
    "turned.tiff": lambda path: turned(path, 8, Image.Transpose.ROTATE_270),
    "mirrored.png": lambda path: turned(path, 2, Image.Transpose.FLIP_LEFT_RIGHT),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(("size", "fitted"), [({}, (992, 736)), ({"width": 512, "height": 448}, (512, 448))])
def test_forms(pipeline, tmp_path, name, size, fitted):
    FORMS[name](tmp_path / name)
    (result,) = pipeline("a", image=open_image(tmp_path / name), strength=0, **size)
    source = drawing().convert("L").convert("RGB") if name.startswith("grey") else drawing()
    ground, disc = (np.array(source.getpixel(place)) for place in ((900, 700), (250, 187)))
    pixels = np.asarray(result, int)
    rows, columns = np.nonzero(np.abs(pixels - disc).max(-1) <= 1)
    assert result.size == fitted
    assert np.abs(pixels[-1, -1] - ground).max() <= 1
    assert abs(np.ptp(rows) - np.ptp(columns)) <= 3
    assert rows.max() < fitted[1] / 2
    assert columns.max() < fitted[0] / 2


def test_what_is_transparent_shows_white(pipeline):
    (result,) = pipeline("a", image=Image.new("RGBA", (32, 32), (255, 0, 0, 0)), strength=0)
    assert result.getpixel((5, 5)) == (255, 255, 255)


def test_a_picture_smaller_than_a_cell(pipeline):
    (result,) = pipeline("a", image=drawing(16, 16), strength=0)
    assert (result.size, result.getpixel((28, 28))) == ((32, 32), GROUND)
    assert np.abs(np.array(result.getpixel((9, 9))) - DISC).max() <= 5
    assert pipeline("a", image=drawing(16, 16))[0].size == (32, 32)


def test_a_header_of_100000_pixels_a_side_is_refused_unread(tmp_path):
    Image.new("RGB", (1, 1)).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 100_000, 100_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(SanaError, match="scale it down"):
        open_image(tmp_path / "a.png")
