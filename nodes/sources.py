"""Where a missing model file comes from."""

from ..sana_core import packages


def how_to_get(folder: str, name: str) -> str | None:
    """For a file of a named model, in whatever subfolder the workflow's author kept it."""
    choices = [(each, packages.package(each)) for each in packages.NAMES]
    default = packages.DEFAULT_PACKAGE
    choices += [(f"{default} --quant {quant}", packages.package(default, quant)) for quant in packages.QUANTS]
    choices.append((f"{default} --decoder-only", packages.package(default, decoder_only=True)))
    for arguments, package in choices:
        for file in package.files:
            if file.part.comfy_folder == folder and f"/{name}".lower().endswith(f"/{file.comfy_name}"):
                command = f'run "python -m sana_core download {arguments}" in the pack\'s folder'
                return command + (
                    f", or get it from https://huggingface.co/{file.repository}" if file.repository else ""
                )
    return None
