"""The three networks at miniature size, untrained."""

import torch
from diffusers import AutoencoderDC, SanaTransformer2DModel
from transformers import Gemma2Config, Gemma2Model

from tools.training.latent import CHANNELS, SCALING_FACTOR

TEXT_WIDTH = 64


def autoencoder() -> AutoencoderDC:
    blocks = ("ResBlock",) * 3 + ("EfficientViTBlock",) * 3
    widths = (16, 16, 32, 32, 64, 128)
    scales = ((), (), (), (5,), (5,), (5,))
    model = AutoencoderDC(
        latent_channels=CHANNELS,
        encoder_block_types=blocks,
        decoder_block_types=blocks,
        encoder_block_out_channels=widths,
        decoder_block_out_channels=widths,
        encoder_layers_per_block=(1, 1, 1, 1, 1, 1),
        decoder_layers_per_block=(1, 1, 2, 1, 2, 2),
        encoder_qkv_multiscales=scales,
        decoder_qkv_multiscales=scales,
        downsample_block_type="Conv",
        upsample_block_type="interpolate",
        scaling_factor=SCALING_FACTOR,
    )
    # Every branch ends in a norm, so its gain sets how much it disturbs the shortcut at the start.
    for name, parameter in model.named_parameters():
        if "_blocks" in name and name.endswith(("norm.weight", "norm_out.weight")):
            quiet = name.startswith("encoder") or ".attn." in name
            torch.nn.init.constant_(parameter, 0.02 if quiet else 0.7)
    return model


def text_encoder(vocabulary: int) -> Gemma2Model:
    config = Gemma2Config(
        vocab_size=vocabulary,
        hidden_size=TEXT_WIDTH,
        intermediate_size=256,
        num_hidden_layers=3,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=256,
        query_pre_attn_scalar=256,
        attn_logit_softcapping=50.0,
        initializer_range=0.08,
    )
    config._attn_implementation = "eager"  # the others drop the soft cap
    return Gemma2Model(config)


def denoiser() -> SanaTransformer2DModel:
    width = 128
    model = SanaTransformer2DModel(
        in_channels=CHANNELS,
        out_channels=CHANNELS,
        num_attention_heads=width // 32,
        attention_head_dim=32,
        num_layers=6,  # position comes only from the convolutions' padding, one token further in each block
        num_cross_attention_heads=16,
        cross_attention_head_dim=width // 16,
        cross_attention_dim=width,
        caption_channels=TEXT_WIDTH,
        mlp_ratio=2.5,
        sample_size=8,  # 256 px, which becomes the default size
        guidance_embeds=True,
        qk_norm="rms_norm_across_heads",
    )
    # The output must cancel the input's noise. Start as that identity, with a bias that keeps the last norm linear.
    frame = torch.linalg.qr(torch.randn(width, CHANNELS + 1)).Q
    with torch.no_grad():
        model.patch_embed.proj.weight.copy_(frame[:, :CHANNELS, None, None])
        model.patch_embed.proj.bias.copy_(frame[:, CHANNELS] * width**0.5)
        model.proj_out.weight.copy_(frame[:, :CHANNELS].T * 1.1)
    return model
