"""NumPy arrays and DLPack tensors, as the library sees them."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._library import Handle, choice, ffi, keeping, sizes_of
from .errors import ArgumentError

Array = NDArray[Any]

_NAMES = {"bool": "?", "bf16": ml_dtypes.bfloat16}
_NAMES |= {f"{kind}{8 * size}": f"{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8) if kind != "f" or size > 1}
DTYPES: dict[int, np.dtype[Any]] = {choice("tn_type", name): np.dtype(dtype) for name, dtype in _NAMES.items()}
_TYPES = {dtype: code for code, dtype in DTYPES.items()}


def type_of(dtype: DTypeLike) -> int:
    if np.dtype(dtype) not in _TYPES:
        raise ArgumentError(f"Tenon has no type for {np.dtype(dtype)}")
    return _TYPES[np.dtype(dtype)]


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype == ml_dtypes.bfloat16


# A capsule is read through ctypes, which can call Python's own C API with the GIL held, as cffi can't.
class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


_DL_UINT, _DL_BFLOAT = 1, 4
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _BfloatAsBits:
    """NumPy reads no bf16 through DLPack, so it is shown the same memory as uint16."""

    def __init__(self, tensor: Any) -> None:
        self._capsule = tensor.__dlpack__()
        self.__dlpack_device__ = tensor.__dlpack_device__
        described = _capsule_pointer(self._capsule, b"dltensor").contents
        self.is_bfloat = described.code == _DL_BFLOAT
        if self.is_bfloat:
            described.code = _DL_UINT

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule


def _from_dlpack(tensor: Any) -> Array:
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError) as error:
        if tensor.__dlpack_device__()[0] != 1:
            raise ArgumentError("a DLPack tensor must be in host memory") from error
        bits = _BfloatAsBits(tensor)
        if not bits.is_bfloat:
            raise
        return np.asarray(np.from_dlpack(bits).view(ml_dtypes.bfloat16))


def to_dlpack(array: Array, max_version: tuple[int, int] | None) -> Any:
    if array.dtype != ml_dtypes.bfloat16:
        has_versions = max_version and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
        return array.__dlpack__(max_version=max_version) if has_versions else array.__dlpack__()
    capsule = array.view(np.uint16).__dlpack__()
    _capsule_pointer(capsule, b"dltensor").contents.code = _DL_BFLOAT
    return capsule


def as_array(data: Any, dtype: DTypeLike | None = None) -> Array:
    """Dense and aligned, with no copy if it is so already. `dtype` is for numbers and lists, which have none."""
    if isinstance(data, np.ndarray | np.generic | Handle):
        array = np.asarray(data)
    elif hasattr(data, "__dlpack__"):
        array = _from_dlpack(data)
    else:
        array = np.asarray(data)
        if dtype is not None and array.size and array.dtype.kind == "f" and not is_float(np.dtype(dtype)):
            raise ArgumentError(f"floats can't stand for {np.dtype(dtype)}")
        array = np.asarray(data, dtype or (np.float32 if array.dtype.kind == "f" else None))
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def _converted(array: Array, dtype: np.dtype[Any], name: str) -> Array:
    """NumPy makes fp64 unless it is told otherwise, and has no bf16, so those two may round. No other may."""
    if not (array.dtype.kind in "biu" or is_float(array.dtype)):
        raise ArgumentError(f'input "{name}" takes {dtype}, and Tenon has no type for {array.dtype}')
    has_long_integers = any(each.kind in "iu" and each.itemsize == 8 for each in (array.dtype, dtype))
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if array.dtype.itemsize < 8 and np.can_cast(array.dtype, dtype):
            return converted
        if is_float(dtype) and (array.dtype == np.float64 or (array.dtype == np.float32 and dtype.name == "bfloat16")):
            lost = np.isfinite(array) & ~np.isfinite(converted)
        else:
            before, after = (each.astype(np.longdouble if has_long_integers else float) for each in (array, converted))
            lost = (before != after) & ~(np.isnan(before) & np.isnan(after))
    if lost.any():
        at = int(lost.argmax())
        element = f"element {at} of this {array.dtype} array, {array.flat[at]}"
        raise ArgumentError(f'input "{name}" takes {dtype}, which can\'t hold {element}')
    return converted


def is_one_item(shape: tuple[int, ...], declared: Sequence[int | str | None]) -> bool:
    return len(shape) + 1 == len(declared) and all(
        size == wanted for size, wanted in zip((1, *shape), declared, strict=True) if isinstance(wanted, int)
    )


def as_input(data: Any, name: str, dtype: np.dtype[Any] | None, shape: Sequence[int | str | None] | None) -> Array:
    """What the command takes too: another type that converts without loss, and one item without its batch axis."""
    array = as_array(data, dtype)
    if dtype is not None and array.dtype != dtype:
        array = _converted(array, dtype, name)
    return array[None] if shape and is_one_item(array.shape, shape) else array


def as_room(data: Any) -> Array:
    """The caller's own memory, for the library to write."""
    if isinstance(data, Handle):
        raise ArgumentError("this result goes to host memory, so it takes an array and not a tenon.Tensor")
    array = data if isinstance(data, np.ndarray) else _from_dlpack(data)
    if not (array.flags.c_contiguous and array.flags.writeable):
        raise ArgumentError("an array that takes a result must be C-contiguous and writeable")
    return array


def host_tensor(array: Array | None) -> dict[str, Any]:
    """The fields of a tn_host_tensor."""
    return {} if array is None else {"type": type_of(array.dtype), "shape": array.shape, "data": array}


def view(pointer: Any, dtype: np.dtype[Any], shape: tuple[int, ...], owner: object) -> Array:
    """An array over the library's memory, which keeps `owner` alive."""
    if not math.prod(shape) or not pointer:
        return np.empty(shape, dtype)
    return np.frombuffer(ffi.buffer(keeping(pointer, owner), math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def view_of(tensor: Any, owner: object) -> Array:
    return view(tensor.data, DTYPES[tensor.type], sizes_of(tensor.shape), owner)
