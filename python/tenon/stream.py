"""Runs and evaluations that return at once."""

import atexit
import concurrent.futures
import dataclasses
import itertools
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
    rooms: list[Array] | None = None


_jobs: dict[int, _Job] = {}
_numbers = itertools.count(1)


def _finish(user: Any, status: int, result: Any) -> None:
    job = _jobs.pop(int(ffi.cast("uintptr_t", user)))
    try:
        job.check(status)
        lib.tn_result_retain(result)
        outputs = Result()._adopt(result).arrays() if result else None
        if outputs and job.rooms is not None:
            outputs = as_rooms(job.rooms, [(output.shape, output.dtype) for output in outputs])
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

    Each gives a concurrent.futures.Future, which asyncio.wrap_future makes awaitable. Until it is done, leave the
    job's arrays alone. `wait` and `signal` are (event, value).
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
        if status := function(self, *arguments, desc):
            del _jobs[number]
            check(status)
        return job.future

    def run(
        self,
        pipeline: Pipeline,
        inputs: Inputs = (),
        *,
        out: Iterable[Any] | None = None,
        seed: int = 0,
        timeout: float | None = None,
        wait: Point | None = None,
        signal: Point | None = None,
    ) -> Future[list[Array]]:
        """`out` gives arrays for the outputs. A job that is given up at its `timeout` ends with StoppedError."""
        rooms = None if out is None else [as_room(data) for data in out]
        desc = run_desc(input_arrays(pipeline.inputs, inputs), seed, timeout, rooms or ())
        job = _Job(Future(), check, (desc, pipeline), rooms)
        pipeline._log_notes()  # of the earlier jobs
        return self._start(job, lib.tn_stream_run, pipeline, desc, wait=wait, signal=signal)

    def evaluate(self, sequence: Sequence, *, wait: Point | None = None, signal: Point | None = None) -> Future[None]:
        job = _Job(Future(), sequence._check, sequence._kept)
        return self._start(job, lib.tn_stream_evaluate, sequence, wait=wait, signal=signal)

    def wait(self, timeout: float | None = None) -> None:
        """Waits for the jobs so far."""
        wait_in_slices(lambda ns: lib.tn_stream_wait(self, ns), timeout)
