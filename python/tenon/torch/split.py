"""Cuts a graph into the fewest stretches that run in Tenon, with what is left between them in PyTorch."""

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from .nodes import is_size, is_view
from .segment import Segment, picker

MakeSegment = Callable[[list[fx.Node], list[fx.Node], list[fx.Node]], Callable[..., list[Any]]]


def _is_free(node: fx.Node) -> bool:
    """PyTorch does these at no cost, and the caller may rely on the memory that a view shares."""
    if node.op != "call_function":
        return False
    copies_input = node.target is torch.ops.aten.clone.default and node.args[0].op == "placeholder"
    return is_view(node) or is_size(node) or copies_input


def _give_host_its_own_views(graph: fx.Graph, taken: set[fx.Node]) -> None:
    for node in reversed(list(graph.nodes)):
        if node not in taken or not _is_free(node):
            continue
        if not any(user in taken for user in node.users):
            taken.remove(node)
        elif any(user not in taken for user in node.users):
            with graph.inserting_after(node):
                twin = graph.node_copy(node)
            node.replace_all_uses_with(twin, lambda user: user not in taken)


def _stages(graph: fx.Graph, taken: set[fx.Node]) -> list[list[fx.Node]]:
    """The odd ones are Tenon's. Each node is in the first of its side that has its operands."""
    numbers: dict[fx.Node, int] = {}
    stages = defaultdict(list)
    latest_effect = 0
    for node in graph.nodes:
        number = max((numbers[operand] for operand in node.all_input_nodes), default=0)
        is_ordered = node not in taken and node.op in ("call_function", "output") and node.is_impure()
        if is_ordered:
            number = max(number, latest_effect, *(numbers.values() if node.op == "output" else ()))
        numbers[node] = number = number + (number % 2 != (node in taken))
        latest_effect = number if is_ordered else latest_effect
        stages[number].append(node)
    return [stages[number] for number in range(max(stages) + 1)]


def split(module: fx.GraphModule, taken: set[fx.Node], make_segment: MakeSegment) -> fx.GraphModule:
    """`make_segment` takes a stretch's nodes, its inputs and its outputs, and gives what runs it."""
    _give_host_its_own_views(module.graph, taken)
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for number, nodes in enumerate(_stages(module.graph, taken)):
        if number % 2 == 0:
            for node in nodes:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            continue
        members = set(nodes)
        inputs = list(dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in members))
        outputs = [node for node in nodes if any(user not in members for user in node.users)]
        if outputs:
            call = graph.call_function(make_segment(nodes, inputs, outputs), tuple(copies[x] for x in inputs))
            copies |= {node: graph.call_function(operator.getitem, (call, i)) for i, node in enumerate(outputs)}
    return fx.GraphModule(module, graph)


def shortcut(traced: fx.GraphModule, cut: fx.GraphModule) -> Callable[..., Any] | None:
    """The one stretch that is a whole graph, if PyTorch's wrappers have nothing to do around it.

    They take as long as a small model does. Their work is changed inputs, which would be more results here,
    views, which would be nodes beside the stretch, and modes that the graph leaves switched.
    """
    inputs, traced_inputs = (module.graph.find_nodes(op="placeholder") for module in (cut, traced))
    results, traced_results = (module.graph.find_nodes(op="output")[0].args[0] for module in (cut, traced))
    calls = [node for node in cut.graph.nodes if node.op not in ("placeholder", "output")]
    unused = [node for node in traced.graph.nodes if node.op == "call_function" and not node.users]
    switches_mode = not all(isinstance(node.meta.get("example_value"), torch.Tensor) for node in unused)
    if len(inputs) != len(traced_inputs) or len(results) != len(traced_results) or switches_mode or not results:
        return None
    stretch, *items = calls or [None]
    is_whole = len(items) == len(results) and set(items) == set(results)
    if not is_whole or not all(item.target is operator.getitem and item.args[0] is stretch for item in items):
        return None
    if not isinstance(getattr(stretch.target, "__self__", None), Segment):
        return None
    run, operands = stretch.target, picker([inputs.index(x) for x in stretch.args])
    ordered = picker([item.args[1] for item in results])
    return lambda *given: ordered(run(*operands(given)))
