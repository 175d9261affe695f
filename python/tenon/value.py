"""The values of a graph, with NumPy's operators."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ._arrays import Array, is_float, type_of
from ._library import Wrapper, found, lib, shape_of
from .device import Device, Tensor
from .pipeline import Port

if TYPE_CHECKING:
    from .graph import Graph

Operand = Any
"""A value, or a number, list or array that becomes a constant of the other operand's type."""
Axes = int | Sequence[int] | None

_LARGEST = 2**63 - 1


def axis_list(axes: Axes) -> tuple[Any, int]:
    listed = [] if axes is None else list(axes) if isinstance(axes, Sequence) else [axes]
    return listed, len(listed)


def _spread(arguments: tuple[Any, ...]) -> tuple[int, ...]:
    """f(2, 3) and f((2, 3)) are the same."""
    return tuple(arguments[0]) if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments


class Value(Wrapper):
    """A tensor that a graph computes, or an operation that it performs."""

    __array_ufunc__ = None  # so that an array on the left leaves the operation to this class
    __hash__ = object.__hash__

    def __init__(self, graph: "Graph", handle: int) -> None:
        self.graph = graph
        self._handle = handle

    def _port(self) -> Port:
        return Port._of(found(lib.tn_value_port(self.graph, self)))

    @property
    def name(self) -> str | None:
        return self._port().name or None

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """None if only a run can tell."""
        return self._port().dtype

    @property
    def shape(self) -> tuple[int | str | None, ...] | None:
        """An open size is its name or None. It is None as a whole if only a run can tell the rank."""
        return self._port().shape

    def __repr__(self) -> str:
        port = self._port()
        return f"<tenon.{type(self).__name__} {port.name + ' ' if port.name else ''}{port.dtype} {port.shape}>"

    def __bool__(self) -> NoReturn:
        raise TypeError("a value is not known until the graph runs: use tenon.cond or tenon.where")

    def __iter__(self) -> NoReturn:
        raise TypeError("a value can't be iterated: index it, or use tenon.for_loop")

    def _call(self, function: str, *arguments: Any) -> "Value":
        return self.graph._add(function, self, *arguments)

    def _with(self, function: str, other: Operand) -> "Value":
        return self.graph._add(function, self, self.graph._like(other, self))

    def _from(self, function: str, other: Operand) -> "Value":
        return self.graph._add(function, self.graph._like(other, self), self)

    def _is_integer(self) -> bool:
        dtype = self.dtype
        return dtype is not None and not is_float(dtype)

    def __neg__(self) -> "Value":
        return self._call("tn_neg")

    def __abs__(self) -> "Value":
        return self._call("tn_abs")

    def __invert__(self) -> "Value":
        return self._call("tn_not")

    def __add__(self, other: Operand) -> "Value":
        return self._with("tn_add", other)

    def __radd__(self, other: Operand) -> "Value":
        return self._from("tn_add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self._with("tn_sub", other)

    def __rsub__(self, other: Operand) -> "Value":
        return self._from("tn_sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self._with("tn_mul", other)

    def __rmul__(self, other: Operand) -> "Value":
        return self._from("tn_mul", other)

    def __pow__(self, other: Operand) -> "Value":
        return self._with("tn_pow", other)

    def __rpow__(self, other: Operand) -> "Value":
        return self._from("tn_pow", other)

    def __matmul__(self, other: Operand) -> "Value":
        return self._with("tn_matmul", other)

    def __rmatmul__(self, other: Operand) -> "Value":
        return self._from("tn_matmul", other)

    def __lshift__(self, other: Operand) -> "Value":
        return self._with("tn_shift_left", other)

    def __rlshift__(self, other: Operand) -> "Value":
        return self._from("tn_shift_left", other)

    def __rshift__(self, other: Operand) -> "Value":
        return self._with("tn_shift_right", other)

    def __rrshift__(self, other: Operand) -> "Value":
        return self._from("tn_shift_right", other)

    def __and__(self, other: Operand) -> "Value":
        return self._with("tn_and", other)

    def __rand__(self, other: Operand) -> "Value":
        return self._from("tn_and", other)

    def __or__(self, other: Operand) -> "Value":
        return self._with("tn_or", other)

    def __ror__(self, other: Operand) -> "Value":
        return self._from("tn_or", other)

    def __xor__(self, other: Operand) -> "Value":
        return self._with("tn_xor", other)

    def __rxor__(self, other: Operand) -> "Value":
        return self._from("tn_xor", other)

    def __eq__(self, other: Operand) -> "Value":  # type: ignore[override]
        return self._with("tn_equal", other)

    def __ne__(self, other: Operand) -> "Value":  # type: ignore[override]
        return self._with("tn_not_equal", other)

    def __lt__(self, other: Operand) -> "Value":
        return self._with("tn_less", other)

    def __le__(self, other: Operand) -> "Value":
        return self._with("tn_less_equal", other)

    def __gt__(self, other: Operand) -> "Value":
        return self._with("tn_greater", other)

    def __ge__(self, other: Operand) -> "Value":
        return self._with("tn_greater_equal", other)

    def __truediv__(self, other: Operand) -> "Value":
        if self._is_integer():
            raise TypeError("/ takes floats: use //, or astype")
        return self._with("tn_div", other)

    def __rtruediv__(self, other: Operand) -> "Value":
        return self.graph._like(other, self) / self

    def _remainder(self, divisor: "Value") -> tuple["Value", "Value"]:
        """Of the division that truncates, and where that went up and not down."""
        rest = self._call("tn_rem", divisor)
        return rest, (rest != 0) & ((rest < 0) != (divisor < 0))

    def __mod__(self, other: Operand) -> "Value":
        """As Python's, it has the sign of the divisor."""
        divisor = self.graph._like(other, self)
        rest, crosses = self._remainder(divisor)
        return crosses._call("tn_select", rest + divisor, rest)

    def __rmod__(self, other: Operand) -> "Value":
        return self.graph._like(other, self) % self

    def __floordiv__(self, other: Operand) -> "Value":
        divisor = self.graph._like(other, self)
        rest, crosses = self._remainder(divisor)
        quotient = self._call("tn_div", divisor)
        if not self._is_integer():  # where it may have been rounded up to a whole number
            whole = (self - rest)._call("tn_div", divisor)._call("tn_round")
            quotient = (divisor == 0)._call("tn_select", quotient, whole)
        return crosses._call("tn_select", quotient - 1, quotient)

    def __rfloordiv__(self, other: Operand) -> "Value":
        return self.graph._like(other, self).__floordiv__(self)

    def __getitem__(self, key: Any) -> "Value":
        """Takes integers, slices, None, an ellipsis, and one value or list of indices."""
        keys = key if isinstance(key, tuple) else (key,)
        picks = [k for k in keys if not (k is None or k is ... or isinstance(k, slice))]
        if len(picks) > 1 and not all(isinstance(k, int | np.integer) for k in picks):
            raise IndexError("an array of indices must be the only index that is not a slice: see tenon.gather")
        ellipses = [i for i, k in enumerate(keys) if k is ...]
        if len(ellipses) > 1:
            raise IndexError("an index can have only one ellipsis")
        split = ellipses[0] if ellipses else len(keys)
        # From the middle outwards, so that the axes that are yet to be indexed keep their numbers.
        x = self
        for i in reversed(range(split)):
            x = x._index(keys[i], sum(k is not None for k in keys[:i]))
        for i in range(split + 1, len(keys)):
            x = x._index(keys[i], -1 - sum(k is not None for k in keys[i + 1 :]))
        return x

    def _index(self, key: Any, axis: int) -> "Value":
        if key is None:
            return self.unsqueeze(axis)
        if not isinstance(key, slice):
            return self._call("tn_take", self.graph._value(key), axis)
        step = 1 if key.step is None else key.step
        first, last = (0, _LARGEST) if step > 0 else (_LARGEST, -_LARGEST)
        start, stop = first if key.start is None else key.start, last if key.stop is None else key.stop
        return self._call("tn_slice", axis, *(max(-_LARGEST, min(int(n), _LARGEST)) for n in (start, stop, step)))

    def named(self, name: str) -> "Value":
        """Names its layer, for messages, plans and options. Returns it."""
        self._call("tn_name", name)
        return self

    def after(self, *operations: "Value") -> "Value":
        """The same, but a run that needs it performs the operations first."""
        return self._call("tn_after", *self.graph._list(operations))

    def astype(self, dtype: DTypeLike) -> "Value":
        return self._call("tn_cast", type_of(dtype))

    def size(self, axis: int) -> "Value":
        """An int64 scalar: the size of an axis in this run."""
        return self._call("tn_size", axis)

    def reshape(self, *shape: int | Sequence[int]) -> "Value":
        return self._call("tn_reshape", shape_of(_spread(shape)))

    def reshape_like(self, other: "Value") -> "Value":
        return self._call("tn_reshape_like", other)

    def broadcast_to(self, shape: "Sequence[int] | Value") -> "Value":
        """To a shape, or to that of a value."""
        if isinstance(shape, Value):
            return self._call("tn_broadcast_like", shape)
        return self._call("tn_broadcast", shape_of(shape))

    def flatten(self, first: int = 0, last: int = -1) -> "Value":
        return self._call("tn_flatten", first, last)

    def squeeze(self, axis: int) -> "Value":
        return self._call("tn_squeeze", axis)

    def unsqueeze(self, axis: int) -> "Value":
        return self._call("tn_unsqueeze", axis)

    def transpose(self, *order: int | Sequence[int]) -> "Value":
        return self._call("tn_transpose", *axis_list(_spread(order)))

    @property
    def T(self) -> "Value":
        return self.transpose()

    def flip(self, axis: int) -> "Value":
        return self._call("tn_flip", axis)

    def _reduce(self, reduction: str, axis: Axes, keepdims: bool) -> "Value":
        if isinstance(axis, Sequence) and not axis:
            return self.unsqueeze(0)._reduce(reduction, 0, False)
        return self._call("tn_reduce_wide", reduction, *axis_list(axis), keepdims)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        return self._reduce("sum", axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        return self._reduce("mean", axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        return self._reduce("min", axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        return self._reduce("max", axis, keepdims)

    def prod(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        return self._reduce("product", axis, keepdims)

    def argmin(self, axis: int) -> "Value":
        return self._call("tn_arg_min", axis)

    def argmax(self, axis: int) -> "Value":
        return self._call("tn_arg_max", axis)


class Variable(Value):
    """State that stays on a device between runs. As an operand, it is what the run last assigned to it."""

    def assign(self, x: Operand) -> Value:
        """The new value. Only a run that needs it makes the assignment, unless it is inside a block."""
        return self._with("tn_assign", x)

    def read(self) -> Value:
        """Its value at this point, whatever is assigned later."""
        return self._call("tn_read")

    def tensor(self, device: Device | None = None) -> Tensor:
        """Its memory, to read, write or bind."""
        device = self.graph._device(device)
        return Tensor._on(device)._create(lib.tn_variable_tensor, device, self.graph, self)

    def numpy(self, device: Device | None = None) -> Array:
        return self.tensor(device).numpy()
