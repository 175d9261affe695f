"""Functions on the values of a graph. Each is the function of the C API that has its name."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from ._library import raw, struct
from .errors import ArgumentError
from .value import Axes, Operand, Value, axis_list

Edge = Literal["zero", "constant", "clamp", "reflect", "symmetric", "periodic"]
Reduction = Literal["sum", "mean", "min", "max", "product", "replace"]
Steps = int | Sequence[int]
"""One number for every axis of a window, or one for each."""
Padding = Literal["same"] | int | Sequence[int | tuple[int, int]]
"""The same on all sides, or for each axis: one amount, or those before and after."""


def first_value(*operands: Operand) -> Value:
    for x in operands:
        if isinstance(x, Value):
            return x
    raise TypeError("at least one operand must be a value of a graph: see Graph.constant")


def _pair(function: str, x: Operand, y: Operand) -> Value:
    return x._with(function, y) if isinstance(x, Value) else first_value(y)._from(function, x)


def _optional(x: Operand | None, like: Value) -> Value | int:
    return 0 if x is None else like.graph._like(x, like)


def zero_or_more(name: str, number: float) -> float:
    """In a description 0 means the default, and a negative number means 0."""
    if number < 0:
        raise ArgumentError(f"the {name} can't be negative")
    return number or -1


def _unary(name: str) -> Callable[[Value], Value]:
    def function(x: Value) -> Value:
        return x._call(f"tn_{name}")

    function.__name__ = function.__qualname__ = name
    return function


sign = _unary("sign")
floor = _unary("floor")
ceil = _unary("ceil")
round = _unary("round")
sqrt = _unary("sqrt")
exp = _unary("exp")
expm1 = _unary("expm1")
log = _unary("log")
log1p = _unary("log1p")
sin = _unary("sin")
cos = _unary("cos")
tan = _unary("tan")
asin = _unary("asin")
acos = _unary("acos")
atan = _unary("atan")
sinh = _unary("sinh")
cosh = _unary("cosh")
tanh = _unary("tanh")
asinh = _unary("asinh")
acosh = _unary("acosh")
atanh = _unary("atanh")
erf = _unary("erf")
sigmoid = _unary("sigmoid")
relu = _unary("relu")
gelu = _unary("gelu")
is_nan = _unary("is_nan")
is_inf = _unary("is_inf")


def minimum(x: Operand, y: Operand) -> Value:
    return _pair("tn_minimum", x, y)


def maximum(x: Operand, y: Operand) -> Value:
    return _pair("tn_maximum", x, y)


def clip(x: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def where(condition: Operand, x: Operand, y: Operand) -> Value:
    graph = first_value(condition, x, y).graph
    like = y if isinstance(y, Value) else graph._value(x, "f4" if isinstance(x, int) and isinstance(y, float) else None)
    return graph._add("tn_select", graph._value(condition), graph._like(x, like), graph._like(y, like))


def full_like(x: Value, number: float) -> Value:
    return x._call("tn_full_like", number)


def positions(x: Value, axis: int) -> Value:
    """int64, in the shape of x: each element's position along the axis."""
    return x._call("tn_positions", axis)


def random_uniform(like: Value, low: float = 0, high: float = 1) -> Value:
    return like._call("tn_random_uniform", low, high)


def random_normal(like: Value, mean: float = 0, deviation: float = 1) -> Value:
    return like._call("tn_random_normal", mean, deviation)


def concat(parts: Sequence[Operand], axis: int = 0) -> Value:
    like = first_value(*parts)
    return like.graph._add("tn_concat", *like.graph._list(like.graph._like(part, like) for part in parts), axis)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def pad(x: Value, axis: int, before: int, after: int, edge: Edge = "zero", constant: float = 0) -> Value:
    return x._call("tn_pad", axis, before, after, edge, constant)


def take(x: Operand, indices: Operand, axis: int = 0) -> Value:
    graph = first_value(x, indices).graph
    return graph._add("tn_take", graph._value(x), graph._value(indices), axis)


def embedding(table: Operand, ids: Operand) -> Value:
    return take(table, ids)


def gather(x: Operand, coordinates: Operand, batch_rank: int = 0) -> Value:
    """x is [batch.., axes.., rest..], and `coordinates` [batch.., places.., K]. Gives [batch.., places.., rest..]."""
    graph = first_value(x, coordinates).graph
    return graph._add("tn_gather", graph._value(x), graph._value(coordinates), batch_rank)


def scatter(
    x: Value, coordinates: Operand, updates: Operand, batch_rank: int = 0, reduction: Reduction = "replace"
) -> Value:
    """x, with `updates`, in the shape that `gather` would give, combined into those positions."""
    return x._call("tn_scatter", x.graph._value(coordinates), x.graph._like(updates, x), batch_rank, reduction)


def _each_axis(steps: Any, rank: int | None) -> list[Any]:
    if not isinstance(steps, Sequence):
        return [steps] * int(raw.MAX_WINDOW_RANK)
    if rank is not None and len(steps) != rank:
        raise ArgumentError(f"{steps} does not have an entry for each of the window's {rank} axes")
    return list(steps)


def _window(rank: int | None, stride: Steps, dilation: Steps, padding: Padding) -> Any:
    if isinstance(padding, str) and padding != "same":
        raise ArgumentError(f'the padding is "same" or amounts, not {padding!r}')
    pads = (
        []
        if isinstance(padding, str)
        else [p if isinstance(p, Sequence) else (p, p) for p in _each_axis(padding, rank)]
    )
    return {
        "stride": _each_axis(stride, rank),
        "dilation": _each_axis(dilation, rank),
        "before": [p[0] for p in pads],
        "after": [p[1] for p in pads],
        "same": isinstance(padding, str),
    }


def _rank(x: Value, less: int = 0) -> int | None:
    return None if x.shape is None else len(x.shape) - less


def _convolve(function: str, x: Value, weights: Operand, bias: Operand | None, groups: int, *window: Any) -> Value:
    desc = struct("tn_conv_desc", bias=_optional(bias, x), window=_window(_rank(x, 2), *window), groups=groups)
    return x._call(function, x.graph._like(weights, x), desc)


def conv(
    x: Value,
    weights: Operand,
    bias: Operand | None = None,
    *,
    stride: Steps = 1,
    dilation: Steps = 1,
    padding: Padding = 0,
    groups: int = 1,
) -> Value:
    """[N, C, spatial..] with [O, C / groups, window..]."""
    return _convolve("tn_conv", x, weights, bias, groups, stride, dilation, padding)


def conv_transpose(
    x: Value,
    weights: Operand,
    bias: Operand | None = None,
    *,
    stride: Steps = 1,
    dilation: Steps = 1,
    padding: Padding = 0,
    groups: int = 1,
) -> Value:
    """[N, C, spatial..] with [C, O / groups, window..]."""
    return _convolve("tn_conv_transpose", x, weights, bias, groups, stride, dilation, padding)


def _pool(function: str, x: Value, size: Steps, stride: Steps | None, dilation: Steps, padding: Padding) -> Value:
    sizes = list(size) if isinstance(size, Sequence) else [size] * (_rank(x, 2) or 2)
    return x._call(function, sizes, _window(len(sizes), sizes if stride is None else stride, dilation, padding))


def max_pool(x: Value, size: Steps, *, stride: Steps | None = None, dilation: Steps = 1, padding: Padding = 0) -> Value:
    """The stride is the size, unless it is given."""
    return _pool("tn_max_pool", x, size, stride, dilation, padding)


def average_pool(
    x: Value, size: Steps, *, stride: Steps | None = None, dilation: Steps = 1, padding: Padding = 0
) -> Value:
    """Padding is not counted."""
    return _pool("tn_average_pool", x, size, stride, dilation, padding)


def stencil(
    x: Value,
    weights: Operand,
    *,
    reduction: Reduction = "sum",
    edge: Edge = "zero",
    constant: float = 0,
    stride: Steps = 1,
    dilation: Steps = 1,
    padding: Padding = 0,
    offset: Steps = 0,
) -> Value:
    """On the last axes of x: y[i] reduces weights[k] * x[i * stride + k * dilation + offset - before] over k."""
    weights = x.graph._like(weights, x)
    desc = struct(
        "tn_stencil_desc",
        reduction=reduction,
        edge=edge,
        constant=constant,
        window=_window(_rank(weights), stride, dilation, padding),
        offset=_each_axis(offset, _rank(weights)),
    )
    return x._call("tn_stencil", weights, desc)


def softmax(x: Value, axis: int = -1) -> Value:
    return x._call("tn_softmax", axis)


def log_softmax(x: Value, axis: int = -1) -> Value:
    return x._call("tn_log_softmax", axis)


def normalize(x: Value, axes: Axes = -1, *, center: bool = True, epsilon: float = 1e-5) -> Value:
    """To a mean of 0 and a variance of 1; without `center`, to a mean square of 1."""
    return x._call("tn_normalize", *axis_list(axes), center, epsilon)


def layer_norm(x: Value, scale: Operand | None = None, bias: Operand | None = None, epsilon: float = 1e-5) -> Value:
    return x._call("tn_layer_norm", _optional(scale, x), _optional(bias, x), epsilon)


def batch_norm(
    x: Value,
    scale: Operand | None = None,
    bias: Operand | None = None,
    mean: Operand | None = None,
    variance: Operand | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
) -> Value:
    """In training, `mean` and `variance` are variables, which any run that computes the result updates."""
    vectors = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
    desc = struct(
        "tn_batch_norm_desc",
        **{name: _optional(v, x) for name, v in vectors.items()},
        training=training,
        momentum=zero_or_more("momentum", momentum),
        epsilon=zero_or_more("epsilon", epsilon),
    )
    return x._call("tn_batch_norm", desc)


def attention(
    q: Value, k: Operand, v: Operand, mask: Operand | None = None, *, causal: bool = False, scale: float | None = None
) -> Value:
    """A mask of floats is added to the scores. One of bools is true where a query sees a key."""
    desc = struct(
        "tn_attention_desc",
        mask=_optional(mask, q),
        causal=causal,
        scale=None if scale is None else zero_or_more("scale", scale),
    )
    return q._call("tn_attention", q.graph._like(k, q), q.graph._like(v, q), desc)
