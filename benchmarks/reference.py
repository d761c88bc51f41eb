"""Diffusers' own pipeline, as the peer to measure against."""

from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers


def load_reference(
    folder: Path, dtype: torch.dtype, device: str = "cpu", *, denoiser: Path | None = None, exact: bool = True
) -> Any:
    """With `exact`, Gemma uses eager attention, the only kind that applies its soft cap. Without, it is as shipped."""
    transformers.logging.disable_progress_bar()
    diffusers.utils.logging.disable_progress_bar()
    attention = {"attn_implementation": "eager"} if exact else {}
    pipeline = diffusers.SanaSprintPipeline(
        tokenizer=transformers.AutoTokenizer.from_pretrained(folder / "tokenizer"),
        text_encoder=transformers.Gemma2Model.from_pretrained(folder / "text_encoder", dtype=dtype, **attention),
        vae=diffusers.AutoencoderDC.from_pretrained(folder / "vae", torch_dtype=dtype),
        transformer=diffusers.SanaTransformer2DModel.from_pretrained(
            denoiser or folder / "transformer", torch_dtype=dtype
        ),
        scheduler=diffusers.SCMScheduler.from_pretrained(folder / "scheduler"),
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(device)


def draw(pipeline: Any, prompt: Any, *, seed: int = 0, steps: int = 2, **settings: Any) -> Any:
    return pipeline(
        prompt,
        num_inference_steps=steps,
        intermediate_timesteps=1.3 if steps == 2 else None,
        generator=torch.Generator().manual_seed(seed),
        use_resolution_binning=False,
        **settings,
    ).images


def compiled(pipeline: Any, mode: str) -> Any:
    """Put its three networks under `torch.compile`."""
    for module in (pipeline.text_encoder, pipeline.transformer, pipeline.vae.decoder):
        module.forward = torch.compile(module.forward, mode=mode)
    encode_prompt = pipeline.encode_prompt
    # A graph's output is overwritten by the next graph, so the conditioning has to be copied.
    pipeline.encode_prompt = lambda *args, **kwargs: [each.clone() for each in encode_prompt(*args, **kwargs)]
    pipeline.text_encoder.config.use_cache = False
    return pipeline
