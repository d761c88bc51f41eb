"""On a CPU, operations on large pictures run in slices."""

import pytest
import torch

from sana_core.devices import host_memory
from support.compare import relative_error
from support.kernel_cases import CUDA_CASES, TRITON_CASES, plain_form


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.bfloat16, 1e-2)], ids=str)
@pytest.mark.parametrize("case", ["gated_depthwise", "multiscale", "attention_apply", "rms_norm", "rms_norm-all"])
def test_slices_give_the_whole(case, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(host_memory, "_CACHED_VALUES", 500)
    monkeypatch.setattr(host_memory, "_LARGE_VALUES", 500)
    operation, arguments = plain_form(case.partition("-")[0]), (CUDA_CASES | TRITON_CASES)[case]
    result = operation(*arguments(dtype, "cpu"))
    assert result.dtype == dtype
    assert relative_error(result, operation(*arguments(torch.float64, "cpu"))) < tolerance
