"""A small, valid node for each operator of the default domain, with a second for each old form."""

import numpy as np
from onnx import TensorProto, numpy_helper

from .nodes import Node, floats, integers, noise

X, Y = noise(2, 4, 6, 5), noise(2, 4, 6, 5, seed=1)
UNIT = abs(np.tanh(X / 4)) * np.float32(0.9) + np.float32(0.05)
MATRIX, ROW = noise(6, 5), noise(5)
CHANNEL = [abs(noise(4, seed=i)) for i in range(4)]
BITS, SHIFTS = integers(0, 99, 2, 4, 5, dtype=np.uint32), integers(0, 6, 4, 5, dtype=np.uint32)
BYTES, SCALE, ZERO = integers(0, 99, 2, 4, 6, 5, dtype=np.uint8), np.float32(0.05), np.uint8(3)
KERNEL_BYTES, COLUMN_BYTES = integers(0, 9, 3, 4, 3, 3, dtype=np.uint8), integers(0, 9, 5, 3, dtype=np.uint8)
HEADS = [noise(2, 4, 6, 8, scale=1), noise(2, 1, 5, 8, scale=1), noise(2, 1, 5, 3)]
TOKENS = [noise(2, 3, 8, scale=0.5, seed=i) for i in range(3)]
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
REGIONS = floats([0, 0, 4, 5], [1.5, 2.25, 3, 9], [3, 3, 3, 3])

UNARY = """Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor HardSwish Identity IsNaN Mish Neg NonZero Reciprocal Relu Round
    Sigmoid Sign Sin Sinh Size Softplus Softsign Tan Tanh GlobalAveragePool GlobalMaxPool GlobalLpPool"""
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Mul PRelu Sub"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


def _recurrent(kind, gates, *more, **attributes):
    weights = [noise(2, gates * 3, 5, scale=0.5), noise(2, gates * 3, 3, scale=0.5), noise(2, gates * 6, scale=0.5)]
    lengths, state = np.array([6, 1, 4, 2], np.int32), noise(2, 4, 3, scale=1)
    attributes |= {"hidden_size": 3, "direction": "bidirectional"}
    return Node(kind, 22, noise(6, 4, 5, scale=1), *weights, lengths, state, *more, outputs=2, **attributes)


ARITHMETIC = [
    *(Node(kind, 22, X) for kind in UNARY.split()),
    *(Node(kind, 22, UNIT) for kind in ("Acos", "Asin", "Atanh", "Log", "Sqrt")),
    *(Node(kind, 29, UNIT) for kind in ("Expm1", "Log1p")),
    *(Node(kind, 22, X, ROW) for kind in BINARY.split()),
    *(Node(kind, 22, X, Y, X) for kind in ("Max", "Mean", "Min", "Sum")),
    *(Node(kind, 22, X > 0, ROW > 0) for kind in ("And", "Or", "Xor")),
    *(Node(f"Bitwise{kind}", 22, BITS, SHIFTS) for kind in ("And", "Or", "Xor")),
    *(Node("BitShift", 22, BITS, SHIFTS, direction=way) for way in ("LEFT", "RIGHT")),
    *(Node("Mod", 22, integers(-9, 9, 4, 5), integers(1, 5, 5), fmod=fmod) for fmod in (0, 1)),
    *(Node(kind, 24, X, alpha=0.75) for kind in ("Celu", "Elu", "LeakyRelu", "Swish", "ThresholdedRelu")),
    *(Node("Gelu", 22, X, approximate=way) for way in ("none", "tanh")),
    Node("Acosh", 22, UNIT + 1),
    Node("Not", 22, X > 0),
    Node("BitwiseNot", 22, BITS),
    Node("Pow", 22, UNIT * 4, floats(0, 1, 2, 3, 2)),
    Node("Where", 22, Y > 0, X, ROW),
    Node("IsInf", 22, floats(-np.inf, 0, np.inf), detect_positive=0),
    Node("Clip", 10, X, min=-1.0, max=2.0),
    Node("Clip", 22, X, np.float32(0), np.float32(2)),
    Node("HardSigmoid", 22, X, alpha=0.3, beta=0.4),
    Node("Selu", 22, X, alpha=1.5, gamma=0.5),
    Node("Shrink", 22, X, bias=1.0, lambd=2.0),
    Node("SwiGLU", 28, X, Y, alpha=1.5),
    Node("GeGLU", 29, X, Y, approximate="tanh"),
    Node("Cast", 22, X, to=TensorProto.DOUBLE),
    Node("CastLike", 22, abs(X), BITS),
    Node("BitCast", 26, X, to=TensorProto.INT32),
    Node("Dropout", 10, X, ratio=0.25),
    Node("Dropout", 22, X, np.float32(0.25), np.False_, outputs=2),
]

SHAPES = [
    Node("Constant", 22, value=numpy_helper.from_array(ROW)),
    Node("Constant", 22, value_ints=[1, 2]),
    Node("Constant", 22, value_floats=[1.5]),
    Node("ConstantOfShape", 22, [2, 3], value=numpy_helper.from_array(floats(2))),
    Node("Shape", 22, X, start=1, end=-1),
    Node("Range", 22, np.int64(1), np.int64(9), np.int64(2)),
    Node("Range", 22, np.float32(9), np.float32(1), np.float32(-2)),
    Node("EyeLike", 22, MATRIX, k=1, dtype=TensorProto.INT32),
    Node("Reshape", 22, X, [0, 4, -1]),
    Node("Flatten", 22, X, axis=2),
    Node("Squeeze", 11, X[:1], axes=[0]),
    Node("Squeeze", 22, X[:1], [0]),
    Node("Unsqueeze", 11, X, axes=[1]),
    Node("Unsqueeze", 22, X, [1, -1]),
    Node("Transpose", 22, X, perm=[0, 2, 3, 1]),
    Node("Expand", 22, X, [3, 1, 1, 1, 1]),
    Node("Tile", 22, X, [1, 2, 1, 3]),
    Node("DepthToSpace", 22, X, blocksize=2, mode="CRD"),
    Node("SpaceToDepth", 22, X[..., :4], blocksize=2),
    Node("Concat", 22, X, Y, X, axis=1),
    Node("Split", 11, X, axis=1, split=[1, 3], outputs=2),
    Node("Split", 22, X, [2, 4], axis=2, outputs=2),
    Node("Split", 22, X, axis=3, num_outputs=2, outputs=2),
    Node("Slice", 9, X, starts=[1], ends=[-1], axes=[2]),
    Node("Slice", 22, X, [1, 4], [5, 0], [2, 3], [2, -1]),
    Node("Pad", 10, X, pads=[0, 0, 1, 2, 0, 0, 1, 0], value=1.0),
    Node("Pad", 22, X, [0, 0, 1, 2, 0, 0, -1, 0], np.float32(1)),
    *(Node("Pad", 22, X, [1, 2], None, [-1], mode=mode) for mode in ("reflect", "edge", "wrap")),
    Node("CenterCropPad", 22, X, [3, 8], axes=[2, 3]),
    Node("Trilu", 22, X, np.int64(1), upper=0),
    Node("Gather", 22, X, integers(-4, 4, 3, 3), axis=1),
    Node("Gather", 22, X, [0, 2, 4], axis=2),
    Node("GatherElements", 22, X, integers(-6, 6, 2, 4, 3, 5), axis=2),
    Node("GatherND", 22, X, integers(-4, 4, 2, 3, 1), batch_dims=1),
    Node("Scatter", 10, X, integers(0, 6, 2, 4, 1, 5), Y[:, :, :1], axis=2),
    *(Node("ScatterElements", 22, X, integers(0, 6, 2, 4, 6, 5), Y, axis=2, reduction=way) for way in ("add", "max")),
    Node("ScatterND", 22, MATRIX, np.array([[4], [-5]]), noise(2, 5)),
    Node("ScatterND", 29, MATRIX, np.array([[4], [4]]), noise(2, 5), reduction="mean"),
    Node("TensorScatter", 24, X, Y[:, :, :3], np.array([1, 3]), mode="circular"),
    Node("OneHot", 22, integers(0, 5, 2, 4), np.int64(5), floats(0, 2), axis=1),
    Node("ReverseSequence", 22, X, np.array([3, 4]), batch_axis=0, time_axis=1),
    Node("Compress", 22, X, ROW > 0, axis=3),
    Node("Unique", 22, X.round(), outputs=4, sorted=0),
    Node("Unique", 22, (MATRIX[:, :3] / 4).round(), outputs=4, axis=0),
    Node("NonMaxSuppression", 22, noise(2, 5, 4), noise(2, 3, 5), [3], [0.25], [0.0], center_point_box=0),
]

TOTALS = [
    *(Node(f"Reduce{kind}", 11, UNIT * 3, axes=[1, -1], keepdims=0) for kind in REDUCTIONS.split()),
    *(Node(f"Reduce{kind}", 22, UNIT * 3, [0, 2]) for kind in REDUCTIONS.split()),
    *(Node(kind, 22, X, axis=1, select_last_index=1, keepdims=0) for kind in ("ArgMax", "ArgMin")),
    *(Node(kind, 22, X, axis=2) for kind in ("Softmax", "LogSoftmax", "Hardmax")),
    *(Node(kind, 26, X, np.int64(2), exclusive=1, reverse=1) for kind in ("CumSum", "CumProd")),
    Node("LogCumSumExp", 29, X, axis=2),
    Node("TopK", 9, X, k=3, axis=2, outputs=2),
    Node("TopK", 22, X, [3], largest=0, outputs=2),
    Node("BatchNormalization", 22, X, *CHANNEL, epsilon=0.01),
    Node("BatchNormalization", 22, X, *CHANNEL, training_mode=1, momentum=0.5, outputs=3),
    Node("InstanceNormalization", 22, X, *CHANNEL[:2]),
    Node("GroupNormalization", 22, X, *CHANNEL[:2], num_groups=2),
    Node("LayerNormalization", 22, X, MATRIX, MATRIX, axis=2, outputs=3),
    Node("RMSNormalization", 23, X, ROW),
    Node("LpNormalization", 22, X, axis=1, p=2),
    Node("MeanVarianceNormalization", 22, X, axes=[2, 3]),
    Node("LRN", 22, X, size=3, alpha=0.5),
    Node("NegativeLogLikelihoodLoss", 22, X, integers(0, 4, 2, 6, 5), CHANNEL[0], ignore_index=1, reduction="mean"),
    Node("SoftmaxCrossEntropyLoss", 22, X, integers(0, 4, 2, 6, 5), reduction="none", outputs=2),
    Node("Det", 22, noise(2, 3, 3)),
]

PRODUCTS = [
    Node("MatMul", 22, X, noise(5, 3)),
    Node("Gemm", 22, MATRIX, noise(3, 5), noise(3), transB=1, alpha=2.0, beta=3.0),
    Node("GroupedMatMul", 29, MATRIX, noise(3, 5, 4), integers(0, 3, 6, 1), noise(3, 4)),
    Node("Einsum", 22, X, Y, equation="...ik,...jk->...ij"),
    Node("Einsum", 22, noise(2, 3, 3), ROW, noise(5, 3), equation="bii,k,ki"),
    Node("Conv", 22, X, noise(8, 4, 3, 2), noise(8), dilations=[1, 2], **WINDOW),
    Node("Conv", 22, X, noise(4, 1, 3, 3), group=4, auto_pad="SAME_UPPER"),
    Node("ConvTranspose", 22, X, noise(4, 3, 3, 2), noise(3), output_padding=[1, 0], **WINDOW),
    Node("ConvTranspose", 22, X, noise(4, 3, 3, 3), group=2, strides=[2, 2], output_shape=[12, 10]),
    Node("DeformConv", 22, X, noise(3, 4, 3, 2), noise(2, 12, 3, 5), noise(3), noise(2, 6, 3, 5), **WINDOW),
    Node("Attention", 23, *HEADS, noise(6, 5), is_causal=1, scale=0.5),
    Node("Attention", 23, *TOKENS, None, *[noise(2, 4, 5, 2)] * 2, q_num_heads=4, kv_num_heads=4, softcap=2.0,
         qk_matmul_output_mode=3, outputs=4),
    Node("Attention", 25, *HEADS, noise(6, 4) > -2, None, None, np.array([4, 3]), left_window_size=3),
    Node("RotaryEmbedding", 23, HEADS[0], noise(9, 4), noise(9, 4, seed=1), integers(0, 9, 2, 6)),
    Node("LinearAttention", 27, *TOKENS, noise(2, 4, 2, 2), -abs(TOKENS[0]), abs(TOKENS[1][..., :4]), q_num_heads=4,
         kv_num_heads=4, outputs=2),
    Node("CausalConvWithState", 27, X[..., 0], noise(4, 1, 3), CHANNEL[0], noise(2, 4, 2), activation="silu",
         outputs=2),
    _recurrent("RNN", 1, activations=["Relu", "LeakyRelu"], activation_alpha=[0.5], clip=2.0),
    _recurrent("GRU", 3, linear_before_reset=1),
    _recurrent("LSTM", 4, noise(2, 4, 3, seed=1), noise(2, 9, scale=0.5)),
]  # fmt: skip

IMAGES = [
    Node("AveragePool", 22, X, count_include_pad=1, **WINDOW),
    Node("AveragePool", 22, X, ceil_mode=1, dilations=[1, 2], **WINDOW),
    Node("MaxPool", 22, X, **WINDOW),
    Node("MaxPool", 22, X, storage_order=1, outputs=2, **WINDOW),
    Node("LpPool", 22, X, p=3, **WINDOW),
    Node("MaxUnpool", 22, noise(1, 1, 3), np.array([[[1, 2, 5]]]), kernel_shape=[2], strides=[2]),
    Node("Upsample", 8, X, scales=[1.0, 1.0, 2.0, 3.0]),
    Node("Upsample", 9, X, [1.0, 1.0, 2.0, 3.0], mode="linear"),
    Node("Resize", 10, X, [1.0, 1.0, 2.0, 0.5]),
    Node("Resize", 22, X, None, [1.0, 1.0, 2.0, 2.0], nearest_mode="floor"),
    Node("Resize", 22, X, None, None, [3, 2], axes=[2, 3], mode="cubic", antialias=1, exclude_outside=1,
         keep_aspect_ratio_policy="not_larger"),
    Node("Resize", 22, X, [0.1, 1.2], None, [7], axes=[3], mode="linear", extrapolation_value=2.0,
         coordinate_transformation_mode="tf_crop_and_resize"),
    Node("GridSample", 16, X, noise(2, 3, 3, 2, scale=1), mode="nearest", padding_mode="reflection"),
    Node("GridSample", 22, X, noise(2, 3, 3, 2, scale=1), mode="linear", align_corners=1),
    Node("AffineGrid", 22, noise(2, 2, 3), [2, 1, 3, 4], align_corners=1),
    Node("RoiAlign", 16, X, REGIONS, np.array([0, 1, 1]), output_height=2, output_width=3, sampling_ratio=2),
    Node("MaxRoiPool", 16, X, np.c_[floats(0, 1, 1), REGIONS], pooled_shape=[2, 2], spatial_scale=1.0),
    Node("Col2Im", 22, noise(2, 12, 15), [6, 5], [3, 2], strides=[2, 1], pads=[1, 0, 1, 1]),
]  # fmt: skip

SIGNALS = [
    Node("DFT", 17, noise(2, 6, 1, scale=1), axis=1, onesided=1),
    Node("DFT", 22, noise(2, 6, 2, scale=1), np.int64(8), np.int64(-2), inverse=1),
    Node("STFT", 22, noise(2, 20, 1, scale=1), np.int64(3), noise(8, scale=1), np.int64(8)),
    *(Node(f"{kind}Window", 22, np.int64(7), periodic=0) for kind in ("Blackman", "Hamming", "Hann")),
    Node("MelWeightMatrix", 22, np.int64(4), np.int64(32), np.int64(8000), np.float32(20), np.float32(3000)),
]

QUANTISED = [
    Node("QuantizeLinear", 22, X, SCALE, ZERO),
    Node("QuantizeLinear", 22, X, UNIT[:, :, :3], axis=2, block_size=2, output_dtype=TensorProto.INT8),
    Node("DequantizeLinear", 22, BYTES, CHANNEL[0], BYTES[0, :, 0, 0], axis=1),
    Node("DynamicQuantizeLinear", 22, X, outputs=3),
    Node("MatMulInteger", 22, BYTES, COLUMN_BYTES, ZERO, ZERO),
    Node("ConvInteger", 22, BYTES, KERNEL_BYTES, ZERO, ZERO, pads=[1, 1, 1, 1]),
    Node("QLinearMatMul", 22, BYTES, SCALE, ZERO, COLUMN_BYTES, SCALE, ZERO, np.float32(0.0371), ZERO),
    Node("QLinearConv", 22, BYTES, SCALE, ZERO, KERNEL_BYTES, SCALE, ZERO, np.float32(0.0371), ZERO),
    Node("Pack", 29, BYTES % 8, bits=3),
    Node("Unpack", 29, BYTES, np.int64(25), radix=3, group_size=5),
    Node("DequantizePacked", 29, integers(0, 60, 36, dtype=np.uint8), format="gguf:q4_0", shape=[2, 32]),
]

# No other runtime draws the same numbers.
DRAWS = [
    *(Node(f"Random{kind}", 22, shape=[2, 5], seed=1.0) for kind in ("Normal", "Uniform")),
    *(Node(f"Random{kind}Like", 22, X) for kind in ("Normal", "Uniform")),
    Node("Bernoulli", 22, UNIT, dtype=TensorProto.BOOL),
    Node("Multinomial", 22, MATRIX, sample_size=3),
    Node("Dropout", 22, X, np.float32(0.25), np.True_, seed=1, outputs=2),
]

EXAMPLES = [*ARITHMETIC, *SHAPES, *TOTALS, *PRODUCTS, *IMAGES, *SIGNALS, *QUANTISED]
