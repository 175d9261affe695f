"""Reads and writes packages by docs/packages.md alone. Later releases must keep passing these tests as they are."""

import re
import struct

import numpy as np
import pytest

from support import ROOT
from support.command import assert_refused, parse_model, save_array, tenon, tenon_json
from support.packages import BINDS, BLOCK, ROW, checksum, fields, join, packed, write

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
        (by_hand(), 3, ["format 3", "newer", "9.9.9"]),
        ([(b"built", BINDS, b"", packed(3))], 2, ["later release"]),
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
    ids=range(11),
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
    """`data` is the bytes of format 1, or the fields of format 2."""
    return [
        kind,
        "tn_" + kind,
        kind,
        len(operands),
        *operands,
        0,
        results,
        *(data if isinstance(data, list) else [data]),
    ]


def record(calls, result, inputs=(("x", F32, 2, 1, 1024, "", ""),), variables=(0,), version=1):
    ports = [item for port in (*inputs, ("y", 0, -1)) for item in port]
    items = [
        version,
        *variables,
        len(inputs),
        1,
        *ports,
        len(calls),
        *(item for one in calls for item in one),
        1,
        result,
    ]
    return [(b"built", BINDS, b"", packed(*items))]


# x is value 1, and the loop makes x + x three times.
THREE_TRIPS = [constant(9, struct.pack("<q", 3)), call("loop", [2, 0, 1], settings(), 2)]
DOUBLING = [*THREE_TRIPS, call("binary", [4, 4], b"add".ljust(16, b"\0"))]


def test_a_built_graph_of_format_1_opens(tmp_path):
    package = write(tmp_path / "m.tenon", record([*DOUBLING, call("end_loop", [0, 5], results=2)], 7))
    assert result(tmp_path, package, "--units", "cpu") == [8] * 1024


def described(kind, operands, items):
    return record([call(kind, operands, items)], 2, version=2)


@pytest.mark.parametrize(
    ("kind", "named", "expected"),
    [
        ("pad", {"axis": 1, "before": 1, "after": -1023, "edge": 1, "constant": 7.0}, [7, 1]),
        ("pad", {"constant": 7.0, "edge": 1, "after": -1023, "before": 1, "axis": 1}, [7, 1]),
        ("pad", {"axis": 1, "before": 1, "after": -1023}, [0, 1]),
        ("operator", {"@alpha": 0.0, "@beta": 0.25, "name": "HardSigmoid", "opset": 6}, [0.25] * 1024),
    ],
)
def test_fields_come_in_any_order_or_not_at_all(tmp_path, kind, named, expected):
    package = write(tmp_path / "m.tenon", described(kind, [1], fields(**named)), 2)
    assert result(tmp_path, package, "--units", "cpu") == expected


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("cast", "saturate"),
        ("cast", "typ"),
        ("cast", "@to"),
        ("after", "type"),
        ("operator", "alpha"),
        ("slice", "axis:int start"),
    ],
)
def test_a_field_that_it_does_not_know_is_refused_by_name(tmp_path, kind, name):
    assert_refused(
        ["inspect", write(tmp_path / "m.tenon", described(kind, [1], fields(**{name: 0})), 2)],
        f'"{name}"',
        f"tn_{kind}",
        "newer",
    )


UNSOUND = {
    "a field of another type": described("cast", [1], fields(type=1.0)),
    "a field that comes twice": described("cast", [1], [2, *fields(type=1)[1:] * 2]),
    "a number with two items": described("cast", [1], [1, "type", 0, 2, bytes(16)]),
    "a list that is cut off": described("reshape", [1], [1, "shape", 3, 2, bytes(8)]),
    "too many axes": described("reshape", [1], fields(shape=[1] * 17)),
    "a constant with no value": described("constant", [], fields()),
    "a tensor that is cut off": described("constant", [], fields(value=(F32, 1, 2, bytes(4)))),
    "a tensor with a bool of 2": described("constant", [], fields(value=(BOOL, 0, b"\2"))),
    "a variable that is not there": described("variable", [], fields(index=1, type=F32)),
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
