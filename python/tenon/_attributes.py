"""An ONNX operator's attributes, to and from Python values."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import as_array, host_tensor, view_of
from ._library import choice_name, ffi, items, new, struct, text

_ITEMS = {"int": "int64_t", "float": "double", "string": "char *", "tensor": "tn_host_tensor"}


def _attribute(name: str, value: Any) -> dict[str, Any]:
    is_list = isinstance(value, list | tuple | range)
    values = list(value) if is_list else [value]
    if isinstance(value, np.ndarray):
        kind, values = "tensor", [host_tensor(as_array(value))]
    elif all(isinstance(item, numbers.Integral) for item in values):
        kind = "int"
    else:
        kind = "string" if all(isinstance(item, str | bytes) for item in values) else "float"
    return {"name": name, "kind": kind + "s" * is_list, "items": new(_ITEMS[kind], values), "count": len(values)}


def operator_desc(name: str, domain: str | None, opset: int, outputs: int, attributes: Mapping[str, Any]) -> Any:
    """An attribute that is None is left out."""
    listed = [_attribute(key, value) for key, value in attributes.items() if value is not None]
    return struct("tn_operator_desc", name=name, domain=domain, opset=opset, attributes=listed, output_count=outputs)


def attribute_value(attribute: Any) -> Any:
    kind = choice_name("tn_attribute_kind", attribute.kind)
    values = items(ffi.cast(f"{_ITEMS[kind.removesuffix('s')]} *", attribute.items), attribute.count)
    if kind == "tensor":
        return view_of(values[0], None).copy()
    values = [text(item) if isinstance(item, ffi.CData) else item for item in values]
    return values if kind.endswith("s") else values[0]
