"""TensorFlow's products, convolutions, pools and normalisations, and those that Grappler fuses of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import ops
from .._arrays import Array
from ..value import Value
from .arithmetic import ACTIVATIONS, reduce
from .lowering import Context, dtype_of, floats, ints, lowers, require, shape_of

FUSED = {"Add", "BiasAdd", "FusedBatchNorm", "GeluApproximate", "GeluExact", "LeakyRelu", "Mul", *ACTIVATIONS}


def _channel_axis(c: Context, x: Value) -> int:
    return 1 if c.get("data_format", "").startswith("NC") else len(shape_of(x)) - 1


def _other_axes(c: Context, x: Value) -> list[int]:
    return [axis for axis in range(len(shape_of(x))) if axis != _channel_axis(c, x)]


def _along_channels(c: Context, x: Value, vector: Value) -> Value:
    shape, axis = shape_of(x), _channel_axis(c, x)
    require(shape_of(vector) == [shape[axis]], "a vector does not have an element for each channel")
    return vector.reshape([-1] + [1] * (len(shape) - 1 - axis))


lowers("BiasAdd")(lambda c, x, bias: x + _along_channels(c, x, bias))
lowers("BiasAddGrad")(lambda c, dy: reduce(dy, "sum", _other_axes(c, dy)))


def _normalized(c: Context, x: Value, scale: Value, offset: Value, mean: Value, variance: Value) -> Value:
    factor = scale / ops.sqrt(variance + c["epsilon"])
    centred = x.astype(dtype_of(mean)) - _along_channels(c, x, mean)
    return (centred * _along_channels(c, x, factor) + _along_channels(c, x, offset)).astype(dtype_of(x))


def _finish(c: Context, y: Value, operands: Sequence[Value]) -> Value:
    """Applies what Grappler has fused into a product."""
    rest = iter(operands)
    for name in c.get("fused_ops", []):
        if name == "BiasAdd":
            y = y + _along_channels(c, y, next(rest).reshape(-1))
        elif name in {"Add", "Mul"}:
            y = y + next(rest) if name == "Add" else y * next(rest)
        elif name == "FusedBatchNorm":
            y = _normalized(c, y, next(rest), next(rest), next(rest), next(rest))
        elif name == "LeakyRelu":
            y = ops.where(y > 0, y, y * c["leakyrelu_alpha"])
        elif name.startswith("Gelu"):
            y = c.op("Gelu", y, approximate="none" if name == "GeluExact" else "tanh")
        else:
            y = ACTIVATIONS[name](y)
    require(next(rest, None) is None, "it has more operands than its fused operations take")
    return y


def _is_plain(attributes: Mapping[str, Any], dtype: str) -> bool:
    """Of floats, with no window that moves over the batch or the channels."""
    channels = 1 if attributes.get("data_format", "").startswith("NC") else -1
    steps = [attributes[name] for name in ("ksize", "strides", "dilations") if name in attributes]
    return (
        floats(attributes, dtype)
        and FUSED.issuperset(attributes.get("fused_ops", []))
        and attributes.get("filter_format", "HWIO") == "HWIO"
        and all(step[0] == step[channels] == 1 for step in steps)
    )


def _swapped(x: Value) -> Value:
    rank = len(shape_of(x))
    return x.transpose([*range(rank - 2), rank - 1, rank - 2])


@lowers("MatMul", "_FusedMatMul", "BatchMatMul", "BatchMatMulV2", "_MklFusedBatchMatMulV2", takes=_is_plain)
def _matmul(c: Context, x: Value, y: Value, *operands: Value) -> Value:
    ranks = {len(shape_of(x)), len(shape_of(y))}
    require(min(ranks) >= 2 if "Batch" in c.operation.op else ranks == {2}, "an operand is no matrix")
    x = _swapped(x) if c.get("transpose_a") or c.get("adj_x") else x
    y = _swapped(y) if c.get("transpose_b") or c.get("adj_y") else y
    return _finish(c, x @ y, operands)


def _has_no_diagonal(attributes: Mapping[str, Any], dtype: str) -> bool:
    labels = attributes["equation"].partition("->")[2].replace("...", "")
    return floats(attributes, dtype) and len(set(labels)) == len(labels)


lowers("Einsum", takes=_has_no_diagonal)(lambda c, *inputs: c.op("Einsum", *inputs, equation=c["equation"]))


def _spatial(c: Context, items: Sequence[Any]) -> list[Any]:
    return list(items[2:] if c["data_format"].startswith("NC") else items[1:-1])


def _windowed(c: Context, op: str, x: Value, size: Sequence[int], *operands: Value, **attributes: Any) -> Value:
    """An ONNX operator that slides a window over x, whose channels may be last."""
    rank, strides = len(size), _spatial(c, c["strides"])
    dilations = _spatial(c, c.get("dilations", [1] * (rank + 2)))
    pads = [(0, 0)] * rank
    if c["padding"] == "EXPLICIT":
        pads = _spatial(c, np.reshape(c["explicit_paddings"], (-1, 2)).tolist())
    elif c["padding"] == "SAME":
        axes = zip(_spatial(c, shape_of(x)), size, strides, dilations, strict=True)
        totals = [max((-(-have // step) - 1) * step + (k - 1) * gap + 1 - have, 0) for have, k, step, gap in axes]
        pads = [(total // 2, total - total // 2) for total in totals]
    attributes |= {"kernel_shape": list(size), "strides": strides, "dilations": dilations}
    attributes["pads"] = [pad[side] for side in (0, 1) for pad in pads]
    if _channel_axis(c, x) == 1:
        return c.op(op, x, *operands, **attributes)
    y: Value = c.op(op, x.transpose([0, rank + 1, *range(1, rank + 1)]), *operands, **attributes)
    return y.transpose([0, *range(2, rank + 2), 1])


@lowers("Conv2D", "_FusedConv2D", "Conv3D", "DepthwiseConv2dNative", "_FusedDepthwiseConv2dNative", takes=_is_plain)
def _convolve(c: Context, x: Value, weights: Value, *operands: Value) -> Value:
    *size, depth, _ = shape_of(weights)
    channels, rank = shape_of(x)[_channel_axis(c, x)], len(size)
    if "Depthwise" in c.operation.op:
        require(depth == channels, "the weights do not have the input's channels")
        weights, depth = weights.reshape([*size, 1, -1]), 1
    weights = weights.transpose([rank + 1, rank, *range(rank)])
    return _finish(c, _windowed(c, "Conv", x, size, weights, group=channels // depth), operands)


@lowers(
    "Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput", known=[0], takes=_is_plain
)
def _input_gradient(c: Context, shape: Array, weights: Value, dy: Value) -> Value:
    return c.gradient(lambda x: _convolve(c, x, weights), c.zeros(ints(shape)), dy)


@lowers(
    "Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter", known=[1], takes=_is_plain
)
def _weight_gradient(c: Context, x: Value, shape: Array, dy: Value) -> Value:
    return c.gradient(lambda weights: _convolve(c, x, weights), c.zeros(ints(shape)), dy)


@lowers("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D", takes=_is_plain)
def _pool(c: Context, x: Value) -> Value:
    return _windowed(c, "MaxPool" if "Max" in c.operation.op else "AveragePool", x, _spatial(c, c["ksize"]))


@lowers("MaxPoolGrad", "MaxPool3DGrad", takes=_is_plain)
def _max_pool_gradient(c: Context, x: Value, _: Value, dy: Value) -> Value:
    return c.gradient(lambda x: _pool(c, x), x, dy)


@lowers("AvgPoolGrad", "AvgPool3DGrad", known=[0], takes=_is_plain)
def _average_pool_gradient(c: Context, shape: Array, dy: Value) -> Value:
    return c.gradient(lambda x: _pool(c, x), c.zeros(ints(shape)), dy)


def _has_known_activation(attributes: Mapping[str, Any], _: str) -> bool:
    return attributes.get("activation_mode", "Identity") in {"Identity", "Relu"}


@lowers("FusedBatchNormV3", "_FusedBatchNormEx", takes=_has_known_activation)
def _batch_norm(
    c: Context, x: Value, scale: Value, offset: Value, mean: Value, variance: Value, *side: Value
) -> list[Value | Array]:
    """After the result come the running statistics, those that it used, and room that only cuDNN fills."""
    running = [mean, variance]
    if c["is_training"]:
        wide, axes = x.astype(dtype_of(scale)), _other_axes(c, x)
        mean = reduce(wide, "mean", axes)
        centred = wide - _along_channels(c, x, mean)
        variance = reduce(centred * centred, "mean", axes)
        count, share = math.prod(shape_of(x)[axis] for axis in axes), c["exponential_avg_factor"]
        batch = [mean, variance * (count / max(count - 1, 1))]
        mixed = (old * (1 - share) + new * share for old, new in zip(running, batch, strict=True))
        running = batch if share == 1 else list(mixed)
    y = sum(side, _normalized(c, x, scale, offset, mean, variance))
    return [ops.relu(y) if c.get("activation_mode") == "Relu" else y, *running, mean, variance, np.zeros(())]


@lowers("FusedBatchNormGradV3")
def _batch_norm_gradient(
    c: Context, dy: Value, x: Value, scale: Value, mean: Value, variance: Value, _: Value
) -> list[Value | Array]:
    axes, spread = _other_axes(c, x), 1 / ops.sqrt(variance + c["epsilon"])
    dy = dy.astype(dtype_of(scale))
    unit = (x.astype(dtype_of(scale)) - _along_channels(c, x, mean)) * _along_channels(c, x, spread)
    of_scale, of_offset = reduce(dy * unit, "sum", axes), reduce(dy, "sum", axes)
    if c["is_training"]:
        count = math.prod(shape_of(x)[axis] for axis in axes)
        dy = dy - _along_channels(c, x, of_offset / count) - unit * _along_channels(c, x, of_scale / count)
    return [(dy * _along_channels(c, x, scale * spread)).astype(c.dtype), of_scale, of_offset, np.zeros(0), np.zeros(0)]


lowers("_MklLayerNorm")(lambda c, x, scale, offset: ops.layer_norm(x, scale, offset, c["epsilon"]))
