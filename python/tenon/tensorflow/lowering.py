"""Lowers a part's operations through the builder, for one set of shapes. It needs no TensorFlow."""

import dataclasses
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from .. import train
from .._arrays import Array
from ..device import default_device
from ..errors import UnsupportedError
from ..graph import Graph
from ..value import Value

SHAPE_OPS = {"Shape", "ShapeN", "Size", "Rank"}
ALL = "all"

Function = TypeVar("Function", bound=Callable[..., Any])
Takes = Callable[[Mapping[str, Any], str], bool]
"""Whether Tenon has the form of an operation that has these attributes and this type of result."""


@dataclasses.dataclass(frozen=True)
class Rule:
    lower: Callable[..., Any]
    known: Sequence[int] | str
    """The inputs that it takes as arrays, since the result's shape depends on them."""
    takes: Takes
    needs: Sequence[str]
    """Types that it uses within."""

    def known_places(self, count: int) -> list[int]:
        return list(range(count)) if isinstance(self.known, str) else [place % count for place in self.known]


RULES: dict[str, Rule] = {}


def lowers(
    *ops: str, known: Sequence[int] | str = (), takes: Takes = lambda *_: True, needs: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """The function takes a `Context` and the inputs. It gives a value or an array, or a list of them."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(ops, Rule(function, known, takes, needs)))
        return function

    return register


def floats(_: Mapping[str, Any], dtype: str) -> bool:
    return "float" in dtype


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsupportedError(otherwise)


def shape_of(x: Value | Array) -> list[int]:
    shape = x.shape
    require(shape is not None and all(isinstance(size, int) for size in shape), "a shape is open")
    return list(shape)  # type: ignore[arg-type]


def dtype_of(x: Value) -> np.dtype[Any]:
    return np.dtype(x.dtype)


def ints(array: Array) -> list[int]:
    return [int(each) for each in array.ravel()]


@dataclasses.dataclass(frozen=True)
class Operation:
    name: str
    op: str
    inputs: list[str]
    dtypes: list[str]
    attributes: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    is_weight: bool
    assigned_from: int | None
    """The output that TensorFlow assigns to the variable that this was read from."""


class Description:
    """A part, as the attribute of a TenonPart has it. Tensors have TensorFlow's names, as "node:0"."""

    def __init__(self, text: bytes) -> None:
        fields = json.loads(text)
        self.number: int = fields["number"]
        self.inputs = [Input(**each) for each in fields["inputs"]]
        self.outputs: list[str] = fields["outputs"]
        self.operations = [Operation(**each) for each in fields["operations"]]
        self.constants = {each["name"]: self._constant(**each) for each in fields["constants"]}
        self.sources = {f"{each.name}:{i}": each for each in self.operations for i in range(len(each.dtypes))}

    @staticmethod
    def _constant(name: str, dtype: str, shape: list[int], hex: str) -> Array:
        elements = np.frombuffer(bytes.fromhex(hex), dtype)
        return elements.reshape(shape) if elements.size == math.prod(shape) else np.broadcast_to(elements[0], shape)

    def known_inputs(self) -> list[int]:
        """Those whose elements some shape depends on."""
        wanted: set[str] = set()
        for each in reversed(self.operations):
            wanted.update(each.inputs[place] for place in RULES[each.op].known_places(len(each.inputs)))
            if each.op not in SHAPE_OPS and any(f"{each.name}:{i}" in wanted for i in range(len(each.dtypes))):
                wanted.update(each.inputs)
        return [place for place, each in enumerate(self.inputs) if each.name in wanted]


class Context:
    """One operation's view of the graph. Index it for an attribute."""

    def __init__(self, graph: Graph, operation: Operation, mistakes: list[Value]) -> None:
        self.graph, self.operation, self.mistakes = graph, operation, mistakes
        self.dtype = np.dtype(operation.dtypes[0])

    def __getitem__(self, name: str) -> Any:
        return self.operation.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.operation.attributes.get(name, default)

    def op(self, name: str, *inputs: Any, **attributes: Any) -> Value:
        """An ONNX operator."""
        return cast(Value, self.graph.operator(name, *inputs, **attributes))

    def zeros(self, shape: Sequence[int]) -> Value:
        return self.graph.full(shape, 0, self.dtype)

    def gradient(self, forward: Callable[[Value], Value], x: Value, upstream: Value) -> Value:
        source = train.stop_gradient(x)
        return train.gradients(forward(source), source, upstream)

    def is_mistaken_if(self, condition: Value) -> None:
        """For data on which TensorFlow raises an error. It then gets the call, and does so."""
        if math.prod(shape_of(condition)):
            self.mistakes.append(condition.astype(np.int32).max())


def as_value(graph: Graph, x: Value | Array) -> Value:
    if isinstance(x, Value):
        return x
    is_repeated = x.size > 1 and not any(x.strides)
    return graph.constant(x.flat[0], x.dtype).broadcast_to(x.shape) if is_repeated else graph.constant(x)


class Lowering:
    def __init__(self, description: Description, graph: Graph, inputs: Mapping[str, Value | Array]) -> None:
        self.description, self.graph = description, graph
        self.tensors: dict[str, Value | Array] = {**description.constants, **inputs}
        self.mistakes: list[Value] = []
        self._known = {name: x for name, x in self.tensors.items() if not isinstance(x, Value)}
        for operation in description.operations:
            for i, result in enumerate(self._lower(operation, graph, self.value, self.mistakes)):
                self.tensors[f"{operation.name}:{i}"] = result

    def value(self, name: str) -> Value:
        if not isinstance(x := self.tensors[name], Value):
            self._known[name] = x
            x = self.tensors[name] = as_value(self.graph, x)
        return x

    def known(self, name: str) -> Array:
        """The elements of a tensor that depends only on shapes and constants."""
        if name not in self._known:
            if isinstance(x := self.tensors[name], Value):
                scratch = Graph(default_device("cpu"))
                operation = self.description.sources[name]
                results = self._lower(operation, scratch, lambda each: as_value(scratch, self.known(each)), [])
                x = scratch.evaluate(as_value(scratch, results[int(name.rpartition(":")[2])]), units="cpu")
            self._known[name] = x
        return self._known[name]

    def _lower(
        self, operation: Operation, graph: Graph, value: Callable[[str], Value], mistakes: list[Value]
    ) -> list[Value | Array]:
        rule = RULES[operation.op]
        known = rule.known_places(len(operation.inputs))
        inputs = [self.known(name) if place in known else value(name) for place, name in enumerate(operation.inputs)]
        try:
            results = rule.lower(Context(graph, operation, mistakes), *inputs)
        except Exception as error:
            raise UnsupportedError(f'{operation.op} "{operation.name}": {error}') from error
        listed = list(results) if isinstance(results, list | tuple) else [results]
        return [
            x if isinstance(x, Value) else np.asarray(x, dtype)
            for x, dtype in zip(listed, operation.dtypes, strict=True)
        ]
