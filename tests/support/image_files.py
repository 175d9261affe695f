"""Writes the kinds of image file that Pillow can't."""

import io
import struct
import zlib

import numpy as np


def saved(picture, kind, **options):
    data = io.BytesIO()
    picture.save(data, kind, **options)
    return data.getvalue()


def deep_png(levels):
    """From uint16 [height, width, channels]."""
    height, width, channels = levels.shape
    header = struct.pack(">IIBB3x", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def tiff(levels, order="<", tiled=False, planar=False, tags=None):
    """From [height, width, samples], in tiles of 16 or in strips of 5 rows. `tags` adds or replaces some."""
    height, width, samples = levels.shape
    rows, columns = (16, 16) if tiled else (5, width)
    padded = np.pad(levels, [(0, -height % rows * tiled), (0, -width % columns), (0, 0)])
    pieces = [
        plane[y : y + rows, x : x + columns].astype(levels.dtype.newbyteorder(order)).tobytes()
        for plane in (np.moveaxis(padded, 2, 0) if planar else [padded])
        for y in range(0, height, rows)
        for x in range(0, width, columns)
    ]
    sizes = list(map(len, pieces))
    places = (8 + np.cumsum([0, *sizes])).tolist()
    fields = {256: [width], 257: [height], 258: [8 * levels.itemsize] * samples, 262: [1 + (samples > 2)]}
    fields |= {277: [samples], 284: [1 + planar], 339: ["uif".index(levels.dtype.kind) + 1] * samples}
    fields |= (
        {322: [16], 323: [16], 324: places[:-1], 325: sizes} if tiled else {273: places[:-1], 278: [5], 279: sizes}
    )
    body, entries = b"".join(pieces), b""
    for tag, values in sorted((fields := fields | (tags or {})).items()):
        packed = struct.pack(f"{order}{len(values)}I", *values)
        entries += struct.pack(f"{order}HHI", tag, 4, len(values))
        entries += packed if len(values) == 1 else struct.pack(f"{order}I", 8 + len(body))
        body += packed
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(fields)) + entries + bytes(4)


def bmp(width, height, depth, pixels, compression=0, after=b"", header=40):
    """`after` is the masks, which count as part of a longer header, or a palette."""
    if header == 12:
        info = struct.pack("<IHHHH", header, width, height, 1, depth) + after
    else:
        colours = len(after) // 4 if depth <= 8 else 0
        info = struct.pack("<IiiHHI12xI4x", header, width, height, 1, depth, compression, colours) + after
    info = info.ljust(header, b"\0")
    return b"BM" + struct.pack("<I4xI", 14 + len(info) + len(pixels), 14 + len(info)) + info + pixels


def rare_bmps():
    """Each is 4 by 2, and Pillow reads it."""
    noise = np.random.default_rng(0).bytes
    palette = noise(64)
    return {
        "runs of bytes": bmp(4, 2, 8, bytes([4, 7, 0, 0, 0, 3, 1, 2, 3, 0, 1, 9, 0, 1]), 1, palette),
        "runs of nibbles": bmp(4, 2, 4, bytes([4, 0x7A, 0, 0, 0, 4, 0x12, 0x34, 0, 1]), 2, palette),
        "nibbles": bmp(4, 2, 4, noise(8), 0, palette),
        "top down": bmp(4, -2, 24, noise(24)),
        "555": bmp(4, 2, 16, noise(16)),
        "565": bmp(4, 2, 16, noise(16), 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F)),
        "no alpha": bmp(4, 2, 32, b"".join(noise(3) + b"\0" for _ in range(8))),
        "alpha": bmp(4, 2, 32, noise(32), 3, struct.pack("<4I", 0xFF, 0xFF00, 0xFF0000, 0xFF000000), 124),
        "core": bmp(4, 2, 4, noise(8), 0, palette[:48], 12),
    }
