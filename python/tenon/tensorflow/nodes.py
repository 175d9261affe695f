"""A GraphDef as nodes in the order of their dependencies."""

import dataclasses
import functools
import graphlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.python.framework import dtypes, op_def_registry, tensor_util

HOST = "/device:CPU:"
OPEN_SIZE = 32  # what estimates take for a size that only a run can tell: Keras's default batch
MOST_INLINE_ELEMENTS = 1024


class Ref(NamedTuple):
    """An output of a node."""

    node: str
    place: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.place}"


class Layout(NamedTuple):
    type: int
    """TensorFlow's DataType."""
    shape: tuple[int, ...] | None
    """An open size is negative."""

    @property
    def dtype(self) -> str:
        return _type_name(self.type)

    @property
    def is_fixed(self) -> bool:
        return self.shape is not None and all(size >= 0 for size in self.shape)

    @property
    def sizes(self) -> list[int]:
        """An estimate."""
        return [OPEN_SIZE if size < 0 else size for size in ((-1,) if self.shape is None else self.shape)]

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)


@functools.cache
def _type_name(code: int) -> str:
    return str(dtypes.as_dtype(code).name) if code else "unknown"


def layout_of(properties: Any) -> Layout:
    shape = properties.shape
    return Layout(properties.dtype, None if shape.unknown_rank else tuple(dim.size for dim in shape.dim))


def _plain(value: Any) -> Any:
    """An AttrValue of numbers, text or a type."""
    kind = value.WhichOneof("value")
    if kind == "type":
        return _type_name(value.type)
    if kind == "list":
        return [*value.list.i, *value.list.f, *value.list.b, *(item.decode(errors="replace") for item in value.list.s)]
    return (
        value.s.decode(errors="replace") if kind == "s" else getattr(value, kind) if kind in {"i", "f", "b"} else None
    )


@dataclasses.dataclass(eq=False)
class Node:
    proto: Any
    """Its NodeDef, whose inputs are out of date."""
    inputs: list[Ref]
    controls: list[str]
    outputs: list[Layout]
    scope: frozenset[tuple[object, ...]] = frozenset()
    """The loops and the sides of branches that it is in."""
    waits_for: list[str] = dataclasses.field(default_factory=list)
    """Nodes that it follows with no edge."""

    def __post_init__(self) -> None:
        self.name: str = self.proto.name
        self.op: str = self.proto.op

    def become(self, op: str, inputs: list[Ref], **types: int) -> None:
        self.op = self.proto.op = op
        self.inputs = inputs
        self.proto.ClearField("attr")
        for name, code in types.items():
            self.proto.attr[name].type = code

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        defaults = {attr.name: attr.default_value for attr in op_def_registry.get(self.op).attr}
        values = {name: _plain(self.proto.attr.get(name, default)) for name, default in defaults.items()}
        return {name: value for name, value in values.items() if value is not None}

    @functools.cached_property
    def constant(self) -> np.ndarray[Any, Any] | None:
        """A Const's elements if they are few, or else the one that it repeats."""
        if self.op != "Const" or not dtypes.as_dtype(self.outputs[0].type).is_numpy_compatible:
            return None
        tensor = self.proto.attr["value"].tensor
        if self.outputs[0].elements <= MOST_INLINE_ELEMENTS:
            return np.asarray(tensor_util.MakeNdarray(tensor))
        if tensor.tensor_content or len(tensor.float_val) != 1:
            return None
        return np.array(tensor.float_val[0], np.float32)


def _read(proto: Any, outputs: list[Layout]) -> Node:
    edges = [edge.partition(":") for edge in proto.input]
    inputs = [Ref(name, int(place or 0)) for name, _, place in edges if name[0] != "^"]
    return Node(proto, inputs, [name[1:] for name, _, _ in edges if name[0] == "^"], outputs)


class Flow:
    def __init__(self, graph: GraphDef, layouts: dict[str, list[Layout]], preserved: set[str]) -> None:
        self.graph, self.preserved = graph, preserved
        self.nodes = {proto.name: _read(proto, layouts[proto.name]) for proto in graph.node}
        self.sort()
        for node in self:
            node.scope = self._scope(node)
        self._put_exits_after_their_loops()
        self.sort()

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes.values())

    def layout(self, ref: Ref) -> Layout:
        outputs = self.nodes[ref.node].outputs
        return outputs[ref.place] if ref.place < len(outputs) else Layout(0, None)

    def before(self, node: Node) -> list[Node]:
        """What it follows at once, but for the edges that close loops."""
        names = [*(ref.node for ref in node.inputs), *node.controls]
        earlier = [self.nodes[name] for name in names if self.nodes[name].op != "NextIteration"]
        return earlier + [self.nodes[name] for name in node.waits_for]

    def sort(self) -> None:
        order = graphlib.TopologicalSorter({node: self.before(node) for node in self}).static_order()
        self.nodes = {node.name: node for node in order}

    def _scope(self, node: Node) -> frozenset[tuple[object, ...]]:
        """A loop is ("loop", its name), and a side is ("side", the predicate, which)."""
        scopes = [self._scope_of(ref) for ref in node.inputs if self.nodes[ref.node].op != "NextIteration"]
        if node.op == "Merge":
            return frozenset.intersection(*scopes)
        scopes += [self.nodes[name].scope for name in node.controls]
        if node.op == "Exit":
            merge = self.nodes[self.nodes[node.inputs[0].node].inputs[0].node]
            enter = next(each for each in self.before(merge) if each.op == "Enter")
            return enter.scope - {_loop(enter)}
        scope = frozenset[tuple[object, ...]]().union(*scopes)
        return scope | {_loop(node)} if node.op == "Enter" else scope

    def _scope_of(self, ref: Ref) -> frozenset[tuple[object, ...]]:
        node = self.nodes[ref.node]
        if node.op not in {"Switch", "_SwitchN"}:
            return node.scope
        return node.scope | {("side", node.inputs[1], ref.place)}

    def _put_exits_after_their_loops(self) -> None:
        """Or a part could hold both what enters a loop's body and what comes of it."""
        within: dict[tuple[object, ...], list[str]] = {}
        for node in self:
            for each in node.scope if node.op in {"Enter", "NextIteration"} else ():
                within.setdefault(each, []).append(node.name)
        for node in self:
            if node.op == "Exit":
                left = self.nodes[node.inputs[0].node].scope - node.scope
                node.waits_for = [name for each in left if each[0] == "loop" for name in within[each]]


def _loop(enter: Node) -> tuple[object, ...]:
    return ("loop", enter.proto.attr["frame_name"].s)
