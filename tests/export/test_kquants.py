import gguf
import pytest
import torch
from hypothesis import given, strategies

from sana_core.export import kquants
from support.compare import relative_error

LEVELS = {"Q4_K": 16, "Q5_K": 32, "Q6_K": 64}


def round_trip(rows, quant):
    """Read back by gguf-py, which shares no code with our encoders."""
    return torch.from_numpy(gguf.dequantize(kquants.encode(rows, quant).numpy(), gguf.GGMLQuantizationType[quant]))


@pytest.mark.parametrize("quant", LEVELS)
@given(
    seed=strategies.integers(0, 2**32),
    scale=strategies.sampled_from([1e-4, 1e-2, 1, 100]),
    offset=strategies.sampled_from([0, -5, 5]),
    tail=strategies.sampled_from([1, 3]),
)
def test_no_weight_strays_far_from_its_grid(quant, seed, scale, offset, tail):
    rows = (torch.randn(3, 512, generator=torch.Generator().manual_seed(seed)) ** tail + offset) * scale
    step = 2 * rows.view(-1, 256).abs().amax(1, keepdim=True) / (LEVELS[quant] - 1)
    error = (round_trip(rows, quant) - rows).view(-1, 256)
    assert (error.abs() <= 1.5 * step).all()
    assert (error.square().mean(1, keepdim=True).sqrt() <= 0.35 * step).all()  # plain rounding gives 0.29


@pytest.mark.parametrize("quant", LEVELS)
def test_zeros_stay_zero_beside_any_weights(quant):
    rows = torch.randn(600, 512, generator=torch.Generator().manual_seed(0)) - 1
    rows[0], rows[:, 384:] = 0, 0
    result = round_trip(rows, quant)
    assert not result[0].any() and not result[:, 384:].any()
    assert relative_error(result, rows) < 1.5 / LEVELS[quant]


@pytest.mark.parametrize("quant", LEVELS)
@pytest.mark.parametrize("value", [-65504, -0.5, 1e-30, 0.5, 65504])
def test_a_constant_row(quant, value):
    rows = torch.full((1, 256), float(value))
    torch.testing.assert_close(round_trip(rows, quant), rows, rtol=0.01, atol=1e-4)
