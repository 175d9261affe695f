"""Notices when weights that were copied to the device have changed."""

import logging
from collections.abc import Sequence

import torch

from .._arrays import type_of
from .._library import Handle, ffi, lib, raise_status, raw
from ..device import Device
from ..graph import Graph
from ..value import Variable
from .lowering import DTYPES

log = logging.getLogger("tenon.torch")


def is_weight(x: object) -> bool:
    """A module's parameter or buffer. PyTorch marks the buffers of a module that it compiles."""
    return isinstance(x, torch.nn.Parameter) or hasattr(x, "_dynamo_static_input_type")


def identity_of(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), str(tensor.dtype), tensor.is_neg()


def blank_variable(graph: Graph, name: str, like: torch.Tensor) -> Variable:
    """A graph would keep a copy of first values in host memory."""
    return Variable(graph, graph._record("tn_variable", name, type_of(DTYPES[like.dtype]), tuple(like.shape), None))


def _range_of(tensor: torch.Tensor) -> dict[str, object]:
    """From its first element to its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    size = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return {"data": ffi.cast("void *", tensor.data_ptr()), "bytes": size, "is_pinned": tensor.is_pinned()}


class Watch(Handle):
    """On the tensors' memory, since PyTorch's version counter misses `.data`, NumPy, fused optimisers and more."""

    _kind = "watch"

    def __init__(self, tensors: Sequence[torch.Tensor], device: Device) -> None:
        """Every tensor starts as stale."""
        self._alive = [tensor.detach() for tensor in tensors]  # so that no address is used again
        self._addresses = [tensor.data_ptr() for tensor in tensors]
        self._ranges = [_range_of(tensor) for tensor in tensors]
        self._stale = bytearray([True] * len(tensors))
        self._stale_flags = ffi.from_buffer("bool[]", self._stale)
        self._create(lib.tn_watch_create, device, self._ranges, len(tensors))

    @property
    def hashed_bytes(self) -> int:
        return int(lib.tn_watch_hashed_bytes(self))

    def _is_at(self, tensors: Sequence[torch.Tensor]) -> bool:
        return list(map(torch.Tensor.data_ptr, tensors)) == self._addresses

    def finds_current(self, tensors: Sequence[torch.Tensor]) -> bool:
        if not self._is_at(tensors):  # then its memory may have gone
            return False
        if status := raw.tn_watch_check(self._handle, self._stale_flags):
            raise_status(status)
        return True not in self._stale

    def still_fits(self, tensors: Sequence[torch.Tensor]) -> bool:
        return self._is_at(tensors) and all(_range_of(tensors[i]) == self._ranges[i] for i in self.stale())

    def stale(self) -> list[int]:
        return [i for i, is_stale in enumerate(self._stale) if is_stale]

    def mark_current(self) -> None:
        self._stale[:] = bytes(len(self._stale))
