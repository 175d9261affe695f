"""What the standard's text says and its node tests don't try."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from support.command import ON_CPU, assert_refused, tenon
from support.examples import DRAWS, EXAMPLES
from support.nodes import Node, assert_same, floats, integers, label, model_of, noise
from tenon import LimitError, ModelError, UnsupportedError

LINE, IMAGE = noise(1, 2, 7), noise(2, 4, 7, 6)
HEADS = [noise(2, 2, 3, 4), noise(2, 2, 5, 4), noise(2, 2, 5, 4, seed=1)]
CHANNELS = [abs(noise(4, seed=i)) for i in range(4)]
NOT_IN_ONNX_RUNTIME = ("GlobalLpPool",)


def opset_of(node):
    return node.model.opset_import[0].version


def operator_of(node):
    return node.model.graph.node[0].op_type


@pytest.mark.parametrize("node", EXAMPLES, ids=label)
def test_each_example_agrees_with_another_runtime(cpu_device, node):
    by_reference = opset_of(node) > 25 or operator_of(node) in NOT_IN_ONNX_RUNTIME
    assert_same(node.on(cpu_device), node.on_reference() if by_reference else node.on_onnx_runtime())


def test_each_operator_on_tensors_has_an_example():
    elsewhere = ("Sequence", "Optional", "If", "Loop", "Scan", "String", "RegexFullMatch", "ImageDecoder", "TfIdf")
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    wanted = {name for name in names if not any(word in name for word in elsewhere)}
    assert wanted <= set(map(operator_of, EXAMPLES + DRAWS))


AS_ONNX_RUNTIME = [
    Node("Clip", 7, floats(-np.inf, 0, np.inf), min=-1.0),
    Node("Clip", 7, floats(-np.inf, 0, np.inf), max=1.0),
    Node("ReduceSum", 11, IMAGE, axes=[3, 1, -1], keepdims=0),
    Node("Resize", 19, IMAGE, None, None, [9], axes=[3], coordinate_transformation_mode="tf_crop_and_resize"),
    Node("LRN", 13, IMAGE[:, :0], size=3),
    Node("Pow", 15, floats(-1, -1, -1, -2, -2, -0.0), np.array([2**24 + 1, 2**24, -(2**40) - 1, 2**31 + 1, 3, -1])),
    *(
        Node(kind, 19, noise(1, 2, size), kernel_shape=[1], strides=[5], auto_pad=way)
        for kind in ("AveragePool", "LpPool")
        for way in ("SAME_UPPER", "SAME_LOWER")
        for size in (7, 8, 9, 10)
    ),
    Node("AveragePool", 19, IMAGE, kernel_shape=[1, 3], strides=[4, 2], auto_pad="SAME_UPPER", count_include_pad=1),
    Node("MaxPool", 19, IMAGE, kernel_shape=[1, 3], strides=[4, 2], auto_pad="SAME_UPPER", outputs=2),
]


@pytest.mark.parametrize("node", AS_ONNX_RUNTIME, ids=label)
def test_as_onnx_runtime(cpu_device, node):
    assert_same(node.on(cpu_device), node.on_onnx_runtime())


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
def test_bools_overlap_in_col2im(run):
    node = Node("Col2Im", 18, noise(1, 4, 6) > 2, [3, 4], [2, 2])
    assert_same(run(node.model, node.inputs), node.on_reference())


def test_outputs_that_are_left_out_do_not_make_batch_normalisation_train(cpu_device):
    node = Node("BatchNormalization", 9, IMAGE, *CHANNELS)
    expected = node.on_onnx_runtime()
    node.model.graph.node[0].output.extend([""] * 4)
    assert_same(node.on(cpu_device), expected)


@pytest.mark.parametrize("mask", [noise(3, 1), noise(2, 1, 3, 1) > 0])
def test_a_mask_of_one_column_broadcasts_in_opset_23_and_is_padded_later(cpu_device, mask):
    spread = Node("Attention", 23, *HEADS, np.repeat(mask, 5, -1))
    assert_same(Node("Attention", 23, *HEADS, mask).on(cpu_device), spread.on_reference())
    later = Node("Attention", 24, *HEADS, mask)
    assert_same(later.on(cpu_device), later.on_reference())


def test_roi_align_obeys_a_mode_that_is_newer_than_its_opset(cpu_device):
    def node(opset):
        regions, mode = floats([1.5, 2.25, 3, 6]), {"coordinate_transformation_mode": "half_pixel"}
        return Node("RoiAlign", opset, IMAGE, regions, np.array([1]), sampling_ratio=2, **mode)

    assert_same(node(10).on(cpu_device), node(16).on_onnx_runtime())


def test_a_scanned_zero_point_of_four_bits_still_saturates(cpu_device):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        g (float[3] x) => (float[3,3] y) <float scale = {1}> { y = Scan(zeros) <num_scan_inputs = 1,
            body = b (zero) => (row) {
                q = QuantizeLinear(x, scale, zero) row = DequantizeLinear(q, scale, zero) }> }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([0, 3, -2], ml_dtypes.int4), "zeros"))
    inputs = {"x": floats(-20, 2, 20)}
    assert_same(cpu_device.run(model, inputs), ReferenceEvaluator(model).run(None, inputs))


@pytest.mark.parametrize(
    ("node", "error", "words"),
    [
        (Node("Attention", 23, *HEADS, integers(0, 2, 3, 5)), UnsupportedError, "mask of int64"),
        (Node("Dropout", 13, IMAGE, None, np.True_, ratio=0.1), UnsupportedError, '"ratio"'),
        (Node("ConvTranspose", 11, LINE, noise(2, 1, 1), output_shape=[2**63 - 1]), ModelError, "output_shape"),
        (Node("com.microsoft.MultiHeadAttention", 17, *HEADS, num_heads=4), ModelError, "num_heads"),
        (
            Node("com.microsoft.MatMulNBits", 17, noise(1, 6), np.zeros((1, 2, 2), np.uint8), noise(2), K=6, N=1,
                 block_size=3),
            ModelError,
            "whole bytes",
        ),
        (Node("Unsqueeze", 13, IMAGE, list(range(13))), LimitError, '17 axes, past the limit "rank"'),
        (Node("Einsum", 12, *[noise(*[1] * 9)] * 2, equation="abcdefghi,jklmnopqr"), LimitError, '"rank"'),
    ],
    ids=label,
)  # fmt: skip
def test_what_has_no_meaning_is_refused_by_name(cpu_device, node, error, words):
    with pytest.raises(error, match=f'"n".*{words}'):
        node.on(cpu_device)


def test_the_steps_of_unrolled_layers_add_up(tmp_path):
    """Each layer is within `unrolled_trips`, and a small file may hold a million of them."""
    names = [f"y{i}" for i in range(4)]
    nodes = [onnx.helper.make_node("Det", ["x"], [name]) for name in names]
    onnx.save(model_of(nodes, {"x": noise(3, 3)}, names), tmp_path / "four.onnx")
    command = ["explain", tmp_path / "four.onnx", *ON_CPU, "--limit"]
    tenon(*command, "unrolled_nodes=12")
    assert_refused([*command, "unrolled_nodes=11"], "y3", "unrolled_nodes")
