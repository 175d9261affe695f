"""The shared library: its functions, descriptions, failures and handles."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

from . import errors
from ._headers import Headers

FOREVER = 2**64 - 1

_HERE = Path(__file__).resolve().parent
_NAME = {"win32": "tenon.dll", "darwin": "libtenon.dylib"}.get(sys.platform, "libtenon.so")
# A wheel holds the library and its headers. In a checkout, they are where the build leaves them.
IS_INSTALLED = (_HERE / "include").is_dir()
PREFIX = _HERE if IS_INSTALLED else _HERE.parents[1]
LIBRARY = Path(os.environ.get("TENON_LIBRARY") or PREFIX / ("lib" if IS_INSTALLED else "build") / _NAME)

headers = Headers(PREFIX / "include" / "tenon")
MAX_RANK = headers.constants["TN_MAX_RANK"]


class _Functions:
    """`lib.tn_name` is that function, which releases the GIL."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(str(LIBRARY))
        except OSError as error:
            raise ImportError(f"can't load Tenon's library: {error}. In a checkout, run make first.") from error

    def __getattr__(self, name: str) -> Any:
        result, parameters = headers.signature(name)
        function = getattr(self._library, name)
        function.restype, function.argtypes = result, parameters
        setattr(self, name, function)
        return function


lib = _Functions()


class _Pending(threading.local):
    """What Python code raised while the library was calling it. The call that then fails raises it again."""

    error: BaseException | None = None


pending = _Pending()


def raise_status(status: int) -> NoReturn:
    error, pending.error = pending.error, None
    raise error or errors.BY_STATUS.get(status, errors.Error)(text(lib.tn_last_error()))


def check(status: int) -> None:
    if status:
        raise_status(status)


def found(pointer: Any) -> Any:
    """The struct that a function has returned."""
    if not pointer:
        raise_status(1)
    return pointer.contents


def text(chars: bytes | None) -> str:
    return (chars or b"").decode(errors="replace")


def chars(string: "str | os.PathLike[str]") -> bytes:
    encoded = string.encode() if isinstance(string, str) and string.isprintable() else os.fsencode(string)
    if b"\0" in encoded:
        raise errors.ArgumentError(f"{string!r} holds a null character")
    return encoded


@functools.cache
def choices(enum: str) -> dict[str, int]:
    return headers.enum(enum)


def choice(enum: str, name: str) -> int:
    """The value of an enum that has this name: choice("tn_edge", "clamp")."""
    if name not in choices(enum):
        raise errors.ArgumentError(f"{name!r} is not one of {', '.join(choices(enum))}")
    return choices(enum)[name]


def choice_name(enum: str, value: int) -> str:
    return next((name for name, known in choices(enum).items() if known == value), "none")


def nanoseconds(seconds: float | None, never: int = FOREVER) -> int:
    return never if seconds is None else int(min(max(seconds * 1e9, 1), FOREVER - 1))


def convert(kind: Any, value: Any) -> Any:
    """A Python value as a field of this type. ctypes keeps alive what a struct's pointers are given."""
    if isinstance(value, Handle):
        return value._as_parameter_
    if isinstance(value, str | os.PathLike):
        return chars(value)
    if kind is headers.type("tn_shape") and not isinstance(value, kind):
        return kind(-1) if value is None else shape_of(value)
    if isinstance(value, list | tuple) and issubclass(kind, ctypes.Array | ctypes._Pointer):
        if issubclass(kind, ctypes.Array) and len(value) > kind._length_:
            raise errors.ArgumentError(f"{value} has more than {kind._length_} entries")
        made = kind if issubclass(kind, ctypes.Array) else kind._type_ * len(value)
        return made(*(convert(kind._type_, item) for item in value))
    if isinstance(value, ctypes.Structure) and issubclass(kind, ctypes._Pointer):
        return ctypes.pointer(value)
    if callable(value) and not isinstance(value, kind):
        return kind(value)
    if isinstance(value, int) and kind is not ctypes.c_double and kind(value).value != (value or kind().value):
        raise errors.ArgumentError(f"{value} is out of range")
    return getattr(value, "_as_parameter_", value)


def struct(kind_name: str, /, **fields: Any) -> Any:
    """A struct of the headers. A description gets its size, and None leaves a field as zeros."""
    kind = headers.type(kind_name)
    made, types = kind(), dict(kind._fields_)
    if "struct_size" in types:
        made.struct_size = ctypes.sizeof(kind)
    for name, value in fields.items():
        if value is not None:
            setattr(made, name, convert(types[name], value))
    return made


def shape_of(sizes: Any) -> Any:
    """None, or a name, is an open size."""
    if len(sizes) > MAX_RANK:
        raise errors.ArgumentError(f"the rank is {len(sizes)}. It must be from 0 to {MAX_RANK}.")
    dims = tuple(-1 if size is None or isinstance(size, str) else convert(ctypes.c_int64, size) for size in sizes)
    return headers.type("tn_shape")(len(dims), dims)


def sizes_of(shape: Any) -> tuple[int, ...]:
    return tuple(shape.dims[: max(shape.rank, 0)])


def fields_of(info: Any, names: Any) -> dict[str, Any]:
    """Some fields of a struct, with its strings decoded."""
    values = {name: getattr(info, name) for name in names}
    return {name: text(value) if isinstance(value, bytes) else value for name, value in values.items()}


class Handle:
    """One reference to an object of the library. It is released by `close`, by `with`, or when it is collected."""

    _kind: ClassVar[str]
    _as_parameter_: int | None = None

    def _create(self, maker: Any, *arguments: Any) -> Self:
        made = ctypes.c_void_p()
        check(maker(*arguments, ctypes.byref(made)))
        return self._adopt(made.value)

    def _adopt(self, address: int | None) -> Self:
        self._release = getattr(lib, f"tn_{self._kind}_release")
        self._as_parameter_ = address
        return self

    def close(self) -> None:
        address, self._as_parameter_ = self._as_parameter_, None
        if address:
            self._release(address)

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} can't be pickled or copied: make it in the process that uses it")


def _watch_signals() -> Iterator[bool]:
    """Python runs its signal handlers as this resumes. That is inside the `try`, as no function's start could be."""
    while True:
        try:
            while True:
                yield pending.error is not None
        except GeneratorExit:
            return
        except BaseException as error:
            pending.error = error


_watcher = _watch_signals()
next(_watcher)
_should_stop = headers.type("tn_interrupt_fn")(functools.partial(next, _watcher))
if threading.current_thread() is threading.main_thread():
    lib.tn_set_interrupt(_should_stop, None)
