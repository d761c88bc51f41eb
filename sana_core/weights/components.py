"""The three parts of a model, and where each one goes."""

from enum import Enum


class Component(Enum):
    DENOISER = ("Sana denoiser", "transformer", "diffusion_models", "denoiser loader", "--diffusion-model")
    GEMMA = ("Gemma 2 text encoder", "text_encoder", "text_encoders", "Gemma loader", "--llm")
    VAE = ("DC-AE", "vae", "vae", "VAE loader", "--vae")

    def __init__(self, label: str, diffusers_folder: str, comfy_folder: str, loader: str, flag: str) -> None:
        self.label = label
        self.diffusers_folder = diffusers_folder
        self.comfy_folder = comfy_folder
        self.loader = loader
        self.flag = flag
