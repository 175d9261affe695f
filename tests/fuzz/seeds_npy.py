"""Arrays as NumPy saves them: each type, order and version, alone and in archives."""

import io
import zipfile
from unittest import mock

import numpy as np

MOST_BYTES = 2048
WORDS = [b"'descr':", b"'shape':", b"'fortran_order':", b"True", b"'<V2'", b"L,", b"0,", b"4294967296,", b"/data.pkl"]
WORDS += [b"9223372036854775807", b".npy", b"PK\1\2", b"PK\5\6", b"PK\6\6", b"PK\6\7", b"\xff" * 4, b"\xff" * 8]


def npy(array, version=None):
    out = io.BytesIO()
    np.lib.format.write_array(out, array, version)
    return out.getvalue()


def npz(method, **arrays):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), npy(array), method)
    return out.getvalue()


def seeds():
    values = np.arange(12).reshape(2, 3, 2)
    for code in ("f2", "f4", "f8", "b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "c8", "U2", "V2"):
        yield npy(np.zeros(3, code) if code == "V2" else values.astype("<" + code))
    for code in (">f8", ">i4", "u1"):
        for version in (1, 2, 3):
            yield npy(np.asfortranarray(values.astype(code)), (version, 0))
    for shape in ((), (0,), (3, 0, 2), (1,) * 8, (1,) * 9):
        yield npy(np.ones(shape, "f4"))
    yield npy(np.zeros(2, [("a", "f4")]))
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        yield npz(method, arr_0=values)
        yield npz(method, x=values.astype("f4"), mask=values > 3)
        with mock.patch("zipfile.ZIP64_LIMIT", 8):
            yield npz(method, x=values.astype("u1"), y=values.astype("i2"))
