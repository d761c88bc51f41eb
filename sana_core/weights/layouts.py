"""Which part a file holds, and its tensors under the project's names: Diffusers' and transformers' own."""

import re
from dataclasses import replace

from ..parts import Part
from .checkpoint import Checkpoint, Stored
from .reading import config_beside

_PREFIXES = re.compile(r"^(model\.diffusion_model\.|first_stage_model\.|model\.)")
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
# Several signs for each part, so that a file which lacks one tensor is still known for what it is.
_SIGNS = {
    Part.DENOISER: re.compile(r"transformer_blocks\.\d+\.ff\.conv_(depth|inverted)\."),
    Part.GEMMA: re.compile(r"layers\.\d+\.p(re|ost)_feedforward_layernorm\.|blk\.\d+\.post_ffw_norm\."),
    Part.VAE: re.compile(r"decoder\.up_blocks\.\d+\.\d+\.(conv|conv1|attn)\."),
}


def identify(checkpoint: Checkpoint) -> Part | None:
    names = [_PREFIXES.sub("", name) for name in checkpoint.tensors]
    return next((part for part, sign in _SIGNS.items() if any(map(sign.match, names))), None)


def as_part(checkpoint: Checkpoint, part: Part) -> Checkpoint:
    """The same weights under our names, with their config, or an error if the file belongs elsewhere."""
    found = identify(checkpoint)
    if found is None:
        raise checkpoint.error(f"this is not a {part.label}, nor another part of Sana; choose another file")
    if found is not part:
        raise checkpoint.error(f"this is a {found.label}; it goes in the {found.loader} ({found.flag})")
    tensors = {_PREFIXES.sub("", name): stored for name, stored in checkpoint.tensors.items()}
    if len(tensors) < len(checkpoint.tensors):
        raise checkpoint.damaged("it holds the same tensor under two names")
    renamed = replace(checkpoint, tensors=tensors, config={})
    {Part.DENOISER: _denoiser, Part.GEMMA: _gemma, Part.VAE: _vae}[part](renamed)
    renamed.config = renamed.config | checkpoint.config  # the file's own word comes first
    return renamed


def _denoiser(checkpoint: Checkpoint) -> None:
    # In a shared models folder, config.json may well describe another file.
    config = config_beside(checkpoint.path)
    if config.get("_class_name") == "SanaTransformer2DModel":
        width = checkpoint.size("patch_embed.proj.weight")
        if config.get("cross_attention_dim", width) == width:
            checkpoint.config = config


def _gemma(checkpoint: Checkpoint) -> None:
    if checkpoint.has("blk."):
        checkpoint.tensors = {
            ".".join(_LLAMA_CPP.get(word, word) for word in name.split(".")): stored
            for name, stored in checkpoint.tensors.items()
        }
        checkpoint.config = {
            "head_dim": checkpoint.metadata.get("gemma2.attention.key_length"),
            "attn_logit_softcapping": checkpoint.metadata.get("gemma2.attn_logit_softcapping"),
        }
    else:
        # We keep norm weights as llama.cpp does, with Gemma's 1 already added.
        for name, stored in checkpoint.tensors.items():
            if name.endswith("norm.weight"):
                checkpoint.tensors[name] = Stored.of(stored.dense().float() + 1)
        config = config_beside(checkpoint.path)
        if config.get("model_type") == "gemma2" and config.get("hidden_size") == checkpoint.size("norm.weight"):
            checkpoint.config = config
    for head in ("lm_head.weight", "output.weight"):  # a language model's head takes no part in encoding
        checkpoint.tensors.pop(head, None)


def _vae(checkpoint: Checkpoint) -> None:
    # GGUF files hold the grouped 1x1 convolution as one matrix for each group.
    for name, stored in checkpoint.tensors.items():
        if ".to_qkv_multiscale." in name and name.endswith("proj_out.weight") and len(stored.shape) == 3:
            checkpoint.tensors[name] = Stored.of(stored.dense().flatten(0, 1))
