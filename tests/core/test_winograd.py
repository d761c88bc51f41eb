import pytest
import torch
from hypothesis import given, strategies

from sana_core.ops import Operations, convolution, winograd
from support.compare import relative_error
from support.kernel_cases import Maker, res_weights

sides = strategies.integers(1, 23)


@given(sides, sides, strategies.sampled_from([2, 3]), strategies.integers(1, 2), strategies.integers(1, 9))
def test_it_is_the_convolution(height, width, kernel, batch, tiles_at_once):
    generator = torch.Generator().manual_seed(0)
    x, weight = (
        torch.randn(shape, generator=generator) for shape in ((batch, height, width, 5), (7, 5, kernel, kernel))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_TILES_AT_ONCE", tiles_at_once)
        assert relative_error(winograd.conv(x, weight), convolution.conv(x.double(), weight)) < 1e-5


@given(sides, sides, strategies.integers(1, 9))
def test_a_res_block_overwrites_no_row_that_it_still_needs(height, width, tiles_at_once):
    makers = Maker(torch.float32, "cpu"), Maker(torch.float64, "cpu")
    ours, exact = ((new(1, height, width, 8), res_weights(new, 8)) for new in makers)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_TILES_AT_ONCE", tiles_at_once)
        assert relative_error(convolution.res_block_in_bands(*ours), Operations().res_block(*exact)) < 1e-5


def test_a_large_convolution_takes_it(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (torch.randn(shape, generator=generator) for shape in ((1, 65, 70, 64), (64, 64, 3, 3), (64,)))
    expected = convolution.conv(x.double(), weight, bias)
    monkeypatch.setattr(torch.nn.functional, "conv2d", None)
    assert relative_error(convolution.conv(x, weight, bias), expected) < 5e-6
