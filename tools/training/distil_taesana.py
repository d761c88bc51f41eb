"""Distils the miniature's DC-AE into a TAESANA, on a CPU: `python -m tools.training.distil_taesana`."""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from diffusers import AutoencoderDC
from safetensors.torch import save_file
from torch import Tensor, nn

from tools.training.latent import SCALING_FACTOR
from tools.training.optimize import fit
from tools.training.shapes import clutter
from tools.training.taesana import HALVES, MINIATURE_WIDTHS
from tools.training.train_mini import MINI

SIDE = 96
EXAMPLES = 4096
BATCH = 8
STEPS = {"decoder": 6000, "encoder": 3000}


@torch.no_grad()
def examples(teacher: AutoencoderDC, half: str) -> tuple[Tensor, Tensor]:
    """What this half of the teacher takes and gives, in TAESANA's ranges."""
    inputs, targets = [], []
    for _ in range(EXAMPLES // 32):
        pictures = clutter(32, SIDE, layers=1 + int(torch.randint(2, ())))
        latents = teacher.encode(pictures).latent * SCALING_FACTOR
        if half == "encoder":
            inputs.append((pictures + 1) / 2)
            targets.append(latents)
        else:
            latents += 0.15 * torch.rand(32, 1, 1, 1) * torch.randn_like(latents)  # as the denoiser's are a little off
            inputs.append(latents)
            targets.append((teacher.decode(latents / SCALING_FACTOR).sample + 1) / 2)
    return torch.cat(inputs), torch.cat(targets)


def distil(teacher: AutoencoderDC, half: str) -> nn.Module:
    torch.manual_seed(0)
    inputs, targets = examples(teacher, half)
    student = HALVES[half](MINIATURE_WIDTHS[half])
    student.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss_at(progress: float) -> Tensor:
        chosen = torch.randint(EXAMPLES, (BATCH,))
        given = student(inputs[chosen].contiguous(memory_format=torch.channels_last))
        return F.smooth_l1_loss(given, targets[chosen], beta=0.05)

    fit(half, student, loss_at, STEPS[half], rate=0.006)
    return student


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=MINI, help="the Diffusers folder to write taesana/ in")
    parser.add_argument("--half", choices=HALVES, action="append", help="default: both")
    arguments = parser.parse_args()
    teacher = AutoencoderDC.from_pretrained(arguments.model / "vae").float()
    (arguments.model / "taesana").mkdir(exist_ok=True)
    for half in arguments.half or HALVES:
        tensors = {name: tensor.half().contiguous() for name, tensor in distil(teacher, half).state_dict().items()}
        save_file(tensors, arguments.model / "taesana" / f"taesana_{half}.safetensors")


if __name__ == "__main__":
    main()
