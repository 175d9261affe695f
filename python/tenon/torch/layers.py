"""ATen's products, pools, normalisations and attention. A backward operator is the gradient of its forward one."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .arithmetic import reduce
from .lowering import NOT_COMPUTED, Lowering, Value, lowers, require

Ints = Sequence[int]

lowers("mm.default", "bmm.default")(lambda c, x, y: c.op("MatMul", x, y))
lowers("_softmax")(lambda c, x, dim, half_to_float: c.op("Softmax", c.cast(x, c.dtype), axis=dim))
lowers("_log_softmax")(lambda c, x, dim, half_to_float: c.op("LogSoftmax", c.cast(x, c.dtype), axis=dim))


@lowers("addmm.default")
def _linear(c: Lowering, bias: Value, x: Value, y: Value, beta: float = 1, alpha: float = 1) -> Value:
    return c.op("Gemm", x, y, bias if beta else None, alpha=float(alpha), beta=float(beta))


def _each_axis(numbers: Ints, rank: int) -> list[int]:
    return list(numbers) * rank if len(numbers) == 1 else list(numbers)


def _steps(rank: int, stride: Ints, padding: Ints, dilation: Ints) -> dict[str, Any]:
    strides, pads, dilations = (_each_axis(numbers, rank) for numbers in (stride, padding, dilation))
    return {"strides": strides, "pads": pads * 2, "dilations": dilations}


@lowers("convolution")
def _convolve(c: Lowering, x: Value, weights: Value, bias: Value | None, *options: Any) -> Value:
    stride, padding, dilation, transposed, output_padding, groups = options
    rank = len(weights.shape) - 2
    steps = _steps(rank, stride, padding, dilation)
    if transposed:
        steps["output_padding"] = _each_axis(output_padding, rank)
    return c.op("ConvTranspose" if transposed else "Conv", x, weights, bias, group=groups, **steps)


@lowers("convolution_backward")
def _convolve_back(c: Lowering, seed: Value, x: Value, weights: Value, _: Ints | None, *options: Any) -> list[Value]:
    gradients = c.gradients(lambda x, weights: _convolve(c, x, weights, None, *options[:-1]), seed, x, weights)
    return [*gradients, reduce(c, "ReduceSum", seed, [0, *range(2, len(seed.shape))], False)]


def _pool(c: Lowering, kind: str, count: int, x: Value, size: list[int], **attributes: Any) -> list[Value]:
    """PyTorch lets the batch's axis be left out."""
    ahead = len(x.shape) - len(size)
    batch = x.reshape([1] * (2 - ahead) + list(x.shape))
    pooled = c.ops(kind, count, batch, kernel_shape=size, **attributes)
    return [y.reshape(y.shape[2 - ahead :]) for y in pooled]


def _maxima(
    rank: int, c: Lowering, count: int, x: Value, size: Ints, stride: Ints = (), padding: Ints = (0,),
    dilation: Ints = (1,), ceil_mode: bool = False, _indices: object = None,
) -> Value:  # fmt: skip
    """Gives the values for a count of 1, and their places for 2."""
    options = _steps(rank, stride or size, padding, dilation) | {"ceil_mode": int(ceil_mode)}
    return _pool(c, "MaxPool", count, x, _each_axis(size, rank), **options)[-1]


def _places_of_nan(rank: int, c: Lowering, x: Value) -> Value:
    """Other elements have -1. In PyTorch a window's last NaN wins, which has the largest of these."""
    plane = x.shape[-rank:]
    places = c.op("Range", *(c.cast(n, torch.int64) for n in (0, math.prod(plane), 1))).reshape(plane)
    dtype = torch.float32 if math.prod(plane) <= 2**24 else torch.float64
    return c.op("Where", c.op("IsNaN", x), c.cast(places, dtype), c.cast(-1, dtype))


def _max_pool(rank: int, c: Lowering, x: Value, *args: Any, **options: Any) -> tuple[Value, Value]:
    y, places = (_maxima(rank, c, count, x, *args, **options) for count in (1, 2))
    places = c.op("Mod", places, c.cast(math.prod(x.shape[-rank:]), torch.int64))
    if not c.dtype.is_floating_point:
        return y, places
    last = _maxima(rank, c, 1, _places_of_nan(rank, c, x), *args, **options)
    return y, c.op("Where", c.op("IsNaN", y), c.cast(last, torch.int64), places)


def _max_pool_back(rank: int, c: Lowering, seed: Value, x: Value, *options: Any) -> Value:
    def pool(x: Value) -> Value:
        return _maxima(rank, c, 1, x, *options)

    is_nan, zero, places = c.op("IsNaN", pool(x)), c.cast(0, c.dtype), _places_of_nan(rank, c, x)
    (to_numbers,) = c.gradients(pool, c.op("Where", is_nan, zero, seed), x)
    (to_nan,) = c.gradients(pool, c.cast(c.op("Where", is_nan, seed, zero), c.dtype_of(places)), places)
    return c.op("Add", to_numbers, c.cast(to_nan, c.dtype))


def _average_pool(rank: int) -> Callable[..., Any]:
    def lower(
        c: Lowering, x: Value, size: Ints, stride: Ints = (), padding: Ints = (0,), ceil_mode: bool = False,
        count_include_pad: bool = True, divisor_override: int | None = None,
    ) -> Value:  # fmt: skip
        require(divisor_override is None, "it has a divisor of its own")
        options = _steps(rank, stride or size, padding, [1])
        options |= {"ceil_mode": int(ceil_mode), "count_include_pad": int(count_include_pad)}
        return _pool(c, "AveragePool", 1, x, _each_axis(size, rank), **options)[0]

    return lower


def _backward(forward: Callable[..., Any]) -> Callable[..., Value]:
    def lower(c: Lowering, seed: Value, x: Value, *options: Any) -> Value:
        return c.gradients(lambda x: forward(c, x, *options), seed, x)[0]

    return lower


for _rank in (2, 3):
    lowers(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    lowers(f"max_pool{_rank}d_with_indices_backward")(functools.partial(_max_pool_back, _rank))
    lowers(f"avg_pool{_rank}d")(_average_pool(_rank))
    lowers(f"avg_pool{_rank}d_backward")(_backward(_average_pool(_rank)))


@lowers("_adaptive_avg_pool2d")
def _adaptive_pool(c: Lowering, x: Value, size: Ints) -> Value:
    """Windows of uneven sizes are gathered and filled out with zeros, an axis at a time."""
    x, zero = c.promoted(x, 0)
    if all(have % want == 0 for have, want in zip(x.shape[-2:], size, strict=True)):
        return _average_pool(2)(c, x, [have // want for have, want in zip(x.shape[-2:], size, strict=True)])
    for want in reversed(size):
        have, rank, window = x.shape[-1], len(x.shape), np.arange(want)
        starts, ends = window * have // want, -(-(window + 1) * have // want)
        places = starts[:, None] + np.arange(max(ends - starts))
        windows = c.op("Gather", x, c.constant(np.minimum(places, have - 1)), axis=-1)
        sums = reduce(c, "ReduceSum", c.op("Where", c.constant(places < ends[:, None]), windows, zero), -1, False)
        x = c.op("Div", *c.promoted(sums, c.constant(ends - starts))).transpose([*range(rank - 2), rank - 1, rank - 2])
    return x


@lowers("_adaptive_avg_pool2d_backward")
def _adaptive_pool_back(c: Lowering, seed: Value, x: Value) -> Value:
    return _backward(_adaptive_pool)(c, *c.promoted(seed, x), seed.shape[-2:])


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm(
    c: Lowering, x: Value, scale: Value | None, bias: Value | None, mean: Value, variance: Value, _: float, eps: float
) -> tuple[Value, ...]:
    scale = c.cast(1, c.dtype).broadcast_to(mean.shape) if scale is None else scale
    bias = c.zeros(mean.shape) if bias is None else bias
    return c.op("BatchNormalization", x, scale, bias, mean, variance, epsilon=eps), c.zeros([0]), c.zeros([0])


@lowers("native_layer_norm")
def _layer_norm(c: Lowering, x: Value, shape: Ints, scale: Value | None, bias: Value | None, eps: float) -> Any:
    x, scale = c.promoted(x, 1 if scale is None else scale)
    bias = None if bias is None else c.promoted(bias)[0]
    return c.ops("LayerNormalization", 3, x, scale.broadcast_to(shape), bias, axis=-len(shape), epsilon=eps)


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attend(
    c: Lowering, q: Value, k: Value, v: Value, dropout_p: float = 0, is_causal: bool = False,
    attn_mask: Value | None = None, scale: float | None = None,
) -> tuple[Value, object]:  # fmt: skip
    require(dropout_p == 0, "it has dropout")
    if attn_mask is not None:  # ONNX would pad a mask that is shorter than the keys
        attn_mask = c.cast(attn_mask, c.dtype).broadcast_to([*attn_mask.shape[:-1], k.shape[-2]])
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    return c.op("Attention", q, k, v, attn_mask, is_causal=int(is_causal), scale=scale), NOT_COMPUTED


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attend_back(c: Lowering, seed: Value, *args: Any, **options: Any) -> list[Value]:
    return c.gradients(lambda q, k, v: _attend(c, q, k, v, *args[5:], **options), seed, *args[:3])


def _draw(kind: str) -> Callable[..., Value]:
    def lower(c: Lowering, like: Value | Ints, **_: object) -> Value:
        return c.op(kind, c.zeros(getattr(like, "shape", like)))

    return lower


lowers("rand.default", "rand_like.default")(_draw("RandomUniformLike"))
lowers("randn.default", "randn_like.default")(_draw("RandomNormalLike"))


@lowers("bernoulli.p")
def _bernoulli(c: Lowering, like: Value, p: float, generator: object = None) -> Value:
    require(generator is None, "it has a generator of its own")
    return c.op("Bernoulli", c.cast(p, torch.float32).broadcast_to(like.shape))
