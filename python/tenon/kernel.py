"""Your own compute shaders: alone, in sequences, and as nodes of graphs."""

import dataclasses
from collections import abc
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ._arrays import DTYPES, Array, as_array, as_room, type_of
from ._attributes import attribute_value
from ._library import Handle, check, ffi, found, items, lib, pending, shape_of, sizes_of, struct, text
from .device import Device, Tensor, default_device
from .errors import ArgumentError
from .ops import first_value
from .pipeline import Arguments
from .value import Operand

Layout = tuple[abc.Sequence[int | None] | None, DTypeLike | None]
"""A shape and a type. What is None is taken from the node's first input."""
Push = bytes | np.ndarray[Any, Any] | np.generic
"""The push constants: from struct.pack, or NumPy's."""


def _push_fields(push: Push) -> dict[str, Any]:
    data = push if isinstance(push, bytes) else push.tobytes()
    return {"push": data or None, "push_bytes": len(data)}


class Kernel(Handle):
    """A compute shader, from GLSL or from the bytes of SPIR-V. `constants` are specialisation constants, by id."""

    _kind = "kernel"

    def __init__(
        self,
        code: str | bytes,
        device: Device | None = None,
        *,
        constants: abc.Mapping[int, float] | None = None,
        name: str | None = None,
    ) -> None:
        self.device = device or default_device()
        listed = [{"id": key, "value": float(value)} for key, value in (constants or {}).items()]
        source = {"glsl": code.encode()} if isinstance(code, str) else {"spirv": code, "spirv_bytes": len(code)}
        desc = struct("tn_kernel_desc", constants=listed, name=name, **source)
        self._create(lib.tn_kernel_create, self.device, desc)

    @property
    def workgroup_size(self) -> tuple[int, ...]:
        return tuple(found(lib.tn_kernel_get_info(self)).workgroup_size)

    def _dispatch_desc(self, tensors: abc.Sequence[Tensor], groups: abc.Sequence[int], push: Push) -> Any:
        return struct("tn_dispatch_desc", kernel=self, tensors=list(tensors), groups=groups, **_push_fields(push))

    def __call__(self, *tensors: Tensor, groups: abc.Sequence[int] = (), push: Push = b"") -> None:
        """Runs it and waits. With no `groups`, each element of the first tensor that it writes has an invocation."""
        check(lib.tn_dispatch(self._dispatch_desc(tensors, groups, push)))


@dataclasses.dataclass
class NodeUse:
    """One use of a node, for one set of shapes. An `adapt` function may change the last three."""

    inputs: list[tuple[tuple[int, ...], np.dtype[Any]]]
    attributes: dict[str, Any]
    outputs: list[Layout]
    groups: abc.Sequence[int]
    push: Push


def _node_tensors(layouts: abc.Sequence[Layout]) -> list[dict[str, Any]]:
    return [{"type": None if dtype is None else type_of(dtype), "shape": shape_of(shape)} for shape, dtype in layouts]


def _layouts(tensors: Any) -> list[Any]:
    return [(sizes_of(tensor.shape), DTYPES[tensor.type]) for tensor in tensors]


def _adapt(adapt: abc.Callable[[NodeUse], None], node: Any) -> None:
    attributes = {text(given.name): attribute_value(given) for given in items(node.attributes, node.attribute_count)}
    use = NodeUse(
        _layouts(items(node.inputs, node.input_count)),
        attributes,
        _layouts(items(node.outputs, node.output_count)),
        tuple(node.groups),
        bytes(ffi.buffer(node.push, node.push_bytes)),
    )
    adapt(use)
    push = use.push if isinstance(use.push, bytes) else use.push.tobytes()
    if len(use.outputs) != node.output_count or len(push) > node.push_bytes:
        raise ArgumentError(f"it has {node.output_count} outputs and {node.push_bytes} bytes of push constants")
    changed = struct("tn_node", outputs=_node_tensors(use.outputs), groups=use.groups)
    node.outputs[0 : node.output_count] = changed.outputs[0 : node.output_count]
    node.groups = changed.groups
    ffi.memmove(node.push, push, len(push))


class KernelNode:
    """A kernel as an operation of graphs: call it on values, or give it to `Model.define_operator`.

    Its bindings are the inputs and then the outputs. `adapt` is called for each set of shapes, on any thread.
    """

    def __init__(
        self,
        kernel: Kernel,
        outputs: abc.Sequence[Layout] = ((None, None),),
        *,
        groups: abc.Sequence[int] = (),
        push: Push = b"",
        adapt: abc.Callable[[NodeUse], None] | None = None,
    ) -> None:
        self._desc = struct(
            "tn_node_desc",
            kernel=kernel,
            outputs=_node_tensors(outputs),
            groups=groups,
            adapt=adapt and _refusing(adapt),
            **_push_fields(push),
        )

    def __call__(self, *inputs: Operand) -> Any:
        graph = first_value(*inputs).graph
        graph._kept.append(self)
        results = ffi.new("tn_value[]", max(self._desc.output_count, 1))
        graph._record("tn_kernel_node", self._desc, *graph._list(inputs), results)
        return graph._values(results)


def _refusing(adapt: abc.Callable[[NodeUse], None]) -> abc.Callable[[Any, Any], Any]:
    """An exception becomes the reason for refusing the node."""
    reasons: dict[bytes, Any] = {}

    def callback(_: Any, node: Any) -> Any:
        try:
            _adapt(adapt, node)
        except BaseException as error:
            if not isinstance(error, Exception):
                pending.error = error
            reason = f"{type(error).__name__}: {error}".encode(errors="replace")
            return reasons.setdefault(reason, ffi.new("char[]", reason))
        return ffi.NULL

    return callback


class Sequence(Handle):
    """Operations that are recorded once and evaluated often. Each method that records returns the sequence."""

    _kind = "sequence"

    def __init__(self, device: Device | None = None) -> None:
        self.device = device or default_device()
        self._kept: list[object] = []  # host memory and callbacks
        self._downloads: list[Array] = []
        self._failures: list[BaseException] = []
        self._create(lib.tn_sequence_create, self.device)

    def _record(self, function: Any, *arguments: Any, kept: object = None) -> Self:
        function(self, *arguments)
        check(lib.tn_sequence_check(self))
        self._kept.append(kept)
        return self

    def upload(self, to: Tensor, data: Any) -> Self:
        """Each evaluation reads the array anew, so it must be dense."""
        array = to._check_like(as_array(data, to.dtype))
        if isinstance(data, np.ndarray) and array.size and not np.may_share_memory(array, data):
            raise ArgumentError("an array that is uploaded must be C-contiguous and aligned")
        return self._record(lib.tn_sequence_upload, to, array, array.nbytes, kept=array)

    def download(self, to: Any, source: Tensor) -> Self:
        array = source._check_like(as_room(to))
        self._downloads.append(array)
        return self._record(lib.tn_sequence_download, array, source, array.nbytes, kept=array)

    def copy(self, to: Tensor, source: Tensor) -> Self:
        return self._record(lib.tn_sequence_copy, to, source)

    def dispatch(self, kernel: Kernel, *tensors: Tensor, groups: abc.Sequence[int] = (), push: Push = b"") -> Self:
        return self._record(lib.tn_sequence_dispatch, kernel._dispatch_desc(tensors, groups, push))

    def run(self, arguments: Arguments) -> Self:
        """A pipeline's pass: see `Pipeline.bind`."""
        return self._record(lib.tn_sequence_pass, arguments.pipeline, arguments, arguments.heap)

    def call(self, function: abc.Callable[[], object]) -> Self:
        """A step on the host, which may read and write tensors. What it raises, the evaluation does."""
        failures = self._failures

        def callback(_: Any) -> int:
            try:
                function()
            except BaseException as error:
                failures.append(error)
                return 1
            return 0

        desc = struct("tn_sequence_step_desc", before=callback)
        return self._record(lib.tn_sequence_add, desc, kept=desc)

    def clear(self) -> Self:
        """Forgets the operations, and a failure."""
        self._kept, self._downloads = [], []
        return self._record(lib.tn_sequence_clear)

    def _check(self, status: int) -> None:
        if status and self._failures:
            raise self._failures.pop(0)
        check(status)

    def evaluate(self) -> Self:
        """Returns when the downloads are in place. To return at once, see `Stream.evaluate`."""
        self._check(lib.tn_sequence_evaluate(self))
        self.device._check_faults()
        return self
