"""Tenon as an onnx.backend: `tenon.backend.prepare(model).run(inputs)`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from .device import default_device
from .errors import ModelError, UnsupportedError
from .model import Model, load
from .one_operator import run_operator
from .pipeline import Pipeline

# ONNX knows two devices by name. Tenon takes the second for any GPU.
_UNITS = {"CPU": "cpu", "CUDA": "gpu,matrix", "GPU": "gpu,matrix"}


def _options(device: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """With no device, every unit is allowed."""
    name = device and device.split(":")[0]
    if name and name not in _UNITS:
        raise ValueError(f"{device!r} is not one of {', '.join(_UNITS)}")
    return {"units": _UNITS[name] if name else None} | options


class Representation(base.BackendRep):
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        outputs = self.pipeline.run([inputs] if isinstance(inputs, np.ndarray) else inputs, **options)
        return base.namedtupledict("Outputs", [port.name for port in self.pipeline.outputs])(*outputs)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        name = device.split(":")[0]
        return name == "CPU" or (name in _UNITS and "gpu" in default_device().info.units)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            Model(model.SerializeToString()).check()
        except (ModelError, UnsupportedError):
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str | None = None, **options: Any) -> Representation:
        """The options are those of `tenon.load`."""
        return Representation(load(model.SerializeToString(), **_options(device, options)))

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
