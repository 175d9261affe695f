"""Gradients, losses and optimisers. Each is the function of <tenon/train.h> that has its name."""

from collections.abc import Sequence
from typing import Literal, overload

from ._library import ffi, struct
from .errors import ArgumentError
from .ops import zero_or_more
from .value import Operand, Value, Variable


@overload
def gradients(y: Value, sources: Value, upstream: Operand | None = None) -> Value: ...
@overload
def gradients(y: Value, sources: Sequence[Value], upstream: Operand | None = None) -> list[Value]: ...
def gradients(y: Value, sources: Value | Sequence[Value], upstream: Operand | None = None) -> Value | list[Value]:
    """Of the sum of y * upstream, with respect to any float values."""
    if isinstance(sources, Value):
        return gradients(y, [sources], upstream)[0]
    graph = y.graph
    results = ffi.new("tn_value[]", len(sources))
    y._call("tn_gradients", 0 if upstream is None else graph._like(upstream, y), *graph._list(sources), results)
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
        name=name,
        optimizer=optimizer,
        learning_rate=1.0 if isinstance(learning_rate, Value) else zero_or_more("learning_rate", learning_rate),
        schedule=learning_rate if isinstance(learning_rate, Value) else None,
        weight_decay=weight_decay,
        momentum=momentum,
        nesterov=nesterov,
        beta1=zero_or_more("betas", betas[0]),
        beta2=zero_or_more("betas", betas[1]),
        epsilon=zero_or_more("epsilon", epsilon),
        max_gradient_norm=max_gradient_norm,
        mixed_precision=mixed_precision,
        loss_scale=loss_scale,
        growth_interval=growth_interval,
    )
    return loss._call("tn_minimize", desc)
