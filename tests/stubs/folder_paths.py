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


def get_filename_list(name):
    folders, suffixes = folder_names_and_paths[name]
    files = (file.relative_to(folder) for folder in folders for file in Path(folder).rglob("*") if file.is_file())
    return sorted({str(file) for file in files if file.suffix.lower() in suffixes})


def get_full_path(name, file):
    paths = (Path(folder, file) for folder in folder_names_and_paths[name][0])
    return next((str(path) for path in paths if path.is_file()), None)


def get_input_directory():
    return str(Path(__file__).with_name("input"))
