"""TensorFlow's elementwise operations, reductions and losses, and the operations that are their gradients."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import ops
from .._arrays import Array
from ..ops import where
from ..value import Value
from .lowering import Context, dtype_of, floats, ints, lowers, require, shape_of

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _softplus(x: Value) -> Value:
    return ops.relu(x) + ops.log1p(ops.exp(-abs(x)))


@functools.cache
def _erfc_coefficients() -> list[float]:
    """Of log(erfc(z) / t) + z * z as a polynomial in t = 2 / (2 + z), for all z at which fp32 holds erfc."""
    t = np.linspace(2 / 13, 1, 256)
    exponents = [math.log(math.erfc(z) * (2 + z) / 2) + z * z for z in 2 / t - 2]
    return [float(each) for each in np.polyfit(t - 0.5, exponents, 10)]


def _erfc(x: Value) -> Value:
    """1 - erf(x) would have no digits left for a large x."""
    z = abs(x.astype(np.float32))
    t = 2 / (2 + z)
    exponent: Any = 0.0
    for coefficient in _erfc_coefficients():
        exponent = (t - 0.5) * exponent + coefficient
    tail = t * ops.exp(exponent - z * z)
    return where(x < 0, 2 - tail, tail).astype(dtype_of(x))


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "Elu": lambda x: where(x < 0, ops.expm1(x), x),
    "Relu": ops.relu,
    "Relu6": lambda x: ops.clip(x, 0, 6),
    "Selu": lambda x: SELU_SCALE * where(x < 0, SELU_ALPHA * ops.expm1(x), x),
    "Sigmoid": ops.sigmoid,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (abs(x) + 1),
    "Tanh": ops.tanh,
    "_MklFusedMish": lambda x: x * ops.tanh(_softplus(x)),
    "_MklSwish": lambda x: x * ops.sigmoid(x),
}

_OF_FLOATS: dict[str, Callable[..., Value]] = {
    **ACTIVATIONS,
    **{name: getattr(ops, name.lower()) for name in ("Ceil", "Cos", "Erf", "Exp", "Expm1", "Floor", "Log", "Log1p")},
    **{name: getattr(ops, name.lower()) for name in ("Round", "Sin", "Sqrt", "Tan")},
    "Div": operator.truediv,
    "DivNoNan": lambda x, y: where(y == 0, 0.0, x / y),
    "Erfc": _erfc,
    "Inv": lambda x: 1 / x,
    "L2Loss": lambda x: (x * x).sum() / 2,
    "LogSoftmax": ops.log_softmax,
    "MulNoNan": lambda x, y: where(y == 0, 0.0, x * y),
    "Pow": operator.pow,
    "RealDiv": operator.truediv,
    "Reciprocal": lambda x: 1 / x,
    "Rint": ops.round,
    "Rsqrt": lambda x: 1 / ops.sqrt(x),
    "Softmax": ops.softmax,
    "Xdivy": lambda x, y: where(x == 0, 0.0, x / y),
    "Xlogy": lambda x, y: where(x == 0, 0.0, x * ops.log(y)),
    # These take the gradient first, and then the input or the result.
    "EluGrad": lambda dy, y: where(y < 0, dy * (y + 1), dy),
    "Relu6Grad": lambda dy, x: where((x > 0) & (x < 6), dy, 0.0),
    "ReluGrad": lambda dy, x: where(x > 0, dy, 0.0),
    "SeluGrad": lambda dy, y: dy * where(y < 0, y + SELU_SCALE * SELU_ALPHA, SELU_SCALE),
    "SoftplusGrad": lambda dy, x: dy * ops.sigmoid(x),
    "SoftsignGrad": lambda dy, x: dy / ((abs(x) + 1) * (abs(x) + 1)),
    # These take the result first.
    "ReciprocalGrad": lambda y, dy: -dy * y * y,
    "RsqrtGrad": lambda y, dy: -0.5 * (dy * y) * (y * y),
    "SigmoidGrad": lambda y, dy: dy * y * (1 - y),
    "SqrtGrad": lambda y, dy: 0.5 * dy / y,
    "TanhGrad": lambda y, dy: dy * (1 - y * y),
}

_OF_ANY_TYPE: dict[str, Callable[..., Value]] = {
    "Abs": operator.abs,
    "Add": operator.add,
    "AddV2": operator.add,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "ClipByValue": lambda x, low, high: ops.maximum(ops.minimum(x, high), low),
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "IsFinite": lambda x: ~(ops.is_nan(x) | ops.is_inf(x)),
    "IsInf": ops.is_inf,
    "IsNan": ops.is_nan,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "LogicalAnd": operator.and_,
    "LogicalNot": operator.invert,
    "LogicalOr": operator.or_,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "NotEqual": operator.ne,
    "SelectV2": where,
    "Sign": ops.sign,
    "Square": lambda x: x * x,
    "SquaredDifference": lambda x, y: (difference := x - y) * difference,
    "Sub": operator.sub,
}


def _without_context(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda c, *inputs: function(*inputs)


for _name, _function in _OF_FLOATS.items():
    lowers(_name, takes=floats)(_without_context(_function))
for _name, _function in _OF_ANY_TYPE.items():
    lowers(_name)(_without_context(_function))

lowers("Cast", takes=lambda attributes, _: not attributes["Truncate"])(lambda c, x: x.astype(c.dtype))
lowers("LeakyRelu")(lambda c, x: where(x > 0, x, x * c["alpha"]))
lowers("LeakyReluGrad")(lambda c, dy, x: where(x > 0, dy, dy * c["alpha"]))


def _has_known_steps(attributes: Mapping[str, Any], dtype: str) -> bool:
    return floats(attributes, dtype) and all(name in _OF_FLOATS | _OF_ANY_TYPE for name in attributes["op_names"])


@lowers("_UnaryOpsComposition", takes=_has_known_steps)
def _compose(c: Context, x: Value) -> Value:
    for name in c["op_names"]:
        x = (_OF_FLOATS | _OF_ANY_TYPE)[name](x)
    return x


ONNX_TYPES = {"float32": 1, "int32": 6, "uint32": 12}


@lowers("Bitcast", takes=lambda attributes, dtype: {attributes["T"], dtype} <= ONNX_TYPES.keys())
def _reinterpret(c: Context, x: Value) -> Value:
    return c.op("BitCast", x, to=ONNX_TYPES[c.dtype.name])


@lowers("AddN")
def _add_all(c: Context, *terms: Value) -> Value:
    require(len({term.shape for term in terms}) == 1, "the shapes differ")
    return functools.reduce(operator.add, terms)


@lowers("FloorDiv", "FloorMod")
def _divide_down(c: Context, x: Value, y: Value) -> Value:
    if is_integer := c.dtype.kind in "iu":
        c.is_mistaken_if(y == 0)
    if c.operation.op == "FloorMod":
        return x % y
    return x // y if is_integer else ops.floor(x / y)


@lowers("Select")
def _select(c: Context, condition: Value, x: Value, y: Value) -> Value:
    """A vector of conditions chooses rows."""
    sizes, shape = shape_of(condition), shape_of(x)
    require(x.shape == y.shape and sizes in ([], shape[:1], shape), "the shapes differ")
    return where(condition.reshape(sizes + [1] * (len(shape) - len(sizes))), x, y)


def reduce(x: Value, reduction: str, axes: Sequence[int], keep: bool = False) -> Value:
    """It keeps the type, and no axes mean none."""
    return x._call("tn_reduce", reduction, list(axes), len(axes), keep) if axes else x


def _reduction(reduction: str) -> Callable[[Context, Value, Array], Value]:
    def lower(c: Context, x: Value, axes: Array) -> Value:
        if c.dtype == bool:
            return reduce(x.astype(np.int32), reduction, ints(axes), c["keep_dims"]) > 0
        return reduce(x, reduction, ints(axes), c["keep_dims"])

    return lower


for _name, _kind in {"Sum": "sum", "Prod": "product", "Max": "max", "Min": "min", "Any": "max", "All": "min"}.items():
    lowers(_name, known=[1])(_reduction(_kind))
lowers("Mean", known=[1], takes=floats)(_reduction("mean"))
lowers("ArgMax", known=[1], needs=["int64"])(lambda c, x, axis: x.argmax(axis.item()).astype(c.dtype))
lowers("ArgMin", known=[1], needs=["int64"])(lambda c, x, axis: x.argmin(axis.item()).astype(c.dtype))


@lowers("Cumsum", known=[1])
def _running_sum(c: Context, x: Value, axis: Array) -> Any:
    return c.op("CumSum", x, axis, exclusive=int(c["exclusive"]), reverse=int(c["reverse"]))


@lowers("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(c: Context, logits: Value, targets: Value) -> list[Value]:
    require(len(shape_of(logits)) == 2 and logits.shape == targets.shape, "the shapes differ")
    return [-(targets * ops.log_softmax(logits)).sum(1), ops.softmax(logits) - targets]


@lowers("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(c: Context, logits: Value, labels: Value) -> list[Value]:
    batch, classes = shape_of(logits)
    require(shape_of(labels) == [batch], "the shapes differ")
    c.is_mistaken_if((labels < 0) | (labels >= classes))
    is_label = labels.unsqueeze(1) == np.arange(classes, dtype=labels.dtype)
    return [-where(is_label, ops.log_softmax(logits), 0.0).sum(1), ops.softmax(logits) - is_label.astype(c.dtype)]


PHILOX_MULTIPLIERS, PHILOX_KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


@lowers("StatelessRandomUniformV2", known=[0, 3], takes=lambda _, dtype: dtype == "float32")
def _uniform(c: Context, shape: Array, key: Value, counter: Value, algorithm: Array) -> Value:
    """TensorFlow's own draws, so that dropout keeps its masks: Philox 4x32-10, four numbers from each count."""
    require(algorithm.item() in (1, 3), "its algorithm is not Philox")

    def halves(x: Value) -> list[Value]:
        return [x.astype(np.uint32), (x >> 32).astype(np.uint32)]

    count = math.prod(ints(shape))
    low = counter[0] + ops.positions(c.zeros([(count + 3) // 4]), 0).astype(np.uint64)
    words, keys = halves(low) + halves(counter[1] + (low < counter[0]).astype(np.uint64)), halves(key[0])
    for _ in range(10):
        (low_0, high_0), (low_2, high_2) = (
            halves(word.astype(np.uint64) * factor) for word, factor in zip(words[::2], PHILOX_MULTIPLIERS, strict=True)
        )
        words = [high_2 ^ words[1] ^ keys[0], low_2, high_0 ^ words[3] ^ keys[1], low_0]
        keys = [each + step for each, step in zip(keys, PHILOX_KEY_STEPS, strict=True)]
    fractions = ops.stack(words, 1).reshape(-1)[:count] & 0x7FFFFF
    return (fractions.astype(np.float32) * 2.0**-23).reshape(ints(shape))
