"""Splits a training graph so that no activation crosses to the host and back: backward computes them again."""

import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import fx
from torch._functorch import partitioners

from .nodes import is_size, is_tensor, is_view, value_of

aten = torch.ops.aten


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


def _owner(node: fx.Node) -> fx.Node:
    """Of its memory."""
    while is_view(node) or node.target is aten._unsafe_view.default:
        node = node.args[0]
    return node


def _saved_by_eager(graph: fx.Graph, forward: set[fx.Node]) -> set[fx.Node]:
    """The owners of what backward's own operators read."""
    readers = [node for node in graph.nodes if node.op == "call_function" and node not in forward]
    return {_owner(x) for node in readers if not is_size(node) and not is_view(node) for x in node.all_input_nodes}


def _save_copies(module: fx.GraphModule, result_count: int, steady: Collection[str]) -> None:
    """Of each input, but for those that are named, and of each result: the caller may change them before backward."""
    graph = module.graph
    (output,) = graph.find_nodes(op="output")
    values = list(output.args[0])
    exposed = {_owner(x) for x in values[:result_count] if is_tensor(x)}
    exposed |= {x for x in graph.find_nodes(op="placeholder") if x.name not in steady}
    for i, x in enumerate(values[result_count:], result_count):
        if is_tensor(x) and _owner(x) in exposed:
            with graph.inserting_before(output):
                values[i] = graph.call_function(aten.clone.default, (x,))
            values[i].meta |= {"val": value_of(x).clone(), "stays_on_host": True}
    output.args = (tuple(values),)
    module.recompile()


def partition(
    joint: fx.GraphModule, can_repeat: Callable[[fx.Node], bool], result_count: int, weight_places: Collection[int]
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Forward saves only its inputs, the results of what can't be repeated, and the rows that it takes from tables."""
    graph = joint.graph
    graph.eliminate_dead_code()
    results = graph.find_nodes(op="output")[0].args[0][:result_count]
    forward = _forward_nodes(results)
    saved = [node for node in graph.find_nodes(op="placeholder") if "tangents" not in node.name]
    # A weight that eager saves must not change either, unless the model changes it, as it does a running mean. Then
    # its new value is among the results.
    result_forms = {_form(result) for result in results if is_tensor(result)}
    weights = {saved[place] for place in weight_places} & _saved_by_eager(graph, forward)
    steady = {node.name for node in weights if is_tensor(node) and _form(node) not in result_forms}
    for node in graph.nodes:
        source = node.args[0] if node.target is operator.getitem else node
        is_computed = node in forward and source.op == "call_function"
        if is_computed and (node.target is aten.embedding.default or not can_repeat(source)):
            saved.append(node)
    modules: tuple[fx.GraphModule, fx.GraphModule] = partitioners._extract_fwd_bwd_modules(
        joint,
        [node for node in saved if is_tensor(node)],
        [node for node in saved if is_size(node)],
        num_fwd_outputs=result_count,
    )
    _save_copies(modules[0], result_count, steady)
    return modules
