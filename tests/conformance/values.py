"""Runs models whose inputs or outputs are sequences or optionals. A sequence is a list, and an absent value None."""

import numpy as np

import tenon
from support import run_guarded
from tenon._library import choice, lib

SEQUENCE = choice("tn_port_kind", "sequence")
ABSENT = -1


class ValueRun:
    """One run. `outputs` has an entry for each of the model's own outputs."""

    def __init__(self, device, model, inputs, **options):
        graph = tenon.Model(model)
        self.tensors, lengths = {}, {}
        for port, x in zip(graph.inputs, inputs, strict=True):
            if isinstance(x, list):
                lengths[port.name] = len(x)
                self.tensors |= {f"{port.name}[{i}]": item for i, item in enumerate(x)}
            elif x is None:
                lengths[port.name] = None
            else:
                self.tensors[port.name] = np.asarray(x)
        shapes = {name: x.shape for name, x in self.tensors.items()}
        view = graph.with_lengths(lengths) if lengths else graph
        with device.compile(view, shapes=shapes, **options) as pipeline:
            results = run_guarded(pipeline, self.tensors)
            self.plan, self.needs_host = pipeline.explain(self.tensors), pipeline.needs_host
        self.extras = results[len(graph.outputs) :]
        self.outputs = [
            self._value(lib.tn_graph_output_kind(graph, i), y) for i, y in enumerate(results[: len(graph.outputs)])
        ]

    def _value(self, kind, result):
        if not kind:
            return result
        if result == ABSENT:
            return None
        items = [self.extras.pop(0) for _ in range(result)]
        return items if kind & SEQUENCE else items[0]
