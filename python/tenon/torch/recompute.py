"""Splits a training graph so that no activation crosses to the host and back: backward computes them again."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._functorch import partitioners

from .nodes import is_size, is_tensor, value_of


def _forward_nodes(results: list[Any]) -> set[fx.Node]:
    found = {result for result in results if isinstance(result, fx.Node)}
    waiting = list(found)
    while waiting:
        new = set(waiting.pop().all_input_nodes) - found
        found |= new
        waiting += new
    return found


def _form(node: fx.Node) -> tuple[object, str]:
    return value_of(node).dtype, str(value_of(node).shape)  # comparing sizes that vary would add guards


def _copy_first(graph: fx.Graph, primal: fx.Node) -> fx.Node:
    with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
        copy = graph.call_function(torch.ops.aten.clone.default, (primal,))
    copy.meta["val"] = value_of(primal).clone()
    primal.replace_all_uses_with(copy, lambda user: user is not copy and user.op != "output")
    return copy


def partition(
    joint: fx.GraphModule, can_repeat: Callable[[fx.Node], bool], forward_output_count: int
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Forward saves only its inputs, and the results of what can't be repeated."""
    graph = joint.graph
    graph.eliminate_dead_code()
    results = graph.find_nodes(op="output")[0].args[0][:forward_output_count]
    forward = _forward_nodes(results)
    # An input that the model changes, such as a running mean, has its new value among the results.
    result_forms = {_form(result) for result in results if is_tensor(result)}
    saved = []
    for node in list(graph.nodes):
        source = node.args[0] if node.target is operator.getitem else node
        if node.op == "placeholder" and "tangents" not in node.name:
            saved.append(_copy_first(graph, node) if is_tensor(node) and _form(node) in result_forms else node)
        elif node in forward and source.op == "call_function" and not can_repeat(source):
            saved.append(node)
    modules: tuple[fx.GraphModule, fx.GraphModule] = partitioners._extract_fwd_bwd_modules(
        joint,
        [node for node in saved if is_tensor(node)],
        [node for node in saved if is_size(node)],
        num_fwd_outputs=forward_output_count,
    )
    return modules
