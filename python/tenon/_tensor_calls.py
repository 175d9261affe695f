"""A pipeline's calls on tensors that stay on the device. Each submits a pass, and waits for nothing."""

import collections
import itertools
import logging
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import DTYPES, as_input, is_one_item
from ._faults import Table
from ._library import check, lib, sizes_of, struct
from ._run import seed_bits
from .device import Event, Heap, Tensor, wait_in_slices
from .errors import ArgumentError, UnsupportedError

if TYPE_CHECKING:
    from .pipeline import Pipeline, Port

# A pass holds its tensors, so a loop that never reads would fill the device.
MOST_IN_FLIGHT = 32

_log = logging.getLogger("tenon")

Layouts = list[tuple[tuple[int, ...], np.dtype[Any]]]


def _outputs(pipeline: "Pipeline", layouts: Layouts, out: Sequence[Tensor] | None) -> list[Tensor]:
    if out is None:
        return [Tensor.empty(shape, dtype, pipeline.device) for shape, dtype in layouts]
    if [(room.shape, room.dtype) for room in out] != layouts:
        wanted = ", ".join(f"{dtype} {shape}" for shape, dtype in layouts)
        given = ", ".join(f"{room.dtype} {room.shape}" for room in out)
        raise ArgumentError(f"the outputs are {wanted}, but `out` has {given}")
    return list(out)


class TensorCalls:
    """Passes run in order, so all of a pipeline's share one heap."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heap: Heap | None = None
        self._finished: Event | None = None
        self._signals = 0
        self._latest = collections.deque([0] * MOST_IN_FLIGHT, MOST_IN_FLIGHT)  # the values that they signal
        self._needs_repair = False
        self._warnings: set[str] = set()

    def close(self) -> None:
        self._heap = None

    def run(
        self,
        pipeline: "Pipeline",
        inputs: Sequence[Any],
        out: Sequence[Any] | None,
        seed: int | None,
        timeout: float | None,
    ) -> list[Tensor]:
        for room in out or ():
            if not isinstance(room, Tensor):
                raise ArgumentError("`out` must have only tensors, or only arrays")
            room._check_writable()
        tensors = [self._input(pipeline, data, port) for data, port in zip(inputs, pipeline.inputs, strict=True)]
        with self._lock:
            try:
                table = self._prepare(pipeline, tensors)
            except UnsupportedError as error:
                obstacle = str(error)
            else:
                return self._submit(pipeline, table, tensors, out, seed, timeout)
        arrays = pipeline.run([tensor.numpy() for tensor in tensors], seed=seed, timeout=timeout)
        self._warn(obstacle)
        outputs = _outputs(pipeline, [(array.shape, array.dtype) for array in arrays], out)
        for output, array in zip(outputs, arrays, strict=True):
            output.write(array)
        return outputs

    def _warn(self, why: str) -> None:
        if why not in self._warnings:
            self._warnings.add(why)
            _log.warning("a call on tensors goes through the host: %s", why)

    def _input(self, pipeline: "Pipeline", data: Any, port: "Port") -> Tensor:
        if isinstance(data, Tensor):
            if data.device is not pipeline.device:
                self._warn(f'the tensor for input "{port.name}" belongs to another device')
            elif port.dtype is not None and data.dtype != port.dtype:
                self._warn(f'input "{port.name}" takes {port.dtype}, and its tensor is {data.dtype}')
            else:
                return data.view((1, *data.shape)) if port.shape and is_one_item(data.shape, port.shape) else data
        return Tensor(as_input(data, port.name, port.dtype, port.shape), pipeline.device)

    def _ask_for_repair(self) -> None:
        self._needs_repair = True

    def _prepare(self, pipeline: "Pipeline", inputs: Sequence[Tensor]) -> Table:
        if self._needs_repair:
            self._needs_repair = False
            pipeline.repair()
        table = Table()._create(lib.tn_arguments_create, pipeline)
        for index, tensor in enumerate(inputs):
            check(lib.tn_arguments_set_at(table, index, tensor))
        check(lib.tn_arguments_prepare(table))
        return table

    def _wait_for(self, value: int, timeout: float | None) -> None:
        wait_in_slices(lambda ns: lib.tn_event_wait(self._finished, value, ns), timeout)

    def _submit(
        self,
        pipeline: "Pipeline",
        table: Table,
        inputs: Sequence[Tensor],
        out: Sequence[Tensor] | None,
        seed: int | None,
        timeout: float | None,
    ) -> list[Tensor]:
        device = pipeline.device
        self._finished = self._finished or Event(device)
        self._wait_for(self._latest[0], timeout)
        bindings = itertools.takewhile(bool, (lib.tn_arguments_binding(table, i) for i in itertools.count(len(inputs))))
        outputs = _outputs(pipeline, [(sizes_of(each.shape), DTYPES[each.type]) for each in bindings], out)
        for index, tensor in enumerate(outputs, len(inputs)):
            check(lib.tn_arguments_set_at(table, index, tensor))
        check(lib.tn_arguments_set_seed(table, seed_bits(seed)))
        heap_bytes = lib.tn_arguments_heap_size(table)
        if self._heap is None or self._heap.size < heap_bytes:
            self._heap = Heap(heap_bytes, device)
        self._signals += 1  # Ctrl-C may come on either side of the submit, and no value may be signalled twice
        done = {"signal": self._finished, "signal_value": self._signals}
        reads, writes = ([tensor._span for tensor in side] for side in (inputs, outputs))
        desc = struct("tn_submit_desc", pipeline=pipeline, arguments=table, heap=self._heap, **done)
        status = None
        try:
            status = lib.tn_submit(device, desc)
        finally:  # Ctrl-C may come once the pass is on its way
            if not status:
                device._unchecked.add_call(device, reads, writes, table, self._ask_for_repair)
        check(status)
        self._latest.append(self._signals)
        if timeout is not None:
            self._wait_for(self._signals, timeout)
        return outputs
