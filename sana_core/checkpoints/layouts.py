"""A component's tensors under the project's names, which are Diffusers' and transformers', whatever file held them."""

from dataclasses import replace
from functools import partial

from ..errors import SanaError, log
from ..runtime.components import Component, WrongComponentError
from ..weights.formats import DenseWeight
from . import original, taesana
from .checkpoint import Checkpoint, list_some
from .kinds import SPIECE, components_in, looks_like_base_gemma, why_not
from .lora import is_lora
from .reading import config_beside
from .variants import denoiser_config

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


def as_component(checkpoint: Checkpoint, component: Component) -> Checkpoint:
    """Return the component's weights under our names, or raise an error if the file belongs elsewhere."""
    if (tensors := components_in(checkpoint).get(component)) is None:
        raise _not_here(checkpoint, component)
    for name, weight in tensors.items():
        if not weight.is_decodable and name != SPIECE:
            raise checkpoint.error(
                f"tensor {list_some([name])} is of type {weight.type_name}; use a BF16, F16, F32, FP8 or Q8_0 file"
            )
    part = replace(checkpoint, tensors=tensors, metadata=dict(checkpoint.metadata), config=dict(checkpoint.config))
    if component is Component.DENOISER:
        _lay_out_denoiser(part)
    elif component is Component.CONTROL_NET:
        _lay_out_control_net(part)
    elif component is Component.GEMMA:
        _lay_out_gemma(part, checkpoint)
    elif taesana.is_taesana(tensors):
        taesana.lay_out(part)
    else:
        _lay_out_dcae(part)
    return part


def _not_here(checkpoint: Checkpoint, wanted: Component) -> SanaError:
    if is_lora(checkpoint):
        return WrongComponentError(checkpoint.path, None, wanted)
    if cause := why_not(checkpoint):
        return checkpoint.error(cause)
    if others := components_in(checkpoint):
        return WrongComponentError(checkpoint.path, next(iter(others)), wanted)
    return checkpoint.error(f"this is not a {wanted.label}, nor another part of Sana; choose another file")


def _lay_out_denoiser(checkpoint: Checkpoint, class_name: str = "SanaTransformer2DModel") -> None:
    positions = checkpoint.tensors.get("pos_embed")
    if checkpoint.has("blocks."):
        checkpoint.rename(partial(original.denoiser_names, original.denoiser_modules(checkpoint.count("blocks."))))
    checkpoint.rename(lambda name: [name.replace("time_embed.emb.", "time_embed.")])
    checkpoint.config = denoiser_config(checkpoint, positions, class_name)


def _lay_out_control_net(checkpoint: Checkpoint) -> None:
    if is_nvidias := checkpoint.has("controlnet."):
        checkpoint.rename(original.control_net_names)
    _lay_out_denoiser(checkpoint, "SanaControlNetModel")
    checkpoint.config["follows_first_block"] = is_nvidias


def _lay_out_gemma(checkpoint: Checkpoint, whole_file: Checkpoint) -> None:
    for name, weight in whole_file.tensors.items():
        if name.endswith(SPIECE):
            checkpoint.metadata[SPIECE] = weight.data
    for unused in (SPIECE, "lm_head.weight", "output.weight", "logit_scale"):
        checkpoint.tensors.pop(unused, None)
    if checkpoint.has("blk."):
        checkpoint.rename(lambda name: [".".join(_LLAMA_CPP.get(word, word) for word in name.split("."))])
        header = {
            "head_dim": checkpoint.metadata.get("gemma2.attention.key_length"),
            "attn_logit_softcapping": checkpoint.metadata.get("gemma2.attn_logit_softcapping"),
        }
        checkpoint.config = header | checkpoint.config
    else:
        # We keep norm weights as llama.cpp does, with Gemma's 1 already added.
        for name in [name for name in checkpoint.tensors if name.endswith("norm.weight")]:
            checkpoint.tensors[name] = DenseWeight.of(checkpoint.tensors[name].dense().float() + 1)
        config = config_beside(checkpoint.path)
        if config.get("model_type") == "gemma2" and config.get("hidden_size") == checkpoint.size("norm.weight"):
            checkpoint.config = config | checkpoint.config
    if looks_like_base_gemma(replace(whole_file, config=checkpoint.config)):
        log.warning("%s: looks like the base Gemma 2, which gives poor pictures; use gemma-2-2b-it", checkpoint.path)


def _lay_out_dcae(checkpoint: Checkpoint) -> None:
    if checkpoint.has("decoder.stages."):
        checkpoint.rename(original.dcae_names)
    # GGUF files hold the grouped 1x1 convolution as one matrix for each group.
    for name, weight in checkpoint.tensors.items():
        if ".to_qkv_multiscale." in name and name.endswith("proj_out.weight") and len(weight.shape) == 3:
            groups, rows, columns = weight.shape
            checkpoint.tensors[name] = weight.reshaped((groups * rows, columns))
    config = config_beside(checkpoint.path)
    attends = any(name.startswith("decoder.") and ".attn." in name for name in checkpoint.tensors)
    if config.get("_class_name") == "AutoencoderDC" and attends == ("ViT" in str(config.get("decoder_block_types"))):
        checkpoint.config = config | checkpoint.config
