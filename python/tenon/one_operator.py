"""One ONNX operator, with no model."""

from collections.abc import Sequence
from typing import Any

from ._arrays import as_array, host_tensor
from ._attributes import operator_desc
from ._library import check, ffi, lib, struct
from ._run import Result
from .device import Device, Tensor, Units, default_device, unit_bits
from .model import Precision


def run_operator(
    name: str,
    /,
    *inputs: Any,
    outputs: int = 1,
    domain: str | None = None,
    opset: int = 0,
    device: Device | None = None,
    units: Units = None,
    precision: Precision = "model",
    **attributes: Any,
) -> Any:
    """Runs an operator on arrays and gives arrays, or on tensors and gives tensors: one, or a tuple of `outputs`.

    An optional input that is left out is None. What is compiled is kept by the device.
    """
    tensors = [tensor for tensor in inputs if isinstance(tensor, Tensor)]
    device = device or (tensors[0].device if tensors else default_device(units))
    common = {
        "op": operator_desc(name, domain, opset, outputs, attributes),
        "input_count": len(inputs),
        "units": unit_bits(units),
        "precision": precision,
    }
    results: Sequence[Any]
    if tensors:
        given = [data if data is None or isinstance(data, Tensor) else Tensor(data, device) for data in inputs]
        made = ffi.new("tn_tensor *[]", max(outputs, 1))
        check(lib.tn_operator_run_tensors(device, struct("tn_operator_run_desc", tensors=given, **common), made))
        results = [Tensor._on(device)._adopt(pointer) for pointer in made]
    else:
        arrays = [None if data is None else as_array(data) for data in inputs]
        desc = struct("tn_operator_run_desc", inputs=[host_tensor(array) for array in arrays], **common)
        results = Result()._create(lib.tn_operator_run, device, desc).arrays()
    return results[0] if len(results) == 1 else tuple(results)
