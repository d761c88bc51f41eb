import json
import shutil

import gguf
from safetensors.torch import load_file, save_file

from benchmarks.random_gguf import write_gguf_package
from benchmarks.random_models import Shapes, denoiser_config, vae_config, write_diffusers_folder

TINY = Shapes(
    denoiser_config(width=64, blocks=2, cross_heads=16, text_width=256),
    {
        "vocab_size": 1024,
        "hidden_size": 256,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    },
    # As deep as the real DC-AE, since depth sets the tiles' halo.
    vae_config((4, 8, 16, 32, 32, 64), (2, 2, 2, 3, 3, 3), (3,) * 6),
)


def write_tiny(folder):
    write_diffusers_folder(folder / "diffusers", TINY)
    write_gguf_package(folder / "diffusers", folder / "gguf")
    return folder


def edited(source, target, edit=None, config=None):
    """A copy of a part's folder, after `edit` has changed its dict of tensors."""
    shutil.copytree(source, target)
    file = next(source.glob("*.safetensors"))
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    if edit:
        edit(tensors)
    save_file(tensors, target / file.name, {"format": "pt"})
    if config:
        (target / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_text()) | config))
    return target


def write_gguf(path, tensors, kind_of):
    writer = gguf.GGUFWriter(path, "sana")
    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType[kind_of(name, tensor)]
        writer.add_tensor(name, gguf.quantize(tensor.float().numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
