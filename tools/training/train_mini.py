"""Retrains the miniature on a CPU: `python -m tools.training.train_mini --work DIR`.

Needs Diffusers, and a C++ compiler for `torch.compile`. Each stage has its own seed and one thread, and leaves its
result in the work folder. Two stages run at a time, and a stage whose result is already there is skipped.
"""

import argparse
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import torch
from diffusers import SanaSprintPipeline, SCMScheduler
from transformers import GemmaTokenizer

from tools.training import models
from tools.training.autoencoder import broad_pictures, train_decoder, train_encoder, typical_pictures
from tools.training.denoiser import train_denoiser
from tools.training.text import PromptBank, train_text_encoder
from tools.training.tokenizer import train_tokenizer

MINI = Path(__file__).resolve().parents[2] / "sana_core" / "mini"
SEED = 0
STEPS = {"text_encoder": 1000, "denoiser": 10000, "decoder": 15000, "decoder_polish": 2000, "encoder": 3000}
LANES = (("text_encoder", "denoiser", "encoder"), ("decoder", "decoder_polish"))

Model = TypeVar("Model", bound=torch.nn.Module)


def restore(model: Model, work: Path, stage: str) -> Model:
    model.load_state_dict(torch.load(work / f"{stage}.pt", weights_only=True))
    return model


def run_stage(stage: str, work: Path) -> None:
    torch.set_num_threads(1)
    random.seed(SEED)
    torch.manual_seed(SEED)
    if stage == "text_encoder":
        tokenizer = train_tokenizer()
        tokenizer.save_pretrained(work / "tokenizer")
        model = models.text_encoder(len(tokenizer))
        train_text_encoder(model, tokenizer, STEPS[stage])
    elif stage == "denoiser":
        tokenizer = GemmaTokenizer.from_pretrained(work / "tokenizer")
        gemma = restore(models.text_encoder(len(tokenizer)), work, "text_encoder")
        model = models.denoiser()
        train_denoiser(model, PromptBank(gemma, tokenizer, batches=600), STEPS[stage])
    elif stage == "decoder":
        model = models.autoencoder().decoder
        train_decoder(model, broad_pictures, STEPS[stage], rate=0.008)
    elif stage == "decoder_polish":
        model = restore(models.autoencoder().decoder, work, "decoder")
        train_decoder(model, typical_pictures, STEPS[stage], rate=0.003)
    else:
        model = models.autoencoder().encoder
        train_encoder(model, STEPS[stage])
    torch.save({name: tensor.contiguous() for name, tensor in model.state_dict().items()}, work / f"{stage}.pt")


def run_lane(stages: tuple[str, ...], work: Path) -> None:
    for stage in stages:
        if not (work / f"{stage}.pt").exists():
            run_stage(stage, work)


def export(work: Path, output: Path) -> None:
    tokenizer = GemmaTokenizer.from_pretrained(work / "tokenizer")
    vae = models.autoencoder()
    restore(vae.encoder, work, "encoder")
    restore(vae.decoder, work, "decoder_polish")
    pipeline = SanaSprintPipeline(
        tokenizer=tokenizer,
        text_encoder=restore(models.text_encoder(len(tokenizer)), work, "text_encoder").half(),
        vae=vae.half(),
        transformer=restore(models.denoiser(), work, "denoiser").half(),
        scheduler=SCMScheduler(),
    )
    pipeline.save_pretrained(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="folder for each stage's result")
    parser.add_argument("--output", type=Path, default=MINI, help="the Diffusers folder to write")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(len(LANES), multiprocessing.get_context("spawn")) as pool:
        for lane in [pool.submit(run_lane, stages, arguments.work) for stages in LANES]:
            lane.result()
    export(arguments.work, arguments.output)


if __name__ == "__main__":
    main()
