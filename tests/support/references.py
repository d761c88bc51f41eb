"""Editing and HyperNoise, written plainly on Diffusers' modules."""

import math

import torch

from sana_core.text.instruction import INSTRUCTION

LATENT_SCALE = 0.41407


def sigma_at(angle):
    return math.sin(angle) / (math.sin(angle) + math.cos(angle))


@torch.no_grad()
def velocity(reference, latent, sigma, prompt, guidance=4.5, instruction=INSTRUCTION):
    text, mask = reference.encode_prompt(prompt, complex_human_instruction=[instruction] if instruction else None)
    return reference.transformer(latent, text, torch.tensor([sigma]), torch.tensor([guidance / 10]), mask).sample


@torch.no_grad()
def encoded(reference, pixels):
    return reference.vae.encode(pixels.permute(0, 3, 1, 2) * 2 - 1).latent * LATENT_SCALE


@torch.no_grad()
def decoded(reference, latent):
    return (reference.vae.decode(latent / LATENT_SCALE).sample.permute(0, 2, 3, 1) / 2 + 0.5).clamp(0, 1)


def edited(reference, x, source, target, seed, scale, angles):
    def clean(latent, sigma, prompt):
        return latent - sigma * velocity(reference, latent, sigma, prompt)

    y, generator = x, torch.Generator().manual_seed(seed)
    for sigma in map(sigma_at, angles):
        noise = torch.randn(x.shape, generator=generator)
        z, u = (1 - sigma) * x + sigma * noise, (1 - sigma) * y + sigma * noise
        kept = clean(u, sigma, source)
        y = x + kept - clean(z, sigma, source) + scale * (clean(u, sigma, target) - kept)
    return y


def decibels(pixels, expected):
    return float(-10 * (pixels.double() - expected).square().mean().log10())
