"""Graphs of any count of nodes, with what NumPy makes of them. All values are small integers, so sums are exact."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
SHAPE = ROWS, COLUMNS = 12, 16
NESTING = 32
MEANINGS: dict[str, Callable[..., Array]] = {
    "Abs": np.abs,
    "Add": np.add,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Greater": np.greater,
    "MatMul": np.matmul,
    "Max": np.maximum,
    "Mod": lambda x, y, fmod: np.fmod(x, y),
    "Neg": np.negative,
    "ReduceMax": lambda x, keepdims: x.max(),
    "Reshape": np.reshape,
    "Slice": lambda x, starts, ends: x[starts[0] : ends[0]],
    "Sub": np.subtract,
    "Sum": lambda *terms: functools.reduce(np.add, terms),
    "Transpose": np.transpose,
}


@dataclasses.dataclass
class Value:
    name: str
    array: Array


def input_array(index: int) -> Array:
    """As programs/growth.c fills it."""
    return ((np.arange(ROWS * COLUMNS) + index) % 7).astype(np.float32).reshape(SHAPE)


def port(value: Value) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(value.array.dtype)
    return helper.make_tensor_value_info(value.name, element, value.array.shape)


class Builder:
    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="growth")
        self.scope = self.graph
        self.names = 0
        self.rng = np.random.default_rng(0)

    def value(self, array: Any) -> Value:
        self.names += 1
        return Value(f"v{self.names}", np.asarray(array))

    def input(self) -> Value:
        x = self.value(input_array(len(self.graph.input)))
        self.graph.input.append(port(x))
        return x

    def constant(self, array: Any, dtype: type = np.float32) -> Value:
        made = self.value(np.asarray(array, dtype))
        self.graph.initializer.append(numpy_helper.from_array(made.array, made.name))
        return made

    def weight(self) -> Value:
        return self.constant(self.rng.integers(0, 3, SHAPE))

    def permutation(self) -> Value:
        return self.constant(np.eye(COLUMNS)[self.rng.permutation(COLUMNS)])

    def add(self, kind: str, operands: list[Value], results: list[Array], **attributes: Any) -> list[Value]:
        made = [self.value(array) for array in results]
        self.scope.node.append(helper.make_node(kind, [x.name for x in operands], [y.name for y in made], **attributes))
        return made

    def __call__(self, kind: str, *operands: Value, **attributes: Any) -> Value:
        result = MEANINGS[kind](*(x.array for x in operands), **attributes)
        return self.add(kind, list(operands), [result], **attributes)[0]

    def body(self, build: Callable[[], list[Value]], *inputs: Value) -> tuple[onnx.GraphProto, list[Array]]:
        outer, self.scope = self.scope, onnx.GraphProto(name="body", input=map(port, inputs))
        results = build()
        body, self.scope = self.scope, outer
        body.output.extend(map(port, results))
        return body, [y.array for y in results]

    def branch(self, holds: Value, then: Callable[[], list[Value]], other: Callable[[], list[Value]]) -> list[Value]:
        (first, taken), (second, otherwise) = self.body(then), self.body(other)
        return self.add("If", [holds], taken if holds.array else otherwise, then_branch=first, else_branch=second)


def maps(b: Builder, nodes: int) -> list[Value]:
    x, one, two = b.input(), b.constant(1), b.constant(2)
    for _ in range(nodes // 4):
        x = b("Neg", b("Add", b("Neg", b("Add", x, one)), two))
    return [x]


def views(b: Builder, nodes: int) -> list[Value]:
    x, shape = b.input(), b.constant(SHAPE, np.int64)
    for _ in range(nodes // 2):
        x = b("Reshape", b("Transpose", x), shape)
    return [x]


def rotations(b: Builder, nodes: int) -> list[Value]:
    x = b.input()
    start, middle, end = (b.constant([row], np.int64) for row in (0, 5, ROWS))
    for _ in range(nodes // 3):
        x = b("Concat", b("Slice", x, middle, end), b("Slice", x, start, middle), axis=0)
    return [x]


def constants(b: Builder, nodes: int) -> list[Value]:
    total, term = b.weight(), b.weight()
    for _ in range(nodes - 1):
        total = b("Add", total, term)
    return [b("Add", b.input(), total)]


def taps(b: Builder, nodes: int) -> list[Value]:
    """Every link of a chain of constants is a weight."""
    x, link, term = b.input(), b.weight(), b.weight()
    for _ in range(nodes // 2):
        link = b("Sub", term, link)
        x = b("Add", x, link)
    return [x]


def products(b: Builder, nodes: int) -> list[Value]:
    x = b.input()
    for _ in range(nodes):
        x = b("MatMul", x, b.permutation())
    return [x]


def residuals(b: Builder, nodes: int) -> list[Value]:
    x, modulus = b.input(), b.constant(11)
    for _ in range(nodes // 4):
        x = b("Mod", b("Add", x, b("Add", b("MatMul", x, b.permutation()), b.weight())), modulus, fmod=1)
    return [x]


def shuffled(b: Builder, nodes: int) -> list[Value]:
    results = residuals(b, nodes)
    listed = list(b.graph.node)
    b.graph.ClearField("node")
    b.graph.node.extend(listed[i] for i in b.rng.permutation(len(listed)))
    return results


def diamonds(b: Builder, nodes: int) -> list[Value]:
    x, one = b.input(), b.constant(1)
    for _ in range(nodes // 3):
        x = b("Max", b("Neg", x), b("Add", x, one))
    return [x]


def concat(b: Builder, nodes: int) -> list[Value]:
    x = b.input()
    return [b("Concat", *(b("Add", x, b.weight()) for _ in range(nodes - 1)), axis=0)]


def total(b: Builder, nodes: int) -> list[Value]:
    x = b.input()
    return [b("Sum", *(b("MatMul", x, b.permutation()) for _ in range(nodes - 1)))]


def ports(b: Builder, nodes: int) -> list[Value]:
    return [b("Neg", b.input()) for _ in range(nodes)]


def condition(b: Builder, x: Value, limit: int) -> Value:
    return b("Greater", b("ReduceMax", x, keepdims=0), b.constant(limit))


def ifs(b: Builder, nodes: int) -> list[Value]:
    x, one = b.input(), b.constant(1)
    conditions = condition(b, x, 0), condition(b, x, 9)

    def link(x: Value, holds: Value) -> Value:
        return b.branch(holds, lambda: [b("Add", x, one)], lambda: [b("Abs", x)])[0]

    return [functools.reduce(link, (conditions[i % 2] for i in range(nodes // 3)), x)]


def wide_if(b: Builder, nodes: int) -> list[Value]:
    x, weights = b.input(), [b.weight() for _ in range(nodes // 2)]
    return b.branch(
        condition(b, x, 9), lambda: [b("Add", x, w) for w in weights], lambda: [b("Sub", x, w) for w in weights]
    )


def nested(b: Builder, nodes: int) -> list[Value]:
    """The chain of views, inside as many branches as may be."""
    x, shape = b.input(), b.constant(SHAPE, np.int64)
    holds = condition(b, x, 0)

    def level(depth: int) -> list[Value]:
        if depth < NESTING:
            return b.branch(holds, lambda: level(depth + 1), lambda: [b("Neg", x)])
        return [functools.reduce(lambda y, _: b("Reshape", b("Transpose", y), shape), range(nodes // 2), x)]

    return level(0)


def loops(b: Builder, nodes: int) -> list[Value]:
    x, term, trips, true = b.input(), b.weight(), b.constant(3, np.int64), b.constant(True, bool)

    def link(x: Value, _: int) -> Value:
        trip, going, carried = b.value(trips.array), b.value(True), b.value(x.array)
        body, _results = b.body(lambda: [going, b("Add", carried, term)], trip, going, carried)
        return b.add("Loop", [trips, true, x], [x.array + 3 * term.array], body=body)[0]

    return [functools.reduce(link, range(nodes // 2), x)]


def segments(b: Builder, nodes: int) -> list[Value]:
    """With Abs pinned to the cpu unit, it changes sides twice in 20 nodes."""
    x, one = b.input(), b.constant(1)
    for i in range(nodes):
        x = b("Abs", x) if i % 20 == 19 else b("Add", x, one)
    return [x]


MODELS = {
    build.__name__: build
    for build in (maps, views, rotations, constants, taps, products, residuals, shuffled, diamonds, concat, total,
                  ports, ifs, wide_if, nested, loops, segments)
}  # fmt: skip
BUILT = ("scales", "layers")  # by programs/growth.c
KINDS = (*MODELS, *BUILT)


def built_results(kind: str, nodes: int) -> list[Array]:
    x, links = input_array(0), nodes // 2
    sign = np.float32(-1) ** (links % 2)
    by_weight = x if kind == "scales" else x.T @ np.ones_like(x)
    return [sign * x, sign * np.ones_like(x), *[sign * by_weight] * links]


def make(kind: str, nodes: int, folder: Path) -> tuple[str, Array]:
    """Returns the graph's name for programs/growth.c, and the elements of all its outputs."""
    if kind in BUILT:
        return f"{kind}:{nodes}", np.concatenate([y.ravel() for y in built_results(kind, nodes)])
    b, path = Builder(), folder / f"{kind}-{nodes}.onnx"
    results = MODELS[kind](b, nodes)
    b.graph.output.extend(map(port, results))
    model = onnx.ModelProto(ir_version=8, opset_import=[helper.make_opsetid("", 17)])
    model.graph.CopyFrom(b.graph)
    path.write_bytes(model.SerializeToString())
    return str(path), np.concatenate([y.array.ravel() for y in results])
