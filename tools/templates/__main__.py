import json
from pathlib import Path

from sana_core.files.writing import replacing

from .artwork import icon, thumbnail
from .catalogue import api_only, catalogue
from .drawing import ui_form

ROOT = Path(__file__).resolve().parents[2]


def _write_json(path: Path, form: object) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(f"{json.dumps(form, indent=2)}\n".encode())


def main() -> None:
    folder = ROOT / "workflows"
    for name, flow in (catalogue() | api_only()).items():
        _write_json(folder / "api" / f"{name}.json", flow.api_form())
    for name, flow in catalogue().items():
        _write_json(folder / f"{name}.json", ui_form(flow))
        with replacing(folder / f"{name}.jpg") as scratch:
            thumbnail(flow).save(scratch, "JPEG", quality=80, optimize=True)
    with replacing(ROOT / "icon.png") as scratch:
        icon().save(scratch, "PNG", optimize=True)


if __name__ == "__main__":
    main()
