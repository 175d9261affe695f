"""Runs and evaluations that return at once."""

import atexit
import bisect
import concurrent.futures
import dataclasses
import itertools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from ._arrays import Array, as_room
from ._library import Handle, check, ffi, lib, struct
from ._run import Result, run_desc
from .device import Device, Point, default_device, point_fields, wait_in_slices
from .kernel import Sequence
from .pipeline import Inputs, Pipeline, as_rooms, input_arrays

_EXIT_SECONDS = 10


@dataclasses.dataclass
class _Job:
    future: Future[Any]
    check: Callable[[int], None]
    kept: object  # the host memory that it uses
    written: list[Array]
    gives_rooms: bool = False


_jobs: dict[int, _Job] = {}
_numbers = itertools.count(1)


class _Awaited:
    """The memory that jobs are yet to write. A later job may read it, and must not take a copy of it now."""

    def __init__(self) -> None:
        self._spans: list[tuple[int, int]] = []  # sorted
        self._longest = 0
        self._lock = threading.Lock()

    def add(self, arrays: list[Array]) -> None:
        with self._lock:
            for array in arrays:
                self._longest = max(self._longest if self._spans else 0, array.nbytes)
                bisect.insort(self._spans, _span(array))

    def remove(self, arrays: list[Array]) -> None:
        with self._lock:
            for array in arrays:
                del self._spans[bisect.bisect_left(self._spans, _span(array))]

    def __contains__(self, array: Array) -> bool:
        start, end = _span(array)
        with self._lock:
            first, last = (bisect.bisect_left(self._spans, (at,)) for at in (start - self._longest, end))
            return any(self._spans[i][1] > start for i in range(first, last))


def _span(array: Array) -> tuple[int, int]:
    start = array.__array_interface__["data"][0]
    return start, start + array.nbytes


def _forget_jobs() -> None:
    global _awaited
    _jobs.clear()
    _awaited = _Awaited()


_awaited = _Awaited()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_jobs)


def _finish(user: Any, status: int, result: Any) -> None:
    job = _jobs.pop(int(ffi.cast("uintptr_t", user)))
    _awaited.remove(job.written)
    try:
        job.check(status)
        lib.tn_result_retain(result)
        outputs = Result()._adopt(result).arrays() if result else None
        if outputs and job.gives_rooms:
            outputs = as_rooms(job.written, [(output.shape, output.dtype) for output in outputs])
    except BaseException as error:
        job.future.set_exception(error)
        return
    job.future.set_result(outputs)


_on_done = ffi.callback("tn_done_fn", _finish)


@atexit.register
def _finish_jobs() -> None:
    """A job that ends after Python has can't call it."""
    concurrent.futures.wait([job.future for job in list(_jobs.values())], _EXIT_SECONDS)


class Stream(Handle):
    """Jobs that end in order, while their uploads, passes and downloads overlap.

    Each gives a concurrent.futures.Future, which asyncio.wrap_future makes awaitable.
    `wait` and `signal` are (event, value).
    """

    _kind = "stream"

    def __init__(self, device: Device | None = None) -> None:
        self.device = device or default_device()
        self._create(lib.tn_stream_create, self.device)

    def _start(self, job: _Job, function: Any, *arguments: Any, **points: Any) -> Future[Any]:
        job.future.set_running_or_notify_cancel()
        number = next(_numbers)
        desc = struct("tn_async_desc", on_done=_on_done, user=ffi.cast("void *", number), **point_fields(**points))
        _jobs[number] = job
        _awaited.add(job.written)
        if status := function(self, *arguments, desc):
            _awaited.remove(_jobs.pop(number).written)
            check(status)
        return job.future

    def run(
        self,
        pipeline: Pipeline,
        inputs: Inputs = (),
        *,
        out: Iterable[Any] | None = None,
        seed: int | None = None,
        timeout: float | None = None,
        wait: Point | None = None,
        signal: Point | None = None,
        copy: bool = True,
    ) -> Future[list[Array]]:
        """`out` gives arrays for the outputs. A job that is given up at its `timeout` ends with StoppedError.

        It takes the inputs as they are now. With `copy=False` it reads them later, so leave them alone until it ends.
        """
        pipeline = pipeline._taking(inputs)
        rooms = [] if out is None else [as_room(data) for data in out]
        arrays = [x.copy() if copy and x not in _awaited else x for x in input_arrays(pipeline.inputs, inputs)]
        desc = run_desc(arrays, seed, timeout, rooms)
        job = _Job(Future(), check, (desc, pipeline), rooms, out is not None)
        pipeline._log_notes()  # of the earlier jobs
        return self._start(job, lib.tn_stream_run, pipeline, desc, wait=wait, signal=signal)

    def evaluate(self, sequence: Sequence, *, wait: Point | None = None, signal: Point | None = None) -> Future[None]:
        """The sequence reads and writes its arrays when its turn comes."""
        job = _Job(Future(), sequence._check, sequence._kept, list(sequence._downloads))
        return self._start(job, lib.tn_stream_evaluate, sequence, wait=wait, signal=signal)

    def wait(self, timeout: float | None = None) -> None:
        """Waits for the jobs so far."""
        wait_in_slices(lambda ns: lib.tn_stream_wait(self, ns), timeout)
