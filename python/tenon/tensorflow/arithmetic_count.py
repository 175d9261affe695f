"""Estimates how many operations on numbers a node takes."""

import math
from collections.abc import Callable, Mapping
from typing import Any

Sizes = list[int]
Count = Callable[[Mapping[str, Any], list[Sizes], Sizes], int]
"""Of multiplications, from a node's attributes and the sizes of its inputs and of its output."""

MOVES = {
    "BroadcastTo", "Const", "Enter", "Exit", "ExpandDims", "Fill", "Identity", "IdentityN", "IteratorGetNext", "Merge",
    "NextIteration", "NoOp", "OptionalGetValue", "PreventGradient", "ReadVariableOp", "Reshape", "Snapshot", "Squeeze",
    "StopGradient", "Switch", "_Arg", "_Retval",
}  # fmt: skip


def _matmul(attributes: Mapping[str, Any], inputs: list[Sizes], output: Sizes) -> int:
    is_transposed = attributes.get("transpose_a") or attributes.get("adj_x")
    return math.prod(output) * inputs[0][-2:][0 if is_transposed else -1]


def _einsum(attributes: Mapping[str, Any], inputs: list[Sizes], output: Sizes) -> int:
    terms, _, result = attributes["equation"].partition("->")
    summed: dict[str, int] = {}
    for term, sizes in zip(terms.split(","), inputs, strict=True):
        head, _, tail = term.partition("...")
        labels = [*zip(head, sizes, strict=False), *zip(tail[::-1], sizes[::-1], strict=False)]
        summed |= {label: size for label, size in labels if label not in result}
    return math.prod(output) * math.prod(summed.values())


def _convolutions(name: str, end: int, suffix: str = "") -> dict[str, Count]:
    """Each element of the result takes the weights' axes up to `end`."""
    return {
        name: lambda _, inputs, output: math.prod(output + inputs[1][:end]),
        f"_Fused{name}": lambda _, inputs, output: math.prod(output + inputs[1][:end]),
        f"{name}BackpropInput{suffix}": lambda _, inputs, output: math.prod(inputs[2] + inputs[1][:end]),
        f"{name}BackpropFilter{suffix}": lambda _, inputs, output: math.prod(inputs[2] + output[:end]),
    }


PRODUCTS: dict[str, Count] = {
    **dict.fromkeys(["MatMul", "_FusedMatMul", "BatchMatMul", "BatchMatMulV2", "_MklFusedBatchMatMulV2"], _matmul),
    "Einsum": _einsum,
    **_convolutions("Conv2D", -1),
    **_convolutions("Conv3D", -1, "V2"),
    **_convolutions("DepthwiseConv2dNative", -2),
}
