"""Models that carry tensors from one run to the next."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import Array, as_input
from ._library import lib
from .device import Tensor
from .errors import ArgumentError, RangeError
from .pipeline import Arguments, Inputs, Pipeline, Port, in_order, input_arrays


class State:
    """One stream of runs of a pipeline from `Model.with_state`. Its `tensors` stay on the device.

    They start as `initial` gives them, or as zeros whose open sizes are 1.
    """

    def __init__(self, pipeline: Pipeline, initial: Mapping[str, Any] | None = None) -> None:
        self.pipeline, self._initial = pipeline, dict(initial or {})
        self._ports = [port for i, port in enumerate(pipeline.inputs) if lib.tn_graph_input_is_state(pipeline.model, i)]
        self.inputs = [port for port in pipeline.inputs if port not in self._ports]
        if not self._ports:
            raise ArgumentError("the model has no state: compile the one that Model.with_state gives")
        if unknown := self._initial.keys() - {port.name for port in self._ports}:
            raise ArgumentError(
                f"{min(unknown)!r} is not state. That is {', '.join(port.name for port in self._ports)}."
            )
        self.tensors = {port.name: Tensor(self._first_value(port), pipeline.device) for port in self._ports}
        self._given: dict[str, Tensor] = {}
        self._arguments: Arguments | None = None

    def _first_value(self, port: Port) -> Array:
        if port.name in self._initial:
            return as_input(self._initial[port.name], port.name, port.dtype, port.shape)
        if port.shape is None:
            raise ArgumentError(f"input {port.name!r} declares no shape. Give it in `initial`.")
        return np.zeros([size if isinstance(size, int) else 1 for size in port.shape], port.dtype)

    def reset(self) -> None:
        for port in self._ports:
            self.tensors[port.name].write(self._first_value(port))

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        outputs = self.run(in_order(self.inputs, inputs, named))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Inputs = ()) -> list[Array]:
        """Takes the inputs that are not state, and gives the outputs that are not."""
        for port, array in zip(self.inputs, input_arrays(self.inputs, inputs), strict=True):
            if port.name in self._given and self._given[port.name].shape == array.shape:
                self._given[port.name].write(array)
            else:
                self._given[port.name], self._arguments = Tensor(array, self.pipeline.device), None
        self._arguments = self._arguments or self.pipeline.bind(self._given | self.tensors)
        self._arguments.submit()
        try:
            self.pipeline.device.wait()
        except RangeError:
            self.pipeline.repair()  # the state is spoilt, but after a reset the runs are right
            raise
        return [output.numpy() for output in self._arguments.outputs]
