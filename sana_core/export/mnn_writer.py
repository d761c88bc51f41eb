"""From one of our graphs to an MNN file with float16 weights, by way of ONNX."""

import gc
import logging
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from onnxscript import ir, optimizer

from ..errors import SanaError, without_warnings
from ..weights.low_rank import Lora
from .mobile_graphs import Graph, unpacked

# The native converter alone: MNN's Python wrapper around it installs a logging package and sends usage data.
_CONVERTER = "import sys, _tools; _tools.mnnconvert(sys.argv)"


def write_mnn(target: Path, graph: Graph, loras: Sequence[Lora] = ()) -> None:
    """Write the graph. The weights of one that has a file for them go in NAME.weight beside it."""
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        folder = Path(scratch)
        with unpacked(graph.part, loras):
            _write_onnx(folder / "graph.onnx", graph)
        gc.collect()  # The trace holds on to the unpacked weights, and the converter needs their room.
        _convert(folder, target.name, graph.has_weight_file)
        for file in list(folder.glob("*.mnn*")):
            file.replace(target.with_name(file.name))


def _write_onnx(path: Path, graph: Graph) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with without_warnings(), torch.no_grad():
        program = torch.onnx.export(
            graph.eval(),
            tuple(map(torch.zeros, graph.inputs.values())),
            input_names=list(graph.inputs),
            output_names=[graph.output],
            opset_version=18,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # All that depends on the weights alone is worked out now, whatever its size, and in float32.
    # That includes zeros: the converter fills a ConstantOfShape that names no value with whatever its memory holds.
    optimizer.fold_constants(program.model, output_size_limit=sys.maxsize, should_fold=lambda _: True)
    optimizer.remove_unused_nodes(program.model)
    for value in program.model.graph.initializers.values():
        if (exact := value.const_value) is not None and exact.dtype == ir.DataType.FLOAT:
            shape = ir.Shape(exact.shape.numpy())
            value.const_value = ir.LazyTensor(partial(_rounded, exact), exact.dtype, shape, name=exact.name)
    ir.save(program.model, path, external_data="graph.data")


def _rounded(exact: ir.TensorProtocol) -> ir.TensorProtocol:
    """Round to the nearest float16. Left to itself, the converter rounds every weight towards zero."""
    return ir.tensor(torch.tensor(exact.numpy(), dtype=torch.float16).float().contiguous().numpy())


def _convert(folder: Path, name: str, has_weight_file: bool) -> None:
    """Run the converter in a process of its own, as it prints, leaves files behind, and may abort."""
    arguments = ["--framework", "ONNX", "--modelFile", "graph.onnx", "--MNNModel", name, "--fp16"]
    storage = ["--saveExternalData"] if has_weight_file else []
    command = [sys.executable, "-c", _CONVERTER, *arguments, *storage]
    result = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    if result.returncode or b"Converted Success" not in result.stdout:
        last = (result.stdout.decode(errors="replace").strip().splitlines() or ["no message"])[-1][:200]
        raise SanaError(
            f"MNN could not convert {name} (exit code {result.returncode}: {last}); check that memory is free"
        )
