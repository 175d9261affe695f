"""Tenon as an onnx.backend: `tenon.backend.prepare(model).run(inputs)`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._arrays import Array
from ._library import choice, lib
from .device import default_device
from .errors import ArgumentError, ModelError, UnsupportedError
from .model import Model
from .one_operator import run_operator
from .pipeline import Pipeline

_SEQUENCE = choice("tn_port_kind", "sequence")
# ONNX knows two devices by name. Tenon takes the second for any GPU.
_UNITS = {"CPU": "cpu", "CUDA": "gpu,matrix", "GPU": "gpu,matrix"}


def _options(device: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """With no device, every unit is allowed."""
    name = device and device.split(":")[0]
    if name and name not in _UNITS:
        raise ValueError(f"{device!r} is not one of {', '.join(_UNITS)}")
    return {"units": _UNITS[name] if name else None} | options


def _length(data: Any, kind: int) -> int | None:
    return None if data is None else len(data) if kind & _SEQUENCE else 1


def _tensors(data: Any, kind: int) -> list[Any]:
    return [] if data is None else list(data) if kind & _SEQUENCE else [data]


def _output(tensors: dict[str, Array], name: str, kind: int) -> Any:
    """Of a sequence or an optional, the output of its name is its length."""
    if not kind:
        return tensors[name]
    items = [tensors[f"{name}[{i}]"] for i in range(int(tensors[name]))]
    return None if tensors[name] < 0 else items if kind & _SEQUENCE else items[0]


class Representation(base.BackendRep):
    """A sequence is a list, and an optional that is absent is None."""

    def __init__(self, model: Model, options: dict[str, Any]) -> None:
        self._inputs = {port.name: lib.tn_graph_input_kind(model, i) for i, port in enumerate(model.inputs)}
        self._outputs = [(port.name, lib.tn_graph_output_kind(model, i)) for i, port in enumerate(model.outputs)]
        self._tuple = base.namedtupledict("Outputs", [name for name, _ in self._outputs])

        @functools.lru_cache(maxsize=64)
        def pipeline(lengths: tuple[tuple[str, int | None], ...], fed: tuple[str, ...]) -> Pipeline:
            wider = model.with_inputs(fed) if fed else model
            return (wider.with_lengths(dict(lengths)) if lengths else wider).compile(**options)

        self._pipeline = pipeline
        if not any(self._inputs.values()):
            pipeline((), ())

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        fed = {}
        if isinstance(inputs, Mapping):
            fed = {name: inputs[name] for name in sorted(inputs) if name not in self._inputs}
            inputs = [inputs[name] for name in self._inputs]
        listed = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
        if len(listed) != len(self._inputs):
            raise ArgumentError(f"the model takes {list(self._inputs)}, but was given {len(listed)} inputs")
        given = list(zip(listed, self._inputs.items(), strict=True))
        lengths = tuple((name, _length(data, kind)) for data, (name, kind) in given if kind)
        tensors = self._pipeline(lengths, tuple(fed)).run_named(
            [*(tensor for data, (_, kind) in given for tensor in _tensors(data, kind)), *fed.values()], **options
        )
        return self._tuple(*(_output(tensors, name, kind) for name, kind in self._outputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        name = device.split(":")[0]
        return name == "CPU" or (name in _UNITS and "gpu" in default_device().info.units)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            loaded = Model(model)
            kinds = {port.name: lib.tn_graph_input_kind(loaded, i) for i, port in enumerate(loaded.inputs)}
            loaded.with_lengths({name: 1 for name, kind in kinds.items() if kind}).check()
        except (ModelError, UnsupportedError):
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str | None = None, **options: Any) -> Representation:
        """The options are those of `tenon.load`."""
        return Representation(Model(model), _options(device, options))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str | None = None, **options: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str | None = None,
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        given = iter([inputs[name] for name in node.input if name] if isinstance(inputs, dict) else inputs)
        values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        attributes: dict[str, Any] = {
            k: onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for k, v in values.items()
        }
        opset = options.pop("opset_version", 0)
        outputs = run_operator(
            node.op_type,
            *(next(given) if name else None for name in node.input),
            outputs=len(node.output),
            domain=node.domain,
            opset=opset,
            **_options(device, options),
            **attributes,
        )
        return outputs if isinstance(outputs, tuple) else (outputs,)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
