"""Trains Gemma to carry a prompt's colours and shape in its rows, and encodes prompts for the denoiser."""

import random

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import Gemma2Model, GemmaTokenizer

from tools.training.judge import COLOURS, SHAPES
from tools.training.models import TEXT_WIDTH
from tools.training.optimize import fit
from tools.training.prompts import Prompt, random_prompt
from tools.training.tokenizer import INSTRUCTION


def encode(gemma: Gemma2Model, tokenizer: GemmaTokenizer, prompts: list[Prompt], instruction: str) -> list[Tensor]:
    """The unmasked rows that the pipeline keeps for each prompt: BOS, then those from the instruction's last token on.

    The prompts follow one copy of the instruction in a single sequence, masked from each other.
    """
    shared = max(len(tokenizer.encode(instruction)) - 1, 1)
    encoded = tokenizer([instruction + prompt.text for prompt in prompts]).input_ids
    parts = [encoded[0][:shared], *(ids[shared:] for ids in encoded)]
    lengths = [len(part) for part in parts]
    owner = torch.arange(len(parts)).repeat_interleave(torch.tensor(lengths))
    positions = torch.cat([torch.arange(shared), *(shared + torch.arange(length) for length in lengths[1:])])
    visible = ((owner[:, None] == owner) | (owner == 0)).tril()
    rows = gemma(
        torch.tensor([[token for part in parts for token in part]]),
        attention_mask=torch.where(visible, 0.0, -1e9)[None, None],
        position_ids=positions[None],
        use_cache=False,
    ).last_hidden_state[0]
    return [torch.cat([rows[:1], own]) for own in rows.split(lengths)[1:]]


def random_rows(gemma: Gemma2Model, tokenizer: GemmaTokenizer, count: int) -> tuple[list[Tensor], Tensor]:
    """Rows for random prompts, mostly after the instruction, and their (background, colour, shape) indices."""
    prompts = [random_prompt() for _ in range(count)]
    rows = encode(gemma, tokenizer, prompts, INSTRUCTION if random.random() < 0.75 else "")
    return rows, torch.tensor([prompt[1:] for prompt in prompts])


def train_text_encoder(gemma: Gemma2Model, tokenizer: GemmaTokenizer, steps: int) -> None:
    """Every row guesses the answer, so a row is confident about whatever has been said up to it."""
    classes = [len(COLOURS), len(COLOURS), len(SHAPES)]
    probe = nn.Linear(TEXT_WIDTH, sum(classes))

    def loss_at(progress: float) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            rows, labels = random_rows(gemma, tokenizer, 24)
        labels = labels.repeat_interleave(torch.tensor([len(own) for own in rows]), dim=0)
        guesses = probe(torch.cat(rows).float()).split(classes, dim=1)
        losses = [F.cross_entropy(g, label, label_smoothing=0.05) for g, label in zip(guesses, labels.T, strict=True)]
        return torch.stack(losses).mean()

    fit("text encoder", nn.ModuleList([gemma, probe]), loss_at, steps, rate=0.01)


class PromptBank:
    """Many prompts, encoded once."""

    ROWS = 20

    @torch.no_grad()
    def __init__(self, gemma: Gemma2Model, tokenizer: GemmaTokenizer, batches: int) -> None:
        encoded = [random_rows(gemma, tokenizer, 24) for _ in range(batches)]
        rows = [own for batch, _ in encoded for own in batch]
        lengths = torch.tensor([len(own) for own in rows])
        fits = lengths <= self.ROWS
        self.rows = pad_sequence(rows, batch_first=True)[fits, : self.ROWS]
        self.mask = torch.arange(self.rows.shape[1]) < lengths[fits, None]
        self.labels = torch.cat([labels for _, labels in encoded])[fits]

    def sample(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        chosen = torch.randint(len(self.rows), (count,))
        return self.rows[chosen], self.mask[chosen], self.labels[chosen]
