"""ATen's elementwise operators and reductions."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import ops
from .lowering import Lowering, Operand, Value, lowers, require

FUNCTIONS = {
    "abs": "Abs", "acos": "Acos", "acosh": "Acosh", "asin": "Asin", "asinh": "Asinh", "atan": "Atan", "atanh": "Atanh",
    "cos": "Cos", "cosh": "Cosh", "erf": "Erf", "exp": "Exp", "log": "Log", "neg": "Neg", "reciprocal": "Reciprocal",
    "relu": "Relu", "sigmoid": "Sigmoid", "sin": "Sin", "sinh": "Sinh", "sqrt": "Sqrt", "tan": "Tan",
    "tanh": "Tanh", "mul": "Mul", "minimum": "Min", "maximum": "Max",
}  # fmt: skip
ROUNDINGS = {"ceil": "Ceil", "floor": "Floor", "round.default": "Round"}
COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
LOGIC = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
SIZE_ARITHMETIC = ("add", "sub", "mul", "floordiv", "truediv", "mod", "pow", "neg", "eq", "ne", "lt", "le", "gt", "ge")


def _function(kind: str) -> Callable[..., Value]:
    return lambda c, *operands: c.op(kind, *c.promoted(*operands))


def _rounding(kind: str) -> Callable[..., Value]:
    return lambda c, x: c.op(kind, x) if c.dtype.is_floating_point else x


def _comparison(kind: str) -> Callable[..., Value]:
    return lambda c, x, y: c.op(
        kind, *c.promoted(*(c.cast(z, c.common_dtype()) for z in (x, y)), like=c.common_dtype())
    )


def _logical(kind: str) -> Callable[..., Value]:
    return lambda c, *operands: c.op(kind, *(c.cast(x, torch.bool) for x in operands))


def _bitwise(kind: str) -> Callable[..., Value]:
    return lambda c, *xs: c.op(kind if c.dtype == torch.bool else f"Bitwise{kind}", *(c.cast(x, c.dtype) for x in xs))


def _on_sizes(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *numbers: function(*numbers)


for _table, _make in ((FUNCTIONS, _function), (ROUNDINGS, _rounding), (COMPARISONS, _comparison)):
    for _name, _kind in _table.items():
        lowers(_name)(_make(_kind))
for _name, _kind in LOGIC.items():
    lowers(f"logical_{_name}")(_logical(_kind))
    lowers(f"bitwise_{_name}")(_bitwise(_kind))
for _python in (*(getattr(operator, name) for name in SIZE_ARITHMETIC), torch.sym_max, torch.sym_min, torch.sym_float):
    lowers(_python)(_on_sizes(_python))


@lowers("ne")
def _not_equal(c: Lowering, x: Value, y: Operand) -> Value:
    return c.op("Not", _comparison("Equal")(c, x, y))


@lowers("add")
def _add(c: Lowering, x: Operand, y: Operand, alpha: float = 1, kind: str = "Add") -> Value:
    x, y, scale = c.promoted(x, y, alpha)
    return c.op(kind, x, y if alpha == 1 else c.op("Mul", y, scale))


@lowers("sub")
def _subtract(c: Lowering, x: Operand, y: Operand, alpha: float = 1) -> Value:
    return _add(c, x, y, alpha, "Sub")


@lowers("sign")
def _sign(c: Lowering, x: Value) -> Value:
    """PyTorch's is 0 for NaN."""
    x, zero = c.promoted(x, 0)
    return c.op("Where", c.op("IsNaN", x), zero, c.op("Sign", x)) if c.dtype.is_floating_point else c.op("Sign", x)


@lowers("pow")
def _power(c: Lowering, x: Operand, y: Operand) -> Value:
    """PyTorch takes these two numbers as roots, which differ from powers at -0 and at minus infinity."""
    require(c.dtype.is_floating_point or not isinstance(y, int) or y >= 0, "an integer has a negative power")
    if not isinstance(y, float) or abs(y) != 0.5 or c.dtype == torch.float16:
        return c.op("Pow", *c.promoted(x, y))
    root = c.op("Sqrt", *c.promoted(x))
    return root if y > 0 else c.op("Reciprocal", root)


@lowers("trunc")
def _truncate(c: Lowering, x: Value) -> Value:
    if not c.dtype.is_floating_point:
        return x
    x, zero = c.promoted(x, 0)
    return c.op("Where", c.op("Less", x, zero), c.op("Ceil", x), c.op("Floor", x))


def _dividend_and_divisor(c: Lowering, x: Operand, y: Operand) -> list[Value]:
    dividend, divisor, zero = c.promoted(x, y, 0)
    if not c.dtype.is_floating_point and not (isinstance(y, int) and y % 256):  # else it is not 0 in any type
        c.forbid(c.op("Equal", divisor, zero))
    return [dividend, divisor]


lowers("fmod")(lambda c, x, y: c.op("Mod", *_dividend_and_divisor(c, x, y), fmod=1))
lowers("remainder")(lambda c, x, y: operator.mod(*_dividend_and_divisor(c, x, y)))


@lowers("div")
def _divide(c: Lowering, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    x, y = _dividend_and_divisor(c, x, y)
    if rounding_mode == "floor":
        return x // y
    return _truncate(c, c.op("Div", x, y)) if rounding_mode else c.op("Div", x, y)


@lowers("rsqrt")
def _reciprocal_root(c: Lowering, x: Value) -> Value:
    return c.op("Reciprocal", c.op("Sqrt", *c.promoted(x)))


lowers("log1p")(lambda c, x: ops.log1p(*c.promoted(x)))
lowers("expm1")(lambda c, x: ops.expm1(*c.promoted(x)))
lowers("log2")(lambda c, x: c.op("Div", *c.promoted(c.op("Log", *c.promoted(x)), math.log(2))))
lowers("log10")(lambda c, x: c.op("Div", *c.promoted(c.op("Log", *c.promoted(x)), math.log(10))))
lowers("isnan")(lambda c, x: c.op("IsNaN", x))
lowers("isinf")(lambda c, x: c.op("IsInf", x))
lowers("gelu")(lambda c, x, approximate="none": c.op("Gelu", x, approximate=approximate))
lowers("leaky_relu")(lambda c, x, negative_slope=0.01: c.op("LeakyRelu", x, alpha=float(negative_slope)))
lowers("where.self")(lambda c, condition, x, y: c.op("Where", condition, c.cast(x, c.dtype), c.cast(y, c.dtype)))


@lowers("elu")
def _elu(c: Lowering, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    require(input_scale == 1, "it scales its input")
    return c.op("Selu", x, alpha=float(alpha), gamma=float(scale))


@lowers("clamp")
def _clamp(c: Lowering, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    for kind, limit in (("Max", min), ("Min", max)):
        x = x if limit is None else c.op(kind, *c.promoted(x, limit))
    return x


lowers("hardtanh")(lambda c, x, min_val=-1, max_val=1: _clamp(c, x, min_val, max_val))


def reduce(c: Lowering, kind: str, x: Value, dim: int | Sequence[int] | None, keepdim: bool) -> Value:
    """No axes mean all."""
    axes = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return c.op(kind, x, c.ints(axes), keepdims=int(keepdim)) if x.shape else x


def _reduction(kind: str) -> Callable[..., Value]:
    def lower(c: Lowering, x: Value, dim: Any = None, keepdim: bool = False, dtype: object = None) -> Value:
        return reduce(c, kind, c.promoted(c.cast(x, c.dtype))[0], dim, keepdim)

    return lower


lowers("sum")(_reduction("ReduceSum"))
lowers("mean")(_reduction("ReduceMean"))
lowers("prod")(_reduction("ReduceProd"))
lowers("amax", "max.default")(_reduction("ReduceMax"))
lowers("amin", "min.default")(_reduction("ReduceMin"))


@lowers("any")
def _any(c: Lowering, x: Value, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Value:
    ones = c.cast(c.cast(x, torch.bool), torch.int32)
    return c.cast(ones if dim == [] else reduce(c, "ReduceSum", ones, dim, keepdim), torch.bool)


@lowers("var_mean.correction")
def _variance_and_mean(
    c: Lowering, x: Value, dim: Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    (x,) = c.promoted(x)
    offsets = c.op("Sub", x, reduce(c, "ReduceMean", x, dim, True))
    squares = reduce(c, "ReduceSum", c.op("Mul", offsets, offsets), dim, keepdim)
    count = math.prod(x.shape) / max(math.prod(squares.shape), 1) - (1 if correction is None else correction)
    return c.op("Div", *c.promoted(squares, max(count, 0))), reduce(c, "ReduceMean", x, dim, keepdim)


lowers("var.correction")(lambda *args, **options: _variance_and_mean(*args, **options)[0])


def _search(kind: str) -> Callable[..., Value]:
    def lower(c: Lowering, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is not None:
            return c.op(kind, x, axis=dim, keepdims=int(keepdim))
        return c.op(kind, x.reshape([-1])).reshape([1] * len(x.shape) if keepdim else [])

    return lower


def _extreme_and_place(end: str) -> Callable[..., tuple[Value, Value]]:
    return lambda c, *args, **options: tuple(
        lower(c, *args, **options) for lower in (_reduction(f"Reduce{end}"), _search(f"Arg{end}"))
    )


for _end in ("Min", "Max"):
    lowers(f"arg{_end.lower()}")(_search(f"Arg{_end}"))
    lowers(f"{_end.lower()}.dim")(_extreme_and_place(_end))


@lowers("cumsum")
def _running_sum(c: Lowering, x: Value, dim: int, dtype: object = None) -> Value:
    return c.op("CumSum", *c.promoted(c.cast(x, c.dtype)), c.cast(dim, torch.int64))


@lowers("topk")
def _largest(c: Lowering, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return c.ops("TopK", 2, x, c.ints([k]), axis=dim, largest=int(largest))


@lowers("sort")
def _sort(c: Lowering, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    return _largest(c, x, x.shape[dim], dim, descending)
