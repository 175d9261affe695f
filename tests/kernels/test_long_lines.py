"""Sorts, scans and scatters that are too long for one kernel. NumPy gives the values."""

import numpy as np
import pytest

from support.nodes import Node, integers, noise
from tenon import ArgumentError

pytestmark = pytest.mark.parametrize("target", ["gpu"], indirect=True)


@pytest.mark.parametrize(("dtype", "shape", "largest"), [(np.float32, (2, 8193, 2), 1), (np.int64, (1, 70000, 1), 0)])
def test_a_sort_is_stable(run, dtype, shape, largest):
    x = integers(-500, 500, *shape, dtype=dtype)
    extremes = [np.inf, -np.inf, -0.0, 0.25] if dtype == np.float32 else [2**63 - 1, 1 - 2**63, 2**40, 2**63 - 1]
    x[0, [3, 700, 701, -1], 0] = extremes
    node = Node("TopK", 11, x, [shape[1]], axis=1, largest=largest, outputs=2)
    _, order = run(node.model, node.inputs)
    np.testing.assert_array_equal(order, np.argsort(-x if largest else x, 1, kind="stable"))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_running_sum(run, dtype):
    x = integers(-9, 10, 2, 70001, dtype=dtype)
    node = Node("CumSum", 14, x, np.int64(1))
    np.testing.assert_array_equal(run(node.model, node.inputs)[0], np.cumsum(x, 1, dtype))


@pytest.mark.parametrize(("reduction", "combine"), [("add", np.add), ("max", np.maximum)])
def test_rows_combine(run, reduction, combine):
    places, updates = integers(-40, 40, 5000, 1), integers(-9, 10, 5000, 3, dtype=np.float32)
    places[::2], updates[1, 0] = 7, np.nan
    expected = integers(-9, 10, 100, 3, dtype=np.float32)
    node = Node("ScatterND", 18, expected.copy(), places, updates, reduction=reduction)
    with np.errstate(invalid="ignore"):
        combine.at(expected, places[:, 0], updates)
    np.testing.assert_array_equal(run(node.model, node.inputs)[0], expected)


def test_elements_combine_and_a_bad_index_is_named(run):
    places, updates, expected = integers(0, 9, 2, 4100), noise(2, 4100), noise(2, 10)
    node = Node("ScatterElements", 18, expected.copy(), places, updates, axis=1, reduction="add")
    expected = expected.astype(float)
    np.add.at(expected, (np.arange(2)[:, None], places), updates)
    np.testing.assert_allclose(run(node.model, node.inputs)[0], expected, rtol=1e-5, atol=1e-4)
    places[1, 77] = 10
    with pytest.raises(ArgumentError, match=r'"n" \(ScatterElements\)'):
        run(node.model, node.inputs)


def test_suppression_that_keeps_most_boxes(run):
    """Whole corners give overlaps that equal the limit. In the second item each box overlaps only the next."""
    count = 1700
    corners = integers(0, 60, 2, count, 2, dtype=np.float32)
    corners[1] = np.arange(count)[:, None] * [0, 1]
    boxes = np.concatenate([corners, corners + integers(0, 5, 2, count, 2, dtype=np.float32)], 2)
    boxes[1, :, 2:] = corners[1] + 4
    scores = np.stack([np.random.default_rng(0).permutation(count), count - np.arange(count)]).astype(np.float32)
    node = Node("NonMaxSuppression", 11, boxes, scores[:, None], [count], [0.5], [40.0])
    np.testing.assert_array_equal(run(node.model, node.inputs)[0], node.on_onnx_runtime()[0])
