"""Graphs that are written in code."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike

from ._arrays import Array, as_array, is_float, type_of
from ._attributes import operator_desc
from ._library import check, ffi, lib, nanoseconds, shape_of, struct
from ._run import Result, seed_bits
from .device import Device, Units, default_device, unit_bits
from .errors import ArgumentError
from .model import Limits, Model, Precision, limits_desc
from .value import Operand, Value, Variable

Feeds = Mapping[Any, Any]
"""Arrays, by the inputs that they are for or by their names."""


class EvaluateOptions(TypedDict, total=False):
    operations: Sequence[Value]
    device: Device | None
    units: Units
    precision: Precision
    seed: int | None
    timeout: float | None


class Graph(Model):
    """A graph to add to. A call that doesn't fit raises at once, and adds nothing."""

    def __init__(self, device: Device | None = None, *, limits: Limits | None = None) -> None:
        """`device` is where it runs and keeps its variables, unless a call says otherwise."""
        self.device, self._kept = device, []
        self._create(lib.tn_graph_create_with_limits, limits_desc(limits))

    def _device(self, device: Device | None, units: Units = None) -> Device:
        return device or self.device or default_device()

    def _record(self, function: str, *arguments: Any) -> Any:
        """Calls a function of the builder, and raises its failure."""
        result = getattr(lib, function)(self, *arguments)
        if not result:
            check(lib.tn_graph_clear_error(self))
        return result

    def _add(self, function: str, *arguments: Any) -> Value:
        return Value(self, self._record(function, *arguments))

    def _value(self, x: Operand, dtype: DTypeLike | None = None) -> Value:
        return x if isinstance(x, Value) else self.constant(x, dtype)

    def _like(self, x: Operand, other: Value) -> Value:
        """A number, a list or an array of floats takes the type of the other operand."""
        if isinstance(x, Value):
            return x
        dtype = other.dtype
        if isinstance(x, numbers.Real) and (dtype is None or is_float(dtype)):
            return self._add("tn_scalar_like", other, float(x))
        array = as_array(x, dtype)
        converts = dtype is not None and is_float(dtype) and is_float(array.dtype)
        return self.constant(array, dtype if converts else None)

    def _list(self, values: Iterable[Operand | None]) -> tuple[Any, int]:
        """An array of tn_value, and its length."""
        handles = [0 if x is None else self._value(x)._handle for x in values]
        return ffi.new("tn_value[]", handles), len(handles)

    def _values(self, handles: Iterable[int]) -> Any:
        """One value, or a tuple of any other number."""
        values = tuple(Value(self, handle) for handle in handles)
        return values[0] if len(values) == 1 else values

    def input(self, name: str, shape: Sequence[int | str | None] | None = (), dtype: DTypeLike = np.float32) -> Value:
        """A placeholder. A size that is a name or None is open, and so is a whole shape that is None."""
        names = [size if isinstance(size, str) else None for size in shape or ()]
        port = struct("tn_port", name=name, type=type_of(dtype), shape=shape_of(shape), dim_names=names)
        return self._add("tn_input_like", port)

    def output(self, name: str, x: Value) -> None:
        """Makes a value an output of what `compile` makes from now on."""
        self._record("tn_output", name, x)

    def perform(self, *operations: Value) -> None:
        """What `compile` makes from now on performs the operations in every run."""
        for operation in operations:
            self._record("tn_perform", operation)

    def group(self, *operations: Value) -> Value:
        """One operation that performs them all."""
        return self._add("tn_group", *self._list(operations))

    def constant(self, data: Any, dtype: DTypeLike | None = None) -> Value:
        """Python's floats are float32, unless `dtype` says otherwise."""
        array = _typed(data, dtype)
        return self._add("tn_constant", type_of(array.dtype), array.shape, array)

    def full(self, shape: Sequence[int], number: float, dtype: DTypeLike = np.float32) -> Value:
        return self._add("tn_full", type_of(dtype), tuple(shape), number)

    def variable(self, name: str, data: Any, dtype: DTypeLike | None = None) -> Variable:
        """State that starts as `data`."""
        array = _typed(data, dtype)
        return Variable(self, self._record("tn_variable", name, type_of(array.dtype), array.shape, array))

    @property
    def variables(self) -> dict[str, Variable]:
        made = [Variable(self, lib.tn_variable_at(self, i)) for i in range(lib.tn_variable_count(self))]
        return {variable.name or "": variable for variable in made}

    def __getitem__(self, name: str) -> Value:
        """The input, output, variable or named value."""
        if not (handle := lib.tn_find(self, name)):
            raise KeyError(name)
        return Value(self, handle)

    def operator(
        self,
        name: str,
        /,
        *inputs: Operand | None,
        outputs: int = 1,
        domain: str | None = None,
        opset: int = 0,
        **attributes: Any,
    ) -> Any:
        """Adds an ONNX operator, and gives its output, or a tuple of `outputs`. An input that is left out is None."""
        results = ffi.new("tn_value[]", max(outputs, 1))
        self._record(
            "tn_operator", operator_desc(name, domain, opset, outputs, attributes), *self._list(inputs), results
        )
        return self._values(results)

    def call(
        self,
        model: Model,
        *inputs: Operand,
        outputs: Sequence[str] | None = None,
        variables: bool | Sequence[str] = False,
        prefix: str | None = None,
    ) -> Any:
        """Adds an ONNX model, and gives its output or a tuple of them.

        With no inputs, the graph gains the model's own. `outputs` names any of its tensors in place of its outputs.
        `variables` names the initializers that become variables; True means all that training would change.
        """
        names = [] if isinstance(variables, bool) else list(variables)
        count = len(model.outputs if outputs is None else outputs)
        desc = struct(
            "tn_call_desc",
            inputs=self._list(inputs)[0] if inputs else None,
            input_count=len(inputs),
            output_names=None if outputs is None else list(outputs),
            output_count=count,
            variables=names,
            all_variables=variables is True,
            prefix=prefix,
        )
        results = ffi.new("tn_value[]", max(count, 1))
        self._kept.append(model._kept)
        self._record("tn_call", model, desc, results)
        return self._values(results)

    def extract(
        self, targets: Sequence[Value] = (), *, inputs: Sequence[Value] | None = None, operations: Sequence[Value] = ()
    ) -> Model:
        """A model of what the targets and operations need, which shares this graph's variables."""
        desc = struct(
            "tn_extract_desc",
            inputs=None if inputs is None else list(inputs),
            targets=list(targets),
            operations=list(operations),
        )
        return Model._blank(self.device, self._kept)._create(lib.tn_graph_extract, self, desc)

    @overload
    def evaluate(self, targets: Value, feeds: Feeds | None = None, **options: Unpack[EvaluateOptions]) -> Array: ...
    @overload
    def evaluate(
        self, targets: Sequence[Value] = (), feeds: Feeds | None = None, **options: Unpack[EvaluateOptions]
    ) -> list[Array]: ...
    def evaluate(
        self, targets: Value | Sequence[Value] = (), feeds: Feeds | None = None, **options: Unpack[EvaluateOptions]
    ) -> Any:
        """Runs what the targets and `operations` need, and nothing else. What it compiles is kept."""
        outputs = self._evaluate([targets] if isinstance(targets, Value) else list(targets), feeds or {}, **options)
        return outputs[0] if isinstance(targets, Value) else outputs

    def _evaluate(
        self,
        targets: list[Value],
        feeds: Feeds,
        *,
        operations: Sequence[Value] = (),
        device: Device | None = None,
        units: Units = None,
        precision: Precision = "model",
        seed: int | None = None,
        timeout: float | None = None,
    ) -> list[Array]:
        fed = [self._feed(key, data) for key, data in feeds.items()]
        desc = struct(
            "tn_evaluate_desc",
            feeds=[{"input": x, "shape": array.shape, "data": array} for x, array in fed],
            targets=targets,
            operations=list(operations),
            units=unit_bits(units),
            precision=precision,
            seed=seed_bits(seed),
            timeout_ns=nanoseconds(timeout, 0),
        )
        return Result()._create(lib.tn_evaluate, self._device(device), self, desc).arrays()

    def _feed(self, key: Value | str, data: Any) -> tuple[Value, Array]:
        x = self[key] if isinstance(key, str) else key
        array = as_array(data, dtype := x.dtype)
        if dtype is not None and array.dtype != dtype:
            raise ArgumentError(f'input "{x.name}" is {dtype}, but is fed {array.dtype}')
        return x, array


def _typed(data: Any, dtype: DTypeLike | None) -> Array:
    array = as_array(data, dtype)
    return array if dtype is None else array.astype(dtype, copy=False)
