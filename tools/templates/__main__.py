import json
from pathlib import Path

from sana_core.files import replacing

from .artwork import icon, thumbnail
from .catalogue import catalogue

ROOT = Path(__file__).resolve().parents[2]


def main() -> None:
    folder = ROOT / "workflows"
    for name, flow in catalogue().items():
        for place, form in ((folder, flow.ui_form()), (folder / "api", flow.api_form())):
            with replacing(place / f"{name}.json") as scratch:
                scratch.write_bytes(f"{json.dumps(form, indent=2)}\n".encode())
        with replacing(folder / f"{name}.jpg") as scratch:
            thumbnail(flow).save(scratch, "JPEG", quality=80, optimize=True)
    with replacing(ROOT / "icon.png") as scratch:
        icon().save(scratch, "PNG", optimize=True)


if __name__ == "__main__":
    main()
