"""What PyTorch's tracing says of a node."""

import operator
from typing import Any

import torch
from torch import fx


def value_of(node: Any) -> Any:
    """A stand-in for its value. What is not a node stands for itself."""
    return node.meta.get("val") if isinstance(node, fx.Node) else node


def is_tensor(node: Any) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def is_size(node: fx.Node) -> bool:
    """A number that is not in a tensor. Sizes that vary between calls are such nodes."""
    return isinstance(value_of(node), torch.SymInt | torch.SymFloat | torch.SymBool)


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target.is_view)


def is_random(node: fx.Node) -> bool:
    """Attention carries the tag too, for a dropout that it lacks on the CPU."""
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and "attention" not in str(node.target)


def example(number: Any) -> Any:
    """What a size was when the model was traced."""
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    if number.node.hint is None:
        raise NotImplementedError("a size depends on data")
    return number.node.hint


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes as they lie in memory, the outermost first. One with a single element stays in its place."""
    axes = [axis for axis, size in enumerate(tensor.shape) if example(size) > 1]
    by_stride = iter(sorted(axes, key=lambda axis: -example(tensor.stride(axis))))
    return [next(by_stride) if axis in axes else axis for axis in range(tensor.dim())]
