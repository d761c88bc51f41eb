"""As much of ComfyUI's folder registry as the pack uses. The same tests run against the real one."""

from pathlib import Path

folder_names_and_paths = {
    name: ([], {".safetensors"})
    for name in ("diffusion_models", "text_encoders", "vae", "vae_approx", "loras", "checkpoints", "controlnet")
}
filename_list_cache = {}
models_dir = str(Path(__file__).with_name("models"))


def add_model_folder_path(name, folder):
    folder_names_and_paths[name][0].append(folder)


def get_folder_paths(name):
    return folder_names_and_paths[name][0][:]


def get_filename_list(name):
    folders, suffixes = folder_names_and_paths[name]
    return sorted({file for folder in folders for file in recursive_search(folder)[0] if Path(file).suffix in suffixes})


def recursive_search(root, excluded=()):
    entries = list(Path(root).rglob("*"))
    times = {str(each): each.stat().st_mtime for each in (Path(root), *entries) if each.is_dir()}
    return [str(each.relative_to(root)) for each in entries if each.is_file()], times


def get_input_directory():
    return str(Path(__file__).with_name("input"))
