"""Models: graphs that are tied to no device, and how they are compiled."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypedDict, Unpack

from ._arrays import host_tensor
from ._library import Handle, check, choice, count_field, ffi, found, lib, nanoseconds, struct, text
from .device import Device, Units, default_device, unit_bits
from .errors import Error
from .pipeline import Inputs, Pipeline, Port, Widening, input_arrays

if TYPE_CHECKING:
    from .kernel import KernelNode
    from .preprocessing import Preprocessing

Path = str | os.PathLike[str]
Precision = Literal["model", "fp32", "fp16", "int8"]
Limits = Mapping[str, int]
"""Limits to raise or lower, by the names that docs/limits.md lists: {"nodes": 5000}."""

_PACKAGE_MAGIC = b"\x89TENON\r\n"


class Message(Protocol):
    """An onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


def _path_or_bytes(source: Path | bytes | Message) -> Path | bytes:
    return source.SerializeToString() if hasattr(source, "SerializeToString") else source


def limits_desc(limits: Limits | None) -> Any:
    desc = struct("tn_limits")
    for name, value in (limits or {}).items():
        check(lib.tn_limits_set(desc, name, value))
    return desc


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """The library's loaders leave the path out of their messages."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{os.fspath(path)}: {error}") from None


class Plugin(Handle):
    """A shared library that provides the npu unit."""

    _kind = "plugin"

    def __init__(self, path: Path, options: str | None = None) -> None:
        self._create(lib.tn_plugin_load, struct("tn_plugin_desc", path=path, options=options))


class Profile(TypedDict, total=False):
    """Shapes and dimensions that belong together."""

    shapes: Mapping[str, Sequence[int]]
    dims: Mapping[str, int | Iterable[int]]


class CompileOptions(TypedDict, total=False):
    """The fields of tn_compile_desc. `just_in_time` is on unless it is turned off."""

    units: Units
    precision: Precision
    shapes: Mapping[str, Sequence[int]]
    dims: Mapping[str, int | Iterable[int]]
    ranges: Mapping[str, tuple[int, int] | tuple[int, int, int]]
    profiles: Sequence[Profile]
    just_in_time: bool
    cache_capacity: int
    fp32_layers: Sequence[str]
    no_fusion: bool
    bounded_outputs: bool
    layer_outputs: bool
    tune: bool
    loop_bound: int
    placement: Literal["auto", "measure", "estimate"]
    data_home: Literal["anywhere", "host", "device"]
    placement_budget: float
    pins: Mapping[str, str]
    plugin: Plugin
    samples: Sequence[Inputs]
    tolerance: float
    widenings: Sequence[Widening]


def _dim(name: str, sizes: int | Iterable[int]) -> dict[str, Any]:
    return {"name": name, "values": list(sizes) if isinstance(sizes, Iterable) else [sizes]}


def _range(name: str, bounds: Sequence[int]) -> dict[str, Any]:
    if not isinstance(bounds, tuple | list) or len(bounds) not in (2, 3):
        raise TypeError(f"the range of {name!r} is {bounds!r}. Give (low, high) or (low, high, step).")
    return {"name": name} | dict(zip(("low", "high", "step"), bounds, strict=False))


_LISTS: dict[str, Any] = {
    "shapes": lambda shapes: [{"name": name, "shape": tuple(shapes[name])} for name in shapes],
    "dims": lambda dims: [_dim(name, dims[name]) for name in dims],
    "ranges": lambda ranges: [_range(name, ranges[name]) for name in ranges],
    "pins": lambda pins: [{"layers": layers, "unit": pins[layers]} for layers in pins],
    "profiles": lambda profiles: [{name: _LISTS[name](each[name]) for name in each} for each in profiles],
    "fp32_layers": list,
    "samples": lambda samples: [{"inputs": [host_tensor(array) for array in arrays]} for arrays in samples],
    "widenings": lambda widenings: [widening._fields() for widening in widenings],
}


def listed_pairs(pairs: Mapping[str, str] | None) -> list[dict[str, str]]:
    return [{"input": name, "output": output} for name, output in (pairs or {}).items()]


def compile_desc(options: CompileOptions, model: "Model | None" = None) -> Any:
    """Samples need the model, whose inputs they are."""
    fields: dict[str, Any] = {"just_in_time": True}
    for name, value in dict[str, Any](options).items():
        if name not in CompileOptions.__annotations__:
            raise TypeError(f"{name!r} is not an option. They are {', '.join(CompileOptions.__annotations__)}.")
        if name == "samples":
            if model is None:
                raise TypeError("samples can't be given here")
            value = [input_arrays(model.inputs, inputs) for inputs in value]
        if name == "placement_budget":
            fields["placement_budget_ns"] = nanoseconds(value, 0)
        else:
            fields[name] = _LISTS[name](value) if name in _LISTS else value
    return struct("tn_compile_desc", **fields | {"units": unit_bits(options.get("units"))})


@dataclasses.dataclass(frozen=True)
class OperatorUse:
    name: str
    count: int
    supported: bool


class Model(Handle):
    """An ONNX model, from a path, its bytes or an onnx.ModelProto."""

    _kind = "graph"
    device: Device | None = None
    """Where it is compiled, unless a call says otherwise."""

    def __init__(self, source: Path | bytes | Message, *, limits: Limits | None = None) -> None:
        self._kept: list[object] = []  # what the library may call back
        if isinstance(source := _path_or_bytes(source), bytes):
            self._create(lib.tn_graph_load_memory_with_limits, source, len(source), limits_desc(limits))
        else:
            with naming(source):
                self._create(lib.tn_graph_load_with_limits, source, limits_desc(limits))

    @classmethod
    def _blank(cls, device: Device | None, kept: list[object]) -> Self:
        made = cls.__new__(cls)
        made.device, made._kept = device, kept
        return made

    def _ports(self, port_at: Any, count: int) -> list[Port]:
        return [Port._of(found(port_at(self, i))) for i in range(count)]

    @property
    def inputs(self) -> list[Port]:
        return self._ports(lib.tn_graph_input, found(lib.tn_graph_get_info(self)).input_count)

    @property
    def outputs(self) -> list[Port]:
        return self._ports(lib.tn_graph_output, found(lib.tn_graph_get_info(self)).output_count)

    @property
    def operators(self) -> list[OperatorUse]:
        uses = [found(lib.tn_graph_operator(self, i)) for i in range(found(lib.tn_graph_get_info(self)).operator_count)]
        return [OperatorUse(text(use.name), use.count, use.supported) for use in uses]

    def check(self) -> None:
        """Raises if no compile could succeed, and names all the unsupported operators."""
        check(lib.tn_graph_check(self))

    @property
    def default_inputs(self) -> list[str]:
        """The inputs that have an initializer. They are weights, unless a run names them."""
        names = (lib.tn_graph_default_input(self, i) for i in itertools.count())
        return [text(name) for name in itertools.takewhile(bool, names)]

    def with_inputs(self, names: Iterable[str]) -> "Model":
        """The same, with some of `default_inputs` after its own inputs."""
        listed = list(names)
        return Model._blank(self.device, self._kept)._create(lib.tn_graph_with_inputs, self, listed, len(listed))

    def with_state(self, pairs: Mapping[str, str] | None = None) -> "Model":
        """The same, for `State`: each pair's output replaces its input. By default they are found by their names."""
        listed = listed_pairs(pairs)
        return Model._blank(self.device, self._kept)._create(lib.tn_graph_with_state, self, listed, len(listed))

    def with_lengths(self, lengths: Mapping[str, int | None]) -> "Model":
        """The same, with each sequence "x" as the inputs "x[0]", "x[1]".. An optional that is absent has None."""
        listed = [{"name": name, "length": -1 if n is None else n} for name, n in lengths.items()]
        return Model._blank(self.device, self._kept)._create(lib.tn_graph_with_lengths, self, listed, len(listed))

    def with_preprocessing(self, steps: "Preprocessing", input: str | None = None) -> "Model":
        """The same, with an input, by default the first, as uint8 frames. It gives the result's type and layout."""
        return Model._blank(self.device, self._kept)._create(lib.tn_graph_preprocess, self, input, steps._desc)

    def define_operator(self, name: str, node: "KernelNode") -> None:
        """Has a kernel compute an operator, such as "com.example.Swish"."""
        self._kept.append(node)
        check(lib.tn_graph_define_operator(self, name, node._desc))

    def _device(self, device: Device | None, units: Units = None) -> Device:
        """Variables are a device's, so a graph that has some keeps to one device whatever the units."""
        return device or self.device or default_device(None if lib.tn_variable_count(self) else units)

    def compile(self, device: Device | None = None, **options: Unpack[CompileOptions]) -> Pipeline:
        device = self._device(device, options.get("units"))
        return Pipeline(device, self, lib.tn_compile, compile_desc(options, self))

    def save_package(
        self,
        path: Path,
        device: Device | None = None,
        *,
        descriptions: Sequence[str] = (),
        **options: Unpack[CompileOptions],
    ) -> None:
        """Compiles it, and writes a .tenon file for `load`.

        With `descriptions`, from `Device.describe` or `tenon doctor`, it is for those GPUs; `device` only runs samples.
        """
        if descriptions:
            options.setdefault("just_in_time", False)
        if not descriptions or options.get("samples") is not None:
            device = self._device(device, options.get("units"))
        desc = struct(
            "tn_package_desc",
            compile=compile_desc(options, self),
            device=None if descriptions else device,
            descriptions=[descriptions] if isinstance(descriptions, str) else list(descriptions),
            sample_device=device,
        )
        with _Package()._create(lib.tn_package_assemble, self, desc) as package:
            check(lib.tn_package_save(package, path))

    def save_variables(self, path: Path, device: Device | None = None) -> None:
        """Writes a safetensors file."""
        check(lib.tn_variables_save(self._device(device), self, path))

    def load_variables(self, path: Path, device: Device | None = None, *, partial: bool = False) -> None:
        flags = choice("tn_variables_flag", "partial") if partial else 0
        check(lib.tn_variables_load(self._device(device), self, path, flags))


class _Package(Handle):
    _kind = "package"


def _is_package(source: Path | bytes) -> bool:
    if isinstance(source, bytes):
        return source.startswith(_PACKAGE_MAGIC)
    with contextlib.suppress(OSError, ValueError):  # for the library to report
        if os.path.isfile(source):
            with open(source, "rb") as file:
                return file.read(len(_PACKAGE_MAGIC)) == _PACKAGE_MAGIC
    return False


def _open_package(source: Path | bytes, trusted: bool, limits: Limits | None) -> _Package:
    how = (choice("tn_package_flag", "trusted") if trusted else 0, limits_desc(limits))
    if isinstance(source, bytes):
        return _Package()._create(lib.tn_package_load_memory_with_limits, source, len(source), *how)
    with naming(source):
        return _Package()._create(lib.tn_package_load_with_limits, source, *how)


def _compile_package(package: _Package, device: Device | None, options: CompileOptions) -> Pipeline:
    with package:
        info = found(lib.tn_package_get_info(package))
        lib.tn_graph_retain(info.graph)
        model = Model._blank(device, [])._adopt(info.graph)
        desc = ffi.new("tn_compile_desc *", info.options[0])
        changes = compile_desc(options, model)
        for name in [*options, *(count_field(name) for name in options if name in _LISTS)]:
            field = "placement_budget_ns" if name == "placement_budget" else name
            setattr(desc, field, getattr(changes, field))
        device = model._device(device, options.get("units"))
        return Pipeline(device, model, lib.tn_package_compile, desc if options else None, package)


def load(
    source: Path | bytes | Message,
    device: Device | None = None,
    *,
    trusted: bool = False,
    untrusted: bool | None = None,
    limits: Limits | None = None,
    **options: Unpack[CompileOptions],
) -> Pipeline:
    """Loads an ONNX model or a .tenon package, and compiles it. A package has options, which these change.

    A package's shaders are code, and are used only if it is `trusted`. Otherwise its graph and options are checked as
    an ONNX file is, and compiled afresh. `untrusted` is the opposite, and has the last word if it is given.
    """
    if _is_package(source := _path_or_bytes(source)):
        trusted = trusted if untrusted is None else not untrusted
        return _compile_package(_open_package(source, trusted, limits), device, options)
    return Model(source, limits=limits).compile(device, **options)
