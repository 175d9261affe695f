"""An ONNX operator's attributes, to and from Python values."""

import ctypes
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import as_array, host_tensor, view_of
from ._library import chars, choice, choice_name, headers, struct, text

_ITEMS: dict[str, Any] = {"int": ctypes.c_int64, "float": ctypes.c_double, "string": ctypes.c_char_p}


def _attribute(name: str, value: Any, kept: list[object]) -> Any:
    if isinstance(value, np.ndarray):
        kept.append(array := as_array(value))
        kind, items = "tensor", (headers.type("tn_host_tensor") * 1)(host_tensor(array))
    else:
        is_list = isinstance(value, list | tuple | range)
        values = [chars(item) if isinstance(item, str) else item for item in (value if is_list else [value])]
        if all(isinstance(item, numbers.Integral) for item in values):
            kind = "int"
        else:
            kind = "string" if all(isinstance(item, bytes) for item in values) else "float"
        items = (_ITEMS[kind] * len(values))(*values)
        kind += "s" * is_list
    kept.append(items)
    return struct(
        "tn_attribute",
        name=name,
        kind=choice("tn_attribute_kind", kind),
        items=ctypes.addressof(items),
        count=len(items),
    )


def operator_desc(name: str, domain: str | None, opset: int, outputs: int, attributes: Mapping[str, Any]) -> Any:
    """An attribute that is None is left out."""
    kept: list[object] = []
    listed = [_attribute(key, value, kept) for key, value in attributes.items() if value is not None]
    desc = struct(
        "tn_operator_desc",
        name=name,
        domain=domain,
        opset=opset,
        attributes=listed,
        attribute_count=len(listed),
        output_count=outputs,
    )
    desc.kept = kept
    return desc


def attribute_value(attribute: Any) -> Any:
    kind = choice_name("tn_attribute_kind", attribute.kind)
    if kind == "tensor":
        return view_of(headers.type("tn_host_tensor").from_address(attribute.items), None).copy()
    items = (_ITEMS[kind.removesuffix("s")] * attribute.count).from_address(attribute.items) if attribute.count else []
    values = [text(item) if isinstance(item, bytes) else item for item in items]
    return values if kind.endswith("s") else values[0]
