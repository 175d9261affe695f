#!/usr/bin/env python3
"""A directed sweep of the kernels against ONNX Runtime.

As a script it runs every case on every target, and needs no pytest. Under pytest, a share of the small cases runs on
one device target each, and all of them on the cpu unit.
"""

import itertools
import re
import sys
import zlib

import numpy as np

from support import TARGETS, layers
from support.cases import Builder
from support.judge import Judge
from support.layers import conv, linear
from support.sweep import find_fault, make_parser, sweep

SMALL, LARGE = {}, {}


def label(value):
    if isinstance(value, dict):
        return "-".join(f"{name}_{label(item)}" for name, item in value.items())
    return "x".join(map(label, value)) if isinstance(value, tuple | list) else str(value)


def cases(*small, large=()):
    """Registers the function once for each tuple of arguments. It gives the output, or a tuple of them."""

    def register(function):
        for table, rows in ((SMALL, small), (LARGE, large)):
            for row in rows:
                table["-".join(filter(None, [function.__name__, *map(label, row)]))] = (function, row)
        return function

    return register


def build(name):
    function, row = (SMALL | LARGE)[name]
    b = Builder(zlib.crc32(name.encode()))
    outputs = function(b, *row)
    return b.case(*outputs) if isinstance(outputs, tuple) else b.case(outputs)


@cases(
    (1, 1, 1), (1, 64, 1), (1, 300, 77), (1, 768, 256), (2, 4100, 9), (77, 300, 1), (5, 1, 7), (16, 16, 16),
    (17, 15, 33), (64, 64, 64), (65, 63, 129), (128, 72, 136), (197, 40, 197), (3, 20000, 5), (33, 2304, 40),
    large=[(1, 4096, 4099), (128, 3072, 768), (1024, 1024, 1024), (1000, 1001, 1003), (70001, 8, 8), (8, 8, 70001),
           (4_200_000, 2, 2), (4096, 768, 3072), (49, 4608, 512)],
)  # fmt: skip
def dense(b, rows, depth, columns):
    return linear(b, b.data(rows, depth), columns)


@cases(
    *[(*sizes, *flips) for sizes in [(37, 29, 43), (48, 64, 80), (1, 130, 70)] for flips in np.ndindex(2, 2)],
    large=[(520, 264, 392, *flips) for flips in np.ndindex(2, 2)],
)
def gemm_of_inputs(b, rows, depth, columns, flip_a, flip_b):
    x = b.data(*(depth, rows) if flip_a else (rows, depth))
    y = b.data(*(columns, depth) if flip_b else (depth, columns))
    return b.Gemm(x, y, b.data(rows, 1), transA=flip_a, transB=flip_b, alpha=0.25, beta=-2.0)


@cases(
    ((3, 17, 24), (3, 24, 9)), ((2, 3, 33, 16), (2, 3, 16, 40)), ((2, 1, 9, 20), (1, 3, 20, 11)),
    ((5, 7, 32), (32, 24)), ((19, 32), (4, 32, 24)), ((6, 1, 64), (6, 64, 50)), ((33,), (2, 33, 5)),
    ((2, 5, 33), (33,)), ((700, 2, 3), (700, 3, 2)),
    large=[((70000, 3, 4), (70000, 4, 2)), ((8, 12, 128, 64), (8, 12, 64, 128))],
)  # fmt: skip
def batched_matmul(b, left, right):
    return b.MatMul(b.data(*left), b.data(*right))


@cases(*itertools.product(["weight_first", "mlp", "views", "shared", "gated", "embedding", "half"], [24, 35]))
def fused_matmul(b, kind, width):
    x = b.data(2, 21, width)
    return {
        "weight_first": lambda: b.MatMul(b.weight(30, 21), x),
        "mlp": lambda: layers.layer_norm(b, b.Add(x, linear(b, layers.gelu(b, linear(b, x, 4 * width)), width))),
        "views": lambda: b.Transpose(linear(b, b.Slice(x, [-1, 1], [0, 99], [1, 2], [-2, 1]), 16), perm=[2, 0, 1]),
        "shared": lambda: (linear(b, x, 16), b.Relu(linear(b, x, 9)), b.Tanh(linear(b, x, 16))),
        "gated": lambda: b.Mul(*b.Split(linear(b, x, 2 * width), axis=2, num_outputs=2, results=2)),
        "embedding": lambda: linear(b, b.Gather(b.weight(50, width), b.input(b.rng.integers(-50, 50, (2, 9)))), 17),
        "half": lambda: b.Cast(linear(b, b.Cast(b.input(x.astype(np.float16)), to=1), width), to=10),
    }[kind]()


@cases((1, 70, 33), (37, 65, 19), large=[(128, 768, 768)])
def integer_matmul(b, rows, depth, columns):
    x, weights = (b.rng.integers(0, 256, shape, np.uint8) for shape in [(rows, depth), (depth, columns)])
    return b.MatMulInteger(b.input(x), weights, b.input(np.array(7, np.uint8)), np.array(130, np.uint8))


@cases(
    *[((1, inputs, 13, 11), outputs, window, {}) for window in (1, 3) for inputs, outputs in
      [(1, 1), (3, 32), (9, 12), (12, 73), (73, 9), (32, 3), (64, 64)]],
    ((2, 3, 37, 41), 64, 7, {"strides": 2}), ((1, 3, 32, 48), 40, 16, {"strides": 16, "pads": 0}),
    ((3, 16, 9, 9), 24, 1, {"strides": 2}), ((2, 16, 14, 15), 16, 3, {"strides": 2}), ((1, 8, 5, 5), 8, 1, {"pads": 2}),
    ((1, 16, 17, 13), 8, 3, {"dilations": 3}), ((1, 8, 12, 19), 16, (1, 7), {}), ((4, 256, 1, 1), 20, 3, {}),
    ((1, 9, 15, 14), 10, (2, 4), {"strides": (3, 2), "dilations": (2, 1), "pads": (0, 3, 2, 1)}),
    ((1, 256, 7, 7), 40, 3, {}), ((1, 32, 40, 70), 32, 3, {}), ((1, 8, 21, 20), 8, 5, {"bias": False}),
    ((2, 32, 9, 9), 64, 3, {"group": 2}), ((1, 12, 9, 9), 9, 3, {"group": 3}), ((1, 32, 8, 7), 32, 3, {"group": 8}),
    ((1, 24, 6, 6), 6, 1, {"group": 6}),
    ((2, 32, 14, 14), 32, 3, {"group": 32}), ((1, 73, 9, 11), 73, 3, {"group": 73, "strides": 2}),
    ((1, 12, 13, 13), 12, 7, {"group": 12}), ((1, 3, 10, 17), 9, 3, {"group": 3}),
    ((1, 16, 12, 12), 32, 5, {"group": 16, "dilations": 2}),
    ((2, 9, 131), 12, 5, {}), ((1, 80, 50), 24, 3, {"strides": 2}), ((1, 16, 77), 16, 7, {"dilations": 5}),
    ((1, 24, 60), 24, 31, {"group": 24}), ((1, 1, 900), 16, 10, {"strides": 5}),
    ((1, 3, 5, 9, 8), 8, 3, {}), ((2, 8, 6, 5, 7), 9, (1, 3, 2), {"strides": (2, 1, 2)}),
    ((1, 8, 4, 6, 5), 8, 3, {"group": 8}),
    large=[
        ((1, 3, 540, 960), 32, 3, {}), ((1, 64, 270, 481), 64, 3, {}), ((1, 32, 540, 960), 3, 3, {}),
        ((1, 9, 1080, 1920), 4, 3, {}), ((1, 73, 135, 241), 12, 3, {}), ((8, 3, 224, 224), 64, 7, {"strides": 2}),
        ((32, 512, 7, 7), 512, 3, {}), ((8, 256, 56, 56), 64, 1, {}), ((1, 1024, 14, 14), 2048, 1, {"strides": 2}),
        ((4, 96, 112, 112), 96, 3, {"group": 96, "strides": 2}), ((1, 32, 200_000), 32, 7, {"dilations": 3}),
        ((1, 16, 32, 48, 40), 24, 3, {}),
    ],
)  # fmt: skip
def convolution(b, shape, outputs, window, attributes):
    return conv(b, b.data(*shape), outputs, window, **attributes)


@cases(
    *[(channels, window, stride, groups) for channels in (3, 9, 12, 16, 73) for window, stride, groups in
      [(3, 1, "one"), (1, 2, "one"), (3, 2, "each")]]
)  # fmt: skip
def inner_convolution(b, channels, window, stride, groups):
    """Reads and writes the heap's layout, with its padded channels, rather than the bindings'."""
    x = b.Relu(conv(b, b.data(2, 4, 11, 14), channels, 1))
    return conv(b, conv(b, x, channels, window, strides=stride, group=channels if groups == "each" else 1), 5, 1)


@cases(((1, 16, 7, 9), 8, 2, 2, 1), ((2, 9, 5, 6), 3, 4, 2, 1), ((1, 8, 6, 6), 8, 3, 2, 8), ((1, 12, 19), 6, 16, 8, 1),
       large=[((1, 64, 135, 240), 32, 4, 2, 1)])  # fmt: skip
def transposed_convolution(b, shape, outputs, window, stride, groups):
    spatial = len(shape) - 2
    attributes = {"strides": [stride] * spatial, "pads": [(window - stride) // 2] * 2 * spatial, "group": groups}
    return layers.conv_transpose(b, b.data(*shape), outputs, [window] * spatial, **attributes)


FUSIONS = {
    "upsample": lambda b, x, c: conv(b, layers.upsample(b, x), c),
    "bilinear": lambda b, x, c: conv(b, layers.upsample(b, x, "linear"), c),
    "concat": lambda b, x, c: conv(b, b.Concat(x, b.data(x.shape[0], 3, *x.shape[2:]), conv(b, x, 8), axis=1), c),
    "skip": lambda b, x, c: conv(b, b.Concat(layers.upsample(b, conv(b, x, c, strides=2)), x, axis=1), c),
    "shuffle": lambda b, x, c: b.DepthToSpace(conv(b, x, 12), blocksize=2, mode="CRD"),
    "shuffle_inside": lambda b, x, c: conv(b, b.DepthToSpace(b.Relu(conv(b, x, 4 * c)), blocksize=2), 3),
    "unshuffle": lambda b, x, c: conv(b, b.SpaceToDepth(x, blocksize=2), c),
    "residual": lambda b, x, c: b.Relu(b.Add(x, layers.batch_norm(b, conv(b, b.Relu(conv(b, x, c)), c)))),
    "pool": lambda b, x, c: conv(b, b.MaxPool(b.Relu(conv(b, x, c)), kernel_shape=[2, 2], strides=[2, 2]), c),
    "excite": lambda b, x, c: conv(b, b.Mul(x, b.Sigmoid(conv(b, b.GlobalAveragePool(x), c, 1))), c, 1),
    "reflect": lambda b, x, c: conv(b, b.Pad(x, [0, 0, 1, 1] * 2, mode="reflect"), c, pads=0),
    "offset": lambda b, x, c: conv(b, b.Sigmoid(layers.batch_norm(b, x)), c),
    "split": lambda b, x, c: b.Add(*(conv(b, half, c) for half in b.Split(x, [3, c - 3], axis=1, results=2))),
    "inverted": lambda b, x, c: b.Add(x, conv(b, b.Relu(conv(b, conv(b, x, 3 * c, 1), 3 * c, group=3 * c)), c, 1)),
    "tokens": lambda b, x, c: linear(b, b.Transpose(b.Reshape(conv(b, x, c), [0, c, -1]), perm=[0, 2, 1]), 7),
    "classifier": lambda b, x, c: linear(b, b.Flatten(b.GlobalAveragePool(x)), 10),
    "live_weights": lambda b, x, c: b.Conv(x, b.data(5, c, 3, 3)),
}  # fmt: skip


@cases(*itertools.product(FUSIONS, [(2, 9, 10, 14), (1, 16, 18, 12)]),
       large=itertools.product(FUSIONS, [(1, 32, 134, 242)]))  # fmt: skip
def fused_convolution(b, kind, shape):
    batch, channels, *size = shape
    return FUSIONS[kind](b, b.Relu(conv(b, b.data(batch, 3, *size), channels)), channels)


@cases(
    *[(1, 2, 37, 53, width, width, None) for width in (8, 12, 16, 24, 32, 40, 64, 80, 96, 128, 160)],
    *[(2, 3, queries, keys, 32, 32, mask) for queries, keys in [(1, 77), (67, 67), (32, 144)] for mask in layers.MASKS],
    (1, 1, 1, 1, 8, 8, None), (2, 2, 19, 1, 16, 16, None), (1, 2, 20, 33, 5, 3, "bias"),
    (1, 2, 17, 30, 16, 48, "causal"),
    large=[(1, 12, 197, 197, 64, 64, None), (8, 12, 128, 128, 64, 64, "padding"), (1, 6, 1500, 1500, 64, 64, None),
           (1, 4, 1023, 1023, 128, 128, "causal"), (2, 8, 1, 4097, 64, 64, "left"), (2000, 3, 9, 9, 32, 32, "bias")],
)  # fmt: skip
def attention(b, batch, heads, queries, keys, width, value_width, mask):
    q, k, v = (b.data(batch, heads, *tail) for tail in [(queries, width), (keys, width), (keys, value_width)])
    return layers.attention(b, q, k, v, mask)


@cases((4, 4, 0), (4, 2, 1), (3, 1, 1))
def attention_operator(b, heads, key_heads, is_causal):
    q = b.Mul(b.data(2, heads, 45, 16), 8.0)  # sharp, so that the running maximum matters
    return b.Attention(q, b.data(2, key_heads, 45, 16), b.data(2, key_heads, 45, 16), is_causal=is_causal)


@cases((2, 19, 3, 8, "padding"), (1, 70, 2, 64, "causal"), (1, 33, 4, 12, None), large=[(4, 128, 12, 64, "padding")])
def transformer_block(b, batch, length, heads, width, mask):
    x = b.data(batch, length, heads * width)
    return b.Add(x, linear(b, layers.self_attention(b, layers.layer_norm(b, x), heads, width, mask), heads * width))


@cases(
    *itertools.product(["MaxPool", "AveragePool"], [(2, 9, 13, 14), (1, 16, 12, 12)], [
        {"kernel_shape": (2, 2), "strides": (2, 2)},
        {"kernel_shape": (3, 3), "strides": (2, 2), "pads": (1, 1, 1, 1), "ceil_mode": 1},
        {"kernel_shape": (5, 2), "dilations": (1, 3), "pads": (2, 0, 1, 1)},
    ]),
    ("MaxPool", (1, 3, 101), {"kernel_shape": (9,), "strides": (4,)}),
    ("AveragePool", (1, 5, 6, 7, 8), {"kernel_shape": (2, 3, 3), "pads": (1,) * 6, "count_include_pad": 1}),
    ("GlobalAveragePool", (2, 73, 7, 7), {}), ("GlobalMaxPool", (1, 3, 150, 131), {}),
    ("LRN", (1, 12, 5, 5), {"size": 5}),
    large=[("MaxPool", (8, 64, 112, 112), {"kernel_shape": (3, 3), "strides": (2, 2), "pads": (1, 1, 1, 1)})],
)  # fmt: skip
def pool(b, kind, shape, attributes):
    """On a binding, and on a convolution's result."""
    x = b.data(*shape)
    return b.node(kind, x, **attributes), b.node(kind, conv(b, x, shape[1], 1), **attributes)


LINES = [((5, 1), 1), ((7, 3), 1), ((3, 33), 1), ((9, 384), 1), ((2, 1025), 1), ((1, 50257), 1), ((300, 7), 0),
         ((2, 73, 5, 6), 1)]  # fmt: skip
LARGE_LINES = [((4096, 768), 1), ((70001, 5), 1), ((2, 1_000_003), 1), ((3000, 1000), 0)]


@cases(*itertools.product(["Softmax", "LogSoftmax"], LINES), large=itertools.product(["Softmax"], LARGE_LINES))
def softmax(b, kind, line):
    return b.node(kind, b.Mul(b.data(*line[0]), 3.0), axis=line[1])


@cases(*LINES, large=LARGE_LINES)
def norms(b, shape, axis):
    x = b.Add(b.data(*shape), 3.0)
    return layers.layer_norm(b, x, axis), layers.spelled_norm(b, x, [axis], centre=False)


@cases(((2, 12, 9, 7), 3), ((1, 32, 16, 16), 8), ((1, 9, 70, 61), 9), large=[((1, 64, 256, 256), 32)])
def group_norm(b, shape, groups):
    x = conv(b, b.data(*shape), shape[1], 1)
    return conv(b, b.GroupNormalization(x, b.weight(shape[1]), b.weight(shape[1]), num_groups=groups), 4, 1)


@cases(*LINES, large=LARGE_LINES)
def reductions(b, shape, axis):
    x = b.input(b.normal(shape).astype(np.float16).astype(np.float32))
    return b.ReduceMean(x, [axis]), b.ReduceMax(x), b.ArgMin(x, axis=axis)


@cases(((7, 33), 1), ((300, 7), 0), ((2, 2500), 1), large=[((2, 100_003), 1)])
def scan_and_sort(b, shape, axis):
    x = b.input(b.rng.integers(-999, 999, shape, np.int32))
    return b.CumSum(x, axis), *b.TopK(x, [shape[axis] // 2], axis=axis, results=2)


DEVICE_SHARE = 11  # a software driver takes about a second to compile each product
DEVICE_TARGETS = ["matrix", "gpu", "matrix", "weak-fp16", "gpu-fp16", "matrix", "weak"]


def pytest_generate_tests(metafunc):
    if metafunc.function is test_kernel:
        on_devices = zip(list(SMALL)[::DEVICE_SHARE], itertools.cycle(DEVICE_TARGETS))
        metafunc.parametrize(("name", "target_name"), [*itertools.product(SMALL, ["cpu"]), *on_devices])


def test_kernel(devices, name, target_name):
    assert find_fault(devices, TARGETS[target_name], Judge(build(name))) is None


def test_the_matrix_target_reaches_the_matrix_unit(devices):
    target = TARGETS["matrix"]
    pipeline = devices.compile(target, build("dense-64-64-64").model)
    assert ("matrix" in pipeline.units) == ("matrix" in devices.of(target).info.units)


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--match", default="", help="a regular expression that the cases' names must contain")
    parser.add_argument("--large", action="store_true", help="add the cases that are too slow for a software driver")
    options = parser.parse_args()
    names = [name for name in SMALL | (LARGE if options.large else {}) if re.search(options.match, name)]
    sys.exit(sweep(build, names, options))
