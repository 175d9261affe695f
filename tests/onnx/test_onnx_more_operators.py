"""Contractions, scatters, sampling, signals and recurrences, where the ONNX node suite doesn't reach."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

from support.nodes import Node, assert_same, floats, integers, label, model_of, noise, on_onnx_runtime
from tenon import ArgumentError, Error, ModelError, UnsupportedError

on_both_units = pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)

IMAGE = noise(2, 4, 7, 6)
GRID = noise(2, 5, 3, 2, scale=1.5)
REGIONS = floats([0, 0, 5, 6], [1.5, 2.25, 3, 9], [-4, -3, 2, 2], [3, 3, 3, 3], [20, 20, 30, 25])
OWNERS = np.array([0, 1, 1, 0, 1])
LENGTHS = np.array([4, 1, 0], np.int32)


def recurrent(kind, directions, lengths=None, peepholes=False, **attributes):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    shapes = [(directions, gates * 5, 2), (directions, gates * 5, 5), (directions, gates * 10)]
    states = [noise(directions, 3, 5, scale=1, seed=i) for i in range(2 if kind == "LSTM" else 1)]
    extra = [noise(directions, 15, scale=0.5)] if peepholes else []
    weights = [noise(*shape, scale=0.5) for shape in shapes]
    return Node(
        kind, 14, noise(4, 3, 2), *weights, lengths, *states, *extra, outputs=1 + len(states), hidden_size=5,
        **attributes,
    )  # fmt: skip


HOLED_GRID = np.where(noise(*GRID[:1].shape) > 2, np.nan, GRID[:1])

AS_ONNX_RUNTIME = [
    Node("TopK", 9, IMAGE, k=3, axis=1, outputs=2),
    Node("TopK", 11, integers(0, 40, 3, 5000), [7], outputs=2),
    Node("TopK", 11, integers(0, 900, 4100, 2).astype(np.float32), [20], axis=0, largest=0, outputs=2),
    Node("TopK", 11, integers(0, 5, 3, 100), [1], outputs=2),
    Node("CumSum", 14, IMAGE, np.int32(-2), exclusive=1, reverse=1),
    Node("ScatterElements", 18, IMAGE, integers(-7, 7, 1, 3, 9, 2), noise(1, 3, 9, 2), axis=2, reduction="add"),
    Node("ScatterND", 18, IMAGE, integers(-2, 2, 3, 5, 2), noise(3, 5, 7, 6), reduction="min"),
    Node("ScatterND", 18, noise(4, 3) > 0, integers(0, 4, 6, 1), noise(6, 3) > 0, reduction="mul"),
    Node("OneHot", 11, integers(-8, 8, 3, 4), [5], floats(-1, 2), axis=1),
    Node("ReverseSequence", 10, IMAGE, np.array([0, 3]), batch_axis=0, time_axis=1),
    Node("Col2Im", 18, noise(2, 18, 12), [7, 5], [3, 2], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 0]),
    Node("Det", 11, noise(3, 9, 9, scale=0.5)),
    Node("Det", 11, floats([0, 1, 2], [0, 3, 4], [0, 5, 7])),
    *(Node(kind, 8, IMAGE, alpha=0.5, beta=1.5) for kind in ("Affine", "ParametricSoftplus", "ScaledTanh")),
    Node("ThresholdedRelu", 8, IMAGE, alpha=0.5),
    Node("Scale", 8, IMAGE, scale=0.25),
    Node("ImageScaler", 8, noise(2, 3, 4, 5), scale=0.5, bias=[1.0, 2.0, 3.0]),
    Node("Crop", 8, IMAGE, border=[1, 2, 3, 0]),
    Node("Crop", 8, IMAGE, border=[1, 2, 0, 0], scale=[3, 4]),
    Node("DynamicSlice", 9, IMAGE, [1, -4], [3, 99], [1, 3]),
    *(
        Node("MeanVarianceNormalization", 8, IMAGE, across_channels=across, normalize_variance=scales)
        for across, scales in itertools.product([0, 1], repeat=2)
    ),
    Node("AffineGrid", 20, noise(2, 2, 3), [2, 1, 1, 4]),
    *(
        Node("GridSample", 16, IMAGE, GRID, mode=mode, padding_mode=padding, align_corners=corners)
        for mode, padding, corners in itertools.product(
            ["bilinear", "nearest"], ["zeros", "border", "reflection"], [0, 1]
        )
    ),
    *(
        Node("GridSample", 20, IMAGE[:1, :1], grid, mode=mode, padding_mode=padding, align_corners=corners)
        for mode, padding, corners, grid in [
            ("cubic", "border", 0, GRID[:1]),
            ("cubic", "border", 1, HOLED_GRID),
            ("linear", "border", 0, HOLED_GRID),
            ("linear", "reflection", 1, HOLED_GRID),
        ]
    ),
    *(
        Node("RoiAlign", opset, IMAGE, REGIONS, OWNERS, output_height=2, output_width=3, **attributes)
        for opset, attributes in [
            (10, {"sampling_ratio": 2, "spatial_scale": 0.5}),
            (16, {"sampling_ratio": 0}),
            (16, {"sampling_ratio": 0, "mode": "max"}),
        ]
    ),
    Node("MaxRoiPool", 7, IMAGE, np.c_[OWNERS.astype(np.float32), REGIONS], pooled_shape=[2, 3]),
    Node("STFT", 17, noise(2, 90, 1, scale=1), np.int64(7), noise(20, scale=1)),
    Node("STFT", 17, noise(1, 40, 2, scale=1), np.int64(3), None, np.int64(16), onesided=0),
    Node("MelWeightMatrix", 17, np.int64(40), np.int64(400), np.int64(16000), np.float32(20), np.float32(7600)),
    recurrent("LSTM", 1, LENGTHS, direction="reverse"),
    Node("RotaryEmbedding", 23, noise(2, 3, 16), noise(9, 2), noise(9, 2, seed=1), integers(0, 9, 2, 3), num_heads=2,
         rotary_embedding_dim=4, interleaved=1),
]  # fmt: skip

# These need no kind of kernel that the others lack, and many shaders.
ON_THE_HOST = [
    Node("MaxRoiPool", 7, IMAGE, np.c_[OWNERS.astype(np.float32), REGIONS], pooled_shape=[3, 1], spatial_scale=0.5),
    recurrent("RNN", 2, LENGTHS, direction="bidirectional", activations=["Relu", "Softsign"]),
    recurrent("GRU", 1, LENGTHS, direction="reverse", linear_before_reset=1),
    recurrent("GRU", 2, direction="bidirectional", clip=0.8),
    recurrent("LSTM", 2, LENGTHS, peepholes=True, direction="bidirectional", clip=1.5),
    recurrent("LSTM", 1, input_forget=1),
    recurrent(
        "LSTM", 1, activations=["HardSigmoid", "LeakyRelu", "ScaledTanh"], activation_alpha=[0.3, 0.1, 1.5],
        activation_beta=[0.4, 0.7],
    ),
]  # fmt: skip

AS_THE_REFERENCE = [
    *(
        Node("GridSample", 20, IMAGE[:1, :1], GRID[:1], mode="cubic", padding_mode=padding, align_corners=corners)
        for padding, corners in itertools.product(["zeros", "reflection"], [0, 1])
    ),
    Node("GridSample", 20, noise(1, 2, 5), noise(1, 9, 1, scale=1)),
    Node("DeformConv", 19, noise(1, 4, 5, 4), noise(2, 2, 2, 2), noise(1, 16, 3, 3, scale=1), noise(2),
         noise(1, 8, 3, 3), group=2, offset_group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1]),
    Node("ScatterElements", 29, np.array([2**63 - 1, -(2**63)]), np.array([0, 0, 1]),
         np.array([2**63 - 2, 2**63 - 4, 1 - 2**63]), reduction="mean"),
    Node("ScatterND", 29, floats(3e38, 1), np.array([[0], [0]]), floats(3e38, 3e38), reduction="mean"),
    Node("TensorScatter", 24, noise(2, 5, 3), noise(2, 3, 3), np.array([4, 11]), mode="circular"),
    Node("LogCumSumExp", 29, noise(3, 300, scale=200), axis=1),
    Node("Pack", 29, integers(0, 5, 60, 2, dtype=np.uint8), radix=5, group_size=27, axis=0),
    Node("Pack", 29, integers(0, 8, 2, 45, dtype=np.uint8), bits=3, output_type=TensorProto.UINT32),
    Node("Unpack", 29, integers(0, 256, 2, 40, dtype=np.uint8), np.int64(45), bits=7),
]  # fmt: skip


@on_both_units
@pytest.mark.parametrize("node", AS_ONNX_RUNTIME, ids=label)
def test_agrees_with_onnx_runtime(run, node):
    assert_same(run(node.model, node.inputs), node.on_onnx_runtime())


@pytest.mark.parametrize("node", ON_THE_HOST, ids=label)
def test_more_options_agree_with_onnx_runtime(cpu_device, node):
    assert_same(node.on(cpu_device), node.on_onnx_runtime())


@on_both_units
@pytest.mark.parametrize("node", AS_THE_REFERENCE, ids=label)
def test_agrees_with_the_reference(run, node):
    assert_same(run(node.model, node.inputs), node.on_reference())


@on_both_units
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iji,kjk->ki", [(3, 2, 3), (4, 2, 4)]),
        ("iii", [(3, 3, 3)]),
        ("...ij,...j", [(2, 1, 3, 4), (1, 5, 4)]),
        ("aB, c", [(2, 3), (4,)]),
        ("ij,ij,ij->j", [(3, 1), (1, 4), (3, 4)]),
        ("ab,bc->", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(run, equation, shapes):
    operands = [noise(*shape, scale=1, seed=i) for i, shape in enumerate(shapes)]
    node = Node("Einsum", 12, *operands, equation=equation)
    assert_same(run(node.model, node.inputs), [np.asarray(np.einsum(equation, *operands))])


# One product, a prime, and splits.
@pytest.mark.parametrize(
    ("target", "length"),
    [*(("cpu", n) for n in [1, 15, 512, 1031, 2 * 521, 48000]), ("gpu", 1031)],
    indirect=["target"],
)
def test_fourier_transforms_of_any_length(run, length):
    def check(x, expected, **attributes):
        node = Node("DFT", 20, x, np.int64(length), **attributes)
        (y,) = run(node.model, node.inputs)
        assert np.abs(y @ [1, 1j][: y.shape[-1]] - expected).max() <= 1e-5 * np.abs(expected).max()

    x = noise(2, length + 2, 2)
    check(x, np.fft.ifft(x @ [1, 1j], length), inverse=1)
    check(x[..., :1], np.fft.rfft(x[..., 0].astype(float), length), onesided=1)
    check(x[:, :3], np.fft.irfft(x[:, :3] @ [1, 1j], length), inverse=1, onesided=1)


def test_the_steps_of_a_recurrence_share_their_kernels(device):
    node = Node("LSTM", 14, noise(64, 90, 3), noise(1, 28, 3, scale=0.5), noise(1, 28, 7, scale=0.3), hidden_size=7)
    before = device.counters["shaders_compiled"]
    assert_same(device.run(node.model, node.inputs, units="gpu"), node.on_onnx_runtime())
    assert device.counters["shaders_compiled"] - before < 30


def sequence_model(split, position, **attributes):
    make = helper.make_node
    nodes = [
        make("SplitToSequence", ["x", "split"] if split else ["x"], ["parts"], **attributes),
        make("SequenceAt", ["parts", "position"], ["part"], "n"),
        make("SequenceErase", ["parts"], ["fewer"]),
        make("SequenceInsert", ["fewer", "part", "position"], ["changed"]),
        make("ConcatFromSequence", ["changed"], ["joined"], axis=2),
        make("SequenceLength", ["fewer"], ["length"]),
        make("SequenceEmpty", [], ["none"]),
        make("SequenceInsert", ["none", "part"], ["one"]),
        make("SequenceConstruct", ["part", "part"], ["two"]),
        make("ConcatFromSequence", ["one"], ["single"], axis=0),
        make("ConcatFromSequence", ["two"], ["stacked"], axis=-1, new_axis=1),
    ]
    constants = {"position": np.array(position)} | ({"split": np.array(split)} if split else {})
    return model_of(nodes, {"x": IMAGE}, ["joined", "length", "single", "stacked"], constants)


@on_both_units
@pytest.mark.parametrize(
    "model", [sequence_model(3, -1, axis=2), sequence_model([1, 4, 2], 1, axis=-2), sequence_model(None, 0, keepdims=0)]
)
def test_sequences_inside_a_model(run, model):
    assert_same(run(model, [IMAGE]), on_onnx_runtime(model, {"x": IMAGE}))


def test_a_position_outside_a_sequence_is_refused(cpu_device):
    with pytest.raises(Error, match=r'"n".*position 3 is outside a sequence of 3'):
        cpu_device.run(sequence_model(3, 3, axis=2), [IMAGE])


CODEBOOK_FORMATS = [name for name in GGUF_FORMATS if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3"))]


def packed(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    return Node(
        "DequantizePacked", 29, integers(0, 256, 6 * size, dtype=np.uint8), format=name, shape=[3, 2 * elements]
    )


@on_both_units
@pytest.mark.parametrize("name", [name for name in GGUF_FORMATS if name not in CODEBOOK_FORMATS])
def test_block_formats(run, name):
    node = packed(name)
    with np.errstate(all="ignore"):  # random bytes make some scales infinite
        assert_same(run(node.model, node.inputs), node.on_reference())


@pytest.mark.parametrize(
    ("node", "error", "words"),
    [
        (packed("gguf:iq2_xs"), UnsupportedError, "gguf:iq2_xs"),
        (recurrent("RNN", 1, activations=["Cube"]), UnsupportedError, "Cube"),
        (Node("DFT", 20, noise(1, 4, 1), np.int64(2**30)), UnsupportedError, "dft_length"),
        (Node("DFT", 20, noise(1, 4, 3)), ModelError, "last axis"),
        (Node("STFT", 17, noise(1, 9, 1), np.int64(0)), ModelError, "frame_step"),
        (Node("Einsum", 12, IMAGE, equation="ab->a"), ModelError, "names 2 axes"),
        (Node("Einsum", 12, noise(2, 3), equation="ab->c"), ModelError, "must appear"),
        (Node("Einsum", 12, noise(2, 3), noise(2, 3), equation="ab,bc"), ModelError, "size"),
        (Node("TopK", 11, IMAGE, [7]), ModelError, "k is 7"),
        (Node("Col2Im", 18, noise(1, 4, 5), [3, 3], [2, 2]), ModelError, r"\[1, 4, 4\]"),
        (Node("GRU", 14, noise(4, 3, 2), noise(1, 14, 2), noise(1, 15, 5)), ModelError, "W has the shape"),
    ],
    ids=label,
)
def test_refusals_name_the_node_and_the_cause(cpu_device, node, error, words):
    with pytest.raises(error, match=f'"n".*{words}'):
        node.on(cpu_device)


@on_both_units
@pytest.mark.parametrize(
    "node",
    [
        Node("ScatterND", 18, IMAGE, np.array([[0, 4]]), noise(1, 7, 6)),
        Node("TensorScatter", 24, noise(1, 5, 3), noise(1, 3, 3), np.array([-1])),
        Node("MaxUnpool", 11, noise(1, 1, 2), np.array([[[0, -1]]]), kernel_shape=[2], strides=[2]),
        Node("ReverseSequence", 10, noise(3, 2), np.array([1, -1])),
        Node("RoiAlign", 16, IMAGE, REGIONS, OWNERS - 1, sampling_ratio=1),
        Node("NegativeLogLikelihoodLoss", 13, noise(2, 3), np.array([0, 3])),
        Node("RNN", 14, noise(1, 1, 1), noise(1, 1, 1), noise(1, 1, 1), None, np.array([2], np.int32)),
    ],
    ids=label,
)
def test_an_index_out_of_range_is_an_error(run, node):
    with pytest.raises(ArgumentError):
        run(node.model, node.inputs)


def test_constant_fill(cpu_device):
    """No runtime has it any more."""
    for node, shape in [
        (Node("ConstantFill", 8, shape=[2, 3], value=1.5), (2, 3)),
        (Node("ConstantFill", 8, noise(4), extra_shape=[2], value=1.5), (4, 2)),
        (Node("ConstantFill", 8, [3, 1], input_as_shape=1, value=1.5), (3, 1)),
    ]:
        assert_same(node.on(cpu_device), [np.full(shape, 1.5, np.float32)])


def halves(number, *shape):
    return np.full(shape, number, np.float16)


@on_both_units
@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (Node("Gemm", 13, halves(40, 8, 64), halves(40, 64, 8), alpha=1 / 1024), 100),
        (Node("Gemm", 13, halves(32, 8, 64), halves(40, 64, 8), halves(-40000, 8), beta=2.0), 1920),
        (Node("com.microsoft.FusedMatMul", 13, halves(40, 64), halves(40, 64, 8), alpha=1 / 1024), 100),
        (Node("Conv", 11, halves(32, 1, 64, 2, 2), halves(40, 2, 64, 1, 1), halves(-60000, 2)), 21920),
    ],
    ids=label,
)
def test_an_fp16_layer_is_rounded_only_at_its_end(run, node, expected):
    (y,) = run(node.model, node.inputs)
    np.testing.assert_array_equal(y, halves(expected, *y.shape), strict=True)


@on_both_units
@pytest.mark.parametrize(
    ("window", "attributes"),
    [
        ([3, 3], {"strides": [2, 2]}),
        ([3, 4], {"strides": [2, 3], "pads": [1, 2, 0, 1], "output_padding": [1, 0], "group": 2}),
        ([1, 2], {"strides": [2, 5]}),
        ([3, 4], {"strides": [4, 3], "dilations": [2, 2], "pads": [3, 1, 2, 2]}),
        ([7], {"strides": [3], "pads": [4, 0]}),
        ([3, 2, 3], {"strides": [2, 2, 2], "pads": [1, 0, 1, 1, 0, 1]}),
    ],
)
def test_a_transposed_convolution_keeps_nan_to_what_it_touches(run, window, attributes):
    x = noise(1, 4, *[[20], [5, 5], [5, 5, 5]][len(window) - 1])
    x.flat[[2, x.size // 2 + 1]] = np.nan, np.inf
    node = Node("ConvTranspose", 11, x, noise(4, 3, *window).tolist(), **attributes)
    (expected,) = node.on_onnx_runtime()
    assert np.isfinite(expected).mean() > 0.4
    assert_same(run(node.model, node.inputs), [expected])


@on_both_units
@pytest.mark.parametrize(("kind", "gates", "steps"), [("LSTM", 4, 70), ("GRU", 3, 70), ("LSTM", 4, 3)])
def test_wide_directions_share_a_loop(run, kind, gates, steps):
    weights = [noise(2, gates * 64, *rest, scale=0.1) for rest in ([5], [64])]
    operands = [noise(steps, 2, 5), *weights, noise(2, gates * 128, scale=0.1), np.int32([2, steps]), noise(2, 2, 64)]
    node = Node(kind, 14, *operands, outputs=gates - 1, hidden_size=64, direction="bidirectional")
    assert_same(run(node.model, node.inputs), node.on_onnx_runtime())
