"""Quantising an ONNX model to int8, or its weights to 4 or 8 bits."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from ._arrays import host_tensor
from ._library import Handle, check, ffi, fields_of, found, lib, new, pending, struct
from .device import Device, Units, unit_bits
from .model import Model, Path
from .pipeline import Inputs, input_arrays


@dataclasses.dataclass(frozen=True)
class QuantizedLayer:
    """An error is the root mean square of the difference from fp32, over that of the fp32 values."""

    name: str
    kind: str
    weight_error: float
    input_error: float
    output_error: float


class Quantized(Handle):
    """What `quantize` gives: an ONNX model, and its errors."""

    _kind = "quantized"

    @property
    def data(self) -> bytes:
        """The ONNX file, for `load`."""
        info = found(lib.tn_quantized_get_info(self))
        return bytes(ffi.buffer(info.data, info.bytes))

    @property
    def output_error(self) -> float:
        return float(found(lib.tn_quantized_get_info(self)).output_error)

    @property
    def layers(self) -> list[QuantizedLayer]:
        names = [field.name for field in dataclasses.fields(QuantizedLayer)]
        count = found(lib.tn_quantized_get_info(self)).layer_count
        return [QuantizedLayer(**fields_of(found(lib.tn_quantized_layer_at(self, i)), names)) for i in range(count)]

    def save(self, path: Path) -> None:
        check(lib.tn_quantized_save(self, path))


def quantize(
    model: Model,
    samples: Sequence[Inputs] = (),
    device: Device | None = None,
    *,
    units: Units = None,
    calibration: Literal["mse", "min_max"] = "mse",
    symmetric: bool = False,
    fp32_layers: Sequence[str] = (),
    compared_count: int = 0,
    weight_bits: Literal[4, 8] | None = None,
) -> Quantized:
    """Each sample is what `Pipeline.run` takes. They are fetched by index, one at a time, and may be fetched twice.

    `weight_bits` rounds the weights alone, and needs no samples.
    """
    ports = model.inputs
    held = None  # the last sample, until the library asks for another

    def fetch(_: Any, index: int, inputs: Any) -> int:
        nonlocal held
        try:
            held = new("tn_host_tensor", [host_tensor(array) for array in input_arrays(ports, samples[index])])
            ffi.memmove(inputs, held, len(ports) * ffi.sizeof("tn_host_tensor"))
        except BaseException as error:
            pending.error = error
            return 1
        return 0

    desc = struct(
        "tn_quantize_desc",
        sample=fetch,
        sample_count=len(samples),
        units=unit_bits(units),
        calibration=calibration,
        symmetric=symmetric,
        fp32_layers=list(fp32_layers),
        compared_count=compared_count,
        weight_bits=weight_bits or 0,
    )
    return Quantized()._create(lib.tn_quantize, model._device(device, units), model, desc)
