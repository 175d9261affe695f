"""Runs a model on Tenon and on ONNX Runtime, and keeps the largest difference."""

import math
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))

from tenon import Device, Pipeline, Plan, load
from tenon import Error as TenonError

__all__ = ["BOUNDS", "Array", "Comparison", "Device", "Pair", "Reference", "TenonError", "relative_error"]

Array = NDArray[Any]
BOUNDS = {"model": 1e-4, "fp32": 1e-4, "fp16": 1e-2}
LEAST_MATRIX_SHARE = 0.95
FEWEST_ROWS = 16


def relative_error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    difference = np.abs(actual.astype(np.float64) - expected).max(initial=0)
    error = float(difference / (np.abs(expected).max(initial=0) or 1))
    return math.inf if math.isnan(error) else error


def largest_error(actual: list[Array], expected: list[Array]) -> float:
    return max(relative_error(ours, theirs) for ours, theirs in zip(actual, expected, strict=True))


def product_flops(plan: Plan) -> tuple[int, int]:
    """Those on the matrix unit, and all. A product of few rows is bound by its weights, and does not count."""
    on_matrix = total = 0
    for step in plan.steps:
        if sizes := re.search(r"(?:conv|matmul|attention) (?:\d+ of )?(\d+)x", step.kernel):
            rows = int(sizes[1])
        else:
            rows = math.prod(step.shape[:-1]) if step.kernel.startswith(("matmul,", "conv,")) else 0
        total += step.flops * (rows >= FEWEST_ROWS)
        on_matrix += step.flops * (rows >= FEWEST_ROWS and step.unit == "matrix")
    return on_matrix, total


class Comparison:
    """The findings on one model, in one precision. In fp16, `error` is that with the first inputs as a sample."""

    def __init__(self, device: Device, units: str, precision: str) -> None:
        self.device, self.units, self.precision = device, units, precision
        self.bound = BOUNDS[precision]
        self.error = self.error_without_samples = 0.0
        self.notes: list[str] = []
        self._all_held = True

    def load(self, path: Path, **options: Any) -> Pipeline:
        options |= {"units": None if self.units == "all" else self.units, "precision": self.precision}
        return load(path, self.device, **options)

    def require(self, holds: bool, note: str) -> None:
        self._all_held &= holds
        self.notes.append(note)

    @property
    def passed(self) -> bool:
        return self._all_held and self.error <= self.bound and math.isfinite(self.error_without_samples)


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


class Pair:
    """One file, loaded by both runtimes."""

    def __init__(self, comparison: Comparison, path: Path) -> None:
        self._reference = Reference(path)
        self._comparison, self._path = comparison, path
        self._plain = comparison.load(path)
        self._sampled: Pipeline | None = None

    def _take_sample(self, inputs: list[Array]) -> Pipeline:
        comparison = self._comparison
        sampled = comparison.load(self._path, samples=[inputs], tolerance=comparison.bound)
        plan = sampled.explain(inputs)
        on_matrix, total = product_flops(plan)
        if total and "matrix" in comparison.device.info.units and comparison.units == "gpu,matrix":
            split = sum(step.flops for step in plan.steps if "split" in step.reason)
            note = f"{on_matrix / total:.1%} on matrix, {split / total:.1%} split"
            comparison.require(on_matrix >= LEAST_MATRIX_SHARE * total, note)
        return sampled

    def run(self, inputs: list[Array], reference_inputs: list[Array] | None = None) -> tuple[list[Array], list[Array]]:
        """Gives Tenon's outputs, and ONNX Runtime's."""
        comparison = self._comparison
        expected = self._reference.run(reference_inputs or inputs)
        actual = self._plain.run(inputs)
        if comparison.precision == "fp16":
            comparison.error_without_samples = max(comparison.error_without_samples, largest_error(actual, expected))
            self._sampled = self._sampled or self._take_sample(inputs)
            actual = self._sampled.run(inputs)
        comparison.error = max(comparison.error, largest_error(actual, expected))
        return actual, expected
