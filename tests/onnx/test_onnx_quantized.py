"""Quantised operators, and small models quantised by ONNX Runtime's own tools, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from support.nodes import Node, assert_same, integers, label, model_of, noise, on_onnx_runtime
from tenon import UnsupportedError

pytestmark = pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)

F32, U8, I8 = np.float32, np.uint8, np.int8


def unsigned(*shape, seed=0):
    return integers(0, 256, *shape, dtype=U8, seed=seed)


# In 7 bits, so that ONNX Runtime's pairs of products can't saturate on any processor.
def signed(*shape, seed=0):
    return integers(-64, 64, *shape, dtype=I8, seed=seed)


def scales(*shape):
    return abs(noise(*shape, scale=0.01)) + F32(0.001)


def contrib(kind, *operands, **attributes):
    return Node(f"com.microsoft.{kind}", 17, *operands, **attributes)


IMAGE = [unsigned(2, 4, 7, 6), F32(0.031), U8(120)]
OTHER = [unsigned(2, 4, 7, 6, seed=1), F32(0.0173), U8(9)]
RESULT = [F32(0.0437), U8(100)]
ROWS = [unsigned(5, 40), F32(0.031), U8(120)]
COLUMNS = [signed(40, 6), scales(6), np.zeros(6, I8)]
TIES = np.arange(-600, 600, dtype=F32) * F32(0.15)

NODES = [
    Node("QuantizeLinear", 21, TIES, F32(0.3), I8(3)),
    Node("QuantizeLinear", 21, np.array([np.inf, -np.inf, 3e9, -3e9], F32), F32(1), U8(3)),
    Node("QuantizeLinear", 21, noise(3, 10), scales(3, 3), np.zeros((3, 3), np.int16), axis=1, block_size=4),
    Node("DequantizeLinear", 21, signed(10, 3), scales(3, 3), signed(3, 3), axis=0, block_size=4),
    Node("DequantizeLinear", 13, integers(-(2**30), 2**30, 6, dtype=np.int32), scales(6), axis=0),
    Node("DynamicQuantizeLinear", 11, noise(50, 70), outputs=3),
    Node("DynamicQuantizeLinear", 11, np.zeros(3, F32), outputs=3),
    Node("MatMulInteger", 10, unsigned(2, 5, 3000), unsigned(3000, 4), U8(1), unsigned(4) // 8),
    Node("ConvInteger", 10, IMAGE[0], unsigned(6, 2, 3, 2), U8(7), U8(130), group=2, auto_pad="SAME_LOWER"),
    Node("QLinearMatMul", 10, *ROWS, *COLUMNS, *RESULT),
    Node("QLinearConv", 10, *IMAGE, signed(6, 4, 3, 3), scales(6), np.zeros(6, I8), *RESULT,
         integers(-999, 999, 6, dtype=np.int32), pads=[1, 2, 0, 1], strides=[2, 1]),
    contrib("QGemm", *ROWS, signed(6, 40), *COLUMNS[1:], integers(-99, 99, 6, dtype=np.int32), *RESULT, transB=1),
    contrib("QGemm", *ROWS, *COLUMNS, alpha=0.5),
    contrib("MatMulIntegerToFloat", ROWS[0], COLUMNS[0], ROWS[1], COLUMNS[1], ROWS[2], signed(6), noise(6)),
    contrib("DynamicQuantizeMatMul", noise(2, 5, 40), *COLUMNS, noise(6)),
    contrib("QLinearAdd", *IMAGE, unsigned(6), *OTHER[1:], *RESULT),
    contrib("QLinearMul", *IMAGE, *OTHER, *RESULT),
    contrib("QLinearSigmoid", *IMAGE, F32(1 / 256), U8(0)),
    contrib("QLinearLeakyRelu", *IMAGE, *RESULT, alpha=0.1),
    contrib("QLinearSoftmax", *IMAGE, F32(1 / 256), U8(0), axis=1, opset=13),
    contrib("QLinearSoftmax", *IMAGE, F32(1 / 256), U8(0), axis=2, opset=11),
    contrib("QLinearAveragePool", *IMAGE, *RESULT, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0]),
    contrib("QLinearGlobalAveragePool", *IMAGE, *RESULT, channels_last=1),
    contrib("QLinearConcat", *RESULT, *IMAGE, *OTHER, axis=-2),
    contrib("QLinearWhere", noise(7, 6) > 0, *IMAGE, *OTHER, *RESULT),
    contrib("QAttention", unsigned(2, 5, 8), signed(8, 24), noise(24, scale=0.5), F32(0.01), scales(24),
            np.array([5, 2], np.int32), U8(128), np.zeros(24, I8), num_heads=2),
    contrib("QEmbedLayerNormalization", integers(0, 9, 2, 5, dtype=np.int32), integers(0, 2, 2, 5, dtype=np.int32),
            unsigned(9, 8), unsigned(6, 8), unsigned(2, 8), unsigned(8), unsigned(8, seed=1), np.ones((2, 5), np.int32),
            *scales(5), *unsigned(5), outputs=2),
    *(
        contrib("MatMulNBits", noise(2, 3, 40), unsigned(5, 3, 2 * bits), scales(5, 3), zeros, None, noise(5), K=40,
                N=5, bits=bits, block_size=16)
        for bits, zeros in [(4, None), (4, unsigned(5, 2)), (4, noise(5, 3)), (8, unsigned(5, 3)), (2, None)]
    ),
    contrib("MatMulNBits", noise(3, 32), unsigned(5, 2, 8), scales(5, 2), None, integers(0, 2, 32, dtype=np.int32),
            K=32, N=5, bits=4, block_size=16),
    contrib("GatherBlockQuantized", unsigned(9, 24), integers(-9, 9, 2, 4), scales(9, 3), unsigned(9, 2),
            block_size=16),
    contrib("GatherBlockQuantized", unsigned(9, 32), integers(0, 9, 4), scales(9, 2), block_size=16, bits=8),
]  # fmt: skip


@pytest.mark.parametrize("node", NODES, ids=label)
def test_operators_agree_with_onnx_runtime(run, node):
    assert_same(run(node.model, node.inputs), node.on_onnx_runtime())


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_a_round_trip_through_four_bits_saturates(run, dtype):
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    inputs = {"x": noise(3, 9, scale=9)}
    model = model_of(nodes, inputs, ["y"], {"scale": np.array(0.7, F32), "zero": np.array(3, dtype)})
    assert_same(run(model, inputs), on_onnx_runtime(model, inputs, optimise=False))


def test_quantising_to_small_floats_is_refused(run):
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale"], ["q"], output_dtype=onnx.TensorProto.FLOAT8E4M3FN),
        helper.make_node("DequantizeLinear", ["q", "scale"], ["y"]),
    ]
    with pytest.raises(UnsupportedError, match="float8e4m3fn"):
        run(model_of(nodes, {"x": TIES}, ["y"], {"scale": np.array(1, F32)}), [TIES])


def typed(model):
    """The quantisers need every shape."""
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return onnx.shape_inference.infer_shapes(model)


def classifier():
    make = helper.make_node
    nodes = [
        make("Conv", ["x", "w1", "b1"], ["c1"], pads=[1, 1, 1, 1]),
        make("Relu", ["c1"], ["r1"]),
        make("Conv", ["r1", "w2"], ["c2"], pads=[1, 1, 1, 1], group=8),
        make("Sigmoid", ["c2"], ["s"]),
        make("Mul", ["c2", "s"], ["m"]),
        make("Add", ["m", "r1"], ["a"]),
        make("Concat", ["a", "r1"], ["joined"], axis=1),
        make("MaxPool", ["joined"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        make("GlobalAveragePool", ["pooled"], ["mean"]),
        make("Flatten", ["mean"], ["flat"]),
        make("Gemm", ["flat", "w3", "b3"], ["hidden"], transB=1),
        make("MatMul", ["hidden", "w4"], ["y"]),
    ]
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (12, 16), "b3": (12,), "w4": (12, 10)}
    inputs = {"x": noise(4, 3, 8, 8, scale=1)}
    return typed(model_of(nodes, inputs, ["y"], {name: noise(*s, scale=0.3) for name, s in shapes.items()})), inputs


def text_model():
    make = helper.make_node
    nodes = [
        make("Gather", ["table", "ids"], ["words"], "gather"),
        make("LSTM", ["words", "w", "r"], ["states"], "lstm", hidden_size=32),
        make("MatMul", ["states", "w1"], ["hidden"], "first"),
        make("Tanh", ["hidden"], ["active"]),
        make("MatMul", ["active", "w2"], ["y"], "second"),
    ]
    shapes = {"table": (20, 32), "w": (1, 128, 32), "r": (1, 128, 32), "w1": (32, 48), "w2": (48, 10)}
    inputs = {"ids": integers(0, 20, 3, 2)}
    return typed(model_of(nodes, inputs, ["y"], {name: noise(*s, scale=0.3) for name, s in shapes.items()})), inputs


class Samples(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.left = [inputs]

    def get_next(self):
        return self.left.pop() if self.left else None


def assert_agrees(run, model, inputs, operators):
    """Optimised, ONNX Runtime would round differently from the model as it is written."""
    assert operators <= {node.op_type for node in model.graph.node}
    assert_same(run(model, inputs), on_onnx_runtime(model, inputs, optimise=False))


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel", "operators"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, False, {"QuantizeLinear"}),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8, True, {"QuantizeLinear"}),
        (QuantFormat.QDQ, QuantType.QUInt16, QuantType.QInt4, True, {"QuantizeLinear"}),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8, False, {"QLinearConv", "QLinearAdd", "QGemm"}),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8, True, {"QLinearConcat", "QLinearMatMul"}),
    ],
)
def test_static_models(run, tmp_path, form, activations, weights, per_channel, operators):
    model, inputs = classifier()
    quantization.quantize_static(
        model, tmp_path / "q.onnx", Samples(inputs), quant_format=form, activation_type=activations,
        weight_type=weights, per_channel=per_channel, reduce_range=True,
    )  # fmt: skip
    assert_agrees(run, onnx.load(tmp_path / "q.onnx"), inputs, operators)


@pytest.mark.parametrize(
    ("make", "weights", "per_channel", "operators"),
    [
        (classifier, QuantType.QUInt8, False, {"ConvInteger", "MatMulInteger", "DynamicQuantizeLinear"}),
        (text_model, QuantType.QInt8, True, {"DynamicQuantizeLSTM", "MatMulInteger"}),
    ],
)
def test_dynamic_models(run, tmp_path, make, weights, per_channel, operators):
    model, inputs = make()
    quantization.quantize_dynamic(
        model, tmp_path / "q.onnx", weight_type=weights, per_channel=per_channel, reduce_range=True
    )
    assert_agrees(run, onnx.load(tmp_path / "q.onnx"), inputs, operators)


@pytest.mark.parametrize(
    ("form", "symmetric", "kinds", "operators"),
    [
        (QuantFormat.QOperator, False, ("MatMul", "Gather"), {"MatMulNBits", "GatherBlockQuantized"}),
        (QuantFormat.QOperator, True, ("MatMul", "Gather"), {"MatMulNBits", "GatherBlockQuantized"}),
        (QuantFormat.QDQ, False, ("MatMul",), {"DequantizeLinear"}),
    ],
)
def test_four_bit_weights(run, form, symmetric, kinds, operators):
    model, inputs = text_model()
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=symmetric, quant_format=form, op_types_to_quantize=kinds
    )
    quantizer.process()
    assert_agrees(run, quantizer.model.model, inputs, operators)
