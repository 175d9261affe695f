"""Inputs of which a graph replaces a few rows, as a decoder does in its static cache.

PyTorch owns them, so the rows are written in its tensor and in a copy on the device. Nothing else of them moves.
"""

import dataclasses
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from .._library import check, lib, struct
from ..value import Variable
from .call import to_array
from .nodes import value_of
from .weights import Watch

aten = torch.ops.aten


class Mirror:
    """A variable with the elements of the tensor that it last followed."""

    def __init__(self, variable: Variable, lock: threading.RLock) -> None:
        self.variable, self._lock = variable, lock
        self._tensor = variable.tensor()
        self.bytes = self._tensor._span.end
        self._watch: Watch | None = None

    def _is_current(self, cache: torch.Tensor) -> bool:
        is_like = cache.shape == self._tensor.shape
        return is_like and self._watch is not None and self._watch.finds_current([cache])

    def follow(self, cache: torch.Tensor) -> None:
        if self._is_current(cache):
            return
        if self._watch is None or not self._watch.still_fits([cache]):
            self._watch = Watch([cache], self._tensor.device)
        self._tensor.write(to_array(cache))
        self._watch.mark_current()

    def write_rows(self, cache: torch.Tensor, axis: int, index: torch.Tensor, rows: torch.Tensor) -> bool:
        """In both, if it is a current copy of the cache."""
        with self._lock:
            if self._watch is None or not self._is_current(cache):
                return False
            _write_rows(cache, axis, index, rows)
            self._watch.finds_current([cache])  # so that this write is not found later
            places = [place % cache.shape[axis] for place in index.tolist()]
            written = to_array(cache.narrow(axis, min(places), max(places) - min(places) + 1))
            origin = [min(places) if each == axis else 0 for each in range(cache.dim())]
            box = struct("tn_slice_desc", origin=origin, extent=written.shape)
            check(lib.tn_tensor_write(self._tensor, box, written, written.nbytes))
            self._watch.mark_current()
            return True


def _write_rows(cache: torch.Tensor, axis: int, index: torch.Tensor, rows: torch.Tensor) -> None:
    aten.index_put_(cache, [*[None] * axis, index], rows)


@dataclasses.dataclass
class Cache:
    input: int
    result: int
    axis: int
    mirrors: weakref.WeakSet[Mirror] = dataclasses.field(default_factory=weakref.WeakSet)


def cache_of(node: fx.Node) -> Cache | None:
    found: Cache | None = node.meta.get("tenon_cache")
    return found


def changed_inputs() -> list[int]:
    """Of the graph that is being compiled. Its first results are their new values, which PyTorch copies to them."""
    return list(torch._guards.TracingContext.get().fw_metadata.mutated_inp_runtime_indices)


def _behind_whole_slices(node: Any) -> Any:
    """With open sizes, the colons of `x[:, :, index] = rows` are nodes."""
    operands = {aten.slice.Tensor: 0, aten.slice_scatter.default: 1}
    while (place := operands.get(getattr(node, "target", None))) is not None:
        if node.args[place + 2 :] != (0, 2**63 - 1) or node.kwargs:
            break
        node = node.args[place]
    return node


def _replaced_axis(update: Any, cache: fx.Node) -> int | None:
    if getattr(update, "target", None) is not aten.index_put.default:
        return None
    if _behind_whole_slices(update.args[0]) is not cache:
        return None
    *before, index = update.args[1]
    is_plain = not any(update.args[3:]) and not update.kwargs and not any(before) and index is not None
    is_dense = value_of(cache).is_contiguous() and not value_of(cache).requires_grad
    has_rows = is_plain and value_of(index).dim() == 1 and value_of(index).dtype in (torch.int32, torch.int64)
    return len(before) if has_rows and is_dense else None


def give_only_rows(graph: fx.Graph, changed: Sequence[int]) -> list[Cache]:
    """Makes each cache's result its new rows, and adds their index after all the results."""
    inputs, (output,) = (graph.find_nodes(op=op) for op in ("placeholder", "output"))
    results, caches = list(output.args[0]), []
    described = torch._guards.TracingContext.get().fw_metadata.input_info
    for result, place in enumerate(changed):
        update = _behind_whole_slices(results[result])
        axis = _replaced_axis(update, inputs[place])
        if axis is not None and not described[place].mutates_metadata:
            _, indices, results[result] = update.args[:3]
            results.append(indices[-1])
            caches.append(Cache(place, result, axis))
            inputs[place].meta["tenon_cache"] = caches[-1]
    if caches:
        output.args = (tuple(results),)
    return caches


def write_caches(caches: Sequence[Cache], inputs: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """The results that PyTorch expects. Each cache is its own new value, which leaves nothing to copy."""
    results = list(given[: -len(caches)])
    # They may be views of another cache.
    updates = [(i.clone(), results[each.result].clone()) for each, i in zip(caches, given[len(results) :], strict=True)]
    for each, (index, rows) in zip(caches, updates, strict=True):
        cache = results[each.result] = inputs[each.input]
        mirrors = list(each.mirrors) if cache.numel() and index.numel() else []
        if not any(mirror.write_rows(cache, each.axis, index, rows) for mirror in mirrors):
            _write_rows(cache, each.axis, index, rows)
    return results
