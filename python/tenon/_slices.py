"""Slices of a tensor: views where the elements allow it, and otherwise copies that the device makes."""

import math
import operator
from typing import Any

import numpy as np

from .device import Tensor
from .graph import Graph
from .ops import take
from .pipeline import Pipeline

_ALIGNMENT = 16
_MOST_SLICERS = 64


def _picks(shape: tuple[int, ...], keys: tuple[Any, ...]) -> list[range]:
    """The positions that valid keys take on each axis."""
    given = [key for key in keys if key is not None]
    split = given.index(...) if ... in given else len(given)
    before, after = given[:split], given[split + 1 :]
    every = [*before, *[slice(None)] * (len(shape) - len(before) - len(after)), *after]
    picks = [range(size)[key] for size, key in zip(shape, every, strict=True)]
    return [pick if isinstance(pick, range) else range(pick, pick + 1) for pick in picks]


def _slicer(tensor: Tensor, picks: list[range], axes: list[int]) -> Pipeline:
    """The starts are an input, so that a loop over rows or columns compiles once."""
    slicers = tensor.device._slicers
    key = (tensor.shape, tensor.dtype, *((len(pick), pick.step) for pick in picks))
    if (found := slicers.get(key)) is None:
        graph = Graph(tensor.device)
        index_type = np.int32 if max(tensor.shape) < 2**31 else np.int64
        x, starts = graph.input("x", tensor.shape, tensor.dtype), graph.input("starts", (len(axes),), index_type)
        for i, axis in enumerate(axes):
            steps = (np.arange(len(picks[axis])) * picks[axis].step).astype(index_type)
            x = take(x, starts[i] + steps, axis)
        graph.output("slice", x)
        if len(slicers) >= _MOST_SLICERS:
            slicers.clear()
        found = slicers[key] = graph.compile(data_home="device", placement="estimate")
    return found


def _plain(key: Any) -> Any:
    if key is None or key is ... or isinstance(key, slice):
        return key
    if isinstance(key, bool) or not isinstance(key, int | np.integer):
        raise IndexError(f"a tensor takes integers, slices, None and an ellipsis, and not {type(key).__name__}")
    return operator.index(key)


def sliced(tensor: Tensor, key: Any) -> Tensor:
    keys = tuple(map(_plain, key if isinstance(key, tuple) else (key,)))
    shape = np.broadcast_to(False, tensor.shape)[keys].shape  # NumPy checks the keys
    if not math.prod(shape):
        return tensor.view(shape)
    picks = _picks(tensor.shape, keys)
    strides = [math.prod(tensor.shape[axis + 1 :]) for axis in range(len(picks))]
    first, last = (sum(pick[end] * stride for pick, stride in zip(picks, strides, strict=True)) for end in (0, -1))
    is_adjacent = last - first + 1 == math.prod(shape) and all(len(pick) == 1 or pick.step > 0 for pick in picks)
    if is_adjacent and first * tensor.dtype.itemsize % _ALIGNMENT == 0:
        return tensor.view(shape, first * tensor.dtype.itemsize)
    picks = [pick if len(pick) > 1 else range(pick[0], pick[0] + 1) for pick in picks]
    axes = [axis for axis, pick in enumerate(picks) if pick != range(tensor.shape[axis])]
    copy: Tensor = _slicer(tensor, picks, axes)(tensor, [picks[axis].start for axis in axes])
    copy._is_copied_slice = True
    return copy.view(shape)
