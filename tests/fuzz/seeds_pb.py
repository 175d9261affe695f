"""ONNX tensors of every type, raw and in typed fields, and sequences and optional values of them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

MOST_BYTES = 2048
WORDS = [b"location", b"offset", b"length", b"\xff" * 9 + b"\1", b"\x80" * 4 + b"\x10", b"\x08\0", b"<html"]


def typed(kind):
    if kind == TensorProto.STRING:
        return helper.make_tensor("x", kind, [2], [b"a", b"b"])
    values = np.arange(6).astype(helper.tensor_dtype_to_np_dtype(kind))
    return helper.make_tensor("x", kind, [2, 3], values)


def seeds():
    for kind in helper.get_all_tensor_dtypes():
        tensor = typed(kind)
        yield tensor.SerializeToString()
        yield numpy_helper.from_array(numpy_helper.to_array(tensor)).SerializeToString()
    for shape in ((), (0, 3), (1,) * 8, (300,)):
        yield numpy_helper.from_array(np.ones(shape, "f4"), "x").SerializeToString()
    outside = TensorProto(dims=[2], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    for key, value in (("location", "absent.bin"), ("offset", "4"), ("length", "8")):
        outside.external_data.add(key=key, value=value)
    yield outside.SerializeToString()
    arrays = [np.ones(2, "f4"), np.ones((1, 2), "f4")]
    for items in (arrays, [], [arrays]):
        yield numpy_helper.from_list(items, "s").SerializeToString()
    for value in (arrays[0], arrays, None):
        yield numpy_helper.from_optional(value, "o").SerializeToString()
