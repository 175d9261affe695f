"""Checkpoints of every type, with metadata, escapes and odd spacing."""

import json
import math
import struct

SIZES = {"BOOL": 1, "F8_E4M3": 1, "BF16": 2, "F16": 2, "F32": 4, "F64": 8}
SIZES |= {f"{sign}{8 * size}": size for sign in "IU" for size in (1, 2, 4, 8)}
MOST_BYTES = 1024
WORDS = [f'"{word}"'.encode() for word in (*SIZES, "dtype", "shape", "data_offsets", "__metadata__")]
WORDS += [b"null", b"\\ud83d\\ude00", b"\\u0000", b"9223372036854775807", b"4294967296,", b"0,"]


def checkpoint(tensors, metadata=None, **spacing):
    header, end = {"__metadata__": metadata}, 0
    for name, kind, shape in tensors:
        start, end = end, end + SIZES[kind] * math.prod(shape)
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, **spacing).encode()
    return struct.pack("<Q", len(text)) + text + bytes(range(end))


def seeds():
    for kind in SIZES:
        yield checkpoint([("w", kind, [2, 3])], separators=(",", ":"))
    yield checkpoint([("a", "F32", []), ("b", "I8", [0, 5, 7]), ("c", "U8", [1] * 8)], {"format": "pt"}, indent=1)
    yield checkpoint([('"\\/\b\n é € \U0001f600', "F16", [2])])
    yield checkpoint([("é€", "F16", [2])], ensure_ascii=False)
    yield checkpoint([])
