"""tn_run on NumPy arrays. Its structs are made once for each signature, so that a call only sets addresses."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import Array, host_tensor, view_of
from ._library import Handle, found, headers, lib, nanoseconds, struct

# An array's address is the first field after its object's head. NumPy's C API reads it there too, so the place is
# fixed, and this is several times faster than `array.ctypes.data`.
_DATA_OFFSET = object.__basicsize__
_pointer_at = ctypes.c_void_p.from_address
_probe = np.empty(1)
if _pointer_at(id(_probe) + _DATA_OFFSET).value != _probe.ctypes.data:
    raise ImportError("Tenon needs CPython")


class Result(Handle):
    _kind = "result"

    def arrays(self) -> list[Array]:
        """They share its memory, and keep it alive."""
        return [view_of(found(lib.tn_result_output(self, i)), self) for i in range(lib.tn_result_count(self))]


class Run:
    """The description of runs on inputs of some types and shapes. One thread uses it at a time."""

    def __init__(self, inputs: Sequence[Array], output_count: int) -> None:
        tensors = (headers.type("tn_host_tensor") * len(inputs))(*map(host_tensor, inputs))
        rooms = (headers.type("tn_host_buffer") * output_count)()
        self.desc = struct("tn_run_desc", inputs=tensors, input_count=len(inputs), outputs=rooms)
        self._inputs, self._rooms = list(tensors), list(rooms)
        self.layouts: list[tuple[tuple[int, ...], np.dtype[Any]]] | None = None
        """The outputs' shapes and types, once they are known and never change."""

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """The caller keeps the arrays alive. Outputs that are left out go in the result."""
        for tensor, array in zip(self._inputs, inputs):  # noqa: B905 (strict=False costs a tenth of the call)
            tensor.data = _pointer_at(id(array) + _DATA_OFFSET)
        self._bind_outputs(outputs)

    def bind_addresses(self, inputs: Sequence[int], outputs: Sequence[Array]) -> None:
        for tensor, address in zip(self._inputs, inputs):  # noqa: B905
            tensor.data = address
        self._bind_outputs(outputs)

    def _bind_outputs(self, outputs: Sequence[Array]) -> None:
        for room, array in zip(self._rooms, outputs):  # noqa: B905
            room.data = _pointer_at(id(array) + _DATA_OFFSET)
            room.bytes = array.nbytes
        self.desc.output_count = len(outputs)


def run_once(function: Any, runner: Handle, inputs: Sequence[Array], seed: int, timeout: float | None) -> Result:
    """Calls tn_run, or a function like it."""
    run = Run(inputs, 0)
    run.desc.seed, run.desc.timeout_ns = seed, nanoseconds(timeout, 0)
    return Result()._create(function, runner, run.desc)
