"""Reads and writes packages by docs/packages.md alone."""

import struct

from xxhash import xxh3_64_intdigest

HEADER, ROW = struct.Struct("<8sIIQ40s"), struct.Struct("<8sQQQ16s")
BINDS, BLOCK = 1, 1 << 20


def checksum(body):
    sums = [xxh3_64_intdigest(body[at : at + BLOCK]) for at in range(0, len(body), BLOCK)]
    return struct.pack("<Q", xxh3_64_intdigest(struct.pack(f"<{len(sums)}Q", *sums)))


def join(sections, format=1):
    """A section is (kind, flags, key, content)."""
    table, body, start = b"", b"", HEADER.size + ROW.size * len(sections)
    for kind, flags, key, content in sections:
        body += bytes(-(start + len(body)) % 64)
        table += ROW.pack(kind, flags, start + len(body), len(content), key)
        body += content
    whole = HEADER.pack(b"\x89TENON\r\n", format, len(sections), start + len(body) + 8, b"9.9.9") + table + body
    return whole + checksum(whole)


def parse(data):
    _, _, count, size, _ = HEADER.unpack_from(data)
    assert size == len(data)
    assert data[-8:] == checksum(data[:-8])
    rows = [ROW.unpack_from(data, HEADER.size + i * ROW.size) for i in range(count)]
    return [(kind.rstrip(b"\0"), flags, key, data[at : at + size]) for kind, flags, at, size, key in rows]


def write(path, sections, format=1):
    path.write_bytes(join(sections, format))
    return path


def read(path):
    return parse(path.read_bytes())


def packed(*items):
    """Numbers, text and bytes, as the record of a built graph holds them."""
    out = b""
    for item in items:
        content = item.encode() + b"\0" if isinstance(item, str) else item
        out += struct.pack("<q", item if isinstance(item, int) else len(content))
        if not isinstance(item, int):
            out += bytes(-len(out) % 16) + content
    return out


def fields(**named):
    """The items of a list of fields. Each is an int, a float, text, a list of ints, or a tensor's items in a tuple."""
    items = [len(named)]
    for name, value in named.items():
        if isinstance(value, str):
            items += [name, 2, 1, value]
        elif isinstance(value, tuple):
            items += [name, 6, 1, *value]
        elif isinstance(value, list):
            items += [name, 3, len(value), struct.pack(f"<{len(value)}q", *value)]
        else:
            items += [
                name,
                int(isinstance(value, float)),
                1,
                struct.pack("<d" if isinstance(value, float) else "<q", value),
            ]
    return items
