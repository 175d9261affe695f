"""Pipelines, and the ways to run them."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ._arrays import DTYPES, Array, as_input, as_room
from ._library import (
    Handle,
    check,
    choice,
    choice_name,
    ffi,
    found,
    lib,
    nanoseconds,
    raise_status,
    raw,
    sizes_of,
    struct,
    text,
)
from ._run import Result, Run, run_desc, run_once, seed_bits
from ._tensor_calls import TensorCalls
from .device import Device, Heap, Point, Tensor, point_fields, unit_names
from .errors import ArgumentError
from .plan import Plan

if TYPE_CHECKING:
    from .model import Model

Inputs = Sequence[Any] | Mapping[str, Any]
"""NumPy arrays, Tensors, DLPack tensors in host memory, or numbers and lists: in the model's order, or by name."""

_MOST_SIGNATURES = 256
_log = logging.getLogger("tenon")


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or an output. An open size is its name or None, and so is what is not known."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None

    @classmethod
    def _of(cls, port: Any) -> Self:
        names = getattr(port, "dim_names", None)
        sizes = [
            size if size >= 0 else (names and text(names[i])) or None for i, size in enumerate(sizes_of(port.shape))
        ]
        return cls(text(port.name), DTYPES.get(port.type), tuple(sizes) if port.shape.rank >= 0 else None)


@dataclasses.dataclass(frozen=True)
class Widening:
    """Layers that fp16 does not serve, as in tn_widening. `need` is "large", "small", "digits" or "fp32"."""

    layer: str
    need: str
    reach: int = 0
    note: str | None = None

    def _fields(self) -> dict[str, Any]:
        return {"layer": self.layer, "need": self.need, "reach": self.reach}


def in_order(ports: Sequence[Port], first: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    rest = [port.name for port in ports[len(first) :]]
    if len(first) > len(ports) or len(rest) != len(named) or not all(name in named for name in rest):
        given = [f"{len(first)} in order"] * bool(first) + [repr(name) for name in named]
        wanted = [repr(port.name) for port in ports]
        raise ArgumentError(
            f"the model takes {', '.join(wanted) or 'no inputs'}, but was given {', '.join(given) or 'none'}"
        )
    return [*first, *(named[name] for name in rest)]


def _listed(ports: Sequence[Port], inputs: Inputs) -> list[Any]:
    if isinstance(inputs, np.ndarray | Tensor):
        raise TypeError("give a list of inputs, even if there is only one")
    return in_order(ports, (), inputs) if isinstance(inputs, Mapping) else in_order(ports, inputs, {})


def input_arrays(ports: Sequence[Port], inputs: Inputs) -> list[Array]:
    listed = zip(_listed(ports, inputs), ports, strict=True)
    return [as_input(data, port.name, port.dtype, port.shape) for data, port in listed]


class Pipeline(Handle):
    """A model compiled for a device. Many threads may run it at once."""

    _kind = "pipeline"

    def __init__(self, device: Device, model: "Model", compiler: Any, desc: Any, source: Handle | None = None) -> None:
        """See `load` and `Model.compile`."""
        self.device, self.model = device, model
        self._create(compiler, device, source or model, desc)
        info = found(lib.tn_pipeline_get_info(self))
        self.inputs, self.outputs = model.inputs, model.outputs
        added = range(info.input_count + len(self.outputs), info.input_count + info.output_count)  # by options
        self.outputs += [Port._of(found(lib.tn_pipeline_binding(self, index))) for index in added]
        self._runs: dict[Any, Run] = {}
        self._tensor_calls = TensorCalls()
        self._may_widen = desc is None or desc.precision >= choice("tn_precision", "fp16")
        self._noted = self._repairs = 0
        self._log_notes()
        self._defaults = model.default_inputs if source is None else []
        self._desc: Any = desc if self._defaults else None
        self._wider: dict[tuple[str, ...], Pipeline] = {}

    def _taking(self, inputs: Inputs | None) -> "Pipeline":
        """This one, or one for which the initializers that these inputs name are inputs too."""
        if not self._defaults or not isinstance(inputs, Mapping) or not self._handle:
            return self
        if not (fed := tuple(name for name in self._defaults if name in inputs)):
            return self
        if fed not in self._wider:
            # The samples lack the new inputs, but what they taught holds.
            desc = ffi.new("tn_compile_desc *", self._desc[0])
            learnt = struct("tn_compile_desc", widenings=[each._fields() for each in self.widenings])
            desc.sample_count, desc.widenings, desc.widening_count = 0, learnt.widenings, learnt.widening_count
            self._wider[fed] = Pipeline(self.device, self.model.with_inputs(fed), lib.tn_compile, desc)
        return self._wider[fed]

    def close(self) -> None:
        vars(self).get("_wider", {}).clear()
        if calls := vars(self).get("_tensor_calls"):
            calls.close()
        super().close()

    def _log_notes(self) -> None:
        while self._may_widen and (widening := raw.tn_pipeline_widening(self._handle, self._noted)):
            self._noted += 1
            if note := widening.note:
                _log.warning("%s", text(note))

    @property
    def widenings(self) -> list[Widening]:
        """What it has learnt of fp16. The option of this name gives that to another compile, or to a package."""
        every: list[Widening] = []
        while each := lib.tn_pipeline_widening(self, len(every)):
            every.append(
                Widening(text(each.layer), choice_name("tn_need", each.need), each.reach, text(each.note) or None)
            )
        return every

    def repair(self) -> None:
        """After a RangeError: widens its layer and all later ones. The pass can then be made again."""
        check(lib.tn_pipeline_repair(self))
        self._repairs += 1
        self._log_notes()

    @property
    def units(self) -> tuple[str, ...]:
        """Those that the shapes which were compiled ahead run on."""
        return unit_names(found(lib.tn_pipeline_get_info(self)).units)

    @property
    def profile_count(self) -> int:
        """How many sets of shapes were compiled ahead."""
        return int(found(lib.tn_pipeline_get_info(self)).profile_count)

    @property
    def needs_host(self) -> bool:
        """One of them has a size that depends on data, so it can be run but not bound."""
        return bool(found(lib.tn_pipeline_get_info(self)).needs_host)

    @property
    def heap_bytes(self) -> int:
        """The size of a `Heap` that serves them all."""
        return int(lib.tn_pipeline_heap_size(self))

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """The output, or a tuple of them if there are several."""
        taker = self._taking(named) if named else self
        outputs = taker.run(in_order(taker.inputs, inputs, named) if named else inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(
        self,
        inputs: Inputs = (),
        *,
        out: Sequence[Any] | None = None,
        seed: int | None = None,
        timeout: float | None = None,
    ) -> list[Any]:
        """The outputs, in the model's order. `out` gives room for them. Without a seed, each run draws anew.

        If an input is a Tensor, or `out` has Tensors, the outputs are Tensors, and only a timeout makes it wait.
        """
        arrays: Any = inputs
        signature = _signature(inputs) if type(inputs) is tuple or type(inputs) is list else None
        to_tensors = out is not None and Tensor in map(type, out)
        run = None if to_tensors else self._runs.pop(signature, None)  # so that no other thread has it meanwhile
        if run is None:
            if (taker := self._taking(inputs)) is not self:
                return taker.run(inputs, out=out, seed=seed, timeout=timeout)
            listed = _listed(self.inputs, inputs)
            if to_tensors or (out is None and any(isinstance(each, Tensor) for each in listed)):
                return self._tensor_calls.run(self, listed, out, seed, timeout)
            arrays = input_arrays(self.inputs, listed)
            signature = _signature(arrays)
            run = self._runs.pop(signature, None) or Run(arrays, len(self.outputs))
        if seed is not None or timeout is not None:
            run.desc.seed, run.desc.timeout_ns = seed_bits(seed), nanoseconds(timeout, 0)
        if run.layouts is None:
            outputs = self._run_unknown(run, arrays, out)
        else:
            outputs = [np.empty(*layout) for layout in run.layouts] if out is None else as_rooms(out, run.layouts)
            run.bind(arrays, outputs)
            if status := raw.tn_run(self._handle, run.desc, ffi.NULL):
                raise_status(status)
        if seed is not None or timeout is not None:
            run.desc.seed = run.desc.timeout_ns = 0
        self._runs[signature] = run
        if self._may_widen:
            self._log_notes()
        return outputs

    def _run_unknown(self, run: Run, arrays: Sequence[Array], out: Sequence[Any] | None) -> list[Array]:
        """A run whose outputs' shapes only the library can tell."""
        run.bind(arrays, ())
        result = Result()._create(lib.tn_run, self, run.desc)
        outputs = result.arrays()
        layouts = [(output.shape, output.dtype) for output in outputs]
        if lib.tn_result_has_fixed_shapes(result) and len(outputs) == len(self.outputs):
            run.layouts = layouts
        if len(self._runs) >= _MOST_SIGNATURES:
            self._runs.clear()
        if out is None:
            return outputs
        rooms = as_rooms(out, layouts)
        for room, output in zip(rooms, outputs, strict=True):
            room[...] = output
        return rooms

    def _run_once(self, function: Any, inputs: Inputs, seed: int | None, timeout: float | None) -> Result:
        taker = self._taking(inputs)
        result = run_once(function, taker, input_arrays(taker.inputs, inputs), seed, timeout)
        taker._log_notes()
        return result

    def run_named(
        self, inputs: Inputs = (), *, seed: int | None = None, timeout: float | None = None
    ) -> dict[str, Array]:
        """The outputs by name, with those that options and sequences add."""
        result = self._run_once(lib.tn_run, inputs, seed, timeout)
        return {text(found(lib.tn_result_output(result, i)).name): array for i, array in enumerate(result.arrays())}

    def run_batches(self, inputs: Inputs, *, seed: int | None = None, timeout: float | None = None) -> list[Array]:
        """As `run`, for any number of items along the first axis, in the batch sizes that were compiled ahead."""
        return self._run_once(lib.tn_run_batches, inputs, seed, timeout).arrays()

    def explain(
        self, inputs: Inputs | None = None, *, profile: int = 0, timed_runs: int = 0, time_steps: bool = False
    ) -> Plan:
        """The plan of a profile, or of a run on these inputs. Timing needs the inputs."""
        taker = self._taking(inputs)
        desc = struct(
            "tn_explain_desc",
            profile=profile,
            timed_runs=timed_runs,
            warmup_runs=min(timed_runs, 3),
            time_steps=time_steps,
            run=None if inputs is None else run_desc(input_arrays(taker.inputs, inputs)),
        )
        return Plan._explain(taker, desc)

    def bind(
        self,
        inputs: Sequence[Tensor] | Mapping[str, Tensor] = (),
        outputs: Sequence[Tensor] | None = None,
        heap: Heap | None = None,
    ) -> "Arguments":
        """A pass on tensors that stay on the device. The outputs and the heap are made unless they are given."""
        taker = self._taking(inputs)
        return Arguments(taker, _listed(taker.inputs, inputs), outputs, heap)


def _signature(arrays: Sequence[Any]) -> tuple[Any, ...] | None:
    """None unless all are arrays. Strides are part of it, so only dense arrays find a run."""
    signature: tuple[Any, ...] = ()
    for array in arrays:
        if type(array) is not np.ndarray or not array.flags.aligned:
            return None
        signature += (array.dtype, array.shape, array.strides)
    return signature


def as_rooms(out: Sequence[Any], layouts: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]) -> list[Array]:
    rooms = [as_room(data) for data in out]
    if [(room.shape, room.dtype) for room in rooms] != layouts:
        given = ", ".join(f"{room.dtype} {room.shape}" for room in rooms)
        raise ArgumentError(
            f"the outputs are {', '.join(f'{dtype} {shape}' for shape, dtype in layouts)}, but `out` has {given}"
        )
    return rooms


class Arguments(Handle):
    """The tensors and the heap of a pipeline's pass. See `Pipeline.bind`."""

    _kind = "arguments"

    def __init__(
        self, pipeline: Pipeline, inputs: Sequence[Tensor], outputs: Sequence[Tensor] | None, heap: Heap | None
    ) -> None:
        self.pipeline = pipeline
        self._reads = {port.name: tensor._span for port, tensor in zip(pipeline.inputs, inputs, strict=True)}
        self._create(lib.tn_arguments_create, pipeline)
        for index, tensor in enumerate(inputs):
            check(lib.tn_arguments_set_at(self, index, tensor))
        check(lib.tn_arguments_prepare(self))
        self.outputs = list(self._new_outputs(len(inputs)) if outputs is None else outputs)
        for index, tensor in enumerate(self.outputs, len(inputs)):
            tensor._check_writable()
            check(lib.tn_arguments_set_at(self, index, tensor))
        self._writes = [tensor._span for tensor in self.outputs]
        self._owns_heap = heap is None
        self.heap = heap or Heap(lib.tn_arguments_heap_size(self), pipeline.device)
        self._repairs = pipeline._repairs

    def _new_outputs(self, index: int) -> Iterator[Tensor]:
        """A shape that is compiled just in time may add outputs that the pipeline doesn't list."""
        while binding := lib.tn_arguments_binding(self, index):
            yield Tensor.empty(sizes_of(binding.shape), DTYPES[binding.type], self.pipeline.device)
            index += 1

    def __setitem__(self, name: str, tensor: Tensor) -> None:
        check(lib.tn_arguments_set(self, name, tensor))
        if name in self._reads:
            self._reads[name] = tensor._span
            return
        for index, port in enumerate(self.pipeline.outputs):
            if port.name == name:
                self.outputs[index], self._writes[index] = tensor, tensor._span

    def submit(self, *, wait: Point | None = None, signal: Point | None = None, seed: int | None = None) -> None:
        """Puts the pass on the device's queue, and returns at once. `wait` and `signal` are (event, value).

        A fault, such as a bad index, is raised by this thread's next wait or read, or by a read of an output.
        """
        check(lib.tn_arguments_set_seed(self, seed_bits(seed)))
        if self._owns_heap and self._repairs != self.pipeline._repairs:
            check(lib.tn_arguments_prepare(self))
            self.heap = Heap(lib.tn_arguments_heap_size(self), self.pipeline.device)
            self._repairs = self.pipeline._repairs
        desc = struct(
            "tn_submit_desc", pipeline=self.pipeline, arguments=self, heap=self.heap, **point_fields(wait, signal)
        )
        check(lib.tn_submit(device := self.pipeline.device, desc))
        device._unchecked.add(device, self, [*(span.memory for span in self._writes), *(signal or ())[:1]])
        if any(span.memory.doubts for span in (*self._reads.values(), *self._writes)):
            device._unchecked.add_call(device, list(self._reads.values()), self._writes)

    def check_fault(self) -> None:
        """Once its passes have finished: raises for a bad index, a loop at its bound, or a layer that fp16 failed."""
        self.pipeline.device._unchecked.check_table(self)
