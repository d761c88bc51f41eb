"""A part's tensors under the project's names, which are Diffusers' and transformers' own, whatever file held them."""

from dataclasses import replace

from ..errors import log
from ..limits import CELL, NATIVE_SIDES
from . import original
from .checkpoint import Checkpoint, Stored, list_some
from .components import Component
from .kinds import identify, looks_like_base_gemma, unprefixed, why_not
from .packed import is_decodable
from .reading import config_beside

SPIECE = "spiece_model"  # a tensor of bytes in ComfyUI's files, which we keep with the metadata
_LLAMA_CPP = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "attn_norm": "input_layernorm",
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
    "blk": "layers",
}
# The 2K and 4K models are the only ones that add positions. Their interpolation_scale, by their side in pixels:
_POSITIONED = {2048: 1.0, 4096: 2.0}


def as_component(checkpoint: Checkpoint, component: Component) -> Checkpoint:
    """The same weights under our names, with their config, or an error if the file belongs elsewhere."""
    renamed = with_our_names(checkpoint, component)
    if component is Component.GEMMA:
        if looks_like_base_gemma(renamed):
            log.warning("%s: looks like the base Gemma 2, which gives poor pictures; use gemma-2-2b-it", renamed.path)
        # We keep norm weights as llama.cpp does, with Gemma's 1 already added.
        for name, stored in () if checkpoint.has("blk.") else renamed.tensors.items():
            if name.endswith("norm.weight"):
                renamed.tensors[name] = Stored.of(stored.dense().float() + 1)
    return renamed


def with_our_names(checkpoint: Checkpoint, component: Component) -> Checkpoint:
    """As much of `as_component` as the header alone allows."""
    found = identify(checkpoint)
    if found is None:
        unknown = f"this is not a {component.label}, nor another part of Sana; choose another file"
        raise checkpoint.error(why_not(checkpoint) or unknown)
    if found is not component:
        raise checkpoint.error(f"this is a {found.label}; it goes in the {found.loader} ({found.flag})")
    renamed = replace(checkpoint, metadata=dict(checkpoint.metadata), config={})
    renamed.rename(lambda name: [unprefixed(name)])
    {Component.DENOISER: _denoiser, Component.GEMMA: _gemma, Component.VAE: _vae}[component](renamed)
    renamed.config = renamed.config | checkpoint.config  # the file's own word comes first
    for name, stored in renamed.tensors.items():
        is_float = stored.data.is_floating_point() and stored.data.itemsize > 1
        if not (is_decodable(stored.quant) if stored.quant else is_float):
            kind = stored.quant or stored.data.dtype
            raise checkpoint.error(f"tensor {list_some([name])} is of type {kind}; use a BF16, F16, F32 or Q8_0 file")
    return renamed


def config_for_side(side: int) -> dict[str, float | None]:
    """What sets apart the Sana that was trained on pictures of this side."""
    return {"sample_size": side // CELL, "interpolation_scale": _POSITIONED.get(side)}


def _denoiser(checkpoint: Checkpoint) -> None:
    table = checkpoint.tensors.get("pos_embed")
    if checkpoint.has("blocks."):
        original.rename_denoiser(checkpoint)
    checkpoint.rename(lambda name: [name.replace("time_embed.emb.", "time_embed.")])
    # NVIDIA's files hold a table of positions whether they use it or not. In Sana 1.0 its size gives the model away.
    if table and not any(".norm_q." in name for name in checkpoint.tensors):
        sides = (side for side in NATIVE_SIDES if table.shape[1:2] == ((side // CELL) ** 2,))
        checkpoint.config = config_for_side(next(sides, 1024))
    # In a shared models folder, config.json may well describe another file.
    config = config_beside(checkpoint.path)
    if config and config.get("_class_name") in ("SanaTransformer2DModel", None):
        own = {
            "cross_attention_dim": checkpoint.size("patch_embed.proj.weight"),
            "num_layers": checkpoint.count("transformer_blocks."),
            "guidance_embeds": checkpoint.has("time_embed.guidance_embedder."),
        }
        if differing := [key for key, value in own.items() if config.get(key) not in (value, None)]:
            log.warning("%s: the config.json beside it is left out, as its %s differs", checkpoint.path, differing[0])
        else:
            checkpoint.config |= config


def _gemma(checkpoint: Checkpoint) -> None:
    if spiece := checkpoint.tensors.pop(SPIECE, None):
        checkpoint.metadata[SPIECE] = spiece.data
    if checkpoint.has("blk."):
        checkpoint.rename(lambda name: [".".join(_LLAMA_CPP.get(word, word) for word in name.split("."))])
        checkpoint.config = {
            "head_dim": checkpoint.metadata.get("gemma2.attention.key_length"),
            "attn_logit_softcapping": checkpoint.metadata.get("gemma2.attn_logit_softcapping"),
        }
    else:
        config = config_beside(checkpoint.path)
        if config.get("model_type") == "gemma2" and config.get("hidden_size") == checkpoint.size("norm.weight"):
            checkpoint.config = config
    for head in ("lm_head.weight", "output.weight"):  # a language model's head takes no part in encoding
        checkpoint.tensors.pop(head, None)


def _vae(checkpoint: Checkpoint) -> None:
    if checkpoint.has("decoder.stages."):
        original.rename_vae(checkpoint)
    # GGUF files hold the grouped 1x1 convolution as one matrix for each group.
    for name, stored in checkpoint.tensors.items():
        if ".to_qkv_multiscale." in name and name.endswith("proj_out.weight") and len(stored.shape) == 3:
            groups, rows, columns = stored.shape
            checkpoint.tensors[name] = Stored(stored.data.flatten(0, 1), (groups * rows, columns), stored.quant)
    config = config_beside(checkpoint.path)
    attends = any(name.startswith("decoder.") and ".attn." in name for name in checkpoint.tensors)
    if config.get("_class_name") == "AutoencoderDC" and attends == ("ViT" in str(config.get("decoder_block_types"))):
        checkpoint.config = config
