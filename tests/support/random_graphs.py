#!/usr/bin/env python3
"""Compares seeded random graphs with ONNX Runtime on every target."""

import collections
import contextlib
import math
import random
import sys

import numpy as np
from onnx import helper

from support import layers
from support.cases import Builder, RefusedError
from support.sweep import make_parser, sweep

SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 12, 13, 16, 17, 24, 31, 32, 33, 40, 64, 65, 73, 129)
MAX_ELEMENTS = 30_000
LARGEST_FLOAT = 500  # fp16 has room for the square of a typical value
INTEGERS = tuple(map(np.dtype, ("i4", "i4", "i8", "i8", "i1", "u1", "i2", "u2", "u4", "u8")))
ATTEMPTS = 6  # at a rule, so that the choosy ones get their share
RULES = []
Rule = collections.namedtuple("Rule", "weight apply kinds ranks needs_exact keeps_exact")


class UnfitError(Exception):
    """The rule can't apply to the value that it drew."""


def require(condition):
    if not condition:
        raise UnfitError


def rule(weight, kinds="f", ranks=range(1, 17), needs_exact=False, keeps_exact=False):
    """Registers a way to grow a graph from a value of these NumPy kinds and ranks."""

    def register(function):
        RULES.append(Rule(weight, function, kinds, ranks, needs_exact, keeps_exact))
        return function

    return register


class Generator(Builder):
    def __init__(self, seed):
        super().__init__(seed)
        self.random = random.Random(seed)
        self.pool = []
        self.drawn = []  # the pool's values that the present rule has taken

    def choose(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high):
        return self.random.randint(low, high)

    def axis(self, x):
        return self.between(-x.ndim, x.ndim - 1)

    def axes(self, x):
        return sorted(self.random.sample(range(x.ndim), self.between(1, x.ndim)))

    def size(self, most=129):
        return self.choose(*(size for size in SIZES if size <= most))

    def shape(self, rank, elements=MAX_ELEMENTS // 4):
        dims = []
        for _ in range(rank):
            dims.append(self.size(elements // math.prod(dims)))
        self.random.shuffle(dims)
        return dims

    def fresh(self, shape, dtype=np.float32, exact=False):
        """A new input or constant."""
        require(math.prod(shape) <= MAX_ELEMENTS)
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            array = np.round(self.normal(shape) * 8) / 8 if exact else self.normal(shape)
        elif dtype.kind == "b":
            array = self.rng.random(shape) < 0.5
        else:
            most = self.choose(3, 100, 2**40 if dtype.itemsize == 8 else 100)
            array = self.rng.integers(-most if dtype.kind == "i" else 0, most + 1, shape)
        value = (self.input if self.chance(0.6) or not self.pool else self.constant)(np.asarray(array, dtype))
        value.is_exact = exact or dtype.kind != "f"
        self.drawn.append(value)
        return value

    def pick(self, fits):
        """Mostly the latest value that fits, which makes chains; sometimes an earlier one, which is then shared."""
        fitting = [value for value in self.pool if fits(value)]
        require(fitting)
        self.drawn.append(fitting[-1] if self.chance(0.65) else self.choose(*fitting))
        return self.drawn[-1]

    def partner(self, x, dtype=None, exact=False):
        """Something that broadcasts with x."""
        dtype = dtype or x.dtype

        def fits(y):
            pairs = list(zip(x.shape[::-1], y.shape[::-1], strict=False))
            return (
                y is not x and y.dtype == dtype and y.is_exact >= exact and all(1 in p or p[0] == p[1] for p in pairs)
            )

        if self.chance(0.6) and any(map(fits, self.pool)):
            y = self.pick(fits)
            require(math.prod(np.broadcast_shapes(x.shape, y.shape)) <= MAX_ELEMENTS)
            return y
        shape = [self.choose(size, size, 1) if size > 1 else self.choose(1, 1, 1, 3) for size in x.shape]
        return self.fresh(shape[self.choose(0, 0, self.between(0, x.ndim)) :], dtype, exact or x.is_exact)

    def indices(self, shape, size):
        array = self.rng.integers(-size, size, shape).astype(self.choose(np.int32, np.int64))
        return self.choose(self.input, self.constant)(np.asarray(array))

    def start(self):
        shape = self.choose(
            [self.choose(1, 1, 2, 3), self.size(40), self.size(17), self.size(13)],
            [self.choose(1, 2), self.size(9), self.size(40), self.size(33)],
            [self.choose(1, 2, 3), self.size(73), self.size(129)],
            self.shape(self.choose(1, 2, 2, 3, 4, 5, 5, 6, 8)),
        )
        dtype = self.choose(*INTEGERS, bool, np.float16, np.float16) if self.chance(0.2) else np.float32
        x = self.fresh(shape, dtype, exact=self.chance(0.3) or dtype == np.float16)
        if dtype == np.float16:
            x = self.Cast(x, to=1)
            x.is_exact = True
        self.pool.append(x)

    def grow(self):
        (chosen,) = self.random.choices(RULES, [entry.weight for entry in RULES])
        for _ in range(ATTEMPTS):
            with contextlib.suppress(UnfitError, RefusedError):
                self.apply(chosen)
                break

    def operand(self, chosen):
        def fits(x):
            return x.dtype.kind in chosen.kinds and x.ndim in chosen.ranks and x.is_exact >= chosen.needs_exact

        # Integers, bools and exact floats are scarce, so a rule that needs one may start a branch of its own.
        is_scarce = "f" not in chosen.kinds or chosen.needs_exact
        if is_scarce and not any(map(fits, self.pool)) and self.chance(0.15):
            dtypes = [dtype for dtype in map(np.dtype, (*INTEGERS, "?", *["f4"] * 10)) if dtype.kind in chosen.kinds]
            x = self.fresh(self.pool[-1].shape, self.choose(*dtypes), exact=True)
            require(fits(x))
            return x
        return self.pick(fits)

    def apply(self, chosen):
        self.drawn = []
        results = chosen.apply(self, self.operand(chosen))
        results = results if isinstance(results, list) else [results]
        for y in results:
            require(0 < y.size <= MAX_ELEMENTS and y.ndim <= 10)
            require(y.dtype.kind != "f" or (np.abs(y.array) < LARGEST_FLOAT).all())
            y.is_exact = y.dtype.kind != "f" or (chosen.keeps_exact and all(x.is_exact for x in self.drawn))
        self.pool += results


ANY, NUMBERS, ALL_RANKS, IMAGES = "fiub", "fiu", range(17), range(3, 6)


@rule(9, ranks=ALL_RANKS)
def activation(g, x):
    kind = g.choose(
        "Relu", "Relu", "Sigmoid", "Tanh", "Erf", "Exp", "Softplus", "Softsign", "LeakyRelu", "Elu", "Selu", "Gelu",
        "HardSigmoid", "HardSwish", "Mish", "Atan", "Sin", "Cos", "Asinh",
    )  # fmt: skip
    return g.node(kind, x)


@rule(3, ranks=ALL_RANKS)
def spelled_activation(g, x):
    return g.choose(
        lambda: layers.gelu(g, x),
        lambda: g.Mul(x, g.Sigmoid(x)),
        lambda: g.Clip(x, 0.0, 6.0),
        lambda: g.PRelu(x, g.weight(*[g.choose(1, size) for size in x.shape])),
        lambda: g.Pow(x, g.choose(2.0, 3.0)),
        lambda: g.Pow(g.Add(g.Abs(x), 0.5), g.choose(0.5, -1.0, 1.5, -0.5)),
        lambda: g.node(g.choose("Sqrt", "Log", "Reciprocal"), g.Add(g.Abs(x), 0.5)),
    )()


@rule(12, NUMBERS, ALL_RANKS)
def arithmetic(g, x):
    operands = g.random.sample([x, g.partner(x)], 2)
    if x.dtype.kind == "f" and g.chance(0.15):
        return g.Div(operands[0], g.Add(g.Abs(operands[1]), 0.5))
    return g.node(g.choose("Add", "Add", "Sub", "Mul", "Mul"), *operands)


@rule(3, NUMBERS, ALL_RANKS, keeps_exact=True)
def selection(g, x):
    return g.choose(
        lambda: g.node(g.choose("Neg", "Abs"), x),
        lambda: g.node(g.choose("Min", "Max"), x, g.partner(x)),
        lambda: g.Where(g.partner(x, bool), x, g.partner(x)),
    )()


@rule(5, NUMBERS, ALL_RANKS, needs_exact=True, keeps_exact=True)
def decision(g, x):
    """A jump in the function would turn a rounding into a large difference, so these take exact values only."""
    return g.choose(
        lambda: g.node(g.choose("Less", "Equal", "GreaterOrEqual"), x, g.partner(x, exact=True)),
        lambda: g.node(g.choose("Floor", "Ceil", "Round", "Sign"), x),
    )()


@rule(3, NUMBERS, needs_exact=True, keeps_exact=True)
def ranking(g, x):
    axis = g.axis(x)
    if g.chance(0.4):
        return g.TopK(x, [g.between(1, x.shape[axis])], axis=axis, largest=g.choose(0, 1), results=2)
    return g.node(g.choose("ArgMax", "ArgMin"), x, axis=axis, keepdims=g.choose(0, 1), select_last_index=g.choose(0, 1))


@rule(3, "iu", ALL_RANKS)
def integer_arithmetic(g, x):
    small = g.input(g.rng.integers(1, 8, x.shape[-1:]).astype(x.dtype))
    divisor = g.Neg(small) if x.dtype.kind == "i" and g.chance(0.3) else small
    require((x.array.astype(np.float64) > -(2.0**31)).all() or divisor is small)  # the least value / -1 traps
    return g.choose(
        lambda: g.Div(x, divisor),
        lambda: g.Mod(x, divisor),
        lambda: g.node(g.choose("BitwiseAnd", "BitwiseOr", "BitwiseXor"), x, g.partner(x)),
        lambda: g.BitwiseNot(x),
        lambda: g.BitShift(x, small, direction=g.choose("LEFT", "RIGHT")),
    )()


@rule(3, "b", ALL_RANKS)
def logic(g, x):
    if g.chance(0.5):
        return g.Where(x, g.partner(x, np.float32), g.partner(x, np.float32))
    return g.Not(x) if g.chance(0.25) else g.node(g.choose("And", "Or", "Xor"), x, g.partner(x))


@rule(5, ANY, ALL_RANKS, needs_exact=True, keeps_exact=True)
def cast(g, x):
    to = np.dtype(g.choose(*INTEGERS, bool) if g.chance(0.5) else np.float32)
    require(to != x.dtype)
    if x.dtype.kind == "f" and to.kind != "b":  # out of range, the result is undefined
        require(np.iinfo(to).min <= x.min() and x.max() <= np.iinfo(to).max)
    return g.Cast(x, to=helper.np_dtype_to_tensor_dtype(to))


@rule(5, ANY, range(2, 17), keeps_exact=True)
def transpose(g, x):
    return g.Transpose(x, perm=g.random.sample(range(x.ndim), x.ndim))


@rule(5, ANY, ALL_RANKS, keeps_exact=True)
def reshape(g, x):
    dims = list(x.shape) or [1]
    for _ in range(g.between(1, 2)):
        at, taken = g.between(0, len(dims) - 1), g.choose(1, 2, 2)
        size = math.prod(dims[at : at + taken])
        factor = g.choose(*(f for f in range(1, min(size, 64) + 1) if size % f == 0))
        dims[at : at + taken] = g.choose([size], g.random.sample([factor, size // factor], 2))
    return g.Reshape(x, dims)


@rule(4, ANY, keeps_exact=True)
def slice_(g, x):
    def bounds(axis):
        low, high = sorted(g.between(0, x.shape[axis] - 1) for _ in range(2))
        step = g.choose(1, 1, 1, 2, 3, -1, -2)
        return (low, high + 1, axis, step) if step > 0 else (high, low - 1 - x.shape[axis], axis, step)

    return g.Slice(x, *map(list, zip(*map(bounds, g.axes(x)[:2]), strict=True)))


@rule(2, ANY, keeps_exact=True)
def split(g, x):
    axis = g.axis(x)
    require(x.shape[axis] > 1)
    first = g.between(1, x.shape[axis] - 1)
    return g.Split(x, [first, x.shape[axis] - first], axis=axis, results=2)


@rule(2, ANY, keeps_exact=True)
def repeat(g, x):
    if g.chance(0.5):
        return g.Tile(x, [g.choose(1, 1, 2, 3) for _ in x.shape])
    return g.Expand(x, [2] * g.choose(0, 1) + [size if size > 1 else g.size(9) for size in x.shape])


@rule(4, NUMBERS, keeps_exact=True)
def pad(g, x):
    mode = g.choose("constant", "constant", "edge", "reflect", "wrap")
    pads = [g.choose(0, 0, 0, 1, 2, 3) for _ in range(2 * x.ndim)]
    if mode in ("reflect", "wrap"):
        pads = [min(amount, size - 1) for amount, size in zip(pads, x.shape * 2, strict=True)]
    elif mode == "constant" and x.shape[-1] > 2 and g.chance(0.2):
        pads[-1] = -1
    return g.Pad(x, pads, np.array(g.choose(0, 0, 2), x.dtype), mode=mode)


@rule(5, ANY, keeps_exact=True)
def concat(g, x):
    axis = g.choose(g.axis(x), 1) % x.ndim

    def fits(y):
        return (y.dtype, y.ndim) == (x.dtype, x.ndim) and np.array_equal(*(np.delete(v.shape, axis) for v in (x, y)))

    def another():
        shape = [*x.shape[:axis], g.choose(0, *[g.size(17)] * 9), *x.shape[axis + 1 :]]
        return g.pick(fits) if g.chance(0.6) else g.fresh(shape, x.dtype, x.is_exact)

    parts = [x] + [another() for _ in range(g.choose(1, 1, 1, 2, 3, 9))]
    return g.Concat(*g.random.sample(parts, len(parts)), axis=axis)


@rule(4, ANY, keeps_exact=True)
def gather(g, x):
    axis = g.axis(x)
    if g.chance(0.65):
        return g.Gather(x, g.indices(g.shape(g.between(0, 2), 24), x.shape[axis]), axis=axis)
    shape = list(x.shape)
    shape[axis] = g.size(9)
    return g.GatherElements(x, g.indices(shape, x.shape[axis]), axis=axis)


@rule(1, NUMBERS)
def scatter(g, x):
    axis, reduction = g.axis(x), g.choose("none", "add", "max")
    indices = g.rng.random(x.shape).argsort(axis).take(range(g.between(1, x.shape[axis])), axis)
    indices = indices if reduction == "none" else indices // 2  # only a reduction may name an element twice
    return g.ScatterElements(x, g.input(indices), g.fresh(indices.shape, x.dtype), axis=axis, reduction=reduction)


def window_attributes(g, x, windows):
    attributes = {"strides": [g.choose(1, 1, 1, 2, 2, 3) for _ in windows]}
    if g.chance(0.15):
        return attributes | {"auto_pad": g.choose("SAME_UPPER", "SAME_LOWER", "VALID")}
    dilations = [g.choose(1, 1, 1, 1, 2, 3) for _ in windows]
    pads = [w // 2 for w in windows * 2] if g.chance(0.5) else [g.between(0, w - 1) for w in windows * 2]
    for i, size in enumerate(x.shape[2:]):
        require((windows[i] - 1) * dilations[i] < size + pads[i] + pads[i + len(windows)])
    return attributes | {"dilations": dilations, "pads": pads}


def groups_and_outputs(g, x):
    channels = x.shape[1]
    groups = g.choose(1, 1, 1, channels, g.choose(*(n for n in range(1, channels + 1) if channels % n == 0)))
    return groups, g.choose(channels, g.size(73)) if groups == 1 else groups * g.choose(1, 1, 2, 3, 8)


@rule(14, ranks=IMAGES)
def conv(g, x):
    windows = [g.choose(1, 3, 3)] * (x.ndim - 2) if g.chance(0.6) else [g.between(1, 5) for _ in x.shape[2:]]
    groups, outputs = groups_and_outputs(g, x)
    require(outputs * x.shape[1] // groups < MAX_ELEMENTS)
    y = layers.conv(g, x, outputs, windows, bias=g.chance(0.7), group=groups, **window_attributes(g, x, windows))
    return layers.batch_norm(g, y) if g.chance(0.2) else y


@rule(2, ranks=IMAGES)
def conv_transpose(g, x):
    windows, strides = ([g.between(1, most) for _ in x.shape[2:]] for most in (4, 3))
    groups, outputs = groups_and_outputs(g, x)
    require(outputs * x.shape[1] // groups < MAX_ELEMENTS)
    return layers.conv_transpose(
        g, x, outputs, windows, group=groups, strides=strides, dilations=[g.choose(1, 1, 2) for _ in windows],
        pads=[g.between(0, (w - 1) // 2) for w in windows * 2], output_padding=[g.between(0, s - 1) for s in strides],
    )  # fmt: skip


@rule(5, ranks=IMAGES)
def pool(g, x):
    if g.chance(0.25):
        return g.node(g.choose("GlobalAveragePool", "GlobalMaxPool"), x)
    windows = [min(g.choose(1, 2, 2, 3, 3, 4), size) for size in x.shape[2:]]
    attributes = window_attributes(g, x, windows) | {"kernel_shape": windows}
    # The standard doesn't say what negative padding means, or what a window of nothing but padding gives.
    if "auto_pad" in attributes:
        attributes["strides"] = list(map(min, attributes["strides"], windows))
    else:
        attributes |= {
            "ceil_mode": g.choose(0, 0, 1),
            "dilations": list(map(min, attributes["dilations"], x.shape[2:])),
        }
    if g.chance(0.5):
        return g.MaxPool(x, **attributes)
    return g.AveragePool(x, count_include_pad=g.choose(0, 1), **attributes)


@rule(4, ranks=[4])
def resample(g, x):
    sizes = [*x.shape[:2], g.between(2, 2 * x.shape[2]), g.between(2, 2 * x.shape[3])]
    transform = g.choose("half_pixel", "align_corners", "asymmetric")
    return g.choose(
        lambda: layers.upsample(g, x, g.choose("nearest", "nearest", "linear")),
        lambda: g.Resize(x, None, None, sizes, mode="linear", coordinate_transformation_mode=transform),
        lambda: g.DepthToSpace(x, blocksize=g.choose(2, 2, 3), mode=g.choose("DCR", "CRD")),
        lambda: g.SpaceToDepth(x, blocksize=2),
    )()


@rule(9)
def matmul(g, x):
    depth, columns = x.shape[-1], g.size()
    require(depth < 2000)
    leading = [g.choose(1, size) for size in x.shape[:-2]]
    if g.chance(0.5):
        return layers.linear(g, x, columns)
    product = g.choose(
        lambda: g.MatMul(x, g.fresh([*leading, depth, columns])),
        lambda: g.MatMul(g.fresh([*leading, columns, x.shape[-2:][0]]), x),
        lambda: g.MatMul(x, g.fresh([depth])),
        lambda: g.Einsum(x, g.pick(lambda y: y.dtype == x.dtype and y.shape == x.shape), equation="...ik,...jk->...ij"),
        lambda: g.Gemm(x, g.fresh([columns, depth]), g.fresh([columns]), transB=1, alpha=0.5, beta=2.0),
    )
    require(x.ndim < 2 or x.size * x.shape[-2] < 100 * MAX_ELEMENTS)
    return g.Mul(product(), depth**-0.5)


@rule(1, "iu", range(2, 6))
def integer_matmul(g, x):
    require(x.dtype.itemsize >= 4 or x.dtype == np.uint8)
    return g.node("MatMul" if x.dtype.itemsize >= 4 else "MatMulInteger", x, g.fresh([x.shape[-1], g.size()], x.dtype))


@rule(6, NUMBERS)
def reduce(g, x):
    kinds = ("Sum", "Max", "Min") + ("Mean", "Mean", "L1", "L2", "SumSquare", "LogSumExp") * (x.dtype.kind == "f")
    require(np.abs(x.array.astype(np.float64)).sum() < 2**31)  # ONNX Runtime sums integers as doubles
    if g.chance(0.15):
        return g.CumSum(x, g.axis(x), exclusive=g.choose(0, 1), reverse=g.choose(0, 1))
    return g.node("Reduce" + g.choose(*kinds), x, g.axes(x), keepdims=g.choose(0, 1, 1))


@rule(5)
def normalize(g, x):
    channels = x.shape[1 % x.ndim]
    groups = g.choose(*(n for n in range(1, channels + 1) if channels % n == 0))
    return g.choose(
        lambda: layers.layer_norm(g, x, g.choose(-1, -1, g.axis(x))),
        lambda: layers.spelled_norm(g, x, g.choose([-1], g.axes(x)), centre=g.chance(0.7)),
        lambda: g.RMSNormalization(x, g.weight(x.shape[-1])),
        lambda: g.InstanceNormalization(x, g.weight(channels), g.weight(channels)),
        lambda: (
            require(x.ndim > 2) or g.GroupNormalization(x, g.weight(channels), g.weight(channels), num_groups=groups)
        ),
        lambda: require(x.ndim > 1) or layers.batch_norm(g, x),
    )()


@rule(4)
def softmax(g, x):
    axis = g.choose(-1, g.axis(x))
    if g.chance(0.25):
        return layers.spelled_softmax(g, x, axis)
    return g.node(g.choose("Softmax", "Softmax", "LogSoftmax"), x, axis=axis)


@rule(5, ranks=[3, 4])
def attention(g, x):
    require(x.size // x.shape[-1] * x.shape[-2] < 3 * MAX_ELEMENTS and x.shape[-1] < 300)
    mask = g.choose(*layers.MASKS)
    if x.ndim == 3:
        return layers.self_attention(g, x, g.choose(1, 2, 3), g.choose(4, 8, 12, 16, 32, 64), mask)
    keys = [x.shape[0], g.choose(1, x.shape[1]), g.size()]
    return layers.attention(g, x, g.fresh([*keys, x.shape[3]]), g.fresh([*keys, g.size(40)]), mask)


def random_case(seed):
    g = Generator(seed)
    g.start()
    steps = g.between(2, 12)
    while len(g.pool) <= steps or g.pool[-1].name not in g.whole.results:
        if g.chance(0.02):
            g.start()
        g.grow()
    computed = [value for value in g.pool if value.name in g.whole.results]
    used = {name for node in g.case(*computed).nodes for name in node.input}
    outputs = [value for value in computed if value.name not in used or g.chance(0.08)]
    return g.case(*(g.Cast(y, to=10) if y.dtype == np.float32 and g.chance(0.08) else y for y in outputs))


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the first graph; the others count up from it")
    options = parser.parse_args()
    sys.exit(sweep(random_case, range(options.seed, options.seed + options.count), options))
