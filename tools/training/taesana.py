"""TAESANA's design in PyTorch's own layers, which owe nothing to the core's."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from tools.training.latent import CHANNELS

PUBLISHED_WIDTHS = {"decoder": (256, 128, 64, 64, 64, 64), "encoder": (32, 64, 64, 64, 64)}
MINIATURE_WIDTHS = {"decoder": (32, 32, 24, 16, 16, 8), "encoder": (8, 16, 16, 24, 32)}


def convolution(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=bias)


class SoftLimit(nn.Module):
    def forward(self, latent: Tensor) -> Tensor:
        return 3 * (latent / 3).tanh()


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Sequential(convolution(width, width))
        for _ in range(2):
            self.conv.append(nn.ReLU()).append(convolution(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.conv(x)).relu()


def decoder(widths: Sequence[int]) -> nn.Sequential:
    layers = [SoftLimit(), convolution(CHANNELS, widths[0]), nn.ReLU()]
    for width, next_width in pairwise(widths):
        layers += [Residual(width) for _ in range(3)]
        layers += [nn.UpsamplingNearest2d(scale_factor=2), convolution(width, next_width, bias=False)]
    return nn.Sequential(*layers, Residual(widths[-1]), convolution(widths[-1], 3))


def encoder(widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((3, *widths[:2])):
        layers += [convolution(inputs, outputs, stride=2), nn.ReLU()]
    layers.append(Residual(widths[1]))
    for last_width, width in pairwise(widths[1:]):
        layers += [convolution(last_width, width, stride=2, bias=False), *(Residual(width) for _ in range(3))]
    return nn.Sequential(*layers, convolution(widths[-1], CHANNELS))


HALVES = {"decoder": decoder, "encoder": encoder}
