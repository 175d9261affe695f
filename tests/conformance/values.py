"""Runs models whose inputs or outputs are sequences or optionals. A sequence is a list, and an absent value None."""

import ctypes

import numpy as np

from support import Graph, abi
from support.library import Pipeline

SEQUENCE, OPTIONAL = 1, 2
ABSENT = -1
InputLength = abi.struct(name=ctypes.c_char_p, length=ctypes.c_int64)


def with_lengths(graph, lengths):
    entries = abi.array(InputLength, [InputLength(name.encode(), length) for name, length in lengths.items()])
    return abi.Handle("graph", "tn_graph_with_lengths", graph, entries, len(entries))


class ValueRun:
    """One run. `outputs` has an entry for each of the model's own outputs."""

    def __init__(self, device, model, inputs, **options):
        graph = Graph(model)
        self.tensors, lengths = {}, {}
        for port, x in zip(graph.inputs, inputs, strict=True):
            if isinstance(x, list):
                lengths[port.name] = len(x)
                self.tensors |= {f"{port.name}[{i}]": item for i, item in enumerate(x)}
            elif x is None:
                lengths[port.name] = ABSENT
            else:
                self.tensors[port.name] = np.asarray(x)
        shapes = {name: x.shape for name, x in self.tensors.items()}
        view = with_lengths(graph, lengths) if lengths else graph
        with Pipeline(device, view, shapes=shapes, **options) as pipeline:
            results = pipeline.run(self.tensors)
            self.plan, self.needs_host = pipeline.plan(self.tensors), pipeline.needs_host
        self.extras = results[len(graph.outputs) :]
        self.outputs = [
            self._value(abi.call("tn_graph_output_kind", graph, i), y)
            for i, y in enumerate(results[: len(graph.outputs)])
        ]

    def _value(self, kind, result):
        if not kind:
            return result
        if result == ABSENT:
            return None
        items = [self.extras.pop(0) for _ in range(result)]
        return items if kind & SEQUENCE else items[0]
