"""Runs a stretch of a graph in Tenon. It is lowered and compiled at its first call with each set of shapes."""

import itertools
import operator
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols

from ..device import Device
from ..errors import ArgumentError, OutOfMemoryError
from ..model import CompileOptions
from ..value import Value, Variable
from .caches import cache_of
from .call import Call, Layout
from .lowering import NOT_COMPUTED, REFUSALS, Lowering, require
from .nodes import is_random, memory_order, value_of
from .resident import Resident
from .weights import identity_of, is_weight, log

# After this many calls with the same weights, a pass starts before they have been looked at.
CALLS_TO_TRUST = 8

_numbers = itertools.count()  # the inputs and the calls of all segments and shapes are kept together


class FallbackWarning(UserWarning):
    """A part of the model stays in PyTorch."""


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Gives the items at some places, faster than a loop would."""
    return operator.itemgetter(*places) if len(places) > 1 else lambda items: [items[i] for i in places]


class Segment:
    """For inference, weights and caches stay on the device: see Resident."""

    def __init__(
        self,
        nodes: list[fx.Node],
        inputs: list[fx.Node],
        outputs: list[fx.Node],
        keeps_weights: bool,
        frozen: bool,
        is_step: bool,
        device: Device,
        options: CompileOptions,
    ) -> None:
        self.nodes, self.inputs, self.outputs = nodes, inputs, outputs
        self.keeps_weights, self.device, self.options = keeps_weights, device, options
        self.frozen, self.is_step = frozen, is_step
        self.draws = any(is_random(node) for node in nodes)
        self.number = next(_numbers)
        self.lock = threading.Lock()
        self.weight_places: list[int] = []
        self.other_places: list[int] = []
        self.pick_weights = picker([])
        self.resident: Resident | None = None

    def run(self, *inputs: Any) -> list[Any]:
        resident = self.resident or self._find_weights(inputs)
        try:
            with resident.lock:
                results = self._run_in_tenon(resident, inputs)
        except ArgumentError as error:
            mistake = str(error)
        else:
            return results or self._run_in_pytorch(inputs)
        results = self._run_in_pytorch(inputs)  # for the exception that eager raises
        warnings.warn(f"Tenon left a call to PyTorch: {mistake}", FallbackWarning, stacklevel=2)
        return results

    def _run_in_tenon(self, resident: Resident, inputs: Sequence[Any]) -> list[Any] | None:
        key = (self.number, *[getattr(inputs[i], "shape", inputs[i]) for i in self.other_places])
        seed = int(torch.randint(1, 2**32, (), device="cpu")) if self.draws else 0

        def has_same_weights(given: Sequence[Any]) -> bool:
            return resident.has_current(self.pick_weights(given))

        call = resident.calls.get(key) if resident.unchanged_calls >= CALLS_TO_TRUST else None
        if call and (results := call(inputs, seed, has_same_weights)) is not None:
            return results
        if has_same_weights(inputs):
            resident.unchanged_calls += 1
        else:
            resident.take(self.pick_weights(inputs))
        if key not in resident.calls:
            resident.calls[key] = self._compile_or_warn(resident, inputs, key)
        call = resident.calls[key]
        return call(inputs, seed, None) if call else None

    def _find_weights(self, inputs: Sequence[Any]) -> Resident:
        """PyTorch guards the layout of each, so only its address and its elements can change."""
        with self.lock:
            if self.resident is None:
                kept = [
                    place
                    for place, (x, node) in enumerate(zip(inputs, self.inputs, strict=True))
                    if self.keeps_weights and is_weight(x) and not free_symbols(value_of(node)) and not cache_of(node)
                ]
                # Another graph may take the same weights in another order.
                self.weight_places = sorted(kept, key=lambda place: identity_of(inputs[place]))
                self.other_places = sorted(set(range(len(inputs))) - set(kept))
                self.pick_weights = picker(self.weight_places)
                self.resident = Resident.of(self.pick_weights(inputs), self.device, self.frozen, self.options)
            return self.resident

    def _compile_or_warn(self, resident: Resident, inputs: Sequence[Any], key: tuple[Any, ...]) -> Call | None:
        try:
            return self._compile(resident, inputs, key)
        except OutOfMemoryError:
            raise
        except REFUSALS as refusal:
            message = f"Tenon leaves {len(self.nodes)} operators in PyTorch, at the shapes {key[1:]}: {refusal}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
        return None

    def _compile(self, resident: Resident, inputs: Sequence[Any], key: tuple[Any, ...]) -> Call | None:
        caches = {i: cache for i in self.other_places if (cache := cache_of(self.inputs[i]))}
        graph, weights, mirrors = resident.graph_for(
            key, self.pick_weights(inputs), [inputs[i] for i in caches], self.is_step
        )
        lowering = Lowering(graph)
        values: dict[fx.Node, Any] = {self.inputs[i]: x for i, x in zip(self.weight_places, weights, strict=True)}
        for (i, cache), mirror in zip(caches.items(), mirrors, strict=True):
            values[self.inputs[i]] = mirror.variable
            cache.mirrors.add(mirror)
        for i in self.other_places:
            if i not in caches:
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
        kept = "variables" if any(isinstance(weight, Variable) for weight in weights) else "constants"
        log.info("%d operators on %s, with %d weights as %s", len(self.nodes), pipeline.units, len(weights), kept)
        fed = [places[port.name] for port in pipeline.inputs]
        call = Call(pipeline, {place: inputs[place] for place in fed}, results)
        call.followers = [(place, mirror.follow) for place, mirror in zip(caches, mirrors, strict=True)]
        return call

    def _run_in_pytorch(self, inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip(self.inputs, inputs, strict=True))
        for node in self.nodes:
            args, options = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*args, **options)
        return [values[node] for node in self.outputs]
