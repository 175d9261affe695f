"""Results whose size depends on data: cut to size through the host, or padded to a bound with a count."""

import numpy as np
import pytest
from onnx import helper

from support import run_guarded
from support.nodes import Node, assert_same, integers, label, model_of, noise, on_onnx_runtime

pytestmark = pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)

BOXES = noise(2, 300, 4, scale=1)
SCORES = noise(2, 3, 300, scale=1).round(1)  # with ties

# Each with the axis of its first output that depends on data, and that axis's bound.
CASES = [
    (Node("NonZero", 13, integers(0, 2, 3, 40, 21).astype(np.float32)), 1, 2520),
    (Node("NonZero", 13, np.zeros((2, 3), bool)), 1, 6),
    (Node("Compress", 11, noise(4, 9, 2), noise(7) > 0, axis=1), 1, 7),
    (Node("Compress", 11, noise(4, 9), noise(36) > 0), 0, 36),
    (Node("Unique", 11, integers(-40, 40, 30, 11), outputs=4), 0, 330),
    (Node("Unique", 11, integers(0, 9, 100).astype(np.float32), sorted=0, outputs=4), 0, 100),
    (Node("Unique", 11, integers(0, 2, 5, 60), axis=1, outputs=4), 1, 60),
    (Node("Unique", 11, integers(0, 2, 40, 1, 3), axis=0, sorted=0, outputs=4), 0, 40),
    (Node("NonMaxSuppression", 11, BOXES, SCORES, [20], [0.2], [1.5]), 0, 120),
    (Node("NonMaxSuppression", 11, abs(BOXES), SCORES, np.array([2**62]), [0.4], center_point_box=1), 0, 1800),
]


@pytest.mark.parametrize("node", [case[0] for case in CASES], ids=label)
def test_cut_to_size(run, node):
    assert_same(run(node.model, node.inputs), node.on_onnx_runtime())


@pytest.mark.parametrize(("node", "axis", "bound"), CASES, ids=label)
def test_padded_with_a_count(devices, target, node, axis, bound):
    expected = node.on_onnx_runtime()
    with devices.compile(target, node.model, bounded_outputs=True) as pipeline:
        assert not pipeline.needs_host
        outputs = dict(zip([port.name for port in pipeline.outputs], run_guarded(pipeline, node.inputs), strict=True))
    assert outputs["y0"].shape[axis] == bound
    for i, y in enumerate(expected):
        padded = outputs[f"y{i}"]
        assert_same([padded], [np.pad(y, [(0, room - size) for room, size in zip(padded.shape, y.shape, strict=True)])])
    assert outputs["y0.count"] == expected[0].shape[axis]


def test_sizes_follow_the_data_from_run_to_run(devices, target):
    nodes = [
        helper.make_node("Relu", ["x"], ["positive"]),
        helper.make_node("NonZero", ["positive"], ["places"]),
        helper.make_node("Transpose", ["places"], ["tuples"]),
        helper.make_node("GatherND", ["x", "tuples"], ["values"]),
        helper.make_node("Unique", ["values"], ["distinct"]),
        helper.make_node("Shape", ["distinct"], ["count"]),
    ]
    model = model_of(nodes, {"x": noise(4, 5)}, ["distinct", "count"])
    with devices.compile(target, model) as pipeline:
        assert pipeline.needs_host
        for shift in [0, 3, -2, 0]:
            inputs = {"x": noise(4, 5).round() + shift}
            assert_same(run_guarded(pipeline, inputs), on_onnx_runtime(model, inputs))


def test_unique_counts_all_nans_as_one(run):
    x = np.array([np.nan, 1, -np.inf, np.nan, 1], np.float32)
    node = Node("Unique", 11, x, outputs=4)
    assert_same(run(node.model, node.inputs), np.unique(x, return_index=True, return_inverse=True, return_counts=True))


def test_suppression_goes_on_as_far_as_each_line_needs(devices, target):
    """Crowds hide all but a few of the best boxes, so each class finds its last one at another depth."""
    count, random = 9000, np.random.default_rng(0)
    corners = random.random((2, count, 2), np.float32)
    boxes = np.concatenate([corners, corners + 0.1], 2)
    scores = np.broadcast_to(np.arange(count, 0, -1, dtype=np.float32), (2, 4, count)).copy()
    boxes[0, :1000] = boxes[0, :10].repeat(100, 0)
    boxes[1, :8990] = boxes[1, :10].repeat(899, 0)
    scores[:, 1] = random.permutation(count)
    scores[:, 2, 300:] = 0
    scores[:, 3] = 0
    node = Node("NonMaxSuppression", 11, boxes, scores, [25], [0.3], [0.5])
    with devices.compile(target, node.model) as pipeline:
        assert_same(run_guarded(pipeline, node.inputs), node.on_onnx_runtime())
        pieces = sum("suppress" in step.kernel for step in pipeline.explain(node.inputs).steps)
    assert pieces == (1 if target.units == "cpu" else 4)
