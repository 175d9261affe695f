"""From a camera's or a decoder's bytes to a model's input, in the model's own pass."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import DTypeLike

from ._arrays import Array, type_of
from ._library import check, ffi, lib, struct
from .errors import ArgumentError
from .value import Operand, Value

Extent = tuple[int, int]
"""The width, and then the height."""
Rect = tuple[int, int, int, int]
"""x, y, width and height."""


class FrameOptions(TypedDict, total=False):
    """The fields of tn_frame_desc. One number for `mean`, `scale` or `fill` serves every channel."""

    index: int
    size: Extent
    pitch: int
    chroma_row: int
    yuv: Literal["bt601", "bt601_full", "bt709", "bt709_full"]
    crop: Rect
    fit: Literal["stretch", "letterbox", "cover"]
    place: Rect
    mean: float | Sequence[float]
    scale: float | Sequence[float]
    fill: int | Sequence[int]


def _sides(kind: str, sides: Sequence[int] | None) -> Any:
    names = ("width", "height") if kind == "tn_extent" else ("x", "y", "width", "height")
    if sides is not None and len(sides) != len(names):
        raise ArgumentError(f"{sides} is not ({', '.join(names)})")
    return None if sides is None else dict(zip(names, sides, strict=True))


def _frame_field(name: str, value: Any) -> Any:
    if name not in FrameOptions.__annotations__:
        raise TypeError(f"{name!r} is not an option. A frame's are {', '.join(FrameOptions.__annotations__)}.")
    if name in ("size", "crop", "place"):
        return _sides("tn_extent" if name == "size" else "tn_rect", value)
    if name in ("mean", "scale", "fill"):
        return np.asarray(value if np.ndim(value) else [value] * 4).tolist()
    return value


def _frame_desc(frame: FrameOptions) -> Any:
    return struct("tn_frame_desc", **{name: _frame_field(name, value) for name, value in frame.items()})


class Preprocessing:
    """The fields of tn_preprocess_desc. Give it to `Model.with_preprocessing`, or call it on a uint8 value.

    The frame's options are compiled in. With `dynamic`, they are instead the defaults of `params`.
    """

    def __init__(
        self,
        format: Literal["rgb", "bgr", "rgba", "bgra", "gray", "nv12", "i420"] = "rgb",
        *,
        source: Extent | None = None,
        result: Extent | None = None,
        channels: int = 0,
        dtype: DTypeLike = np.float32,
        filter: Literal["bilinear", "bicubic", "nearest"] = "bilinear",
        antialias: bool = False,
        bgr: bool = False,
        channels_last: bool = False,
        dynamic: bool = False,
        frames: int = 0,
        **frame: Unpack[FrameOptions],
    ) -> None:
        self._frame = frame
        self._desc = struct(
            "tn_preprocess_desc",
            format=format,
            source=_sides("tn_extent", source),
            result=_sides("tn_extent", result),
            channels=channels,
            type=type_of(dtype),
            filter=filter,
            antialias=antialias,
            bgr=bgr,
            channels_last=channels_last,
            dynamic=dynamic,
            frames=frames,
            frame=_frame_desc(frame),
        )

    def params(self, **frame: Unpack[FrameOptions]) -> Array:
        """One item's row of the input "<input>.params". It needs `source` and `result`."""
        row = struct("tn_preprocess_params")
        check(lib.tn_preprocess_resolve(self._desc, _frame_desc(self._frame | frame), row))
        return np.frombuffer(ffi.buffer(row), np.float32)

    def __call__(self, source: Value, params: Operand | None = None) -> Value:
        rows = 0 if params is None else source.graph._value(params)
        return source.graph._add("tn_preprocess", source, rows, self._desc)
