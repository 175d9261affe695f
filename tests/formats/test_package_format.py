"""Reads and writes packages by docs/packages.md alone. Later releases must keep passing these tests as they are."""

import re
import struct

import numpy as np
import pytest

from support.command import ROOT, assert_refused, parse_model, save_array, tenon, tenon_json
from support.packages import BINDS, BLOCK, ROW, checksum, join, packed, write

GRAPH = "(float[n, 1024] x) => (float[n, 4] y) { y = MatMul(x, w) }"
W = np.arange(4096, dtype=np.float32).reshape(1024, 4) % 7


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
        (by_hand() + by_hand()[1:], 1, ["two sets of options"]),
        (by_hand(b"pin\0*\0004294967297\0"), 1, ["damaged"]),
        (by_hand(b"dim\0n\0001\0" * 4000 + b"profile\0\0\0" * 4000), 1, ['"fields"']),
    ],
    ids=range(10),
)
def test_what_it_cant_honour_is_refused(tmp_path, sections, format, words):
    assert_refused(["inspect", write(tmp_path / "m.tenon", sections, format)], *words)


def test_sections_that_overlap_are_refused(tmp_path):
    data = join([*by_hand(), (b"timing", 0, b"", b"1"), (b"timing", 0, b"", b"2")])
    third = 64 + 2 * ROW.size
    body = data[: third + ROW.size] + data[third : third + ROW.size] + data[third + 2 * ROW.size : -8]
    (tmp_path / "m.tenon").write_bytes(body + checksum(body))
    assert_refused(["inspect", tmp_path / "m.tenon"], "out of place")


F32, BOOL = 1, 5


def settings(*ints):
    return struct.pack("<4q", *ints, *[0] * (4 - len(ints))) + bytes(144)


def constant(kind, element):
    return call("constant", [], bytes(136) + struct.pack("<q", kind) + element)


def call(kind, operands, data=b"", results=1):
    return [kind, "tn_" + kind, kind, len(operands), *operands, 0, results, data]


def record(calls, result, inputs=(("x", F32, 2, 1, 1024, "", ""),), variables=(0,)):
    ports = [item for port in (*inputs, ("y", 0, -1)) for item in port]
    items = [1, *variables, len(inputs), 1, *ports, len(calls), *(item for one in calls for item in one), 1, result]
    return [(b"built", BINDS, b"", packed(*items))]


# x is value 1, and the loop makes x + x three times.
THREE_TRIPS = [constant(9, struct.pack("<q", 3)), call("loop", [2, 0, 1], settings(), 2)]
DOUBLING = [*THREE_TRIPS, call("binary", [4, 4], b"add".ljust(16, b"\0"))]


def test_a_built_graph_of_format_1_opens(tmp_path):
    package = write(tmp_path / "m.tenon", record([*DOUBLING, call("end_loop", [0, 5], results=2)], 7))
    assert result(tmp_path, package, "--units", "cpu") == [8] * 1024


UNSOUND = {
    "a loop that never ends": record(DOUBLING, 5),
    "a loop that ends with more values": record([*DOUBLING, call("end_loop", [0] + [5] * 40, results=41)], 7),
    "a loop that ends as a branch": record([*DOUBLING, call("end_if", [5], results=2)], 7),
    "an end with no beginning": record([call("end_loop", [0, 1], results=2)], 3),
    "a value from later": record([call("after", [3]), call("after", [1])], 2),
    "a count of results that wraps": record([call("after", [1], results=65537)], 2),
    "a bool of 2": record([constant(BOOL, b"\2")], 2),
    "data that is cut off": record([call("cast", [1], b"\1")], 2),
    "an input of no type": record([], 1, [("x", 99, 0)]),
    "an input of a negative size": record([], 1, [("x", F32, 1, -2, "")]),
    "inputs with one name": record([], 1, [("x", F32, 0)] * 2),
}


@pytest.mark.parametrize("fault", UNSOUND)
def test_a_record_that_no_builder_could_make_is_refused_as_it_loads(tmp_path, fault):
    assert_refused(["inspect", write(tmp_path / "m.tenon", UNSOUND[fault])], "damaged")


@pytest.mark.parametrize("units", ["cpu", "gpu"])
def test_a_vast_variable_in_a_small_file_is_past_a_limit(tmp_path, units):
    size, one = 1 << 29, struct.unpack("<q", struct.pack("<d", 1))[0]
    head = struct.pack("<qq120xqqq", 1, size, F32, 0, 0)
    calls = [call("variable", [], head), call("slice", [1], settings(0, 0, 4, 1))]
    package = write(tmp_path / "m.tenon", record(calls, 2, (), (1, "v", F32, 1, size, "", one, b"")))
    low = ["--limit", "host_bytes=1G", "--limit", "device_bytes=1G"]
    assert_refused(["bench", package, "--units", units, *low], "past the limit")


def test_the_page_says_what_becomes_of_every_compile_option():
    header = (ROOT / "include/tenon/pipeline.h").read_text()
    fields = re.findall(r"(\w+);", re.sub("//.*", "", re.search(r"struct tn_compile_desc \{(.*?)\}", header, re.S)[1]))
    page = (ROOT / "docs/packages.md").read_text()
    assert [name for name in fields[1:] if not name.endswith("_count") and f"`{name}`" not in page] == []
