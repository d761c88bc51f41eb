"""The names that NVIDIA's and MIT's own code give to the denoiser's and DC-AE's modules."""

import re

# A module that stands for several of ours holds them one below the other.
_OUTSIDE_BLOCKS = {
    "x_embedder.proj": "patch_embed.proj",
    "t_embedder.mlp.0": "time_embed.timestep_embedder.linear_1",
    "t_embedder.mlp.2": "time_embed.timestep_embedder.linear_2",
    "cfg_embedder.mlp.0": "time_embed.guidance_embedder.linear_1",
    "cfg_embedder.mlp.2": "time_embed.guidance_embedder.linear_2",
    "t_block.1": "time_embed.linear",
    "y_embedder.y_proj.fc1": "caption_projection.linear_1",
    "y_embedder.y_proj.fc2": "caption_projection.linear_2",
    "attention_y_norm": "caption_norm",
    "final_layer.linear": "proj_out",
    "final_layer.scale_shift_table": "scale_shift_table",
}
_IN_BLOCK = {
    "scale_shift_table": "scale_shift_table",
    "attn.qkv": "attn1.to_q attn1.to_k attn1.to_v",
    "attn.q_norm": "attn1.norm_q",
    "attn.k_norm": "attn1.norm_k",
    "attn.proj": "attn1.to_out.0",
    "cross_attn.q_linear": "attn2.to_q",
    "cross_attn.kv_linear": "attn2.to_k attn2.to_v",
    "cross_attn.q_norm": "attn2.norm_q",
    "cross_attn.k_norm": "attn2.norm_k",
    "cross_attn.proj": "attn2.to_out.0",
    "mlp.inverted_conv.conv": "ff.conv_inverted",
    "mlp.depth_conv.conv": "ff.conv_depth",
    "mlp.point_conv.conv": "ff.conv_point",
}
_ONLY_FOR_TRAINING = ("pos_embed", "y_embedder.y_embedding", "logvar_linear.weight", "logvar_linear.bias")

# Each rule works on what the rules before it leave.
_DCAE_RULES = [
    (r"\.(main|op_list)\b|\.conv$", ""),  # These only wrap other modules.
    (r"^decoder\.stages", "decoder.up_blocks"),
    (r"^encoder\.stages", "encoder.down_blocks"),
    (r"project_in", "conv_in"),
    (r"^encoder\.project_out\.0$", "encoder.conv_out"),
    (r"^decoder\.project_out\.0$", "decoder.norm_out"),
    (r"^decoder\.project_out\.2", "decoder.conv_out"),
    (r"(_blocks\.\d+\.\d+)$", r"\1.conv"),
    (r"conv2\.norm$", "norm"),
    (r"context_module\.aggreg\.0\.0$", "attn.to_qkv_multiscale.0.proj_in"),
    (r"context_module\.aggreg\.0\.1$", "attn.to_qkv_multiscale.0.proj_out"),
    (r"context_module\.proj\.norm$", "attn.norm_out"),
    (r"context_module\.proj$", "attn.to_out"),
    (r"local_module\.point_conv\.norm$", "conv_out.norm"),
    (r"local_module\.(inverted|depth|point)_conv$", r"conv_out.conv_\1"),
]


def denoiser_modules(blocks: int) -> dict[str, list[str]]:
    """Return our modules, under the original name of the module that holds them."""
    return {theirs: [ours] for theirs, ours in _OUTSIDE_BLOCKS.items()} | {
        f"blocks.{number}.{theirs}": [f"transformer_blocks.{number}.{name}" for name in ours.split()]
        for number in range(blocks)
        for theirs, ours in _IN_BLOCK.items()
    }


def denoiser_names(modules: dict[str, list[str]], name: str) -> list[str]:
    """Return our names for a tensor of NVIDIA's denoiser, given its `denoiser_modules`."""
    if name in _ONLY_FOR_TRAINING:
        return []
    module, _, leaf = name.rpartition(".")
    return modules.get(name) or [f"{ours}.{leaf}" for ours in modules.get(module, ())] or [name]


def control_net_names(name: str) -> list[str]:
    """Keep only the ControlNet of NVIDIA's file, and its embedders. Its copies become the blocks."""
    if name.startswith(("blocks.", "final_layer.")):
        return []
    name = re.sub(r"^controlnet\.(\d+)\.copied_block\.", r"blocks.\1.", name)
    name = re.sub(r"^controlnet\.(\d+)\.after_proj\.", r"controlnet_blocks.\1.", name)
    return [name.replace("controlnet.0.before_proj.", "input_block.")]


def dcae_names(name: str) -> list[str]:
    """Return our names for a tensor of MIT's DC-AE."""
    module, _, leaf = name.rpartition(".")
    for pattern, replacement in _DCAE_RULES:
        module = re.sub(pattern, replacement, module)
    if module.endswith("context_module.qkv"):
        return [module.replace("context_module.qkv", f"attn.to_{letter}.{leaf}") for letter in "qkv"]
    return [f"{module}.{leaf}" if module else name]
