"""What `import tensorflow` calls, through the library in tensorflow-plugins/."""

import atexit
import logging
import os
import site
import sys
from pathlib import Path
from typing import Any

from .._library import ffi, text
from ..errors import ArgumentError, UnsupportedError
from . import reports
from .options import Options
from .part import Part, plugin

# Earlier ones export their LLVM with no symbol version. Mesa's drivers then call it in place of their own, and crash.
VERSIONS = ("2.22",)
LOADER = "libtenon_tensorflow_loader.so"
TF_INTERNAL = 13

log = logging.getLogger("tenon.tensorflow")
_connected: list["Hooks"] = []


class Hooks:
    """As tenon_hooks. What imports TensorFlow's modules waits for the first graph."""

    def __init__(self, options: Options, library: Path) -> None:
        self.options, self.library = options, library
        self.parts: dict[int, Part] = {}  # by the addresses of their kernels
        kinds = dict(ffi.typeof("tenon_hooks").fields)
        self.callbacks = {name: ffi.callback(field.type, getattr(self, name)) for name, field in kinds.items()}

    def optimize(self, graph: Any, size: int, item: Any) -> Any:
        if reports.note:
            return ffi.NULL
        try:
            from .grappler import optimize

            return ffi.cast("void *", optimize(ffi.buffer(graph, size)[:], _address(item), self.library, self.options))
        except Exception:
            log.warning("Tenon has failed on a graph, and leaves it to TensorFlow", exc_info=True)
            return ffi.NULL

    def _part(self, kernel: Any) -> Part:
        if (address := _address(kernel)) not in self.parts:
            from .original import Original

            original = Original(ffi.unpack(kernel.original, kernel.original_bytes))
            part = Part(ffi.unpack(kernel.description, kernel.description_bytes), self.options, original)
            self.parts.setdefault(address, part)
        return self.parts[address]

    def compute(self, kernel: Any, call: Any) -> None:
        try:
            self._part(kernel).run(call)
        except BaseException as error:
            call.error = getattr(error, "error_code", TF_INTERNAL)
            message = getattr(error, "message", None) or f"Tenon: {error!r}"
            call.message = message.encode(errors="replace")[: len(call.message) - 1].decode(errors="ignore").encode()

    def destroy(self, kernel: Any) -> None:
        self.parts.pop(_address(kernel), None)


def _address(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def _other_plugins() -> list[Path]:
    folders = [Path(folder, "tensorflow-plugins") for folder in {*sys.path, *site.getsitepackages()}]
    if named := os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH"):
        folders.append(Path(named))
    files = [file for folder in folders for file in ([folder] if folder.is_file() else folder.glob("*.so*"))]
    return sorted(file for file in files if file.name != LOADER)


def _keep_devices_unlisted() -> None:
    """After any plug-in TensorFlow lists its devices, and CUDA would then miss a CUDA_VISIBLE_DEVICES that the script
    sets. This plug-in adds no device, so the list may wait for its first use, as it does without one.
    """
    from tensorflow.python.eager import context

    eager = context.context()
    if eager._physical_devices is None:
        eager.reinitialize_physical_devices = lambda: vars(eager).pop("reinitialize_physical_devices")


def _connect(params: int) -> None:
    from tensorflow.python.framework import versions

    if others := _other_plugins():  # of two optimisers for the processor, the second would end the process
        raise UnsupportedError(f"TensorFlow has another plug-in, {others[0]}")
    try:
        options = Options.parse(os.environ.get("TENON_TENSORFLOW", ""))
    except ArgumentError as error:
        log.warning("Tenon leaves TensorFlow alone. In TENON_TENSORFLOW, %s", error)
        raise
    if options.is_off:
        raise UnsupportedError("TENON_TENSORFLOW is off")
    if ".".join(versions.VERSION.split(".")[:2]) not in VERSIONS:
        raise UnsupportedError(f"this is TensorFlow {versions.VERSION}, and the plug-in is for {', '.join(VERSIONS)}")
    hooks = Hooks(options, Path(versions.__file__).parents[2] / "libtensorflow_cc.so.2")
    table = ffi.new("tenon_hooks *", hooks.callbacks)
    if failure := plugin().tenon_register(os.fsencode(hooks.library), ffi.cast("void *", params), table):
        raise UnsupportedError(f"{text(failure)} is missing or has failed")
    _connected.append(hooks)
    atexit.register(plugin().tenon_close)


def connect(params: int) -> None:
    """Takes the address of a TP_OptimizerRegistrationParams. Left as it is, that registers nothing of use."""
    if not _connected:  # TensorFlow may find the loader in several folders
        try:
            _connect(params)
            reports.note = ""
        except Exception as error:
            reports.note = str(error)
    if not _other_plugins():
        _keep_devices_unlisted()
