"""Tenon as an execution provider of the stock onnxruntime package.

session = onnxruntime.InferenceSession("model.onnx", tenon.onnxruntime.session_options())
"""

import ctypes
import threading
from typing import Any

import onnxruntime

from ._library import LIBRARY, choices
from .errors import ArgumentError, UnsupportedError

PROVIDER = "TenonExecutionProvider"
VENDOR = 0x544E
"""The `vendor_id` of an OrtValue in a device's memory, whose `device_type` is "gpu"."""

_registration = threading.Lock()


def library_path() -> str:
    """Of the plug-in, for onnxruntime.register_execution_provider_library."""
    path = LIBRARY.with_stem(LIBRARY.stem + "_onnxruntime")
    if not path.exists():
        raise UnsupportedError(f"{path} is missing: Tenon was built without ONNX Runtime's headers")
    return str(path)


def _offered(home: int | None) -> list[Any]:
    """Of the provider that keeps values on a device, or with None, in host memory. It is registered at first need."""
    provider = PROVIDER if home is None else f"TenonDevice{home}ExecutionProvider"
    with _registration:
        if not any(device.ep_name == provider for device in onnxruntime.get_ep_devices()):
            name = "tenon" if home is None else f"tenon.device{home}"
            onnxruntime.register_execution_provider_library(name, library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider]


def session_options(options: Any = None, *, memory: str = "host", **settings: str | int | bool) -> Any:
    """Adds Tenon to a session's options.

    The settings are units, precision, device, placement, tune, exclude and frozen.
    With `memory="device"`, the session's values are on the device, so an IOBinding can keep them there.
    """
    texts = {name: str(int(value) if isinstance(value, bool) else value) for name, value in settings.items()}
    if memory not in ("host", "device"):
        raise ArgumentError(f"memory is {memory!r}. It takes 'host' or 'device'.")
    if memory == "device" and not texts.get("device", "0").isdecimal():
        raise ArgumentError(f"device is {settings['device']!r}. It takes a number that `tenon devices` lists.")
    options = options or onnxruntime.SessionOptions()
    options.add_provider_for_devices(_offered(int(texts.get("device", 0)) if memory == "device" else None), texts)
    return options


def to_device(array: Any, device: int = 0) -> Any:
    """An OrtValue in the device's memory, with a copy of the array."""
    _offered(device)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype, "gpu", device, VENDOR)
    onnxruntime.copy_tensors([onnxruntime.OrtValue.ortvalue_from_numpy(array.copy())], [value])
    return value


def bind_output(binding: Any, name: str, device: int = 0) -> None:
    """Leaves an output on the device, in whatever shape it has. IOBinding.bind_output can't name a vendor."""
    binding._iobinding.bind_output(name, onnxruntime.OrtDevice.make("gpu", device, VENDOR)._get_c_device())


def counters(device: int = 0) -> dict[str, int]:
    """As Device.counters, of the device that the sessions with `memory="device"` share."""
    _offered(device)
    read = ctypes.CDLL(library_path()).tenon_onnxruntime_counter
    read.restype = ctypes.c_uint64
    return {name: read(device, counter) for name, counter in choices("tn_counter").items()}
