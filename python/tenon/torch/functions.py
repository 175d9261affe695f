"""Functions that PyTorch spells before it looks in any table, and not as eager computes them.

Each takes the parameters of its namesake. It calls that for its checks and shapes, and the result goes unused.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import _reduction, functional

from .decompositions import within


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    last = torch.iinfo(torch.int64).max if num_classes == -1 else num_classes - 1
    return functional.one_hot(within(tensor, 0, last, "Class"), num_classes)


def _resample(x: Tensor, axis: int, size: int, factor: float | None, align_corners: bool) -> Tensor:
    """Weighs both neighbours. A step from one to the other would make NaN of an infinity."""
    have, places = x.shape[axis], torch.arange(size, dtype=x.dtype, device=x.device)
    if size == have:
        return x
    if align_corners:
        places = places * ((have - 1) / (size - 1) if size > 1 else 0)
    else:
        places = ((places + 0.5) * (1 / factor if factor else have / size) - 0.5).clamp(min=0)
    first = places.long().clamp(max=have - 1)
    share = (places - first).clamp(0, 1).reshape(-1, *[1] * (x.dim() - 1 - axis))
    low, high = (
        torch.ops.aten._unsafe_index(x, [None] * axis + [index]) for index in (first, (first + 1).clamp(max=have - 1))
    )
    result: Tensor = low * (1 - share) + high * share
    return result


def _interpolate(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None, antialias: bool = False,
) -> Tensor:  # fmt: skip
    like: Tensor = functional.interpolate(
        input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )
    if not mode.endswith("linear") or antialias or not input.is_floating_point():
        return like
    given = None if recompute_scale_factor else scale_factor
    factors = given if isinstance(given, list | tuple) else [given] * (input.dim() - 2)
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    for axis in reversed(range(2, x.dim())):
        x = _resample(x, axis, like.shape[axis], factors[axis - 2], bool(align_corners))
    return torch.empty_like(like).copy_(x)


def _upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return _interpolate(input, size, scale_factor, "bilinear", True)


def _hinge(margins: Tensor, counts: Tensor) -> Tensor:
    """Eager leaves out a margin that is NaN."""
    return torch.where(counts & (margins > 0), margins, 0)


def _reduced(losses: Tensor, like: Tensor, size_average: bool | None, reduce: bool | None, reduction: str) -> Tensor:
    if size_average is not None or reduce is not None:
        reduction = _reduction.legacy_get_string(size_average, reduce)
    return losses.reshape(like.shape) if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _multi_margin_loss(
    input: Tensor, target: Tensor, p: int = 1, margin: float = 1, weight: Tensor | None = None,
    size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    like = functional.multi_margin_loss(input, target, p, margin, weight, size_average, reduce, reduction)
    x, labels = torch.atleast_2d(input), target.reshape(-1, 1)
    is_other = torch.arange(x.shape[1], device=x.device) != labels
    margins = margin - x.gather(1, labels) + x
    losses = _hinge(margins, is_other) ** p
    if weight is not None:
        losses = torch.where(is_other & (margins > 0), losses * weight.reshape(-1)[labels], 0)
    return _reduced(losses.mean(1), like, size_average, reduce, reduction)


def _multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """A row's labels end at its first -1."""
    like = functional.multilabel_margin_loss(input, target, size_average, reduce, reduction)
    x = torch.atleast_2d(input)
    labels = within(torch.atleast_2d(target), -1, x.shape[1] - 1, "Target")[..., None]
    is_given = (labels < 0).cumsum(1) == 0
    is_other = ~(is_given & (labels == torch.arange(x.shape[1], device=x.device))).any(1, keepdim=True)
    margins = 1 - x[..., None].gather(1, labels.clamp(min=0)) + x[:, None]
    losses = _hinge(margins, is_given & is_other).sum((1, 2)) / x.shape[1]
    return _reduced(losses, like, size_average, reduce, reduction)


MENDS: dict[Any, Callable[..., Tensor]] = {
    functional.one_hot: _one_hot,
    functional.interpolate: _interpolate,
    functional.upsample: _interpolate,
    functional.upsample_bilinear: _upsample_bilinear,
    functional.multi_margin_loss: _multi_margin_loss,
    functional.multilabel_margin_loss: _multilabel_margin_loss,
}


def mend_functions(traced: fx.GraphModule) -> None:
    nodes = [node for target in MENDS for node in traced.graph.find_nodes(op="call_function", target=target)]
    for node in nodes:
        node.target = MENDS[node.target]
    if nodes:
        traced.recompile()
