"""The size of our PNG of each photograph, over that of the stock Save Image's."""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image

from sana_core.pictures import writing

_STOCK_LEVEL = 4


def ratio(picture: Image.Image) -> float:
    stock = io.BytesIO()
    picture.save(stock, "PNG", compress_level=_STOCK_LEVEL, icc_profile=None)
    return len(writing.encode(np.asarray(picture), "png", {})) / stock.tell()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, nargs="+")
    for path in parser.parse_args().photographs:
        whole = Image.open(path).convert("RGB")
        scaled = whole.resize((1024, 1024), Image.Resampling.LANCZOS)
        print(f"{path.name}: {ratio(whole):.2f} as it is, {ratio(scaled):.2f} at 1024 px")
