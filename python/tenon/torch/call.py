"""A pipeline's call on PyTorch's tensors. A small model takes as long as a few lines of Python do, so little is done
before the GPU has its work, and the rest while it runs.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np
import torch

from .._arrays import Array
from .._library import ffi, raise_status, raw
from .._run import Run, seed_bits
from ..pipeline import Pipeline
from .lowering import DTYPES

BFLOAT = DTYPES[torch.bfloat16]


def to_array(tensor: torch.Tensor) -> Array:
    array: Array = (tensor.view(torch.uint16) if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)
    return array.view(BFLOAT) if tensor.dtype is torch.bfloat16 else array


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype == BFLOAT:
        return torch.from_numpy(array.view(np.uint16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _does_chores(chores: list[Callable[[], None]], errors: list[BaseException]) -> Generator[None, Any, None]:
    """Its `send` is the C callback. A plain function would lose a Ctrl-C that came before its `try`."""
    while True:
        try:
            yield
            if chores:
                chores.pop()()
        except GeneratorExit:
            return
        except BaseException as error:
            errors.append(error)


class Call:
    """For one set of shapes. One thread uses it at a time."""

    def __init__(self, pipeline: Pipeline | None, fed: list[int], results: list[Any]) -> None:
        """`fed` has the places of the pipeline's inputs among the caller's, and there is no pipeline if every result
        is a number. Each of `results` is a number, or the order of axes that turns the pipeline's next output into it.
        An output is laid out as PyTorch's own would be, since the views that follow rely on that.
        """
        self.pipeline, self._fed, self._results = pipeline, fed, results
        self._run: Run | None = None
        self._layouts: list[tuple[tuple[int, ...], np.dtype[Any]]] = []
        self._chores: list[Callable[[], None]] = []
        self._errors: list[BaseException] = []

    def _wrapped(self, outputs: Sequence[Array]) -> list[Any]:
        arrays = iter(outputs)
        return [to_tensor(next(arrays).transpose(x)) if type(x) is list else x for x in self._results]

    def _first(self, inputs: Sequence[Any], seed: int | None) -> list[Any]:
        if self.pipeline is None:
            return self._wrapped(())
        arrays = [to_array(inputs[i]) for i in self._fed]
        outputs = self.pipeline.run(arrays, seed=seed)
        self._layouts = [(output.shape, output.dtype) for output in outputs]
        self._run = Run([np.asarray(array, order="C") for array in arrays], len(outputs))
        worker = _does_chores(self._chores, self._errors)
        next(worker)
        self._run.desc.while_waiting = self._while_waiting = ffi.callback("tn_waiting_fn", worker.send)
        return self._wrapped(outputs)

    def __call__(
        self, inputs: Sequence[Any], seed: int | None, is_valid: Callable[[Any], bool] | None
    ) -> list[Any] | None:
        """None unless `is_valid(inputs)`, which is asked while the GPU works."""
        run = self._run
        if run is None or self.pipeline is None:
            return self._first(inputs, seed) if is_valid is None or is_valid(inputs) else None
        dense = [inputs[i].resolve_neg().contiguous() for i in self._fed]
        outputs = [np.empty(*layout) for layout in self._layouts]
        run.bind_addresses([tensor.data_ptr() for tensor in dense], outputs)
        run.desc.seed = seed_bits(seed)
        results = None

        def finish() -> None:
            nonlocal results
            if is_valid is None or is_valid(inputs):
                results = self._wrapped(outputs)

        self._chores[:] = [finish]
        status = raw.tn_run(self.pipeline._handle, run.desc, ffi.NULL)
        if self._errors:
            raise self._errors.pop()
        if self._chores:
            self._chores.pop()()
        if status and results is not None:
            raise_status(status)
        return results
