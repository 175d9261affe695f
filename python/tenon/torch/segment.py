"""Runs a stretch of a graph in Tenon. It is lowered and compiled at its first call with each set of shapes."""

import itertools
import logging
import operator
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols

from .._arrays import Array
from ..device import Device
from ..errors import ArgumentError, OutOfMemoryError
from ..graph import Graph
from ..model import CompileOptions
from ..value import Value, Variable
from .call import Call, Layout, to_array
from .lowering import NOT_COMPUTED, REFUSALS, Lowering, require
from .nodes import is_random, memory_order, value_of
from .weights import Watch, is_weight

MOST_SHAPES = 64
# After this many calls with the same weights, a pass starts before they have been looked at.
CALLS_TO_TRUST = 8

_numbers = itertools.count()  # the inputs of all shapes are in one graph
log = logging.getLogger("tenon.torch")


class FallbackWarning(UserWarning):
    """A part of the model stays in PyTorch."""


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Gives the items at some places, faster than a loop would."""
    return operator.itemgetter(*places) if len(places) > 1 else lambda items: [items[i] for i in places]


class Segment:
    """For inference, weights stay on the device. The first shapes take them as constants, which is fastest. Other
    shapes share one more copy as variables, and so do all once the weights have changed.
    """

    def __init__(
        self,
        nodes: list[fx.Node],
        inputs: list[fx.Node],
        outputs: list[fx.Node],
        keeps_weights: bool,
        frozen: bool,
        device: Device,
        options: CompileOptions,
    ) -> None:
        self.nodes, self.inputs, self.outputs = nodes, inputs, outputs
        self.keeps_weights, self.device, self.options = keeps_weights, device, options
        self.frozen = frozen  # the caller has promised that no weight changes
        self.draws = any(is_random(node) for node in nodes)
        self.lock = threading.Lock()
        self.weight_places: list[int] = []
        self.other_places: list[int] = []
        self.pick_weights = picker([])
        self.has_weights = False
        self.watch: Watch | None = None
        self.unchanged_calls = 0
        self.compiled: dict[tuple[Any, ...], Call | None] = {}  # None for shapes that stay in PyTorch
        self.may_take_constants = True
        self.constant_shapes: Any = None  # those that took the weights as constants
        self.shared: Graph | None = None
        self.variables: list[Variable] = []

    def run(self, *inputs: Any) -> list[Any]:
        try:
            with self.lock:
                results = self._run_in_tenon(inputs)
        except ArgumentError as error:
            mistake = str(error)
        else:
            return results or self._run_in_pytorch(inputs)
        results = self._run_in_pytorch(inputs)  # for the exception that eager raises
        warnings.warn(f"Tenon left a call to PyTorch: {mistake}", FallbackWarning, stacklevel=2)
        return results

    def _run_in_tenon(self, inputs: Sequence[Any]) -> list[Any] | None:
        if not self.has_weights:
            self._find_weights(inputs)
        shapes = tuple([getattr(inputs[i], "shape", inputs[i]) for i in self.other_places])
        seed = int(torch.randint(1, 2**32, (), device="cpu")) if self.draws else 0
        call = self.compiled.get(shapes) if self.unchanged_calls >= CALLS_TO_TRUST else None
        if call and (results := call(inputs, seed, self._has_same_weights)) is not None:
            return results
        if self._has_same_weights(inputs):
            self.unchanged_calls += 1
        else:
            self._take_weights(self.pick_weights(inputs))
        if shapes not in self.compiled:
            self.compiled[shapes] = self._compile_or_warn(inputs, shapes)
        call = self.compiled[shapes]
        return call(inputs, seed, None) if call else None

    def _has_same_weights(self, inputs: Sequence[Any]) -> bool:
        return self.has_weights and (self.watch is None or self.watch.finds_current(self.pick_weights(inputs)))

    def _find_weights(self, inputs: Sequence[Any]) -> None:
        """PyTorch guards the layout of each, so only its address and its elements can change."""
        are_kept = [
            self.keeps_weights and is_weight(x) and not free_symbols(value_of(node))
            for x, node in zip(inputs, self.inputs, strict=True)
        ]
        self.weight_places = [place for place, is_kept in enumerate(are_kept) if is_kept]
        self.other_places = [place for place, is_kept in enumerate(are_kept) if not is_kept]
        self.pick_weights = picker(self.weight_places)

    def _take_weights(self, weights: Sequence[torch.Tensor]) -> None:
        self.compiled.pop(self.constant_shapes, None)
        self.constant_shapes, self.unchanged_calls = None, 0
        if weights and not self.frozen:
            if self.watch is None or not self.watch.still_fits(weights):
                self.watch = Watch(weights, self.device)
                log.debug("each call reads %d bytes of the weights, to see changes", self.watch.hashed_bytes)
            for i in self.watch.stale() if self.variables else ():
                self.variables[i].tensor(self.device).write(to_array(weights[i]))
            self.watch.mark_current()
        self.has_weights = True

    def _forget(self) -> None:
        self.compiled.clear()
        self.shared, self.variables = None, []

    def _graph_and_weights(self, weights: list[Array], shapes: tuple[Any, ...]) -> tuple[Graph, Sequence[Value]]:
        if self.may_take_constants or not weights:
            self.may_take_constants, self.constant_shapes = False, shapes
            graph = Graph(self.device)
            return graph, [graph.constant(weight) for weight in weights]
        if self.shared is None:
            graph = Graph(self.device)
            self.shared, self.variables = graph, [graph.variable(f"weight_{i}", x) for i, x in enumerate(weights)]
        return self.shared, self.variables

    def _compile_or_warn(self, inputs: Sequence[Any], shapes: tuple[Any, ...]) -> Call | None:
        if len(self.compiled) >= MOST_SHAPES:
            self._forget()
        try:
            return self._compile(inputs, shapes)
        except OutOfMemoryError:
            raise
        except REFUSALS as refusal:
            message = f"Tenon leaves {len(self.nodes)} operators in PyTorch, at the shapes {shapes}: {refusal}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
        return None

    def _compile(self, inputs: Sequence[Any], shapes: tuple[Any, ...]) -> Call | None:
        graph, weights = self._graph_and_weights([to_array(inputs[i]) for i in self.weight_places], shapes)
        lowering = Lowering(graph)
        values: dict[fx.Node, Any] = {self.inputs[i]: x for i, x in zip(self.weight_places, weights, strict=True)}
        for i in self.other_places:
            values[self.inputs[i]] = lowering.input(f"{self.inputs[i].name}/{next(_numbers)}", inputs[i])
        for node in self.nodes:
            values[node] = lowering.lower(node, values)

        results, targets = [values[node] for node in self.outputs], []
        require(all(x is not NOT_COMPUTED for x in results), "PyTorch needs a result that Tenon does not compute")
        for i, node in enumerate(self.outputs):
            if isinstance(results[i], Value):
                order = memory_order(value_of(node))
                targets.append(results[i].transpose(order))
                like = torch.empty_permuted(results[i].shape, order, device="meta")
                results[i] = Layout(like.shape, like.stride(), value_of(node).dtype)
        if not targets:  # PyTorch has only sizes to work out
            return None
        if lowering.is_mistaken is not None:
            targets.append(lowering.is_mistaken)
        places = {x.name: i for i in self.other_places if isinstance(x := values[self.inputs[i]], Value)}
        pipeline = graph.extract(targets).compile(**self.options)
        kept = "variables" if graph is self.shared else "constants"
        log.info("%d operators on %s, with %d weights as %s", len(self.nodes), pipeline.units, len(weights), kept)
        fed = [places[port.name] for port in pipeline.inputs]
        return Call(pipeline, {place: inputs[place] for place in fed}, results)

    def _run_in_pytorch(self, inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip(self.inputs, inputs, strict=True))
        for node in self.nodes:
            args, options = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*args, **options)
        return [values[node] for node in self.outputs]
