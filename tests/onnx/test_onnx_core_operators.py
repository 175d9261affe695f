"""The core operators where the ONNX node suite doesn't reach: old opsets, odd attributes and extreme values."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

from support.nodes import Node, assert_same, floats, label, noise
from tenon import Error

INT64_MAX = 2**63 - 1
IMAGE = noise(2, 4, 7, 6)
CHANNELS = [noise(4), noise(1, 4)[0], noise(2, 4)[0], abs(noise(3, 4)[0])]

AS_ONNX_RUNTIME = [
    Node("Clip", 7, IMAGE, min=-1.0),
    Node("Clip", 13, IMAGE, floats(2).reshape(()), floats(1).reshape(())),
    Node("Dropout", 7, IMAGE, ratio=0.3),
    Node("Slice", 9, IMAGE, starts=[1, -4], ends=[99, -1], axes=[1, 3]),
    Node("Slice", 13, IMAGE, [INT64_MAX, -99], [-INT64_MAX, INT64_MAX], [-1, 2], [-2, 3]),
    Node("Slice", 13, IMAGE, [3], [1], [2]),
    Node("Split", 11, IMAGE, axis=-2, split=[2, 0, 5], outputs=3),
    Node("Split", 18, IMAGE, axis=2, num_outputs=3, outputs=3),
    Node("Squeeze", 11, noise(1, 3, 1), axes=[-1]),
    Node("Squeeze", 13, noise(1, 3, 1)),
    Node("Unsqueeze", 11, IMAGE, axes=[-1, 0, 3]),
    Node("Flatten", 13, IMAGE, axis=4),
    Node("Reshape", 13, noise(0, 4, 3), [-1, 12]),
    Node("Expand", 13, noise(3, 1, 2), [4, 1]),
    Node("Tile", 13, noise(2, 1, 3), [2, 3, 2]),
    Node("Tile", 13, noise(2, 3), [0, 2]),
    Node("Transpose", 13, noise(*[2] * 12)),
    Node("Concat", 13, *[noise(2, i % 3) for i in range(40)], axis=1),
    Node("Pad", 7, IMAGE, pads=[0, 1, -2, 3, 0, -1, 1, 0], value=1.5),
    *(Node("Pad", 19, IMAGE, [2, -1, 1, 3], None, [-1, 2], mode=mode) for mode in ("reflect", "edge", "wrap")),
    Node("Gather", 13, IMAGE, [-2], axis=2),
    Node("Gather", 13, IMAGE, np.array([[1, -1], [0, 2]], np.int32), axis=-1),
    Node("GatherElements", 13, noise(3, 4), np.array([[2, -1], [0, 1], [1, 1], [-3, 0]]), axis=0),
    Node("GatherND", 13, IMAGE, np.array([[[3, -7], [0, 6]], [[-1, 2], [1, 1]]]), batch_dims=1),
    Node("Gemm", 7, noise(3, 2), noise(4, 3), noise(2, 1), transA=1, transB=1, alpha=0.5, beta=-2.0),
    Node("MatMul", 13, noise(6), noise(2, 6, 3)),
    Node("MatMul", 13, noise(2, 0), noise(0, 3)),
    Node("Conv", 11, noise(1, 4, 9), noise(6, 2, 3), noise(6), group=2, dilations=[2], pads=[3, 0], strides=[2]),
    Node("Conv", 11, noise(1, 2, 4, 5, 6), noise(3, 2, 2, 3, 1), auto_pad="SAME_UPPER", strides=[1, 2, 4]),
    *(
        Node("ConvTranspose", 11, IMAGE, noise(4, 3, 3, 2), noise(6), group=2, strides=[2, 2], **attributes)
        for attributes in (
            {"auto_pad": "SAME_UPPER"},
            {"auto_pad": "SAME_LOWER"},
            {"output_shape": [14, 11]},
            {"pads": [1, 0, 2, 1], "output_padding": [1, 1], "dilations": [2, 1]},
        )
    ),
    *(
        Node("AveragePool", 19, IMAGE, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 1, 2, 0], ceil_mode=ceil,
             count_include_pad=count)
        for ceil, count in itertools.product((0, 1), (0, 1))
    ),
    Node("AveragePool", 7, IMAGE, kernel_shape=[2, 3], auto_pad="SAME_LOWER"),
    *(
        Node("MaxPool", 12, IMAGE.round(), kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], dilations=[1, 2],
             ceil_mode=1, storage_order=order, outputs=2)
        for order in (0, 1)
    ),
    Node("MaxPool", 12, noise(1, 2, 3, 4, 5), kernel_shape=[2, 2, 3], storage_order=1, outputs=2),
    Node("MaxPool", 12, -abs(noise(1, 2, 4, 4, dtype=np.int8)) - 1, kernel_shape=[2, 2], pads=[1, 1, 1, 1]),
    Node("LpPool", 11, IMAGE, kernel_shape=[2, 2], p=3, pads=[1, 0, 0, 1]),
    Node("GlobalLpPool", 7, IMAGE, p=1),
    Node("LRN", 13, IMAGE, size=5, alpha=0.3, beta=0.5, bias=2.0),
    *(
        Node(f"Reduce{kind}", 11, abs(noise(2, 3, 2, dtype=dtype)) + 1, axes=[0, -1], keepdims=0)
        for kind in ("Sum", "Prod", "Mean", "Min", "Max", "L1", "L2", "SumSquare", "LogSum")
        for dtype in (np.float32, np.int32)
    ),
    Node("ArgMin", 13, IMAGE.round(), axis=-2, select_last_index=1, keepdims=0),
    *(Node(kind, 11, IMAGE, axis=axis) for kind in ("Softmax", "LogSoftmax", "Hardmax") for axis in (0, 2, -1)),
    Node("BatchNormalization", 9, IMAGE, *CHANNELS, epsilon=0.1),
    Node("BatchNormalization", 15, noise(3, 4), *CHANNELS),
    Node("BatchNormalization", 7, IMAGE, *[abs(noise(4, 7, 6)) + i for i in range(4)], spatial=0),
    Node("InstanceNormalization", 7, noise(2, 4, 5), *CHANNELS[:2]),
    Node("GroupNormalization", 21, IMAGE, *CHANNELS[:2], num_groups=2),
    Node("LayerNormalization", 17, IMAGE, noise(7, 6), axis=2, outputs=3),
    Node("LpNormalization", 7, IMAGE, axis=1, p=1),
    Node("MeanVarianceNormalization", 13, IMAGE, axes=[1, 3]),
    Node("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5]),
    Node("Upsample", 9, IMAGE, [1.0, 1.0, 2.5, 2.0], mode="linear"),
    *(Node("Resize", 10, IMAGE, [1.0, 1.0, 0.6, 1.7], mode=mode) for mode in ("nearest", "linear")),
    Node("Resize", 11, IMAGE, floats(), floats(), [2, 4, 4, 9], coordinate_transformation_mode="tf_half_pixel_for_nn"),
    Node("Resize", 13, noise(1, 10), None, [1.0, 0.7]),
    Node("Range", 11, *(np.array(value) for value in (2**40, 2**40 - 7, -3))),
    Node("Pow", 15, np.array([2, -3, 7]), floats(10, 3, 2)),
    Node("Pow", 15, floats(-2, 0.5, 0), np.array([3, -2, 0])),
    Node("Mod", 13, np.array([-7, 7, -6, 2**40 + 1]), np.array([3, -3, -3, -(2**33)])),
]  # fmt: skip


@pytest.mark.parametrize("node", AS_ONNX_RUNTIME, ids=label)
def test_as_onnx_runtime(cpu_device, node):
    assert_same(node.on(cpu_device), node.on_onnx_runtime())


FILTERS = [
    *({"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
]
MAPPINGS = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"


@pytest.mark.parametrize("mapping", MAPPINGS.split())
@pytest.mark.parametrize("method", FILTERS, ids=lambda method: "-".join(map(str, method.values())))
def test_resize_as_the_reference(cpu_device, method, mapping):
    attributes = {"coordinate_transformation_mode": mapping, "axes": [3, 2], "extrapolation_value": 9.0, **method}
    region = [0.13, -0.21, 0.9, 1.07] if mapping == "tf_crop_and_resize" else None
    for scales, sizes, policy in [
        ([1.77, 0.47], None, "stretch"),
        (None, [12, 1], "stretch"),
        (None, [3, 28], "stretch"),
        (None, [6, 5], "not_larger"),
        (None, [12, 3], "not_smaller"),
    ]:
        node = Node("Resize", 19, IMAGE, region, scales, sizes, keep_aspect_ratio_policy=policy, **attributes)
        assert_same(node.on(cpu_device), node.on_reference())


def test_squeeze_with_an_empty_list_of_axes_keeps_them_all(cpu_device):
    node = Node("Squeeze", 13, noise(1, 3, 1), np.array([], np.int64))
    assert_same(node.on(cpu_device), node.on_reference())


def test_resized_bytes_round_and_saturate(cpu_device):
    node = Node("Resize", 19, np.array([[0, 255, 255, 0, 9]], np.uint8), None, None, [1, 13], mode="cubic")
    assert_same(node.on(cpu_device), node.on_reference())


RAMP = np.arange(20, dtype=np.float32)
INF = np.inf

BY_HAND = [
    (Node("Pow", 15, floats(-2, -2, 0, -3), floats(2, 3, 0, -1)), [4, -8, 1, -1 / 3]),
    (Node("Resize", 19, RAMP, None, None, [6], nearest_mode="round_prefer_ceil"), [1, 5, 8, 11, 15, 18]),
    (Node("Resize", 19, RAMP, None, [0.3], nearest_mode="round_prefer_ceil"), [1, 5, 8, 11, 15, 18]),
    (Node("Resize", 19, RAMP, None, None, [6], nearest_mode="round_prefer_floor"), [1, 4, 8, 11, 14, 18]),
    (
        Node("Conv", 11, RAMP[1:17].reshape(1, 1, 4, 4), [[[[1.0] * 3] * 3]], strides=[2, 2], auto_pad="SAME_LOWER"),
        [14, 30, 57, 99],
    ),
    # Column 0 maps to exactly 0. onnx.reference rounds that up to the next element.
    (
        Node(
            "Resize",
            19,
            RAMP[:14].reshape(2, 7),
            None,
            None,
            [1, 7],
            keep_aspect_ratio_policy="not_larger",
            coordinate_transformation_mode="half_pixel_symmetric",
            nearest_mode="ceil",
        ),
        [7, 9, 11, 13],
    ),
    (Node("Slice", 13, RAMP[:10], [9], [0], [0], [-3]), [9, 6, 3]),
    (Node("Slice", 13, RAMP[:10], [9], [0], [0], [-INT64_MAX - 1]), [9]),
    (Node("Max", 13, np.array([2**32, 2**31]), [1]), [2**32, 2**31]),
    (Node("Softplus", 22, floats(-30, 0, 200)), [9.357623e-14, np.log(2), 200]),
    (Node("Mish", 22, floats(-30, 200)), [-2.807287e-12, 200]),
    (Node("Elu", 22, floats(-1e-10, 200, -200)), [-1e-10, 200, -1]),
    (Node("Gelu", 20, floats(-1e20, 1e20), approximate="tanh"), [0, 1e20]),
    (Node("Relu", 14, floats(np.nan, -INF, INF)), [np.nan, 0, INF]),
    (Node("Mod", 28, floats(-7.5, 7.5, -1, 1), floats(2, -2, INF, INF)), [0.5, -0.5, INF, 1]),
    (Node("ReduceLogSumExp", 18, floats([1000, 1000], [-INF, -INF], [INF, 0]), [1]), [1000 + np.log(2), -INF, INF]),
    (Node("ReduceL2", 18, np.array([300, 400], np.float16)), [500]),
    (Node("AveragePool", 19, np.full((1, 1, 2), 60000, np.float16), kernel_shape=[2]), [60000]),
    (Node("Gemm", 13, floats([1]), floats([2]), floats(np.nan), beta=0.0), [2]),
    (
        Node("GroupNormalization", 18, floats([1, 3, 9, 5]), [2.0, 3.0], [0.0, 1.0], num_groups=2, epsilon=0.0),
        [-2, 2, 4, -2],
    ),
]


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize(("node", "expected"), BY_HAND, ids=label)
def test_values_known_by_hand(run, node, expected):
    np.testing.assert_allclose(run(node.model, node.inputs)[0].ravel(), expected, rtol=1e-5)


REFUSED = [
    (Node("Add", 14, noise(2, 3), noise(4)), "[2, 3]"),
    (Node("And", 14, np.array([1]), np.array([2])), "bool"),
    (Node("Reshape", 14, IMAGE, [5, -1]), "[5, -1]"),
    (Node("Reshape", 14, IMAGE, [-1, -1]), "negative"),
    (Node("Reshape", 14, IMAGE, [2**62, 2**62]), "too large"),
    (Node("Reshape", 14, IMAGE, [1] * 16 + [-1]), '17 axes, past the limit "rank"'),
    (Node("Transpose", 13, IMAGE, perm=[0, 1, 1, 2]), "twice"),
    (Node("Squeeze", 13, IMAGE, [1]), "not 1"),
    (Node("Unsqueeze", 13, IMAGE, [7]), "axis 7"),
    (Node("Tile", 13, IMAGE, [2**62, 1, 1, 1]), "too large"),
    (Node("Slice", 13, IMAGE, [0], [1], [0], [0]), "zero"),
    (Node("Split", 13, IMAGE, [1, 2], outputs=2), "add up"),
    (Node("Pad", 13, IMAGE, [1, 1]), "needs 8"),
    (Node("Gather", 13, IMAGE, [2]), "out of range"),
    (Node("Gather", 13, IMAGE, np.array([0, -3])), "out of range"),
    (Node("GatherND", 13, IMAGE, np.array([[0, 4]])), "out of range"),
    (Node("DepthToSpace", 13, IMAGE, blocksize=0), "block size"),
    (Node("Range", 11, [0], [5], [0]), "zero"),
    (Node("Conv", 11, IMAGE, noise(2, 4, 3, 3), strides=[0, 1]), "strides"),
    (Node("Conv", 11, IMAGE, noise(2, 4, 3, 3), noise(3)), "2 channels"),
    (Node("Conv", 11, IMAGE, noise(2, 4, 3, 3), kernel_shape=[2, 2]), "kernel_shape"),
    (Node("MaxPool", 12, IMAGE, kernel_shape=[9, 9]), "larger than"),
    (Node("PRelu", 16, noise(3), noise(2, 3)), "slope"),
    (Node("Resize", 19, IMAGE), "scales or sizes"),
    (Node("Resize", 19, IMAGE, None, [1.0, 1.0, 1e30, 1.0]), "out of range"),
    (Node("Cast", 21, IMAGE, to=TensorProto.FLOAT8E5M2), "float8e5m2"),
]


@pytest.mark.parametrize(("node", "words"), REFUSED, ids=label)
def test_a_bad_node_is_refused_by_name(cpu_device, node, words):
    with pytest.raises(Error) as caught:
        node.on(cpu_device)
    assert '"n"' in str(caught.value)
    assert words in str(caught.value)
