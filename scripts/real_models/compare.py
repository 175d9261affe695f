"""Runs a model on Tenon and on ONNX Runtime, and keeps the largest difference."""

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import Device, TenonError, library

__all__ = ["BOUNDS", "Array", "Comparison", "Device", "Pair", "Reference", "TenonError", "relative_error"]

Array = NDArray[Any]
BOUNDS = {"fp32": 1e-4, "fp16": 1e-2}
PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# A software driver takes minutes over the larger models.
library.TIMEOUT_NS = 1800 * 10**9


def relative_error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    difference = np.abs(actual.astype(np.float64) - expected).max(initial=0)
    error = float(difference / (np.abs(expected).max(initial=0) or 1))
    return math.inf if math.isnan(error) else error


class Comparison:
    """The findings on one model, in one precision."""

    def __init__(self, device: Device, units: str, precision: str, fp32_prefix: str | None = None) -> None:
        self.device, self.units, self.precision, self.fp32_prefix = device, units, precision, fp32_prefix
        self.bound = BOUNDS[precision]
        self.error = 0.0
        self.notes: list[str] = []
        self._all_held = True

    def require(self, holds: bool, note: str) -> None:
        self._all_held &= holds
        self.notes.append(note)

    @property
    def passed(self) -> bool:
        return self._all_held and self.error <= self.bound


class Reference:
    """ONNX Runtime, on the processor."""

    def __init__(self, path: Path, optimised: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Without this, products of uint8 and int8 saturate on processors that lack VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(self, inputs: list[Array]) -> list[Array]:
        names = [port.name for port in self._session.get_inputs()]
        return list(self._session.run(None, dict(zip(names, inputs, strict=True))))


def products_under(path: Path, prefix: str) -> list[str]:
    nodes = onnx.load(path, load_external_data=False).graph.node
    return [node.name for node in nodes if node.op_type in PRODUCTS and node.name.startswith(prefix)]


class Pair:
    """One file, loaded by both runtimes."""

    def __init__(self, comparison: Comparison, path: Path) -> None:
        self._reference = Reference(path)
        self._comparison = comparison
        kept = [] if comparison.fp32_prefix is None else products_under(path, comparison.fp32_prefix)
        self._pipeline = comparison.device.compile(
            path, units=comparison.units, precision=comparison.precision, fp32_layers=kept, just_in_time=True
        )

    def run(self, inputs: list[Array], reference_inputs: list[Array] | None = None) -> tuple[list[Array], list[Array]]:
        """Gives Tenon's outputs, and ONNX Runtime's."""
        expected = self._reference.run(reference_inputs or inputs)
        actual = self._pipeline.run(inputs)
        errors = [relative_error(ours, theirs) for ours, theirs in zip(actual, expected, strict=True)]
        self._comparison.error = max(self._comparison.error, *errors)
        return actual, expected
