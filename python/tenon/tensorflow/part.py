"""Runs a part. It is lowered and compiled at its first call with each set of shapes, and needs no TensorFlow."""

import collections
import functools
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, type_of, view
from .._library import LIBRARY, check, ffi, sizes_of, struct
from .._library import shape_of as shape_fields
from ..errors import Error, RangeError
from ..graph import Graph
from ..value import Value, Variable
from . import arithmetic, layers, movement, reports  # noqa: F401 (they fill RULES)
from .lowering import Description, Lowering, dtype_of, require, shape_of
from .options import Options, device_for

# Sending a smaller weight with the inputs costs less than finding out whether it has changed.
LEAST_KEPT_BYTES = 32 << 10
MOST_SHAPES = 16
# Further shapes are compiled only once TensorFlow has spent as long on them as a compile takes.
SHAPES_COMPILED_AT_ONCE = 3
MOST_REPAIRS = 12
MOST_REASONS = 16

log = logging.getLogger("tenon.tensorflow")
_numbers = itertools.count()  # the inputs of all shapes are in one graph


@functools.cache
def plugin() -> Any:
    return ffi.dlopen(str(LIBRARY.with_stem(LIBRARY.stem + "_tensorflow")), ffi.RTLD_NODELETE)


class Weight:
    """A variable of Tenon's that holds a copy of an input."""

    def __init__(self, graph: Graph, place: int, like: Array) -> None:
        name = f"weight_{next(_numbers)}"
        self.variable = Variable(graph, graph._record("tn_variable", name, type_of(like.dtype), like.shape, None))
        self.tensor = self.variable.tensor()
        fields = ffi.new("tenon_weight *", {"input": place, "copy": self.tensor._handle})
        self.fields = ffi.gc(fields, plugin().tenon_weight_forget)


class Pass:
    """A part, compiled for the shapes of some inputs."""

    def __init__(self, part: "Part", graph: Graph, arrays: Sequence[Array]) -> None:
        inputs: dict[str, Value | Array] = {}
        places: dict[str, int] = {}
        self.weights: list[Weight] = []
        assigned: dict[int, Weight] = {}
        for place, (each, array) in enumerate(zip(part.description.inputs, arrays, strict=True)):
            if place in part.known_inputs:
                inputs[each.name] = array.copy()
            elif each.is_weight and array.nbytes >= LEAST_KEPT_BYTES:
                self.weights.append(weight := part.weight(graph, place, array))
                inputs[each.name] = weight.variable.read()
                if each.assigned_from is not None:
                    assigned[each.assigned_from] = weight
            else:
                places[name := f"input_{next(_numbers)}"] = place
                inputs[each.name] = graph.input(name, array.shape, array.dtype)

        lowering = Lowering(part.description, graph, inputs)
        results = [lowering.value(name) for name in part.description.outputs]
        assigned = {i: weight for i, weight in assigned.items() if weight.variable.shape == results[i].shape}
        assignments = [weight.variable.assign(results[i]) for i, weight in assigned.items()]
        checks = [functools.reduce(Value.__or__, lowering.mistakes) != 0] if lowering.mistakes else []
        self.pipeline = graph.extract(results + checks, operations=assignments).compile(**part.options.compile_options)
        self.fields = struct(
            "tenon_pass",
            device=self.pipeline.device,
            pipeline=self.pipeline,
            feeds=[places[port.name] for port in self.pipeline.inputs],
            weights=[weight.fields for weight in self.weights],
            outputs=[
                {
                    "shape": shape_of(x),
                    "bytes": math.prod(shape_of(x)) * dtype_of(x).itemsize,
                    "assigned": assigned[i].fields if i in assigned else None,
                }
                for i, x in enumerate(results)
            ],
            checks_data=bool(checks),
        )

    def run(self, call: Any) -> None:
        """A run in which fp16 fell short has spoilt only the copies of the weights, so it can be repeated."""
        for _ in range(MOST_REPAIRS):
            try:
                check(plugin().tenon_pass_run(self.fields, call))
            except RangeError:
                continue
            require(not self.fields.is_mistaken, "an index, a label or a divisor is out of range")
            return
        check(plugin().tenon_pass_run(self.fields, call))


class Part:
    def __init__(self, text: bytes, options: Options, original: Callable[[Sequence[Array]], list[Array]]) -> None:
        self.description = Description(text)
        self.options, self.original = options, original
        self.known_inputs = self.description.known_inputs()
        self.report = reports.parts.get(self.description.number) or reports.PartReport(len(self.description.operations))
        self._lock = threading.Lock()
        self._passes: dict[bytes, Pass | str] = {}  # or why there is none
        self._graph: Graph | None = None
        self._weights: dict[tuple[int, tuple[int, ...]], Weight] = {}
        self._compiles, self._compile_seconds = 0, 0.0
        self._waited: dict[bytes, float] = collections.defaultdict(float)

    def weight(self, graph: Graph, place: int, like: Array) -> Weight:
        """All shapes share it."""
        if (place, like.shape) not in self._weights:
            self._weights[place, like.shape] = Weight(graph, place, like)
        return self._weights[place, like.shape]

    def run(self, call: Any) -> None:
        """Takes a tenon_call."""
        signature = self._signature(call)
        with self._lock:
            reason = self._run_in_tenon(call, signature)
        if reason is not None:
            self._run_in_tensorflow(call, signature, reason)

    def _array(self, call: Any, place: int) -> Array:
        tensor = call.inputs[place]
        return view(tensor.data, np.dtype(self.description.inputs[place].dtype), sizes_of(tensor.shape), None)

    def _arrays(self, call: Any) -> list[Array]:
        return [self._array(call, place) for place in range(call.input_count)]

    def _signature(self, call: Any) -> bytes:
        size, start = ffi.sizeof("tn_host_tensor"), ffi.offsetof("tn_host_tensor", "shape")
        rows = np.frombuffer(ffi.buffer(call.inputs, call.input_count * size), np.uint8).reshape(-1, size)
        shapes = rows[:, start : start + ffi.sizeof("tn_shape")].tobytes()
        return b"".join([shapes, *(self._array(call, place).tobytes() for place in self.known_inputs)])

    def _run_in_tenon(self, call: Any, signature: bytes) -> str | None:
        """Gives the reason if it has not."""
        if signature not in self._passes:
            is_due = self._compiles < SHAPES_COMPILED_AT_ONCE or self._waited[signature] >= self._compile_seconds
            if not is_due and not self.options.is_forced:
                return "these shapes are too rare to repay a compile"
            self._compile(call, signature)
        if isinstance(compiled := self._passes[signature], str):
            return compiled
        try:
            compiled.run(call)
        except Error as error:
            return str(error)
        self.report.runs += 1
        self.report.units, self.report.sent_weight_bytes = compiled.pipeline.units, compiled.fields.sent_weight_bytes
        return None

    def _compile(self, call: Any, signature: bytes) -> None:
        if len(self._passes) >= MOST_SHAPES:
            self._passes, self._graph, self._weights = {}, None, {}
            self._waited.clear()
        arrays, start = self._arrays(call), time.perf_counter()
        try:
            self._graph = self._graph or Graph(device_for(self.options))
            self._passes[signature] = Pass(self, self._graph, arrays)
        except Exception as error:
            log.info("a part stays in TensorFlow at these shapes", exc_info=True)
            self._passes[signature] = str(error)
        self._compiles += 1
        self._compile_seconds = time.perf_counter() - start

    def _run_in_tensorflow(self, call: Any, signature: bytes, reason: str) -> None:
        fallbacks = self.report.fallbacks
        fallbacks[reason if reason in fallbacks or len(fallbacks) < MOST_REASONS else "other reasons"] += 1
        start, data = time.perf_counter(), ffi.new("void **")
        for place, result in enumerate(self.original(self._arrays(call))):
            if not call.allocate(call, place, ffi.new("tn_shape *", shape_fields(result.shape)), result.nbytes, data):
                raise MemoryError(f"TensorFlow has no memory for a result of {result.nbytes} bytes")
            view(data[0], result.dtype, result.shape, None)[...] = result
        if len(self._waited) > MOST_SHAPES**2:
            self._waited.clear()
        self._waited[signature] += time.perf_counter() - start
