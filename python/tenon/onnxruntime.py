"""Tenon as an execution provider of the stock onnxruntime package.

session = onnxruntime.InferenceSession("model.onnx", tenon.onnxruntime.session_options())
"""

import functools
from typing import Any

import onnxruntime

from ._library import LIBRARY
from .errors import UnsupportedError

PROVIDER = "TenonExecutionProvider"


def library_path() -> str:
    """Of the plug-in, for onnxruntime.register_execution_provider_library."""
    path = LIBRARY.with_stem(LIBRARY.stem + "_onnxruntime")
    if not path.exists():
        raise UnsupportedError(f"{path} is missing: Tenon was built without ONNX Runtime's headers")
    return str(path)


def _devices() -> list[Any]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]


@functools.cache
def _register() -> None:
    if not _devices():
        onnxruntime.register_execution_provider_library("tenon", library_path())


def session_options(options: Any = None, **settings: str | int | bool) -> Any:
    """Adds Tenon to a session's options. The settings are units, precision, device, placement, tune and exclude."""
    _register()
    options = options or onnxruntime.SessionOptions()
    texts = {name: str(int(value) if isinstance(value, bool) else value) for name, value in settings.items()}
    options.add_provider_for_devices(_devices(), texts)
    return options
