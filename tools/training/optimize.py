"""The training loop: Muon for the matrices, Adam for the rest. Muon needs far fewer steps, which two cores require."""

import time
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn


def orthogonalize(matrices: Tensor) -> Tensor:
    """Pushes the singular values of a stack of matrices towards 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()


class Muon:
    """Unlike PyTorch's, this takes convolution kernels, and handles all matrices of one shape in a single call."""

    def __init__(self, matrices: list[nn.Parameter]) -> None:
        self.groups: dict[tuple[int, int], list[nn.Parameter]] = defaultdict(list)
        for matrix in matrices:
            self.groups[len(matrix), matrix[0].numel()].append(matrix)
        self.momenta = {shape: torch.zeros(len(group), *shape) for shape, group in self.groups.items()}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for shape, group in self.groups.items():
            gradients = torch.stack([(p * 0 if p.grad is None else p.grad).reshape(shape) for p in group])
            momentum = self.momenta[shape].lerp_(gradients, 0.1)
            updates = orthogonalize(gradients.lerp_(momentum, 0.9))
            for matrix, update in zip(group, updates, strict=True):
                matrix.sub_(update.reshape(matrix.shape), alpha=rate * max(1, shape[0] / shape[1]) ** 0.5)


def is_matrix(name: str, parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= 16 and "embed_tokens" not in name


def fit(label: str, model: nn.Module, loss_at: Callable[[float], Tensor], steps: int, rate: float) -> None:
    """Minimizes `loss_at(progress)`, where progress runs from 0 to 1."""
    muon = Muon([p for name, p in model.named_parameters() if is_matrix(name, p)])
    adam = torch.optim.Adam(
        [p for name, p in model.named_parameters() if not is_matrix(name, p)], betas=(0.9, 0.98), fused=True
    )
    started, losses = time.monotonic(), []
    for step in range(steps):
        progress = step / steps
        current = rate * min((step + 1) / 30, 1, (1 - progress) / 0.8)
        loss = loss_at(progress)
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True, foreach=True)
        adam.param_groups[0]["lr"] = 0.4 * current
        adam.step()
        muon.step(current)
        losses.append(loss.item())
        if len(losses) == 100 or step == steps - 1:
            mean = sum(losses) / len(losses)
            print(f"{label} {step + 1}/{steps}  loss {mean:.5f}  {time.monotonic() - started:.0f} s", flush=True)
            losses.clear()
