"""A pipeline's call on PyTorch's tensors. A small model takes as long as a few lines of Python do, so little is done
before the GPU has its work, and the rest while it runs.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .._arrays import Array, type_of, view
from .._library import ffi, items, raise_status, raw, struct
from ..errors import ArgumentError
from ..pipeline import Pipeline
from .lowering import DTYPES

CPU = torch.device("cpu")


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """With its elements in order in memory. Autograd's own zeros have none, and a negated view has others."""
    tensor = tensor.resolve_neg().contiguous()
    return tensor if tensor.data_ptr() else torch.zeros(tensor.shape, dtype=tensor.dtype, device=CPU)


def to_array(tensor: torch.Tensor) -> Array:
    """`Tensor.numpy` would forbid the tensor ever to be resized."""
    tensor = _dense(tensor.detach())
    return view(ffi.cast("void *", tensor.data_ptr()), DTYPES[tensor.dtype], tuple(tensor.shape), tensor)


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


class Layout(NamedTuple):
    """Of a result. It is PyTorch's own, since the views that follow rely on that."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype


class Call:
    """For one set of shapes. One thread uses it at a time."""

    def __init__(self, pipeline: Pipeline, fed: Mapping[int, torch.Tensor], results: list[Any]) -> None:
        """`fed` has an example of each of the pipeline's inputs, by its place among the caller's. Each of `results` is
        a number, or the Layout of the pipeline's next output. One more output, if any, is true for a mistake in data.
        """
        self.pipeline, self._fed, self._results = pipeline, list(fed), results
        self.followers: list[tuple[int, Callable[[torch.Tensor], None]]] = []
        """Each is first shown the input at a place, of which the device keeps a copy."""
        self._filled = [i for i, result in enumerate(results) if isinstance(result, Layout)]
        self._chores: list[Callable[[], None]] = []
        self._errors: list[BaseException] = []
        self._is_mistaken = ffi.new("bool *")
        worker = _does_chores(self._chores, self._errors)
        next(worker)
        rooms = [{"bytes": torch.Size(results[i].shape).numel() * results[i].dtype.itemsize} for i in self._filled]
        self._desc = struct(
            "tn_run_desc",
            inputs=[{"type": type_of(DTYPES[x.dtype]), "shape": x.shape} for x in fed.values()],
            outputs=[*rooms, {"data": self._is_mistaken, "bytes": 1}][: len(pipeline.outputs)],
            while_waiting=worker.send,
        )
        self._inputs, self._rooms = items(self._desc.inputs, len(fed)), items(self._desc.outputs, len(rooms))

    def __call__(self, inputs: Sequence[Any], seed: int, is_valid: Callable[[Any], bool] | None) -> list[Any] | None:
        """None unless `is_valid(inputs)`, which is asked while the GPU works."""
        for place, follow in self.followers:
            follow(inputs[place])
        dense = [_dense(inputs[i]) for i in self._fed]
        for port, tensor in zip(self._inputs, dense):  # noqa: B905 (strict=False takes time)
            port.data = ffi.cast("void *", tensor.data_ptr())
        results = self._results.copy()
        for room, i in zip(self._rooms, self._filled):  # noqa: B905
            shape, strides, dtype = results[i]
            results[i] = torch.empty_strided(shape, strides, dtype=dtype, device=CPU)
            room.data = ffi.cast("void *", results[i].data_ptr())
        self._desc.seed = seed
        was_valid = True

        def validate() -> None:
            nonlocal was_valid
            was_valid = is_valid is None or is_valid(inputs)

        self._chores[:] = [validate]
        status = raw.tn_run(self.pipeline._handle, self._desc, ffi.NULL)
        if self._errors:
            raise self._errors.pop()
        if self._chores:
            self._chores.pop()()
        if not was_valid:
            return None
        if status:
            raise_status(status)
        if self._is_mistaken[0]:
            raise ArgumentError("an index, a divisor or another value is out of range")
        self.pipeline._log_notes()
        return results
