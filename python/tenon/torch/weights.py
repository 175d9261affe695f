"""Notices when weights that were copied to the device have changed."""

import itertools
import operator
from collections.abc import Sequence

import numpy as np
import torch

from .._library import ffi

SAMPLES = 4  # of each tensor
_version_of = operator.attrgetter("_version")


def is_weight(x: object) -> bool:
    """A module's parameter or buffer. PyTorch marks the buffers of a module that it compiles."""
    return isinstance(x, torch.nn.Parameter) or hasattr(x, "_dynamo_static_input_type")


def _sample_addresses(tensor: torch.Tensor) -> list[int]:
    """Of each byte of a few elements, from the first to the last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    size = tensor.element_size()
    starts = [tensor.data_ptr() + last * i // (SAMPLES - 1) * size for i in range(SAMPLES if tensor.numel() else 0)]
    return [start + byte for start in starts for byte in range(size)]


class Snapshot:
    """PyTorch counts a tensor's changes, but not those through `.data` or of running statistics. So a few
    elements of each tensor are compared too, all in one gather.
    """

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._alive = [tensor.detach() for tensor in tensors]  # so that no address is used again
        self._addresses = [tensor.data_ptr() for tensor in tensors]
        self._counted = [not tensor.is_inference() for tensor in tensors]
        self._versions = list(map(_version_of, itertools.compress(tensors, self._counted)))
        addresses = np.array([address for tensor in tensors for address in _sample_addresses(tensor)], np.intp)
        first, last = (int(addresses.min()), int(addresses.max())) if addresses.size else (1, 0)
        self._memory = np.frombuffer(ffi.buffer(ffi.cast("void *", first), last + 1 - first), np.uint8)
        self._offsets = addresses - first
        self._samples = self._memory.take(self._offsets).tobytes()

    def matches(self, tensors: Sequence[torch.Tensor]) -> bool:
        return (
            list(map(torch.Tensor.data_ptr, tensors)) == self._addresses
            and list(map(_version_of, itertools.compress(tensors, self._counted))) == self._versions
            and self._memory.take(self._offsets).tobytes() == self._samples
        )
