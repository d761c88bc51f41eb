"""The core's sampling for ComfyUI. A job with patches, areas or hooks reaches the model through ComfyUI's own loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import comfy.model_management
import comfy.sample
import comfy.samplers
import latent_preview
import torch
from torch import Tensor

from ...sana_core.devices.hardware import upload
from ...sana_core.errors import SanaError
from ...sana_core.limits import CELL, check_guidance, check_negative_scale
from ...sana_core.models.autoencoder import LATENT_SCALE
from ...sana_core.ops.wrapping import WRAPS
from ...sana_core.pictures import masks
from ...sana_core.records.fingerprints import with_loaded_loras
from ...sana_core.runtime.runner import Runner
from ...sana_core.sampling import denoising, engine, samplers
from ...sana_core.sampling.noise import Noise, Seed
from .. import provenance
from ..checks import check_drawn_size, check_negative, check_positive, check_start, has_words
from .control import SanaControl, chain_of
from .foreign import is_wrapped
from .lora import LORAS, loras_of
from .model import NEGATIVE, NEGATIVE_SCALE, SanaModel
from .seamless import KEY as SEAMLESS
from .seamless import as_seamless, with_seamless

Conds = list[Any]  # a CONDITIONING: pairs of a text and its extras
_PLAIN_EXTRAS = {"pooled_output", "guidance", "control", "control_apply_to_uncond"}
_MODEL_CHANGES = ("object_patches", "callbacks", "injections", "additional_models", "hook_patches")


def sample(
    model: Any,
    positive: Conds,
    latent: dict[str, Any],
    sigmas: Sequence[float],
    seeds: Sequence[Seed],
    *,
    guidance: float,
    negative: Conds | None,
    negative_scale: float,
    seamless: str,
    source: Conds | None = None,
    edit_scale: float | None = None,
    checks_size: bool = True,
    **recorded: Any,
) -> dict[str, Any]:
    """Run a node's job, which a `source` makes an edit. Return its LATENT, whose records hold `recorded` too."""
    guidance = check_guidance(guidance)
    negative_scale = check_negative_scale(negative_scale)
    check_is_sprint(model.model)
    model.check_lora_was_added()
    start = as_seamless(latent["samples"], "off").float()
    mask = None if latent.get("noise_mask") is None else masks.to_cells(latent["noise_mask"], start.shape[2:])
    check_start(start, mask, 0 if source else sigmas[0])  # An edit keeps its picture at any strength.
    if checks_size:
        check_drawn_size(start, model.runner.network.sizes.native_side)
    conds = [*positive, *(source or ())]
    is_plain = _is_plain_job(model, positive) and (not source or _is_plain_job(model, source))
    if source and not is_plain:
        raise SanaError("an edit takes two plain prompts, LoRAs and ControlNets, but no areas or patches; bypass those")
    for text, extras in conds:
        denoising.check_inputs(model.runner.network, start, text)
        if is_plain:  # ComfyUI's loop checks the others, once it has worked out their areas.
            check_positive({"cross_attn": text, **extras}, start.shape[2:])
    avoided = _avoided_text(model.runner, start, negative or []) if negative_scale > 1 else None
    # Apply ControlNet gives both of its prompts the same one.
    control = next((extras["control"] for _, extras in conds if "control" in extras), None) if is_plain else None
    if links := chain_of(control):
        links[-1].pre_run(model.model, model.model.model_sampling.percent_to_sigma)
    job = engine.Job(
        start=start * LATENT_SCALE,
        sigmas=sigmas,
        seeds=seeds,
        prompts=partial(_prompts, model.load_device, [positive[0][0], avoided, source[0][0] if source else None]),
        guidance=guidance,
        negative_scale=negative_scale,
        mask=mask,
        wrap=WRAPS[seamless],
        controls=[link.for_core(start.shape[2:], WRAPS[seamless]) for link in links],
        edit_scale=edit_scale,
    )
    steps = len(sigmas) - 1
    report = latent_preview.prepare_callback(model, steps)

    def on_step(pictures: range, step: int, clean: Tensor, noisy: Tensor, *_: Any) -> None:
        report(pictures.start * steps + (step + 1) * len(pictures) - 1, clean, noisy, len(seeds) * steps)

    control_nets = links[-1].get_models() if links else ()
    model.make_ready(len(conds) * model.model.memory_required(start[:1].shape), *control_nets)
    model.runner.use_loras(loras_of(model))
    in_comfyuis_loop = None if is_plain else partial(_in_comfyuis_loop, model, positive, seamless)
    batches = engine.run(model.runner, job, on_step, in_comfyuis_loop)
    samples = torch.cat([latents.to(comfy.model_management.intermediate_device()) for _, latents in batches])

    record = provenance.prompts_record(
        positive, source_prompt=source, negative_prompt=None if avoided is None else negative
    )
    record = record.with_settings(
        **{"width": start.shape[3] * CELL, "height": start.shape[2] * CELL} | recorded,
        guidance=guidance,
        negative_scale=None if avoided is None else negative_scale,
        edit_scale=edit_scale,
        seamless=None if seamless == "off" else seamless,
    )
    # A record that asks for its pictures, as an edit's does, cannot draw a wrong one without them.
    has_unknown_input = "image" not in record and (mask is not None or ("strength" in record and not source))
    record = record.incomplete_if(has_unknown_input or bool(links) or not is_plain)
    record = with_loaded_loras(record, (lora for lora in loras_of(model) if lora.strength))
    record = provenance.with_network(record, model, "diffusion_model")
    samples = provenance.with_records(model.model.process_latent_out(samples), list(map(record.with_seed, seeds)))
    return with_seamless(latent | {"samples": samples}, seamless)


def _prompts(device: torch.device, texts: Sequence[Tensor | None], pictures: range) -> engine.Prompts:
    return engine.Prompts(
        *(() if text is None else upload(engine.rows(text, pictures), device).unbind() for text in texts)
    )


def _avoided_text(denoiser: Runner, start: Tensor, negative: Conds) -> Tensor | None:
    """Return the negative prompt, if it has words. Combined prompts are all avoided at once."""
    if not (texts := [text for text, extras in negative if has_words(text, extras)]):
        return None
    for text, extras in negative:
        check_negative({"cross_attn": text, **extras})
    for text in texts:
        denoising.check_inputs(denoiser.network, start, text)
    return torch.cat([engine.rows(text, range(max(map(len, texts)))) for text in texts], 1)


def check_is_sprint(model: Any) -> None:
    if not isinstance(model, SanaModel):
        raise SanaError("this MODEL is not Sana Sprint; connect the Sana Sprint Denoiser Loader")
    if not model.diffusion_model.sizes.is_sprint:
        raise SanaError("this MODEL is plain Sana, not Sprint; use KSampler with euler, simple, 20 steps and cfg 4.5")


def _is_plain_job(model: Any, conds: Conds) -> bool:
    """Return whether ComfyUI's loop would only call the networks. Whatever we do not know counts against."""
    options = model.model_options
    is_one_plain_prompt = len(conds) == 1 and conds[0][1].keys() <= _PLAIN_EXTRAS
    has_plain_options = options.keys() == {"transformer_options"} and options["transformer_options"].keys() <= {LORAS}
    is_patched = is_wrapped(model) or any(getattr(model, name) for name in _MODEL_CHANGES)
    return is_one_plain_prompt and has_plain_options and not is_patched


def _in_comfyuis_loop(
    model: Any, positive: Conds, seamless: str, denoiser: Runner, job: engine.Job, batch: engine.Batch
) -> Tensor:
    prompts = job.prompts(batch.pictures)
    shared: dict[str, Any] = {"guidance": job.guidance, SEAMLESS: seamless}
    if prompts.negative:
        shared |= {NEGATIVE: torch.stack(list(prompts.negative)), NEGATIVE_SCALE: job.negative_scale}
    conds = [
        [engine.rows(text, batch.pictures), _extras_for(batch.pictures, extras) | shared] for text, extras in positive
    ]
    return LATENT_SCALE * comfy.sample.sample_custom(
        model,
        noise=engine.first_noise(denoiser, job, batch, prompts).cpu(),
        cfg=1.0,
        sampler=scm_sampler(batch.noise),
        sigmas=torch.tensor(job.sigmas),
        positive=conds,
        negative=[],
        latent_image=batch.start.cpu() / LATENT_SCALE,
        noise_mask=batch.mask,
        callback=batch.on_step,
        seed=job.seeds[batch.pictures.start].value,
    )


def _extras_for(pictures: range, extras: dict[str, Any]) -> dict[str, Any]:
    """Return a batch's part of the masks and control pictures, which can come one for each picture."""
    if isinstance(extras.get("mask"), Tensor) and extras["mask"].ndim > 2:
        extras = extras | {"mask": engine.rows(extras["mask"], pictures)}
    if isinstance(extras.get("control"), SanaControl):
        extras = extras | {"control": extras["control"].for_batch(pictures)}
    return extras


def scm_sampler(noise: Noise | None = None) -> Any:
    """Return a SAMPLER. `noise` continues the generators that made the first noise, where those are ours."""
    return comfy.samplers.KSAMPLER(sample_sana_sprint, {"noise": noise})


def sample_sana_sprint(
    model: Any, x: Tensor, sigmas: Tensor, extra_args: dict[str, Any], callback: Callable[..., None],
    noise: Noise | None, **_: Any,
) -> Tensor:  # fmt: skip
    check_is_sprint(model.inner_model.inner_model)
    noise = noise or Noise.following(model.noise, extra_args.get("seed") or 0)
    mask = extra_args.get("denoise_mask")
    # The core applies the mask. ComfyUI would also blend in the first noise again, which weakens it under a soft mask.
    unmasked = extra_args | {"denoise_mask": None}
    mask_function = extra_args["model_options"].get("denoise_mask_function")  # Differential Diffusion sets it.

    def denoise(noisy: Tensor, step: int) -> Tensor:
        return model(noisy, sigmas[step].expand(len(noisy)), **unmasked)

    def mask_at(step: int) -> Tensor | None:
        if mask_function is None or mask is None:
            return mask
        return mask_function(
            sigmas[step].expand(len(x)), mask, extra_options={"model": model.inner_model, "sigmas": sigmas}
        )

    def on_step(step: int, clean: Tensor, noisy: Tensor) -> None:
        callback({"x": noisy, "i": step, "sigma": sigmas[step], "sigma_hat": sigmas[step], "denoised": clean})

    return samplers.scm(samplers.masked(denoise, model.latent_image, mask_at, on_step), x, sigmas.tolist(), noise)
