"""One call of the denoiser, under any number of ControlNets, and through a CUDA graph where one pays."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..devices.hardware import upload
from ..devices.precision import at_least_float32
from ..errors import SanaError
from ..limits import check_latent
from ..models.sana import Conditioning, ControlNet, Denoiser, Transformer, first_block
from ..ops.wrapping import NO_WRAP, Overlap, Wrap
from ..runtime.runner import Runner
from .schedule import DEFAULT_GUIDANCE

GRAPH_TOKENS = 8192  # Beyond this the GPU is the bottleneck, and a graph would only hold memory.
TEXT_BUCKETS = (64, 320)  # A graph serves every prompt up to its bucket.


class Control(NamedTuple):
    net: Runner[ControlNet]
    hint: Tensor  # This is the control picture's latent in the sampler's scale. It repeats over a larger batch.
    strength: float
    sigma_range: tuple[float, float] = (1, 0)  # the first and the last at which it acts

    def acts_at(self, sigma: float) -> bool:
        return self.sigma_range[1] <= min(sigma, 1) <= self.sigma_range[0]


def build_conditioning(
    texts: Sequence[Tensor] | Tensor,
    guidance: float | Tensor,
    negatives: Sequence[Tensor] | Tensor = (),
    negative_scale: float | Sequence[float] | Tensor = 1,
) -> Conditioning:
    """Batch the unpadded (tokens, channels) of each picture's prompt and, if there are any, of its negative one."""
    padded = pad_sequence([*texts, *negatives], batch_first=True)
    lengths = upload(torch.tensor([len(text) for text in (*texts, *negatives)], dtype=torch.int32), padded.device)
    count = len(texts)
    guidances, scales = (
        torch.as_tensor(value, dtype=at_least_float32(padded.dtype)).expand(count)
        for value in (guidance, negative_scale)
    )
    negative = (padded[count:], lengths[count:], scales) if len(negatives) else ()
    return Conditioning(padded[:count], lengths[:count], guidances, *negative)


def denoise(
    denoiser: Runner[Denoiser],
    noisy: Tensor,
    sigma: Tensor,
    conditioning: Conditioning,
    controls: Sequence[Control] = (),
    wrap: Wrap = NO_WRAP,
) -> Tensor:
    """Return the clean latent that `noisy` points to. `sigma` is each picture's share of noise."""
    overlap = Overlap(noisy, wrap, denoiser.network.sizes.native_side)
    noisy = overlap.pad(_on_device(denoiser, noisy))
    sigma = _on_device(denoiser, sigma)
    residuals = [_residuals(control, denoiser, noisy, sigma, conditioning, overlap) for control in controls]
    residuals.sort(key=len, reverse=True)
    for shorter in residuals[1:]:
        residuals[0][: len(shorter)] += shorter
    velocity = _call(denoiser, Denoiser.__call__, noisy, sigma, conditioning, *residuals[:1])
    return overlap.fold(torch.addcmul(noisy, sigma.view(-1, 1, 1, 1), velocity, value=-1))


def shifted_noise(denoiser: Runner[Denoiser], noise: Tensor, conditioning: Conditioning, wrap: Wrap) -> Tensor:
    """Apply HyperNoise (Eyring et al., arXiv 2508.09968): a LoRA that moves the first noise to a better place."""
    noise = _on_device(denoiser, noise)
    as_trained = Conditioning(conditioning.text, conditioning.lengths, noise.new_full([len(noise)], DEFAULT_GUIDANCE))
    overlap = Overlap(noise, wrap, denoiser.network.sizes.native_side)
    sigma = noise.new_ones(len(noise))
    shift = _call(denoiser, Denoiser.__call__, overlap.pad(noise), sigma, as_trained, for_noise=True)
    return noise + overlap.fold(shift)


def working_bytes(denoiser: Denoiser, tokens: int) -> int:
    """Return the memory that a call needs beside the weights."""
    return tokens * (4 * denoiser.sizes.intermediate_size + 20 * denoiser.sizes.hidden_size) * denoiser.dtype.itemsize


def pictures_at_once(denoiser: Runner[Denoiser], tokens: int) -> int:
    """Return how many pictures to run together: as many as gain from it, and fit."""
    if (free := denoiser.free_bytes()) is None:
        return 1024 // tokens
    return min(GRAPH_TOKENS // max(tokens, 512), free // 4 // working_bytes(denoiser.network, tokens))


def check_inputs(network: Transformer, latent: Tensor, text: Tensor) -> None:
    check_latent(latent, network.sizes.latent_channels)
    if text.ndim != 3 or text.shape[2] != network.sizes.text_size:
        raise SanaError(
            f"this conditioning is from another model: it is {text.shape[-1]} wide and this denoiser takes"
            f" {network.sizes.text_size}; encode the prompt with the Gemma 2 that belongs to it"
        )


def check_control_net(net: Runner[ControlNet], denoiser: Runner[Denoiser]) -> str | None:
    """Refuse a ControlNet that does not fit, and return a notice for one that was not made for this denoiser."""
    given, needed = (runner.network.sizes for runner in (net, denoiser))
    if any(getattr(given, size) != getattr(needed, size) for size in ("hidden_size", "text_size", "latent_channels")):
        raise SanaError(
            f"{net.sources[0].path}: this ControlNet is {given.hidden_size} wide and the denoiser {needed.hidden_size};"
            " use the ControlNet for this size of Sana"
        )
    notice = "This ControlNet was trained for plain Sana, not for Sprint, so it may steer poorly."
    return notice if needed.is_sprint and not given.is_sprint else None


def _residuals(
    control: Control,
    denoiser: Runner[Denoiser],
    noisy: Tensor,
    sigma: Tensor,
    conditioning: Conditioning,
    overlap: Overlap,
) -> Tensor:
    """Return what to add after each of the denoiser's first blocks."""
    hints = overlap.pad(control.hint)[torch.arange(len(noisy), device=control.hint.device) % len(control.hint)]
    if control.net.network.follows_first_block:
        start = _call(denoiser, first_block, noisy, sigma, conditioning)
        added = _call(control.net, ControlNet.__call__, noisy, sigma, conditioning, hints, start)
    else:
        added = _call(control.net, ControlNet.__call__, noisy, sigma, conditioning, hints)
        added = torch.cat([torch.zeros_like(added[:1]), added])
    return control.strength * added.to(at_least_float32(added.dtype))


def _call(
    runner: Runner,
    function: Callable[..., Tensor],
    latent: Tensor,
    sigma: Tensor,
    conditioning: Conditioning,
    *more: Tensor,
    for_noise: bool = False,
) -> Tensor:
    """Run a function of the network and these inputs, with its LoRAs on."""
    fields = [_on_device(runner, tensor) for tensor in conditioning if tensor is not None]
    more = tuple(upload(tensor, latent.device) for tensor in more)
    count = len(fields)

    def on_tensors(latent: Tensor, sigma: Tensor, *rest: Tensor) -> Tensor:
        with runner.loras.applied(latent.device, for_noise):
            return function(runner.network, latent, sigma, Conditioning(*rest[:count]), *rest[count:])

    def compute() -> Tensor:
        tokens = conditioning.text.shape[1]
        bucket = next((size for size in TEXT_BUCKETS if size >= tokens), None)
        if not (bucket and latent[:, 0].numel() <= GRAPH_TOKENS and runner.graphs.usable_on(latent.device)):
            return on_tensors(latent, sigma, *fields, *more)
        padded = (F.pad(field, (0, 0, 0, bucket - tokens)) if field.ndim == 3 else field for field in fields)
        context = function, runner.loras.current, for_noise, count
        return runner.graphs.run(on_tensors, (latent, sigma, *padded, *more), context)

    return runner.run(compute)


def _on_device(runner: Runner, tensor: Tensor) -> Tensor:
    """Return an input on the network's device. Prompts and lengths keep their type, and the rest is computed wide."""
    tensor = upload(tensor.contiguous(), runner.device)
    is_widened = tensor.is_floating_point() and tensor.ndim != 3
    return tensor.to(at_least_float32(runner.network.dtype)) if is_widened else tensor
