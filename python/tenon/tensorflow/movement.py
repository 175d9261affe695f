"""TensorFlow's operations on shapes, and those that move or pick elements."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ops
from .._arrays import Array
from ..value import Value
from .lowering import ALL, Context, floats, ints, lowers, require, shape_of

lowers("Const")(lambda c: None)  # a description has each constant's elements in its place
lowers("Identity", "PreventGradient", "Snapshot", "StopGradient")(lambda c, x: x)
lowers("IdentityN")(lambda c, *inputs: inputs)

lowers("Shape", "ShapeN")(lambda c, *inputs: [np.array(shape_of(x), c.dtype) for x in inputs])
lowers("Size")(lambda c, x: math.prod(shape_of(x)))
lowers("Rank")(lambda c, x: len(shape_of(x)))
lowers("BroadcastArgs", known=ALL)(lambda c, x, y: np.array(np.broadcast_shapes(ints(x), ints(y))))
lowers("InvertPermutation", known=ALL)(lambda c, order: np.array([ints(order).index(i) for i in range(order.size)]))

lowers("Reshape", known=[1])(lambda c, x, shape: x.reshape(ints(shape)))
lowers("ExpandDims", known=[1])(lambda c, x, axis: x.unsqueeze(axis.item()))
lowers("Transpose", known=[1])(lambda c, x, order: x.transpose(ints(order)))
lowers("BroadcastTo", known=[1])(lambda c, x, shape: x.broadcast_to(ints(shape)))
lowers("Fill", known=[0])(lambda c, shape, x: x.reshape([]).broadcast_to(ints(shape)))
lowers("ZerosLike")(lambda c, x: ops.full_like(x, 0))
lowers("OnesLike")(lambda c, x: ops.full_like(x, 1))
lowers("Tile", known=[1])(lambda c, x, repeats: c.op("Tile", x, repeats.astype(np.int64)))
lowers("ReverseV2", known=[1])(lambda c, x, axes: functools.reduce(Value.flip, ints(axes), x))
lowers("ConcatV2", known=[-1])(lambda c, *inputs: ops.concat(inputs[:-1], inputs[-1].item()))
lowers("Pack")(lambda c, *inputs: ops.stack(inputs, c["axis"]))


@lowers("Range", known=ALL, takes=lambda _, dtype: "int" in dtype)
def _range(c: Context, start: Array, limit: Array, step: Array) -> Array:
    require((limit.item() - start.item()) * step.item() >= 0, "it steps away from its limit")
    return np.arange(start.item(), limit.item(), step.item())


@lowers("BroadcastGradientArgs", known=ALL)
def _broadcast_axes(c: Context, x: Array, y: Array) -> list[Array]:
    rank = len(np.broadcast_shapes(ints(x), ints(y)))
    shapes = [np.array([1] * (rank - each.size) + ints(each)) for each in (x, y)]
    return [np.flatnonzero((shape == 1) & (ints(x) != ints(y))) for shape in shapes]


@lowers("DynamicStitch", known=ALL)
def _stitch(c: Context, *inputs: Array) -> Array:
    indices, parts = inputs[: c["N"]], inputs[c["N"] :]
    count = max(int(each.max(initial=-1)) for each in indices) + 1
    stitched = np.zeros((count, *parts[0].shape[indices[0].ndim :]), c.dtype)
    for places, part in zip(indices, parts, strict=True):
        stitched[places] = part
    return stitched


@lowers("ConcatOffset", known=ALL)
def _concat_offsets(c: Context, axis: Array, *shapes: Array) -> list[Array]:
    offsets = np.zeros((len(shapes), shapes[0].size), c.dtype)
    offsets[1:, axis.item()] = np.cumsum([shape[axis.item()] for shape in shapes[:-1]])
    return list(offsets)


@lowers("Squeeze")
def _squeeze(c: Context, x: Value) -> Value:
    return x.reshape(np.broadcast_to(0, shape_of(x)).squeeze(tuple(c["squeeze_dims"]) or None).shape)


def _cut(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    require(sum(sizes) == shape_of(x)[axis] and min(sizes, default=0) >= 0, "the sizes don't add up")
    return [x._index(slice(*ends), axis) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@lowers("Unpack")
def _unpack(c: Context, x: Value) -> list[Value]:
    return [part.squeeze(c["axis"]) for part in _cut(x, c["axis"], [1] * c["num"])]


@lowers("Split", known=[0])
def _split(c: Context, axis: Array, x: Value) -> list[Value]:
    return _cut(x, axis.item(), [shape_of(x)[axis.item()] // c["num_split"]] * c["num_split"])


@lowers("SplitV", known=[1, 2])
def _split_by_sizes(c: Context, x: Value, sizes: Array, axis: Array) -> list[Value]:
    rest = shape_of(x)[axis.item()] - sum(size for size in ints(sizes) if size != -1)
    return _cut(x, axis.item(), [rest if size == -1 else size for size in ints(sizes)])


@lowers("Slice", known=[1, 2])
def _slice(c: Context, x: Value, begin: Array, sizes: Array) -> Value:
    for axis, (start, size, whole) in enumerate(zip(ints(begin), ints(sizes), shape_of(x), strict=True)):
        end = whole if size == -1 else start + size
        require(0 <= start <= end <= whole, "it is out of range")
        x = x if end - start == whole else x._index(slice(start, end), axis)
    return x


@lowers("StridedSlice", known=[1, 2, 3])
def _strided_slice(c: Context, x: Value, begin: Array, end: Array, strides: Array) -> Value:
    def has(mask: str, place: int) -> bool:
        return bool(c[f"{mask}_mask"] >> place & 1)

    keys: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(ints(begin), ints(end), ints(strides), strict=True)):
        ends = (None if has("begin", i) else start, None if has("end", i) else stop)
        if has("ellipsis", i) or has("new_axis", i):
            keys.append(... if has("ellipsis", i) else None)
        else:
            keys.append(start if has("shrink_axis", i) else slice(*ends, step))
    shape = np.broadcast_to(0, shape_of(x))[tuple(keys)].shape  # which also checks the indices
    kept = [slice(key, key + 1 or None) if isinstance(key, int) else key for key in keys if key is not None]
    return x[tuple(kept)].reshape(shape)


@lowers("StridedSliceGrad", known=[0, 1, 2, 3], takes=floats)
def _strided_slice_gradient(c: Context, shape: Array, begin: Array, end: Array, strides: Array, dy: Value) -> Value:
    return c.gradient(lambda x: _strided_slice(c, x, begin, end, strides), c.zeros(ints(shape)), dy)


def _pad(x: Value, amounts: Array, edge: ops.Edge = "zero", constant: float = 0) -> Value:
    require(amounts.shape == (len(shape_of(x)), 2) and amounts.min(initial=0) >= 0, "the padding does not fit")
    for axis, (before, after) in enumerate(amounts.tolist()):
        x = ops.pad(x, axis, before, after, edge, constant) if before or after else x
    return x


lowers("Pad", known=[1])(lambda c, x, amounts: _pad(x, amounts))
lowers("PadV2", known=[1, 2], takes=floats)(lambda c, x, amounts, fill: _pad(x, amounts, "constant", fill.item()))


@lowers("MirrorPad", known=[1])
def _mirror(c: Context, x: Value, amounts: Array) -> Value:
    require((amounts.max(1) <= np.array(shape_of(x)) - (c["mode"] == "REFLECT")).all(), "the padding is too large")
    return _pad(x, amounts, c["mode"].lower())


@lowers("MirrorPadGrad", known=[1], takes=floats)
def _mirror_gradient(c: Context, dy: Value, amounts: Array) -> Value:
    return c.gradient(lambda x: _mirror(c, x, amounts), c.zeros(ints(shape_of(dy) - amounts.sum(1))), dy)


@lowers("GatherV2", known=[2], takes=lambda attributes, _: attributes["batch_dims"] == 0)
def _gather(c: Context, x: Value, indices: Value, axis: Array) -> Value:
    c.is_mistaken_if(indices < 0)  # Tenon would count it from the end
    return ops.take(x, indices, axis.item())


@lowers("GatherNd", takes=lambda attributes, _: attributes.get("bad_indices_policy") != "IGNORE")
def _gather_at(c: Context, x: Value, coordinates: Value) -> Value:
    c.is_mistaken_if(coordinates < 0)
    return ops.gather(x, coordinates)


@lowers("UnsortedSegmentSum", known=[2])
def _sum_segments(c: Context, x: Value, segments: Value, count: Array) -> Value:
    """A negative segment is dropped, here by way of one more row."""
    rows, rest = count.item(), shape_of(x)[len(shape_of(segments)) :]
    c.is_mistaken_if(segments >= rows)
    places = ops.where(segments < 0, rows, segments).unsqueeze(-1)
    return ops.scatter(c.zeros([rows + 1, *rest]), places, x, reduction="sum")[:rows]


@lowers("OneHot", known=[1], needs=["int64"])
def _one_hot(c: Context, indices: Value, depth: Array, on: Value, off: Value) -> Value:
    rank = len(shape_of(indices)) + 1
    classes = np.arange(depth.item()).reshape([-1] + [1] * (rank - 1 - c["axis"] % rank))
    return ops.where(indices.astype(np.int64).unsqueeze(c["axis"]) == classes, on, off)


@lowers("MatrixBandPart", known=[1, 2])
def _band(c: Context, x: Value, below: Array, above: Array) -> Value:
    rows, columns = shape_of(x)[-2:]
    require(below.item() <= rows and above.item() <= columns, "the band is too wide")
    x = x if below.item() < 0 else c.op("Trilu", x, np.int64(-below.item()), upper=1)
    return x if above.item() < 0 else c.op("Trilu", x, np.int64(above.item()), upper=0)


@lowers("DepthToSpace", "SpaceToDepth", takes=lambda attributes, _: attributes["data_format"] == "NHWC")
def _shuffle_pixels(c: Context, x: Value) -> Any:
    return c.op(c.operation.op, x.transpose(0, 3, 1, 2), blocksize=c["block_size"]).transpose(0, 2, 3, 1)


@lowers("SpaceToBatchND", known=[1, 2])
def _space_to_batch(c: Context, x: Value, block: Array, amounts: Array) -> Value:
    rank, steps = block.size, ints(block)
    x = _pad(x, np.pad(amounts, [(1, len(shape_of(x)) - rank - 1), (0, 0)]))
    batch, *sizes = shape_of(x)
    counts = [size // step for size, step in zip(sizes, steps, strict=False)]
    x = x.reshape([batch, *itertools.chain(*zip(counts, steps, strict=True)), math.prod(sizes[rank:])])
    x = x.transpose([*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank + 2, 2)])
    return x.reshape([batch * math.prod(steps), *counts, *sizes[rank:]])


@lowers("BatchToSpaceND", known=[1, 2])
def _batch_to_space(c: Context, x: Value, block: Array, crops: Array) -> Value:
    rank, (batch, *sizes) = block.size, shape_of(x)
    batch //= math.prod(ints(block))
    x = x.reshape([*ints(block), batch, *sizes[:rank], math.prod(sizes[rank:])])
    x = x.transpose([rank, *itertools.chain(*((rank + 1 + i, i) for i in range(rank))), 2 * rank + 1])
    wholes, rest = block * sizes[:rank], sizes[rank:]
    begin, kept = [0, *crops[:, 0], *[0] * len(rest)], [batch, *(wholes - crops.sum(1)), *rest]
    return _slice(c, x.reshape([batch, *ints(wholes), *rest]), np.array(begin), np.array(kept))


def _resize_axis(c: Context, x: Value, axis: int, want: int) -> Value:
    """TensorFlow finds the sources in fp32, which decides the ties."""
    have, corners, centres = shape_of(x)[axis], c["align_corners"], c["half_pixel_centers"]
    scale = np.float32(have - 1) / (want - 1) if corners and want > 1 else np.float32(have) / want
    sources = (np.arange(want, dtype=np.float32) + np.float32(centres / 2)) * np.float32(scale)

    def take(places: Array) -> Value:
        return ops.take(x, places.clip(0, have - 1).astype(np.int32), axis)

    if "Nearest" in c.operation.op:
        return take(np.floor(sources.astype(np.float64) + corners / 2))
    sources -= np.float32(centres / 2)
    low, high = take(np.floor(sources)), take(np.ceil(sources))
    return low + (high - low) * (sources - np.floor(sources)).reshape([-1] + [1] * (3 - axis))


@lowers("ResizeBilinear", "ResizeNearestNeighbor", known=[1])
def _resize(c: Context, x: Value, size: Array) -> Value:
    height, width = ints(size)
    require(min(height, width) > 0 and len(shape_of(x)) == 4, "the sizes do not fit")
    return _resize_axis(c, _resize_axis(c, x.astype(c.dtype), 2, width), 1, height)


def _resize_gradient(c: Context, dy: Value, size: Sequence[int]) -> Value:
    batch, height, width, channels = shape_of(dy)
    source = c.zeros([batch, *size, channels])
    return c.gradient(lambda x: _resize(c, x, np.array([height, width])), source, dy.astype(c.dtype))


lowers("ResizeBilinearGrad")(lambda c, dy, x: _resize_gradient(c, dy, shape_of(x)[1:3]))
lowers("ResizeNearestNeighborGrad", known=[1], takes=floats)(lambda c, dy, size: _resize_gradient(c, dy, ints(size)))
