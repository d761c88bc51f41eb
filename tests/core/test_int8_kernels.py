"""A GPU's int8 kernels: on the GPU if there is one, otherwise in Triton's interpreter."""

import pytest
import torch

from sana_core.devices.threads import on_this_thread
from sana_core.ops import dispatch, int8
from sana_core.ops.convolution import conv
from sana_core.weights.int8 import GROUP, PackedInt8Weight
from support.compare import relative_error
from support.kernel_cases import DEVICE, Maker, plain_form, res_weights

pytest.importorskip("triton", reason="needs Triton")
from sana_core.ops import kernels

DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float16
NOISE = 0.02  # Rounding both operands to eight bits gives about 0.012.


@pytest.fixture(autouse=True)
def plain_forms(monkeypatch):
    monkeypatch.setattr(dispatch.fast_paths, "kernels", False)


def both(arguments):
    """Return the same arguments for a kernel, and in float64."""
    return arguments(Maker(DTYPE, DEVICE)), arguments(Maker(torch.float64, "cpu"))


def with_outlier(x):
    x[..., 3] *= 30
    return x


@pytest.mark.parametrize("shape", [(1, 32), (37, 96), (70, 320)])
def test_packed_rows_are_those_of_the_plain_form(shape):
    rows = with_outlier(Maker(torch.float32, DEVICE)(*shape))
    ours, plain = kernels.pack_rows(rows), int8.pack_rows(rows)
    assert (ours[:, :-GROUP].int() - plain[:, :-GROUP]).abs().float().mean() < 1e-3
    assert relative_error(PackedInt8Weight(ours, shape).dense(), rows) < NOISE / 2


@pytest.mark.parametrize(("tokens", "inputs", "outputs"), [(1, 32, 8), (21, 160, 100), (150, 128, 136)])
def test_a_matmul_is_the_exact_product_of_its_rounded_operands(tokens, inputs, outputs):
    new = Maker(DTYPE, DEVICE)
    x, weight, bias = with_outlier(new(tokens, 2 * inputs))[:, :inputs], new(outputs, inputs), new(outputs)
    packed = int8.pack_rows(weight)
    result = kernels.packed_linear(x[None], packed, bias)[0]
    rounded = PackedInt8Weight(kernels.pack_rows(x), x.shape).dense()
    assert relative_error(result, plain_form("packed_linear")(rounded, packed, bias.float())) < torch.finfo(DTYPE).eps
    assert relative_error(result, x.double() @ weight.double().T + bias) < NOISE


@pytest.mark.parametrize("shape", [(1, 1, 32), (40, 31, 96), (3, 5, 160)])
def test_ranges_are_those_of_the_plain_form(shape):
    x = Maker(DTYPE, DEVICE)(*shape)
    torch.testing.assert_close(tuple(kernels.channel_ranges(x)), int8.channel_ranges(x), rtol=0, atol=0)


@pytest.mark.parametrize(("shape", "outputs", "stride"), [((2, 19, 15, 32), 40, 1), ((1, 7, 10, 64), 288, 2)])
def test_a_convolution_with_a_wide_and_a_lopsided_channel(shape, outputs, stride):
    def arguments(new):
        x = with_outlier(new(*shape))
        x[..., 5] += 9
        weight = new(outputs, shape[-1], 3, 3)
        weight[:, 3] /= 30  # So the other channels still count.
        return x, weight, new(outputs), stride

    ours, exact = both(arguments)
    assert relative_error(kernels.rounded_conv(*ours), conv(*exact)) < NOISE


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("res_block", lambda new: (new(2, 5, 9, 96), res_weights(new, 96))),
        ("res_block", lambda new: (new(1, 3, 4, 288), res_weights(new, 288))),
        ("doubling_conv", lambda new: (new(2, 17, 16, 64), new(4 * 48, 64, 2, 2), new(4 * 48))),
    ],
)
def test_the_steps_after_a_convolution(name, arguments):
    ours, exact = both(arguments)
    with on_this_thread(dispatch.in_int8, True):
        result = getattr(kernels, name)(*ours)
    assert 0.004 < relative_error(result, plain_form(name)(*exact)) < NOISE


@pytest.mark.parametrize(("inputs", "outputs"), [(320, 160), (32, 32)])
def test_the_shortcut_is_that_of_the_plain_form(inputs, outputs):
    new = Maker(DTYPE, DEVICE)
    result, x = new(2, 6, 38, outputs), new(2, 3, 19, inputs)
    assert torch.equal(kernels.add_shortcut(result.clone(), x), int8.add_shortcut(result, x))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_zeros_stay_zeros_and_an_overflow_is_not_hidden(bad, monkeypatch):
    monkeypatch.setattr(int8, "channel_ranges", kernels.channel_ranges)
    new = Maker(DTYPE, DEVICE)
    x, matrix, filters = new(1, 3, 3, 32) * 0, int8.pack_rows(new(32, 32)), new(32, 32, 3, 3)

    def results():
        return kernels.packed_linear(x, matrix, None), kernels.rounded_conv(x, filters, None, 1)

    assert all(result.float().abs().max() < 1e-20 for result in results())
    x[0, 1, 1, 7] = bad
    assert not any(result.isfinite().all() for result in results())
