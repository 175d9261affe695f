"""The shared library: its functions, descriptions, failures and handles."""

import functools
import importlib.machinery
import importlib.util
import itertools
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from . import errors

FOREVER = 2**64 - 1

_HERE = Path(__file__).resolve().parent
_NAME = {"win32": "tenon.dll", "darwin": "libtenon.dylib"}.get(sys.platform, "libtenon.so")
# A wheel holds the library and its declarations. In a checkout, they are where the build leaves them.
IS_INSTALLED = (_HERE / "lib").is_dir()
PREFIX = _HERE if IS_INSTALLED else _HERE.parents[1]
_FOLDER = PREFIX / ("lib" if IS_INSTALLED else "build")
# Windows keeps a DLL beside the programs.
_LIBRARY_FOLDER = PREFIX / "bin" if IS_INSTALLED and sys.platform == "win32" else _FOLDER
LIBRARY = Path(os.environ.get("TENON_LIBRARY") or _LIBRARY_FOLDER / _NAME)


def open_library(library: Path, declarations: str) -> tuple[Any, Any]:
    """The FFI of a module that the build wrote, and the library. That is never unloaded, as its threads may run on."""
    spec = importlib.machinery.PathFinder.find_spec(declarations, [str(library.parent), str(_FOLDER)])
    try:
        if spec is None or spec.loader is None:
            raise FileNotFoundError(f"{_FOLDER / declarations}.py is missing")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.ffi, module.ffi.dlopen(str(library), getattr(os, "RTLD_NODELETE", 0))
    except OSError as error:
        raise ImportError(f"can't load Tenon's library: {error}. In a checkout, run make first.") from error


ffi, raw = open_library(LIBRARY, "tenon_declarations")
MAX_RANK: int = raw.MAX_RANK
_BOOL, _SHAPE = ffi.typeof("bool"), ffi.typeof("tn_shape")
_MEMORY, _LISTS = (np.ndarray, bytes), (list, tuple)


class _Functions:
    """`lib.tn_name` is `raw.tn_name`, on arguments that `convert` takes. Both release the GIL."""

    def __getattr__(self, name: str) -> Any:
        function = getattr(raw, name)
        kinds = ffi.typeof(function).args

        def call(*arguments: Any) -> Any:
            kept: list[object] = []
            try:
                return function(*map(convert, kinds, arguments, itertools.repeat(kept)))
            except OverflowError as error:
                raise _out_of_range(error) from None

        setattr(self, name, call)
        return call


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
    return pointer


def text(pointer: Any) -> str:
    return ffi.string(pointer).decode(errors="replace") if pointer else ""


def items(pointer: Any, count: int) -> list[Any]:
    return list(pointer[0:count]) if count else []


def chars(string: "str | os.PathLike[str]") -> bytes:
    encoded = string.encode() if isinstance(string, str) and string.isprintable() else os.fsencode(string)
    if b"\0" in encoded:
        raise errors.ArgumentError(f"{string!r} holds a null character")
    return encoded


@functools.cache
def choices(enum: str) -> dict[str, int]:
    """The values of an enum, by their names in lower case without the words that all start with."""
    values = sorted(ffi.typeof(enum).relements.items(), key=lambda item: item[1])
    prefix = "TN_" + values[0][0].split("_")[1] + "_"
    return {name.removeprefix(prefix).lower(): number for name, number in values}


def choice(enum: str, name: str) -> int:
    """The value of an enum that has this name: choice("tn_edge", "clamp")."""
    if name not in choices(enum):
        raise errors.ArgumentError(f"{name!r} is not one of {', '.join(choices(enum))}")
    return choices(enum)[name]


def choice_name(enum: str, value: int) -> str:
    return next((name for name, known in choices(enum).items() if known == value), "none")


def nanoseconds(seconds: float | None, never: int = FOREVER) -> int:
    return never if seconds is None else int(min(max(seconds * 1e9, 1), FOREVER - 1))


def _out_of_range(error: OverflowError) -> errors.ArgumentError:
    return errors.ArgumentError(f"a number is out of range: {error}")


def convert(kind: Any, value: Any, kept: list[object]) -> Any:
    """A Python value as cffi takes it for a C type. `kept` gains all that the result points to.

    A name stands for an enum's value, a dict for a struct, sizes for a shape, and None for NULL.
    """
    if isinstance(value, Wrapper):
        kept.append(value)
        return value._handle
    if (form := kind.kind) == "primitive":
        return bool(value) if kind is _BOOL else value
    if form == "enum":
        return choice(kind.cname, value) if isinstance(value, str) else value
    if form == "struct" and isinstance(value, ffi.CData):
        kept.append(value)
        return value[0]
    if form == "struct":
        return shape_of(value) if kind is _SHAPE and not isinstance(value, dict) else _fields(kind, value, kept)
    if form == "array":
        if len(value) > kind.length:
            raise errors.ArgumentError(f"{value} has more than {kind.length} entries")
        return [convert(kind.item, item, kept) for item in value]
    kept.append(pointer := _pointer(kind, value, kept))
    return pointer


def _pointer(kind: Any, value: Any, kept: list[object]) -> Any:
    if value is None:
        return ffi.NULL
    if isinstance(value, _MEMORY):
        return ffi.from_buffer(kind, value)
    if isinstance(value, ffi.CData):
        return value
    if callable(value):
        return ffi.callback(kind, value)
    if isinstance(value, dict) or kind.item is _SHAPE:
        return ffi.new(kind, convert(kind.item, value, kept))
    if isinstance(value, _LISTS):
        return ffi.new(_array_of(kind), [convert(kind.item, item, kept) for item in value])
    return ffi.from_buffer(kind, chars(value))


@functools.cache
def _array_of(pointer: Any) -> Any:
    return ffi.typeof(ffi.getctype(pointer.item, "[]"))


@functools.cache
def _field_kinds(kind: Any) -> dict[str, Any]:
    return {name: field.type for name, field in kind.fields}


def count_field(name: str) -> str:
    """The field that has the length of a list: `input_count` for `inputs`."""
    return f"{name[:-1]}_count"


def _fields(kind: Any, given: Mapping[str, Any], kept: list[object]) -> dict[str, Any]:
    kinds = _field_kinds(kind)
    fields = {"struct_size": ffi.sizeof(kind)} if "struct_size" in kinds else {}
    for name, value in given.items():
        if value is not None:
            fields[name] = convert(kinds[name], value, kept)
            if isinstance(value, _LISTS) and count_field(name) in kinds:
                fields.setdefault(count_field(name), len(value))
    return fields


def keeping(pointer: Any, kept: object) -> Any:
    """The same pointer, which keeps something alive."""
    return ffi.gc(pointer, lambda _: kept)


def new(kind: str, value: Any) -> Any:
    """A pointer to a struct or to a list's items, made by `convert`. All that it leads to lives as long as it does."""
    kept: list[object] = []
    try:
        return keeping(ffi.cast(f"{kind} *", convert(ffi.typeof(f"{kind} *"), value, kept)), kept)
    except OverflowError as error:
        raise _out_of_range(error) from None


def struct(kind: str, /, **fields: Any) -> Any:
    """A struct of the headers. A description gets its size and a list its count. None leaves a field as zeros."""
    return new(kind, fields)


def shape_of(sizes: Any) -> dict[str, Any]:
    """None, or a name, is an open size. None for them all is an open rank."""
    if sizes is None:
        return {"rank": -1}
    if len(sizes) > MAX_RANK:
        raise errors.ArgumentError(f"the rank is {len(sizes)}. It must be from 0 to {MAX_RANK}.")
    return {"rank": len(sizes), "dims": [-1 if size is None or isinstance(size, str) else size for size in sizes]}


def sizes_of(shape: Any) -> tuple[int, ...]:
    return tuple(ffi.unpack(shape.dims, max(shape.rank, 0)))


def fields_of(info: Any, names: Any) -> dict[str, Any]:
    """Some numbers and strings of a struct."""
    values = {name: getattr(info, name) for name in names}
    return {name: text(value) if isinstance(value, ffi.CData) else value for name, value in values.items()}


class Wrapper:
    """What stands for a pointer or a number of the library's."""

    _handle: Any = ffi.NULL


class Handle(Wrapper):
    """One reference to an object of the library. It is released by `close`, by `with`, or when it is collected."""

    _kind: ClassVar[str]

    def _create(self, maker: Any, *arguments: Any) -> Self:
        made = ffi.new(f"tn_{self._kind} **")
        check(maker(*arguments, made))
        return self._adopt(made[0])

    def _adopt(self, pointer: Any) -> Self:
        self._release = getattr(raw, f"tn_{self._kind}_release")
        self._handle = pointer
        return self

    def close(self) -> None:
        if pointer := vars(self).pop("_handle", None):
            self._release(pointer)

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
_should_stop = ffi.callback("tn_interrupt_fn", functools.partial(next, _watcher))
if threading.current_thread() is threading.main_thread():
    lib.tn_set_interrupt(_should_stop, None)
