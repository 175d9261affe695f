"""Indices past 32 bits, without the memory that such tensors take. bench/large.py runs real ones."""

import numpy as np
import pytest
from onnx import helper

from support import TARGETS
from support.cases import Case
from support.command import parse_model
from support.judge import Judge
from support.random_graphs import random_case
from support.sweep import find_fault
from support.targets import SWEEP_TARGETS
from tenon import Error

SIDE = 70_001  # its square is past 2^32


def node(kind, inputs, output, **attributes):
    return helper.make_node(kind, inputs, [output], **attributes)


def integers(**named):
    return {name: np.array(value, np.int64) for name, value in named.items()}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(["wide", "wide", "wide-matrix", "wide"])))
def test_small_graphs_are_right_when_indexed_as_large_ones(devices, seed, name):
    assert find_fault(devices, SWEEP_TARGETS[name], Judge(random_case(seed))) is None


def sampled_square(start, step):
    """Every `step`th element of a square that is never stored, whose rows are all x."""
    nodes = [
        node("Expand", ["x", "square"], "rows"),
        node("Reshape", ["rows", "flat"], "line"),
        node("Slice", ["line", "start", "end", "axis", "step"], "y"),
    ]
    end = 2**62 if step > 0 else -(2**62)
    constants = integers(square=[SIDE, SIDE], flat=[-1], start=[start], end=[end], axis=[0], step=[step])
    return Case(nodes, {"x": np.arange(SIDE, dtype=np.float32)}, constants, ["y"])


@pytest.mark.parametrize(("start", "step"), [(5, 1_000_003), (SIDE**2 - 1, -999_983), (2**32 + 1, 2**28)])
def test_a_view_of_over_2_to_the_32_elements(devices, start, step):
    case = sampled_square(start, step)
    (y,) = devices.run(TARGETS["gpu"], case.model, case.inputs)
    np.testing.assert_array_equal(y, np.arange(start, SIDE**2 if step > 0 else -1, step) % SIDE)


def test_a_device_without_int64_refuses_it(bare_device):
    with pytest.raises(Error, match="lack the int64 to index it"):
        bare_device.compile(sampled_square(5, 1_000_003).model, units="gpu")


def test_a_line_too_long_to_count_is_refused(device):
    model = parse_model(f"(float[{2**31}] x) => (float[] y) {{ y = Softmax(x) }}", 18)
    with pytest.raises(Error, match=r"counts to 2\^30"):
        device.compile(model, units="gpu")
