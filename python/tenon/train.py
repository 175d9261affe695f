"""Gradients, losses and optimisers. Each is the function of <tenon/train.h> that has its name."""

import ctypes
from collections.abc import Sequence
from typing import Literal, overload

from ._library import choice, struct
from .errors import ArgumentError
from .value import Operand, Value, Variable

_TINY = 5e-324  # where 0 would mean the default


@overload
def gradients(y: Value, sources: Value, seed: Operand | None = None) -> Value: ...
@overload
def gradients(y: Value, sources: Sequence[Value], seed: Operand | None = None) -> list[Value]: ...
def gradients(y: Value, sources: Value | Sequence[Value], seed: Operand | None = None) -> Value | list[Value]:
    """Of the sum of y * seed, with respect to any float values."""
    if isinstance(sources, Value):
        return gradients(y, [sources], seed)[0]
    graph = y.graph
    results = (ctypes.c_uint64 * len(sources))()
    y._call("tn_gradients", 0 if seed is None else graph._like(seed, y), *graph._list(sources), results)
    return [Value(graph, handle) for handle in results]


def stop_gradient(x: Value) -> Value:
    return x._call("tn_stop_gradient")


def cross_entropy(logits: Value, targets: Operand, axis: int = -1) -> Value:
    """The mean, for labels or for probabilities. A negative label is left out."""
    return logits._call("tn_cross_entropy", logits.graph._value(targets), axis)


def squared_error(x: Value, targets: Operand) -> Value:
    """The mean."""
    return x._with("tn_squared_error", targets)


def dropout(x: Value, rate: float) -> Value:
    return x._call("tn_dropout", rate)


def minimize(
    loss: Value,
    optimizer: Literal["adamw", "sgd"] = "adamw",
    learning_rate: float | Value = 1e-3,
    *,
    variables: Sequence[Variable] | None = None,
    name: str | None = None,
    weight_decay: float = 0,
    momentum: float = 0,
    nesterov: bool = False,
    betas: tuple[float, float] = (0.9, 0.999),
    epsilon: float = 1e-8,
    max_gradient_norm: float = 0,
    mixed_precision: bool = False,
    loss_scale: float = 65536,
    growth_interval: int = 2000,
) -> Value:
    """One step, as an operation whose value is false if it was skipped. A rate that is a value may change."""
    if variables is not None and not variables:
        raise ArgumentError("the list of variables is empty")
    desc = struct(
        "tn_minimize_desc",
        variables=None if variables is None else list(variables),
        variable_count=len(variables or ()),
        name=name,
        optimizer=choice("tn_optimizer", optimizer),
        learning_rate=1.0 if isinstance(learning_rate, Value) else learning_rate or _TINY,
        schedule=learning_rate if isinstance(learning_rate, Value) else None,
        weight_decay=weight_decay,
        momentum=momentum,
        nesterov=nesterov,
        beta1=betas[0] or -1.0,
        beta2=betas[1] or -1.0,
        epsilon=epsilon or _TINY,
        max_gradient_norm=max_gradient_norm,
        mixed_precision=mixed_precision,
        loss_scale=loss_scale,
        growth_interval=growth_interval,
    )
    return loss._call("tn_minimize", desc)
