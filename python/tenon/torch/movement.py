"""ATen's operators that make, move and pick elements."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .lowering import Lowering, Operand, Value, lowers, require

Indices = Sequence[Value | None]

# A result takes its node's type after it is lowered, so a conversion is nothing here.
lowers("alias", "clone", "detach", "lift_fresh_copy", "_to_copy")(lambda c, x, **_: x)
lowers(torch.ops.prims.convert_element_type.default)(lambda c, x, dtype: x)
lowers(operator.getitem)(lambda c, items, index: items[index])
lowers("sym_size.int")(lambda c, x, dim: x.shape[dim])
lowers("sym_numel")(lambda c, x: math.prod(x.shape))
lowers("view.default", "_unsafe_view")(lambda c, x, size: x.reshape(size))
lowers("permute")(lambda c, x, dims: x.transpose(dims))
lowers("unsqueeze")(lambda c, x, dim: c.op("Unsqueeze", x, c.ints([dim])))
lowers("copy")(lambda c, x, source, non_blocking=False: source.broadcast_to(x.shape))
lowers("scalar_tensor")(lambda c, number, **_: c.cast(number, c.dtype))
lowers("full")(lambda c, size, number, **_: c.cast(number, c.dtype).broadcast_to(size))
lowers("full_like", "fill.Scalar")(lambda c, x, number, **_: c.cast(number, c.dtype).broadcast_to(x.shape))
lowers("empty.memory_format", "empty_strided", "empty_permuted")(lambda c, size, *_, **__: c.zeros(size))
lowers("select.int")(lambda c, x, dim, index: c.op("Gather", x, c.cast(index, torch.int64), axis=dim))


def _from_start(c: Lowering, x: Value, dim: int, index: Value) -> Value:
    """Only indexing with brackets counts a negative index from the end, as all of ONNX's operators do."""
    return c.within(index, 0, x.shape[dim] - 1)


lowers("embedding")(lambda c, table, ids, *_, **__: c.op("Gather", table, _from_start(c, table, 0, ids)))


@lowers("index_select")
def _select(c: Lowering, x: Value, dim: int, index: Value) -> Value:
    return c.op("Gather", x, _from_start(c, x, dim, index).reshape([-1]), axis=dim)


@lowers("gather")
def _gather(c: Lowering, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return c.op("GatherElements", x, _from_start(c, x, dim, index), axis=dim)


@lowers("arange.start_step")
def _range(c: Lowering, start: float, end: float, step: float = 1, **_: object) -> Value:
    return c.constant(start + step * np.arange(max(math.ceil((end - start) / step), 0)))


@lowers("squeeze.dim", "squeeze.dims")
def _squeeze(c: Lowering, x: Value, dim: int | Sequence[int]) -> Value:
    axes = {axis % max(len(x.shape), 1) for axis in ([dim] if isinstance(dim, int) else dim)}
    return x.reshape([size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes])


@lowers("expand")
def _expand(c: Lowering, x: Value, size: Sequence[int], implicit: bool = False) -> Value:
    return x.broadcast_to([x.shape[axis - len(size)] if n == -1 else n for axis, n in enumerate(size)])


@lowers("repeat")
def _repeat(c: Lowering, x: Value, repeats: Sequence[int]) -> Value:
    return c.op("Tile", x.reshape([1] * (len(repeats) - len(x.shape)) + list(x.shape)), c.ints(repeats))


@lowers("slice")
def _slice(
    c: Lowering, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    bounds = slice(start, end, step).indices(x.shape[dim])
    return c.op("Slice", x, *(c.ints([n]) for n in (*bounds[:2], dim, step)))


@lowers("flip")
def _flip(c: Lowering, x: Value, dims: Sequence[int]) -> Value:
    count = len(dims)
    return c.op("Slice", x, c.ints([-1] * count), c.ints([-(2**62)] * count), c.ints(dims), c.ints([-1] * count))


@lowers("split_with_sizes")
def _split(c: Lowering, x: Value, split_sizes: Sequence[int], dim: int = 0) -> list[Value]:
    return [_slice(c, x, dim, *ends) for ends in itertools.pairwise([0, *itertools.accumulate(split_sizes)])]


@lowers("cat")
def _concatenate(c: Lowering, parts: Sequence[Value], dim: int = 0) -> Value:
    parts = [part for part in parts if tuple(part.shape) != (0,)] or parts  # those go with any rank
    return c.op("Concat", *(c.cast(part, c.dtype) for part in parts), axis=dim)


@lowers("constant_pad_nd")
def _pad(c: Lowering, x: Value, pad: Sequence[int], value: float = 0) -> Value:
    axes = [-1 - i for i in range(len(pad) // 2)]
    return c.op("Pad", x, c.ints([*pad[::2], *pad[1::2]]), c.cast(value, c.dtype), c.ints(axes))


@lowers("slice_scatter")
def _replace_slice(
    c: Lowering, x: Value, source: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    places = np.arange(x.shape[dim])[start:end:step]
    if not places.size:
        return x
    if step == 1:
        parts = _slice(c, x, dim, 0, int(places[0])), source, _slice(c, x, dim, int(places[-1]) + 1)
        return _concatenate(c, parts, dim)
    index = c.constant(places.reshape([-1] + [1] * (len(x.shape) - 1 - dim % len(x.shape))))
    return c.op("ScatterElements", x, index.broadcast_to(source.shape), c.cast(source, c.dtype), axis=dim)


@lowers("select_scatter")
def _replace_item(c: Lowering, x: Value, source: Value, dim: int, index: int) -> Value:
    index %= x.shape[dim]
    return _replace_slice(c, x, c.op("Unsqueeze", source, c.ints([dim])), dim, index, index + 1)


@lowers("scatter.src", "scatter.value")
def _scatter(c: Lowering, x: Value, dim: int, index: Value, source: Operand, reduction: str = "none") -> Value:
    index, source = _from_start(c, x, dim, index), c.cast(source, c.dtype)
    for axis in range(len(source.shape)):
        source = _slice(c, source, axis, 0, index.shape[axis])
    return c.op("ScatterElements", x, index, source.broadcast_to(index.shape), axis=dim, reduction=reduction)


lowers("scatter_add")(lambda c, x, dim, index, source: _scatter(c, x, dim, index, source, "add"))


class _Picking:
    """NumPy's advanced indexing, as coordinates on the first axes of a transposed tensor."""

    def __init__(self, c: Lowering, x: Value, indices: Indices) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        require(all(c.dtype_of(i) in (torch.int32, torch.int64) for i in given.values()), "it picks by a mask")
        self.order = [*given, *(axis for axis in range(len(x.shape)) if axis not in given)]
        places = np.broadcast_shapes(*(tuple(index.shape) for index in given.values()))
        columns = [c.cast(i, torch.int64).broadcast_to(places).reshape([*places, 1]) for i in given.values()]
        self.coordinates = c.op("Concat", *columns, axis=-1)
        self.picked_shape = [*places, *(x.shape[axis] for axis in self.order[len(given) :])]
        # Where the indexed axes are neighbours, the places stand among the other axes as they did.
        ahead = min(given) if max(given) - min(given) < len(given) else 0
        axes = list(range(len(self.picked_shape)))
        self.result_order = axes[len(places) :][:ahead] + axes[: len(places)] + axes[len(places) + ahead :]


@lowers("_unsafe_index.Tensor")
def _pick(c: Lowering, x: Value, indices: Indices) -> Value:
    picking = _Picking(c, x, indices)
    if sum(index is not None for index in indices) == 1:
        return c.op("Gather", x, indices[picking.order[0]], axis=picking.order[0])
    return c.op("GatherND", x.transpose(picking.order), picking.coordinates).transpose(picking.result_order)


@lowers("_unsafe_index_put")
def _put(c: Lowering, x: Value, indices: Indices, values: Value, accumulate: bool = False) -> Value:
    picking = _Picking(c, x, indices)
    values = c.cast(values, c.dtype).broadcast_to([picking.picked_shape[axis] for axis in picking.result_order])
    operands = x.transpose(picking.order), picking.coordinates, values.transpose(_inverse(picking.result_order))
    return c.op("ScatterND", *operands, reduction="add" if accumulate else "none").transpose(_inverse(picking.order))


def _checking(rule: Callable[..., Value]) -> Callable[..., Value]:
    def lower(c: Lowering, x: Value, indices: Indices, *args: Any, **options: Any) -> Value:
        result = rule(c, x, indices, *args, **options)
        for index, size in zip(indices, x.shape, strict=False):
            if index is not None and math.prod(result.shape):
                c.within(index, -size, size - 1)
        return result

    return lower


lowers("index.Tensor")(_checking(_pick))
lowers("index_put.default")(_checking(_put))


def _inverse(order: Sequence[int]) -> Any:
    return np.argsort(order).tolist()
