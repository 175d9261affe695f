"""A back end for PyTorch: torch.compile(model, backend="tenon").

`options` takes those of `tenon.Model.compile`; `device`, a tenon.Device or its number; and `frozen`, a promise that
the weights for inference never change, which saves looking at each call.
"""

import collections
import functools
import operator
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd

from ..device import Device
from ..model import CompileOptions, compile_desc
from . import arithmetic, layers, movement, recompute  # noqa: F401 (the first three register their rules)
from .lowering import obstacle
from .nodes import is_random, is_size, is_view
from .segment import FallbackWarning, Segment
from .split import shortcut, split

__all__ = ["FallbackWarning", "backend"]

aten = torch.ops.aten


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """Only its mask is drawn, so only that is saved for backward."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = aten.bernoulli.p(torch.empty(x.shape, dtype=torch.bool, device=x.device), 1 - p)
    return x * kept * (1 / (1 - p) if p < 1 else 0), kept


@functools.cache
def _decompositions() -> dict[Any, Any]:
    """PyTorch's own, down to its core operators. Attention stays whole, as it has a kernel here."""
    spelled = [aten._native_batch_norm_legit_functional, aten._native_batch_norm_legit, aten.native_group_norm]
    table: dict[Any, Any] = dict(core_aten_decompositions()) | get_decompositions(spelled)
    table.pop(aten._scaled_dot_product_flash_attention_for_cpu.default, None)
    table.pop(aten.bernoulli.p, None)
    return table | {aten.native_dropout.default: _dropout}


def _taken_nodes(graph: fx.Graph) -> set[fx.Node]:
    """Warns of the others, unless they cost nothing."""
    taken = set()
    left: collections.Counter[str] = collections.Counter()
    for node in graph.nodes:
        if node.op != "call_function":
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


def _compile(module: fx.GraphModule, _examples: object, made: list[fx.GraphModule], **settings: Any) -> Any:
    module.graph.eliminate_dead_code()
    made.append(split(module, _taken_nodes(module.graph), lambda *parts: Segment(*parts, **settings).run))
    forward = made[-1].forward

    def run(inputs: list[Any]) -> Any:
        return forward(*inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _partition(joint: fx.GraphModule, _examples: object, *, num_fwd_outputs: int, **_: object) -> Any:
    return recompute.partition(joint, lambda node: not is_random(node) and obstacle(node) is None, num_fwd_outputs)


def backend(
    module: fx.GraphModule, examples: list[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """What torch.compile calls. Its modes are Inductor's, and change nothing here."""
    given: Any = dict(options or {})
    device, frozen = given.pop("device", None), given.pop("frozen", False)
    compile_desc(given)  # so that a wrong option is not taken for an operator that can't run
    compiler = functools.partial(_compile, frozen=frozen, device=_device(device) if isinstance(device, int) else device)
    # fp16 would round small gradients to nothing, as no loss scale is known here.
    wide: CompileOptions = given | {"precision": "model"} if given.get("precision") == "fp16" else given
    inference: list[fx.GraphModule] = []
    trainer = functools.partial(compiler, made=[], keeps_weights=False, options=wide)
    wrapped = aot_autograd(
        inference_compiler=functools.partial(compiler, made=inference, keeps_weights=True, options=given),
        fw_compiler=trainer,
        bw_compiler=trainer,
        partition_fn=_partition,
        decompositions=_decompositions(),
    )(module, examples)
    return (len(inference) == 1 and shortcut(module, inference[0])) or wrapped


@functools.cache
def _device(index: int) -> Device:
    return Device(index)
