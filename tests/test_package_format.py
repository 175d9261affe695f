"""Reads and writes packages by docs/packages.md alone. Later releases must keep passing these tests as they are."""

import re
import struct

import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from cli_support import ROOT, assert_refused, parse_model, save_array, save_model, tenon, tenon_json

HEADER, ROW = struct.Struct("<8sIIQ40s"), struct.Struct("<8sQQQ16s")
BINDS, BLOCK = 1, 1 << 20
GRAPH = "(float[n, 1024] x) => (float[n, 4] y) { y = MatMul(x, w) }"
W = np.arange(4096, dtype=np.float32).reshape(1024, 4) % 7


def checksum(body):
    sums = [xxh3_64_intdigest(body[at : at + BLOCK]) for at in range(0, len(body), BLOCK)]
    return struct.pack("<Q", xxh3_64_intdigest(struct.pack(f"<{len(sums)}Q", *sums)))


def write(path, sections, format=1):
    """A section is (kind, flags, key, content)."""
    table, body, start = b"", b"", HEADER.size + ROW.size * len(sections)
    for kind, flags, key, content in sections:
        body += bytes(-(start + len(body)) % 64)
        table += ROW.pack(kind, flags, start + len(body), len(content), key)
        body += content
    whole = HEADER.pack(b"\x89TENON\r\n", format, len(sections), start + len(body) + 8, b"9.9.9") + table + body
    path.write_bytes(whole + checksum(whole))
    return path


def read(path):
    data = path.read_bytes()
    _, _, count, size, _ = HEADER.unpack_from(data)
    assert size == len(data)
    assert data[-8:] == checksum(data[:-8])
    rows = [ROW.unpack_from(data, HEADER.size + i * ROW.size) for i in range(count)]
    return [(kind.rstrip(b"\0"), flags, key, data[at : at + size]) for kind, flags, at, size, key in rows]


def by_hand(options=b""):
    message = parse_model(GRAPH, w=W).SerializeToString()
    return [(b"onnx", BINDS, b"", struct.pack("<QQ", 0, len(message)) + message), (b"options", BINDS, b"", options)]


def result(folder, package, *flags):
    tenon("run", package, "-i", save_array(folder / "x.npy", np.ones((1, 1024))), "-o", folder, *flags)
    return np.load(folder / "output_0.npy")[0].tolist()


def test_a_package_of_format_1_opens(tmp_path):
    options = b"units\0\0001\0" + b"dim\0n\0003,5\0"
    package = write(tmp_path / "m.tenon", [*by_hand(options), (b"future", 0, b"", bytes(3 * BLOCK))])
    assert result(tmp_path, package) == W.sum(0).tolist()
    report = tenon_json("explain", package)
    assert (report["units"], report["steps"][-1]["shape"]) == (["cpu"], [5, 4])


@pytest.mark.parametrize(
    ("sections", "format", "words"),
    [
        (by_hand(), 2, ["newer", "9.9.9"]),
        ([*by_hand(), (b"future", BINDS, b"", b"")], 1, ["newer", "future"]),
        (by_hand(b"future\0\0001\0"), 1, ["newer", "future"]),
        (by_hand(b"units\0\0"), 1, ["damaged"]),
        (by_hand(b"no_fusion\0\0002\0"), 1, ["damaged"]),
        (by_hand()[1:], 1, ["no graph"]),
        (by_hand() * 2, 1, ["two graphs"]),
    ],
    ids=range(7),
)
def test_what_it_cant_honour_is_refused(tmp_path, sections, format, words):
    assert_refused(["inspect", write(tmp_path / "m.tenon", sections, format)], *words)


def test_the_packed_weights_are_used_unless_the_package_is_untrusted(tmp_path):
    model = save_model(tmp_path / "m.onnx", GRAPH, w=W)
    tenon("compile", model, "-o", tmp_path / "m.tenon", "--units", "gpu", "--precision", "fp16", "--dim", "n=1")
    sections = read(tmp_path / "m.tenon")
    assert {b"onnx", b"options", b"target", b"spirv", b"weight"} <= {kind for kind, *_ in sections}
    zeroed = [(*row, bytes(len(content)) if row[0] == b"weight" else content) for *row, content in sections]
    package = write(tmp_path / "zeroed.tenon", zeroed)
    assert result(tmp_path, package) == [0] * 4
    assert result(tmp_path, package, "--untrusted") == W.sum(0).tolist()


def test_the_page_says_what_becomes_of_every_compile_option():
    header = (ROOT / "include/tenon/pipeline.h").read_text()
    fields = re.findall(r"(\w+);", re.sub("//.*", "", re.search(r"struct tn_compile_desc \{(.*?)\}", header, re.S)[1]))
    page = (ROOT / "docs/packages.md").read_text()
    assert [name for name in fields[1:] if not name.endswith("_count") and f"`{name}`" not in page] == []
