"""Devices, and the tensors, heaps and events that belong to them."""

import dataclasses
import functools
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self
from uuid import UUID

import numpy as np
from numpy.typing import DTypeLike

from ._arrays import DTYPES, Array, as_array, to_dlpack, type_of, view
from ._faults import Memory, Span, Unchecked
from ._library import (
    Handle,
    check,
    choice,
    choice_name,
    choices,
    ffi,
    fields_of,
    found,
    lib,
    nanoseconds,
    raw,
    sizes_of,
    struct,
    text,
)
from .errors import ArgumentError, TimedOutError

Units = str | Iterable[str] | None
"""Those that are allowed: "gpu,matrix", or a list. None and "all" mean all that the device has."""

_WAIT_SLICE = 0.05
_DLPACK_HOST = (1, 0)
TIMEOUT = choice("tn_status", "tn_error_timeout")


def _bits(enum: str, names: str | Iterable[str]) -> int:
    return sum({choice(enum, name.strip()) for name in (names.split(",") if isinstance(names, str) else names)})


def unit_bits(units: Units) -> int:
    return 0 if units is None or units == "all" else _bits("tn_unit", units)


def unit_names(bits: int) -> tuple[str, ...]:
    return tuple(name for name, bit in choices("tn_unit").items() if bits & bit)


def wait_in_slices(wait: Callable[[int], int], timeout: float | None) -> None:
    """Comes back to Python often, so that Ctrl-C works."""
    end = time.monotonic() + (float("inf") if timeout is None else timeout)
    while (status := wait(nanoseconds(min(end - time.monotonic(), _WAIT_SLICE)))) == TIMEOUT:
        if time.monotonic() >= end:
            raise TimedOutError(f"the work had not finished after {timeout} s")
    check(status)


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    """As tn_device_info."""

    index: int
    name: str
    driver: str
    memory_bytes: int
    shares_memory: bool
    kind: str
    units: tuple[str, ...]
    gpu_dtypes: tuple[np.dtype[Any], ...] = ()
    matrix_shape: tuple[int, ...] = (0, 0, 0)
    subgroup_size: int = 0
    uuid: str = ""
    """As other tools print it, in lower case and with hyphens."""

    @classmethod
    def _of(cls, info: Any) -> Self:
        return cls(
            **fields_of(info, ["index", "name", "driver", "memory_bytes", "shares_memory", "subgroup_size"]),
            kind=choice_name("tn_device_kind", info.kind),
            units=unit_names(info.units),
            gpu_dtypes=tuple(dtype for code, dtype in DTYPES.items() if info.gpu_types >> code & 1),
            matrix_shape=tuple(info.matrix_shape),
            uuid=str(UUID(bytes=bytes(info.uuid))),
        )


class _DeviceList(Handle):
    _kind = "device_list"


def devices() -> list[DeviceInfo]:
    """The Vulkan devices, best first, and then the cpu device."""
    with _DeviceList()._create(lib.tn_device_list_create) as known:
        return [DeviceInfo._of(found(lib.tn_device_list_at(known, i))) for i in range(lib.tn_device_list_count(known))]


class Device(Handle):
    """The host's cores, with or without a Vulkan device. Closing it frees the memory of all that was made on it."""

    _kind = "device"

    def __init__(
        self,
        index: int = 0,
        *,
        units: Units = None,
        threads: int = 0,
        cache_dir: str | os.PathLike[str] | None = None,
        validate: bool = False,
        hide: str | Iterable[str] = (),
        on_message: Callable[[str], object] | None = None,
    ) -> None:
        """`on_message` takes the validation layer's messages, on any thread. Without it, one fails the next call."""
        self._desc = struct(
            "tn_device_desc",
            index=index,
            units=unit_bits(units),
            threads=threads,
            cache_dir=cache_dir,
            validate=validate,
            hide=_bits("tn_hide", hide),
            on_message=None if on_message is None else lambda _, message: on_message(text(message)),
        )
        self._unchecked = Unchecked()
        self._slicers: dict[object, Any] = {}
        self._create(lib.tn_device_create, self._desc)

    @property
    def info(self) -> DeviceInfo:
        return DeviceInfo._of(found(lib.tn_device_get_info(self)))

    @property
    def counters(self) -> dict[str, int]:
        """Such as "submits" and "plans_compiled", since the device was made."""
        return {name: lib.tn_device_counter(self, counter) for name, counter in choices("tn_counter").items()}

    def describe(self) -> str:
        """What the GPU can do, as JSON, so that `Model.save_package` can compile for it elsewhere."""
        description = ffi.new("char[]", raw.DESCRIPTION_BYTES)
        check(lib.tn_device_describe(self, description))
        return text(description)

    def wait(self, timeout: float | None = None) -> None:
        """Waits for every pass that has been submitted, and raises the fault of one that this thread submitted."""
        wait_in_slices(lambda ns: lib.tn_device_wait(self, ns), timeout)
        self._check_faults()

    def _check_faults(self, reached: object = None) -> None:
        self._unchecked.check(self, reached)


_defaults: dict[bool, Device] = {}
_defaults_lock = threading.Lock()


def _forget_defaults() -> None:
    global _defaults_lock
    _defaults.clear()
    _defaults_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_defaults)


def default_device(units: Units = None) -> Device:
    """The best device, made once. For the cpu unit alone it is one that never loads Vulkan."""
    is_cpu = unit_bits(units) == unit_bits("cpu")
    with _defaults_lock:
        if is_cpu not in _defaults or not _defaults[is_cpu]._handle:
            _defaults[is_cpu] = Device(units="cpu" if is_cpu else None)
        return _defaults[is_cpu]


class _DeviceReference(Handle):
    _kind = "device"


class Tensor(Handle):
    """Dense elements in a device's memory."""

    _kind = "tensor"
    device: Device
    _memory: Memory
    _offset = 0
    _is_copied_slice = False

    def __init__(self, data: Any, device: Device | None = None) -> None:
        array = as_array(data)
        self._allocate(array.shape, array.dtype, device, array)

    @classmethod
    def empty(cls, shape: Sequence[int], dtype: DTypeLike = np.float32, device: Device | None = None) -> Self:
        return cls.__new__(cls)._allocate(tuple(shape), dtype, device, None)

    @classmethod
    def _on(cls, device: Device) -> Self:
        made = cls.__new__(cls)
        made.device, made._memory = device, Memory()
        return made

    def _allocate(self, shape: tuple[int, ...], dtype: DTypeLike, device: Device | None, data: Array | None) -> Self:
        self.device, self._memory = device or default_device(), Memory()
        return self._create(
            lib.tn_tensor_create, self.device, struct("tn_tensor_desc", type=type_of(dtype), shape=shape, data=data)
        )

    @property
    def _span(self) -> Span:
        return Span(self._memory, self._offset, self._offset + math.prod(self.shape) * self.dtype.itemsize)

    def _check_writable(self) -> None:
        if self._is_copied_slice:
            raise ArgumentError(
                "this slice is a copy, so a write would not reach its tensor. Only adjacent elements that start at a "
                "multiple of 16 bytes are a view."
            )

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return sizes_of(found(lib.tn_tensor_get_info(self)).shape)

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[found(lib.tn_tensor_get_info(self)).type]

    def _check_like(self, array: Array) -> Array:
        if (array.dtype, array.shape) != (self.dtype, self.shape):
            raise ArgumentError(
                f"the tensor is {self.dtype} {self.shape}, but the array is {array.dtype} {array.shape}"
            )
        return array

    def write(self, data: Any) -> None:
        array = self._check_like(as_array(data, self.dtype))
        self._check_writable()
        check(lib.tn_tensor_write(self, None, array, array.nbytes))
        self.device._unchecked.forget(self._span)

    def numpy(self) -> Array:
        """A copy, once all that was submitted has run. It raises the fault of a pass that wrote it."""
        array = np.empty(self.shape, self.dtype)
        check(lib.tn_tensor_read(self, None, array, array.nbytes))
        self.device._check_faults(self._span)
        return array

    def map(self) -> Array:
        """The tensor's own memory, on a device that shares it. Don't use it once the device is closed."""
        if self._span.verdicts():
            self.device.wait()
            self.device._check_faults(self._span)
        address = ffi.new("void **")
        check(lib.tn_tensor_map(self, address))
        return view(address[0], self.dtype, self.shape, self.view(self.shape))

    def view(self, shape: Sequence[int], offset: int = 0) -> "Tensor":
        """A tensor over this one's memory, from `offset` bytes on."""
        made = Tensor._on(self.device)._create(lib.tn_tensor_view, self, offset, tuple(shape))
        made._memory, made._offset, made._is_copied_slice = self._memory, self._offset + offset, self._is_copied_slice
        return made

    def __getitem__(self, key: Any) -> "Tensor":
        """Takes integers, slices, None and an ellipsis. It is a view if it can be, or else a copy on the device."""
        from ._slices import sliced  # which builds graphs, and those rest on this module

        return sliced(self, key)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_HOST

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Its own memory where the host can reach that, or else a copy. It waits, and raises faults, as a read does."""
        if stream is not None or dl_device not in (None, _DLPACK_HOST):
            raise BufferError("a tenon.Tensor is exported only to host memory, with no stream")
        address = ffi.new("void **")
        if copy or lib.tn_tensor_map(self, address):
            if copy is False:
                raise BufferError("the device does not share its memory with the host, so this takes a copy")
            return to_dlpack(self.numpy(), max_version)
        wait_in_slices(lambda ns: lib.tn_device_wait(self.device, ns), None)
        self.device._check_faults(self._span)
        lib.tn_device_retain(self.device)  # so that closing it does not free what the consumer holds
        owners = _DeviceReference()._adopt(self.device._handle), self.view(self.shape)
        return to_dlpack(view(address[0], self.dtype, self.shape, owners), max_version)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("a tensor can't be read without a copy: see Tensor.map")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<tenon.Tensor {self.dtype} {self.shape}>" if self._handle else "<closed tenon.Tensor>"


class Heap(Handle):
    """Room for the intermediate values of passes that don't overlap in time."""

    _kind = "heap"

    def __init__(self, size: int, device: Device | None = None) -> None:
        self.device = device or default_device()
        self._create(lib.tn_heap_create, self.device, size)

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> Self:
        """A heap in a tensor's memory."""
        made = cls.__new__(cls)
        made.device = tensor.device
        return made._create(lib.tn_heap_from_tensor, tensor)

    @property
    def size(self) -> int:
        return int(lib.tn_heap_size(self))


class Event(Handle):
    """A counter that only rises, by which passes and jobs wait for each other and the host waits for them."""

    _kind = "event"

    def __init__(self, device: Device | None = None) -> None:
        self.device = device or default_device()
        self._create(lib.tn_event_create, self.device)

    def signal(self, value: int) -> None:
        check(lib.tn_event_signal(self, value))

    def wait(self, value: int, timeout: float | None = None) -> None:
        wait_in_slices(lambda ns: lib.tn_event_wait(self, value, ns), timeout)
        self.device._check_faults(self)


Point = tuple[Event, int]


def point_fields(wait: Point | None, signal: Point | None) -> dict[str, Any]:
    """The fields of a description that waits for one event and signals another."""
    return dict(
        zip(
            ("wait", "wait_value", "signal", "signal_value"),
            (*(wait or (None, 0)), *(signal or (None, 0))),
            strict=True,
        )
    )
