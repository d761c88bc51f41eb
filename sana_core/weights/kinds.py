"""What a file is, told from its tensors' names."""

import re

from .checkpoint import Checkpoint
from .components import Component
from .lora import ranks

_PREFIXES = re.compile(r"^(model\.diffusion_model\.|diffusion_model\.|first_stage_model\.|model\.|module\.)")
# Several signs for each component, so that a file which lacks one tensor is still known for what it is.
_SIGNS = {
    Component.DENOISER: re.compile(
        r"transformer_blocks\.\d+\.ff\.conv_(depth|inverted)\.|blocks\.\d+\.mlp\.\w+_conv\."
    ),
    Component.GEMMA: re.compile(r"layers\.\d+\.p(re|ost)_feedforward_layernorm\.|blk\.\d+\.post_ffw_norm\."),
    Component.VAE: re.compile(r"decoder\.(up_blocks\.\d+\.\d+\.(conv|conv1|attn)|stages\.\d+\.op_list)\."),
}
_PLAIN_FILE = "use a GGUF, BF16, F16 or F32 file"
# These come before the signs, as most of them have a part's tensors too.
_LOOKALIKES = [
    (r"quant_state\.bitsandbytes|\.absmax$", "a bitsandbytes 4-bit (bnb-4bit) model", _PLAIN_FILE),
    (r"\.SCB$", "a bitsandbytes 8-bit model", _PLAIN_FILE),
    (r"\.(wscales|wtscale|wcscales|smooth_orig)$", "a Nunchaku (SVDQuant) model", _PLAIN_FILE),
    (r"\.qzeros$", "a GPTQ or AWQ model", _PLAIN_FILE),
    (r"scaled_fp8$|\.(scale_weight|weight_scale|comfy_quant)$", "a scaled FP8 or FP4 model", _PLAIN_FILE),
    (r"\.(hada_w|lokr_|oft_)", "a LyCORIS or OFT adapter", "use a plain LoRA"),
    (r"^controlnet[._]", "a ControlNet", "use a model without one"),
    (r"\.(conv_temp|t_conv)\.", "a Sana Video model", "use one of Sana's picture models"),
    (r"self_attn\.q_norm\.|\.attn_q_norm\.", "another language model, such as Gemma 3", "use Gemma 2 2B IT"),
    (
        r"^encoder\.(project_in\.conv|conv_in)\.conv\.|^decoder\.(stages|up_blocks)\..*running_mean$",
        "a DC-AE for other models (-in or -mix)",
        "use dc-ae-f32c32-sana",
    ),
]
_STRANGERS = [
    (r"^(double_blocks|single_transformer_blocks)\.", "a Flux model"),
    (r"^joint_blocks\.", "a Stable Diffusion 3 model"),
    (r"^(input_blocks|down_blocks)\.", "a Stable Diffusion model"),
    (r"^decoder\.(mid|mid_block)\.", "a Stable Diffusion or Flux VAE"),
    (r"^adaln_single\.|^blocks\.\d+\.cross_attn\.kv_linear\.", "a PixArt model"),
    (r"^(encoder\.block|enc\.blk)\.", "a T5 text encoder"),
    (r"^text_model\.", "a CLIP text encoder"),
    (r"^(layers\.\d+\.self_attn|blk\.\d+)\.", "another language model"),
]
_GEMMA_2B = re.compile(r"gemma[-_ .]?2[-_ .]?2b", re.IGNORECASE)
_TUNED = re.compile(r"(?<![a-z])(it|instruct|elm)(?![a-z])|2bit|sana", re.IGNORECASE)


def unprefixed(name: str) -> str:
    return _PREFIXES.sub("", name)


def identify(checkpoint: Checkpoint) -> Component | None:
    if ranks(checkpoint) or _first_match(checkpoint, _LOOKALIKES):
        return None
    names = [unprefixed(name) for name in checkpoint.tensors]
    return next((component for component, sign in _SIGNS.items() if any(map(sign.match, names))), None)


def why_not(checkpoint: Checkpoint) -> str | None:
    """What a file that holds none of the parts is, and what to do, if it is of a kind that we know."""
    if lookalike := _first_match(checkpoint, _LOOKALIKES):
        return f"this is {lookalike[0]}, which is not supported; {lookalike[1]}"
    if ranks(checkpoint):
        return "this is a LoRA; it goes in the LoRA loader (--lora)"
    if stranger := _first_match(checkpoint, _STRANGERS):
        return f"this is {stranger[0]}, and no part of Sana; choose another file"
    return None


def _first_match(checkpoint: Checkpoint, table: list) -> list[str] | None:
    names = "\n".join(map(unprefixed, checkpoint.tensors))
    return next((words for sign, *words in table if re.search(sign, names, re.MULTILINE)), None)


def looks_like_base_gemma(checkpoint: Checkpoint) -> bool:
    """The base model has the tuned one's shapes, so only what it is called can give it away."""
    header = (checkpoint.metadata.get(f"general.{key}") for key in ("name", "basename", "finetune"))
    path = checkpoint.path.absolute()
    labels = [str(each) for each in (path.name, checkpoint.config.get("_name_or_path"), *header) if each]
    if not any(map(_GEMMA_2B.search, labels)):
        labels.append(path.parent.name)
    is_tuned = "tokenizer.chat_template" in checkpoint.metadata or any(map(_TUNED.search, labels))
    return any(map(_GEMMA_2B.search, labels)) and not is_tuned
