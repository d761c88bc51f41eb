"""Where a missing model file comes from."""

from ..sana_core.hub import catalogue


def how_to_get(folder: str, name: str) -> str | None:
    """For a file of a named model, in whatever subfolder the workflow's author kept it."""
    choices = [(each, catalogue.package(each)) for each in catalogue.NAMES]
    default = catalogue.DEFAULT_PACKAGE
    choices += [(f"{default} --quant {quant}", catalogue.package(default, quant)) for quant in catalogue.QUANTS]
    choices.append((f"{default} --decoder-only", catalogue.package(default, decoder_only=True)))
    for arguments, package in choices:
        for file in package.files:
            if file.component.comfy_folder == folder and f"/{name}".lower().endswith(f"/{file.comfy_name}"):
                command = f'run "python -m sana_core download {arguments}" in the pack\'s folder'
                return command + (
                    f", or get it from https://huggingface.co/{file.repository}" if file.repository else ""
                )
    return None
