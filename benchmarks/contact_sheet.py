"""Draws the miniature's contact sheet for the docs: one to four steps, then ten strengths."""

import argparse
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from sana_core import Pipeline
from sana_core.hub.catalogue import BUNDLED

_THUMB, _PITCH, _MARGIN = 96, 100, 10
_FIRST, _SECOND = "a red circle on a blue background", "a yellow triangle on a green background"


def main(output: Path) -> None:
    mini = Pipeline.load(BUNDLED, device="cpu")
    steps = [
        (f"{n} step{'s' * (n > 1)}", mini(prompt, steps=n, seed=n)[0])
        for prompt in (_FIRST, _SECOND)
        for n in range(1, 5)
    ]
    strengths = [(f"{n / 9:.2f}", mini(_SECOND, image=steps[1][1], strength=n / 9)[0]) for n in range(10)]
    rows = {
        f'Steps, for "{_FIRST}" and "{_SECOND}"': steps,
        "Strength, from the red circle to the yellow triangle": strengths,
    }

    sheet = Image.new("RGB", (10 * _PITCH + 2 * _MARGIN, 340), "white")
    pen = ImageDraw.Draw(sheet)
    pen.font = ImageFont.load_default(15)
    pen.text(
        (_MARGIN, _MARGIN), "Drawn by the miniature, an 8 MB install check. These are not Sana's pictures.", "black"
    )
    for top, (title, pictures) in zip((42, 190), rows.items(), strict=True):
        pen.text((_MARGIN, top), title, "black")
        for column, (label, picture) in enumerate(pictures):
            left = _MARGIN + column * _PITCH
            sheet.paste(picture.resize((_THUMB, _THUMB)), (left, top + 22))
            pen.text((left, top + 24 + _THUMB), label, "dimgray")
    sheet.save(output, quality=90, subsampling=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    main(parser.parse_args().output)
