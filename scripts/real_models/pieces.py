"""Compares a dynamically quantised model piece by piece.

A difference in the last bit before a DynamicQuantizeLinear can move a value to the next of 256 levels, and later
layers multiply that move. So the model is cut before each one, and every piece starts from ONNX Runtime's values.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from .compare import Array, Comparison, Pair, Reference

QUANTISER = "DynamicQuantizeLinear"


def add_outputs(graph: onnx.GraphProto, names: list[str]) -> None:
    graph.output.extend(map(helper.make_empty_tensor_value_info, names))


def cut(graph: onnx.GraphProto, values: dict[str, Array]) -> None:
    """Each quantiser reads a new input. Its results and the integer products become outputs."""
    for name, x in values.items():
        element = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(helper.make_tensor_value_info(f"{name}.given", element, x.shape))
    for node in graph.node:
        if node.op_type == QUANTISER:
            node.input[0] += ".given"
        if node.op_type in (QUANTISER, "MatMulInteger", "ConvInteger"):
            add_outputs(graph, list(node.output))


def compare_pieces(comparison: Comparison, path: Path, inputs: list[Array]) -> None:
    """Floats must meet the ordinary bound, and integers be equal."""
    model = onnx.load(path)
    ends = list(dict.fromkeys(node.input[0] for node in model.graph.node if node.op_type == QUANTISER))
    add_outputs(model.graph, ends)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, whole := Path(folder, "whole.onnx"))
        values = Reference(whole).run(inputs)[-len(ends) :]
        cut(model.graph, dict(zip(ends, values, strict=True)))
        onnx.save(model, pieces := Path(folder, "pieces.onnx"))
        ours, theirs = Pair(comparison, pieces).run(inputs + values)
    matches = np.concatenate([(a == b).ravel() for a, b in zip(ours, theirs, strict=True) if b.dtype.kind != "f"])
    comparison.require(bool(matches.all()), f"{len(ends)} cuts; {(~matches).sum()} of {matches.size} integers differ")
