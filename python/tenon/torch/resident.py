"""What stays on the device for one set of weights. All the graphs and shapes that use the set share it."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from ..device import Device
from ..graph import Graph
from ..value import Value, Variable
from .caches import Mirror
from .call import Call, to_array
from .weights import Watch, blank_variable, identity_of, log

MOST_SHAPES = 64
# A graph can't drop a variable, so caches of shapes that have gone out of use are let pile up only so far.
SPARE_CACHE_BYTES = 64 << 20

_known: weakref.WeakValueDictionary[object, "Resident"] = weakref.WeakValueDictionary()
_known_lock = threading.Lock()


class Resident:
    """The weights are there once. They are constants, which is fastest, while one pipeline has them and they have not
    changed. After that they are variables, and that pipeline is compiled again when it is next called.
    """

    def __init__(self, device: Device, frozen: bool) -> None:
        self.device, self.frozen = device, frozen  # if frozen, the caller has promised that no weight changes
        self.lock = threading.RLock()
        self.calls: dict[object, Call | None] = {}  # None for what stays in PyTorch
        self.unchanged_calls = 0
        self._has_weights = False
        self._watch: Watch | None = None
        self._may_take_constants = True
        self._constants_user: object = None
        self._graph: Graph | None = None
        self._variables: list[Variable] = []
        self._mirrors: dict[object, Mirror] = {}

    @staticmethod
    def of(weights: Sequence[torch.Tensor], device: Device, frozen: bool, options: object) -> "Resident":
        if not weights:
            return Resident(device, frozen)
        key = (id(device), frozen, repr(options), *map(identity_of, weights))
        with _known_lock:
            found = _known.setdefault(key, Resident(device, frozen))
        with found.lock:
            found._has_weights &= not frozen  # the promise starts now, and others may have had these addresses
        return found

    def has_current(self, weights: Sequence[torch.Tensor]) -> bool:
        return self._has_weights and (self._watch is None or self._watch.finds_current(weights))

    def take(self, weights: Sequence[torch.Tensor]) -> None:
        self._drop_constants()
        self.unchanged_calls = 0
        stale: Sequence[int] = range(len(weights))
        if weights and not self.frozen:
            if self._watch is None or not self._watch.still_fits(weights):
                self._watch = Watch(weights, self.device)
                log.debug("each call reads %d bytes of the weights, to see changes", self._watch.hashed_bytes)
            stale = self._watch.stale()
        for i in stale if self._variables else ():
            self._variables[i].tensor(self.device).write(to_array(weights[i]))
        if self._watch:
            self._watch.mark_current()
        self._has_weights = True

    def _drop_constants(self) -> None:
        self.calls.pop(self._constants_user, None)
        self._constants_user = None

    def _make_room(self, caches: Sequence[torch.Tensor]) -> None:
        needed = {_mirror_key(i, cache) for i, cache in enumerate(caches)}
        spare = sum(mirror.bytes for key, mirror in self._mirrors.items() if key not in needed)
        if len(self.calls) >= MOST_SHAPES or (needed - self._mirrors.keys() and spare > SPARE_CACHE_BYTES):
            self.calls.clear()
            self._graph, self._variables, self._mirrors = None, [], {}

    def graph_for(
        self, user: object, weights: Sequence[torch.Tensor], caches: Sequence[torch.Tensor], is_step: bool
    ) -> tuple[Graph, Sequence[Value], list[Mirror]]:
        """`user` is the key of the call to come. A step of a model that keeps state is seldom its only graph."""
        self._make_room(caches)
        takes_constants = self._may_take_constants and not is_step
        self._may_take_constants = False
        if not caches and (takes_constants or not weights):
            graph, self._constants_user = Graph(self.device), user if weights else None
            return graph, [graph.constant(to_array(weight)) for weight in weights], []
        self._drop_constants()
        if self._graph is None:
            graph = Graph(self.device)
            variables = [blank_variable(graph, f"weight_{i}", weight) for i, weight in enumerate(weights)]
            for variable, weight in zip(variables, weights, strict=True):
                variable.tensor(self.device).write(to_array(weight))
            self._graph, self._variables = graph, variables
        keys = [_mirror_key(i, cache) for i, cache in enumerate(caches)]
        for key, cache in zip(keys, caches, strict=True):
            if key not in self._mirrors:
                self._mirrors[key] = Mirror(blank_variable(self._graph, f"cache_{key}", cache), self.lock)
        return self._graph, self._variables, [self._mirrors[key] for key in keys]


def _mirror_key(number: int, cache: torch.Tensor) -> tuple[Any, ...]:
    return number, tuple(cache.shape), cache.dtype
