"""A back end for PyTorch: torch.compile(model, backend="tenon").

`options` takes those of `tenon.Model.compile`; `device`, a tenon.Device or its number; and `frozen`, a promise that
the weights for inference never change, which saves looking at each call.
"""

import collections
import functools
import operator
import os
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch.autograd import forward_ad

from ..device import Device, default_device
from ..model import CompileOptions, compile_desc
from . import arithmetic, layers, movement, recompute  # noqa: F401 (the first three register their rules)
from .caches import changed_inputs, give_only_rows, write_caches
from .decompositions import decompositions
from .functions import mend_functions
from .lowering import obstacle
from .nodes import is_random, is_size, is_view
from .segment import FallbackWarning, Segment
from .split import shortcut, split

__all__ = ["FallbackWarning", "backend"]


def _taken_nodes(graph: fx.Graph) -> set[fx.Node]:
    """Warns of the others, unless they cost nothing."""
    taken = set()
    left: collections.Counter[str] = collections.Counter()
    for node in graph.nodes:
        if node.op != "call_function" or node.meta.get("stays_on_host"):
            continue
        if node.target is operator.getitem:
            taken |= {node} if node.args[0] in taken else set()
        elif (why := obstacle(node)) is None:
            taken.add(node)
        elif (
            not is_size(node) and (node.users or not str(node.target).startswith("aten._assert")) and not is_view(node)
        ):
            left[f"{node.target} ({why})"] += 1
    if left:
        listed = "; ".join(f"{count} of {what}" for what, count in left.items())
        warnings.warn(f"Tenon leaves these in PyTorch: {listed}", FallbackWarning, stacklevel=2)
    return taken


def _compile(
    module: fx.GraphModule, _examples: object, made: list[fx.GraphModule], keeps_weights: bool, **settings: Any
) -> Any:
    changed = changed_inputs() if keeps_weights else []
    caches = give_only_rows(module.graph, changed)
    module.graph.eliminate_dead_code()
    settings |= {"keeps_weights": keeps_weights, "is_step": bool(changed)}
    cut = split(module, _taken_nodes(module.graph), lambda *parts: Segment(*parts, **settings).run)
    made += [] if caches else [cut]
    forward = cut.forward

    def run(inputs: list[Any]) -> Any:
        return write_caches(caches, inputs, forward(*inputs)) if caches else forward(*inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _partition(
    joint: fx.GraphModule,
    _examples: object,
    *,
    num_fwd_outputs: int,
    static_lifetime_input_indices: Collection[int] = (),
    **_: object,
) -> Any:
    def can_repeat(node: fx.Node) -> bool:
        return not is_random(node) and obstacle(node) is None

    return recompute.partition(joint, can_repeat, num_fwd_outputs, static_lifetime_input_indices)


def _minding_tangents(compiled: Callable[..., Any], traced: fx.GraphModule) -> Callable[..., Any]:
    """PyTorch traces a dual tensor as its primal alone, and calls the same graph for either."""

    def run(*inputs: Any) -> Any:
        if forward_ad._current_level < 0 or not any(map(_has_tangent, inputs)):
            return compiled(*inputs)
        warnings.warn("Tenon leaves a call with forward-mode tangents in PyTorch", FallbackWarning, stacklevel=2)
        return traced(*inputs)

    return run


def _has_tangent(x: object) -> bool:
    return isinstance(x, torch.Tensor) and forward_ad.unpack_dual(x).tangent is not None


def backend(
    module: fx.GraphModule, examples: list[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """What torch.compile calls. Its modes are Inductor's, and change nothing here."""
    given: Any = dict(options or {})
    device, frozen = given.pop("device", None), given.pop("frozen", False)
    compile_desc(given)  # so that a wrong option is not taken for an operator that can't run
    device = _device(device, os.getpid()) if isinstance(device, int) else device or default_device(given.get("units"))
    compiler = functools.partial(_compile, frozen=frozen, device=device)
    # fp16 would round small gradients to nothing, as no loss scale is known here.
    wide: CompileOptions = given | {"precision": "model"} if given.get("precision") == "fp16" else given
    inference: list[fx.GraphModule] = []
    trainer = functools.partial(compiler, made=[], keeps_weights=False, options=wide)
    mend_functions(module)
    wrapped = aot_autograd(
        inference_compiler=functools.partial(compiler, made=inference, keeps_weights=True, options=given),
        fw_compiler=trainer,
        bw_compiler=trainer,
        partition_fn=_partition,
        decompositions=decompositions(),
    )(module, examples)
    return _minding_tangents((len(inference) == 1 and shortcut(module, inference[0])) or wrapped, module)


@functools.cache
def _device(index: int, _process: int) -> Device:
    """The child of a fork needs its own."""
    return Device(index)
