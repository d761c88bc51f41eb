"""On a CPU, operations on large pictures run in slices."""

import pytest
import torch

from sana_core.devices import host_memory
from support.compare import relative_error
from support.kernel_cases import CASES, plain_form


@pytest.mark.parametrize("case", ["gated_depthwise", "multiscale", "attention_apply"])
def test_slices_give_the_whole(case, monkeypatch):
    monkeypatch.setattr(host_memory, "_CACHED_VALUES", 1000)
    result, expected = (plain_form(case)(*CASES[case](dtype, "cpu")) for dtype in (torch.float32, torch.float64))
    assert relative_error(result, expected) < 1e-6
