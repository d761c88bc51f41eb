import json
import shutil
from dataclasses import replace

import gguf
import torch
from safetensors.torch import load_file, save_file

from benchmarks.random_gguf import write_gguf_package
from benchmarks.random_models import Shapes, denoiser_config, vae_config, write_denoiser, write_diffusers_folder
from sana_core.checkpoints import original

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


def tensors_of(folder):
    return load_file(next(folder.glob("*.safetensors")))


def write_plain(folder, **config):
    """A small Sana that is not Sprint."""
    write_denoiser(folder, replace(TINY, denoiser=TINY.denoiser | {"guidance_embeds": False, **config}))
    return folder


def random_lora(tensors, endings, rank=2, seed=0):
    """(down, up) for each module of the denoiser whose name has one of the endings."""
    generator = torch.Generator().manual_seed(seed)
    modules = {name.removesuffix(".weight"): weight for name, weight in tensors.items()}
    return {
        module: (
            torch.randn(rank, *weight.shape[1:], generator=generator) * weight[0].numel() ** -0.5,
            torch.randn(len(weight), rank, *[1] * (weight.ndim - 2), generator=generator) * 0.1,
        )
        for module, weight in modules.items()
        if module.endswith(tuple(endings))
    }


def write_lora(path, factors, key="transformer.{}.lora_{}.weight", sides="AB", metadata=None, extra=None):
    named = {
        key.format(module, side): each for module in factors for side, each in zip(sides, factors[module], strict=True)
    }
    save_file(named | (extra or {}), path, metadata)
    return path


def write_gguf(path, tensors, kind_of=lambda *_: "F32", metadata=None):
    writer = gguf.GGUFWriter(path, "sana")
    for key, value in (metadata or {}).items():
        {str: writer.add_string, int: writer.add_uint32, list: writer.add_array}[type(value)](key, value)
    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType[kind_of(name, tensor)]
        writer.add_tensor(name, gguf.quantize(tensor.float().numpy(), kind), raw_dtype=kind)
    finish_gguf(writer)
    return path


def finish_gguf(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def under_nvidias_names(tensors, rows, blocks=2):
    tensors = {name.replace("time_embed.emb.", "time_embed."): each for name, each in tensors.items()}
    named = {"pos_embed": torch.ones(1, rows, 64), "y_embedder.y_embedding": torch.ones(300, 256)}
    for theirs, ours in original.denoiser_modules(blocks).items():
        for leaf in ("", ".weight", ".bias"):
            if ours[0] + leaf in tensors:
                named[theirs + leaf] = torch.cat([tensors[each + leaf] for each in ours])
    return named
