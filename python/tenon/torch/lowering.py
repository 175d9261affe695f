"""Turns the nodes of an ATen graph into values of a Tenon graph, mostly by way of ONNX's operators."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
import torch
from torch import fx

from .. import train
from ..errors import Error
from ..graph import Graph
from ..value import Value as GraphValue
from .nodes import example, value_of

Value = Any
"""A value of the graph. All have fixed shapes, which the types of `tenon.Value` can't say."""
Operand = Any
"""Such a value, or a number."""
Rule = TypeVar("Rule", bound=Callable[..., Any])

NAMES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
DTYPES: dict[Any, np.dtype[Any]] = {getattr(torch, name): np.dtype(name) for name in NAMES}
DTYPES[torch.bfloat16] = np.dtype(ml_dtypes.bfloat16)
TORCH_DTYPES = {dtype: torch_dtype for torch_dtype, dtype in DTYPES.items()}
# PyTorch computes 16-bit floats in fp32, and numbers that are given with them keep their digits.
WORKING_DTYPES = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.bool: torch.int32}

NOT_COMPUTED = object()
"""A result that only the operator's own backward one takes, and that it does without."""
# What a rule raises for operands that it was not written for.
REFUSALS = (NotImplementedError, Error, TypeError, ValueError, LookupError, ZeroDivisionError)

_rules: dict[object, Callable[..., Any]] = {}


def lowers(*targets: object) -> Callable[[Rule], Rule]:
    """Registers a rule for "name", for "name.overload", or for a Python function. It takes a Lowering first."""

    def register(rule: Rule) -> Rule:
        _rules.update(dict.fromkeys(targets, rule))
        return rule

    return register


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise NotImplementedError(otherwise)


def _rule(target: Any) -> Callable[..., Any]:
    names = [target]
    if isinstance(target, torch._ops.OpOverload) and target.namespace == "aten":
        names = [target.__name__, target.overloadpacket.__name__]
    for name in names:
        if name in _rules:
            return _rules[name]
    raise NotImplementedError("Tenon lacks it")


def _check_tensor(tensor: torch.Tensor) -> None:
    require(tensor.device.type == "cpu", f"a tensor is on {tensor.device}, not in host memory")
    require(tensor.dtype in DTYPES and tensor.layout == torch.strided, f"a tensor is {tensor.dtype}, {tensor.layout}")
    require(type(tensor).__name__ in ("FakeTensor", "Tensor", "Parameter"), f"a tensor is a {type(tensor).__name__}")


class Lowering:
    """What a rule builds with."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.dtype: Any = None
        """That of the node's first result."""
        self.is_mistaken: Value = None
        """A bool, which is true if the data would make PyTorch raise. None if nothing could."""
        self._node: Any = None

    def lower(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        """The node's value, or a list of them, in the types that PyTorch gives."""
        rule, expected = _rule(node.target), value_of(node)
        is_list = isinstance(expected, list | tuple)
        tensors = [x for x in (expected if is_list else [expected]) if isinstance(x, torch.Tensor)]
        for tensor in tensors:
            _check_tensor(tensor)
        self._node, self.dtype = node, tensors[0].dtype if tensors else None
        args, options = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        results = rule(self, *args, **options)
        pairs = zip(results, expected, strict=True) if is_list else [(results, expected)]
        typed = [self.cast(x, like.dtype) if isinstance(x, GraphValue) and like is not None else x for x, like in pairs]
        return typed if is_list else typed[0]

    def input(self, name: str, like: Any) -> Any:
        """A placeholder for a tensor, or for a stand-in of one. A number stays as it is."""
        if not isinstance(like, torch.Tensor):
            require(isinstance(example(like), int | float), "an operand is neither a tensor nor a number")
            return example(like)
        _check_tensor(like)
        return self.graph.input(name, [example(size) for size in like.shape], DTYPES[like.dtype])

    def ops(self, kind: str, count: int, *inputs: Value | None, **attributes: Any) -> list[Value]:
        require(all(x is not NOT_COMPUTED for x in inputs), "it takes a result that Tenon does not compute")
        results = self.graph.operator(kind, *inputs, outputs=count, **attributes)
        return list(results) if count > 1 else [results]

    def op(self, kind: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def constant(self, array: Any) -> Value:
        return self.graph.constant(np.asarray(array))

    def ints(self, numbers: Iterable[int]) -> Value:
        return self.constant(np.array(list(numbers), np.int64))

    def zeros(self, shape: Sequence[int]) -> Value:
        return self.graph.full(shape, 0, DTYPES[self.dtype])

    def dtype_of(self, x: Value) -> Any:
        return TORCH_DTYPES[x.dtype]

    def common_dtype(self) -> Any:
        """That to which PyTorch promotes the node's first two operands."""
        return torch.result_type(*(example(value_of(x)) for x in self._node.args[:2]))

    def cast(self, x: Operand, dtype: Any) -> Value:
        if isinstance(x, GraphValue):
            return x if x.dtype == DTYPES[dtype] else x.astype(DTYPES[dtype])
        with np.errstate(over="ignore"):
            return self.constant(np.array(x).astype(DTYPES[dtype]))

    def promoted(self, *operands: Operand, like: Any = None) -> list[Value]:
        """In the type in which the result, or one `like` this, is computed."""
        dtype = like or self.dtype
        return [self.cast(x, WORKING_DTYPES.get(dtype, dtype)) for x in operands]

    def forbid(self, mistakes: Value) -> None:
        """PyTorch raises if any is true, even where nothing reads the element of the result."""
        if math.prod(mistakes.shape):
            found = self.op("ReduceMax", mistakes, keepdims=0)
            self.is_mistaken = found if self.is_mistaken is None else self.op("Or", self.is_mistaken, found)

    def within(self, x: Value, low: int, high: int) -> Value:
        """Gives x, and forbids it to pass either bound."""
        wide = x if self.dtype_of(x).is_floating_point else self.cast(x, torch.int64)
        low, high = (self.cast(bound, self.dtype_of(wide)) for bound in (low, high))
        self.forbid(
            self.op("Not", self.op("And", self.op("LessOrEqual", low, wide), self.op("LessOrEqual", wide, high)))
        )
        return x

    def gradients(self, forward: Callable[..., Any], seed: Value, *operands: Value) -> list[Value]:
        """Of the first result of `forward`, with respect to each operand alone, though one may depend on another."""
        sources = [train.stop_gradient(x) for x in operands]
        y = forward(*sources)
        return train.gradients(y[0] if isinstance(y, tuple) else y, sources, seed)


def obstacle(node: fx.Node) -> str | None:
    """Why Tenon can't take a node, found by lowering it alone."""
    with Graph() as graph:
        lowering = Lowering(graph)
        try:
            _rule(node.target)
            results = lowering.lower(node, {x: lowering.input(x.name, value_of(x)) for x in node.all_input_nodes})
            pairs = (
                zip(results, value_of(node), strict=True) if isinstance(results, list) else [(results, value_of(node))]
            )
            for x, like in pairs:
                if isinstance(x, GraphValue) and like is not None:
                    shape = tuple(example(size) for size in like.shape)
                    require(x.shape == shape, f"Tenon would give {x.shape} for {shape}")
        except REFUSALS as refusal:
            return str(refusal)
    return None
