"""Spells PyTorch's operators in its core ones. Its own spellings leave out the checks that eager makes of data,
and some take NaN elsewhere.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

from .lowering import lowers

aten = torch.ops.aten


class OutOfBoundsError(IndexError, RuntimeError):
    """Eager raises one or the other, by the operator and even by its shapes."""


def _within(x: Tensor, low: int, high: int, noun: str) -> Tensor:
    """A copy of x, so that the check lives as long as what needs it."""
    outside = x[~((x >= low) & (x <= high))]
    if outside.numel():
        raise OutOfBoundsError(f"{noun} {outside[0].item()} is out of bounds.")
    return x.clone()


within = torch.library.custom_op("tenon::within", _within, mutates_args=())
within.register_fake(lambda x, *_: torch.empty_like(x))
within.register_vmap(lambda _, axes, *args: (within(*args), axes[0]))
lowers(torch.ops.tenon.within.default)(lambda c, x, low, high, *_: c.within(x, low, high))


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """Only its mask is drawn, so only that is saved for backward."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = aten.bernoulli.p(torch.empty(x.shape, dtype=torch.bool, device=x.device), 1 - p)
    return x * kept * (1 / (1 - p) if p < 1 else 0), kept


def _nll_loss(spelled: Callable[..., Any], x: Tensor, target: Tensor, weight: Any, how: int, ignored: int) -> Any:
    is_ignored = target == ignored
    checked = within(target.masked_fill(is_ignored, 0), 0, x.shape[min(x.dim() - 1, 1)] - 1, "Target")
    return spelled(x, checked.masked_fill(is_ignored, ignored), weight, how, ignored)


def _nll_loss_back(spelled: Callable[..., Any], seed: Tensor, x: Tensor, target: Tensor, *args: Any) -> Any:
    """The other classes get 0, and not 0 times the seed or their weight."""
    axis = min(x.dim() - 1, 1)
    classes = torch.arange(x.shape[axis], device=x.device).reshape(-1, *[1] * (x.dim() - 1 - axis))
    return torch.where(classes == target.unsqueeze(axis), spelled(seed, x, target, *args), 0)


def _smooth_l1_loss_back(spelled: Callable[..., Any], seed: Tensor, x: Tensor, target: Tensor, *args: Any) -> Any:
    return torch.where((x - target).isnan(), math.nan, spelled(seed, x, target, *args))


def _softmax_back(_: object, seed: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    seed, y = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (seed, y))
    return (y * (seed - (seed * y).sum(dim, keepdim=True))).to(dtype).contiguous()


def _binary_cross_entropy(spelled: Callable[..., Any], x: Tensor, target: Tensor, *args: Any, **options: Any) -> Any:
    return spelled(within(x, 0, 1, "Input"), within(target, 0, 1, "Target"), *args, **options)


def _bernoulli(spelled: Callable[..., Any], chance: Tensor, **options: Any) -> Any:
    return spelled(within(chance, 0, 1, "Probability"), **options)


def _unpool(spelled: Callable[..., Any], x: Tensor, places: Tensor, size: list[int], *args: Any) -> Any:
    return spelled(x, within(places, 0, math.prod(size) - 1, "Index"), size, *args)


def _indexed(spelled: Callable[..., Any], x: Tensor, dim: int, index: Tensor, *args: Any, **options: Any) -> Any:
    return spelled(x, dim, within(index, 0, x.shape[dim] - 1 if x.dim() else 0, "Index"), *args, **options)


def _index_fill(spelled: Callable[..., Any], x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    """It counts a negative index from the end, but is spelled with index_copy, which does not."""
    return spelled(x, dim, torch.where(index < 0, index + (x.shape[dim] if x.dim() else 1), index), value)


def _linspace(spelled: Callable[..., Any], *args: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
    """Eager truncates the ends of integers first, and the spelling does not."""
    return spelled(*args, dtype=dtype, **options) if dtype is None or dtype.is_floating_point else NotImplemented


MENDS: dict[Any, Callable[..., Any]] = {
    aten.nll_loss_forward.default: _nll_loss,
    aten.nll_loss2d_forward.default: _nll_loss,
    aten.nll_loss_backward.default: _nll_loss_back,
    aten.nll_loss2d_backward.default: _nll_loss_back,
    aten.smooth_l1_loss_backward.default: _smooth_l1_loss_back,
    aten._softmax_backward_data.default: _softmax_back,
    aten.binary_cross_entropy.default: _binary_cross_entropy,
    aten.bernoulli.default: _bernoulli,
    aten.max_unpool2d.default: _unpool,
    aten.max_unpool3d.default: _unpool,
    aten.index_add.default: _indexed,
    aten.index_copy.default: _indexed,
    aten.index_fill.int_Scalar: _index_fill,
    aten.index_fill.int_Tensor: _index_fill,
    aten.linspace.default: _linspace,
    aten.linspace.Tensor_Tensor: _linspace,
    aten.linspace.Tensor_Scalar: _linspace,
    aten.linspace.Scalar_Tensor: _linspace,
}


@functools.cache
def decompositions() -> dict[Any, Any]:
    """Attention stays whole, as it has a kernel here."""
    spelled = [aten._native_batch_norm_legit_functional, aten._native_batch_norm_legit, aten.native_group_norm]
    table: dict[Any, Any] = dict(core_aten_decompositions()) | get_decompositions(spelled)
    table.pop(aten._scaled_dot_product_flash_attention_for_cpu.default, None)
    table.pop(aten.bernoulli.p, None)
    table |= {target: functools.partial(mend, table[target]) for target, mend in MENDS.items() if target in table}
    return table | {aten.native_dropout.default: _dropout}
