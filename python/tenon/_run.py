"""tn_run on NumPy arrays. Its structs are made once for each signature, so that a call only sets addresses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import Array, host_tensor, view_of
from ._library import Handle, ffi, found, items, lib, nanoseconds, struct

_memory_of = ffi.from_buffer


def seed_bits(seed: int | None) -> int:
    """Any integer serves, by its low bits. To the library 0 means a new draw, so other bits stand for it."""
    return 0 if seed is None else int(seed) & 0xFFFFFFFF or 0x9E3779B9


class Result(Handle):
    _kind = "result"

    def arrays(self) -> list[Array]:
        """They share its memory, and keep it alive."""
        return [view_of(found(lib.tn_result_output(self, i)), self) for i in range(lib.tn_result_count(self))]


class Run:
    """The description of runs on inputs of some types and shapes. One thread uses it at a time."""

    def __init__(self, inputs: Sequence[Array], output_count: int) -> None:
        layouts = [host_tensor(array) | {"data": None} for array in inputs]  # so that it keeps no array alive
        self.desc = struct("tn_run_desc", inputs=layouts, outputs=[{}] * output_count)
        self._inputs, self._rooms = items(self.desc.inputs, len(inputs)), items(self.desc.outputs, output_count)
        self.layouts: list[tuple[tuple[int, ...], np.dtype[Any]]] | None = None
        """The outputs' shapes and types, once they are known and never change."""

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """The caller keeps the arrays alive. Outputs that are left out go in the result."""
        for tensor, array in zip(self._inputs, inputs):  # noqa: B905 (strict=False costs a tenth of the call)
            tensor.data = _memory_of(array)
        for room, array in zip(self._rooms, outputs):  # noqa: B905
            room.data = _memory_of(array)
            room.bytes = array.nbytes
        self.desc.output_count = len(outputs)


def run_desc(
    inputs: Sequence[Array], seed: int | None = None, timeout: float | None = None, rooms: Sequence[Array] = ()
) -> Any:
    """For one run. It keeps the arrays alive."""
    return struct(
        "tn_run_desc",
        inputs=[host_tensor(array) for array in inputs],
        outputs=[{"data": room, "bytes": room.nbytes} for room in rooms],
        seed=seed_bits(seed),
        timeout_ns=nanoseconds(timeout, 0),
    )


def run_once(function: Any, runner: Handle, inputs: Sequence[Array], seed: int | None, timeout: float | None) -> Result:
    """Calls tn_run, or a function like it."""
    return Result()._create(function, runner, run_desc(inputs, seed, timeout))
