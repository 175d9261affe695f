"""A file past each limit is refused quickly, in little memory and by name, and the option moves the limit."""

import io
import os
import re
import resource
import struct
import zipfile
import zlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.parser import parse_model
from PIL import Image

from support import ROOT
from support.command import ON_CPU, ON_GPU, TENON, assert_refused, identity_model, save_array, tenon

IS_SANITIZED = b"__asan_init" in TENON.read_bytes()  # such a build is slow, and maps terabytes


def capped(kind=resource.RLIMIT_AS):
    """2 GiB and 5 seconds. The seconds are the processor's, so that a busy machine can't fail a test."""

    def apply():
        resource.setrlimit(kind, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))

    return {"preexec_fn": None if IS_SANITIZED else apply, "environment": {"TENON_VALIDATE": "0"}}


def model(body, ports="(float[2] x) => (float[2] y)", functions=""):
    return parse_model(f'<ir_version: 10, opset_import: ["": 21, "my": 1]> g {ports} {{ {body} }} {functions}')


def function(name, body):
    return f'<domain: "my", opset_import: ["": 21, "my": 1]> {name} (x) => (y) {{ {body} }}\n'


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>() "


def field(number, content):
    """A protobuf field with a length, for files that no writer would make."""

    def varint(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    return varint(number << 3 | 2) + varint(len(content)) + content


def with_graph_fields(more):
    whole = model("y = Neg(x)")
    graph = whole.graph.SerializeToString()
    whole.ClearField("graph")
    return whole.SerializeToString() + field(7, graph + more)


def chain(nodes):
    return model(
        "v0 = Neg(x) " + " ".join(f"v{i + 1} = Neg(v{i})" for i in range(nodes - 2)) + f" y = Neg(v{nodes - 2})"
    )


def calls(depth, body="y = my.F{0}(x)"):
    levels = "".join(function(f"F{i}", body.format(i + 1)) for i in range(1, depth))
    return model("y = my.F1(x)", functions=levels + function(f"F{depth}", "y = Neg(x)"))


def doubling(depth):
    """Expands to 3 * 2 ** (depth - 1) - 2 nodes."""
    return calls(depth, "a = my.F{0}(x) y = my.F{0}(a)")


def branches(depth):
    """As bytes, since protobuf's own writers refuse to nest so deep."""

    def output(name):
        return field(12, field(1, name))

    def branch(name, graph):
        return field(5, field(1, name) + field(6, graph) + b"\xa0\x01\x05")

    graph = leaf = field(1, field(1, b"x") + field(2, b"r") + field(4, b"Neg")) + output(b"r")
    for _ in range(depth):
        sides = branch(b"then_branch", graph) + branch(b"else_branch", leaf)
        graph = field(1, field(1, b"c") + field(2, b"r") + field(4, b"If") + sides) + output(b"r")
    return with_graph_fields(field(5, numpy_helper.from_array(np.array(True), "c").SerializeToString()) + graph)


def growing_loop(trips, inside=""):
    """Its shapes change, so it must be unrolled."""
    ports = "(int64 i, bool go, float[?] v) => (bool on, float[?] w)"
    body = f"b {ports} {{ on = Identity(go) {inside} w = Concat<axis = 0>(v, x) }}"
    return model(
        f'n = Constant<value_int = {trips}>() y = Loop<body = {body}>(n, "", x)', "(float[2] x) => (float[?] y)"
    )


def busy_loop(trips):
    steps = "u0 = Identity(go) " + " ".join(f"u{i + 1} = Identity(u{i})" for i in range(500))
    made = growing_loop(trips, steps)
    made.graph.node[1].attribute[0].g.node[0].input[0] = "u500"
    return made


def folded(source, count):
    """A constant of `count` floats, of which the model needs only one number."""
    made = {
        "ConstantOfShape": ints("n", count) + "big = ConstantOfShape(n)",
        "Expand": ints("n", count // 2, 2) + "two = Constant<value_floats = [1.0, 2.0]>() big = Expand(two, n)",
        "Tile": ints("n", count // 2) + "two = Constant<value_floats = [1.0, 2.0]>() big = Tile(two, n)",
        "Range": "".join(
            f"{name} = Constant<value_float = {at}.0>() " for name, at in zip("abc", (0, count, 1), strict=True)
        )
        + "big = Range(a, b, c)",
    }[source]
    return model(f"{made} sums = ReduceLogSumExp<keepdims = 0>(big) y = Add(x, sums)")


def sparse(count):
    made = model("y = Identity(w)", "() => (float[?] y)")
    values, places = (
        numpy_helper.from_array(np.ones(1, np.float32), "w"),
        numpy_helper.from_array(np.zeros(1, np.int64)),
    )
    made.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [count]))
    return made


def expanded(*shape):
    return model(ints("n", *shape) + "big = Expand(x, n) y = Exp(big)", "(float[1] x) => (y)")


def of_shape(*shape):
    return model("y = Neg(x)", f"(float{list(shape)} x) => (y)")


def with_weight(**fields):
    made = model("y = Neg(x)")
    made.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, **fields)
    return made


def save(folder, made):
    path = folder / "m.onnx"
    path.write_bytes(made if isinstance(made, bytes) else made.SerializeToString())
    return path


PAST_THE_DEFAULT = {
    "nodes": lambda: with_graph_fields(field(1, b"") * 1_000_000),
    "nodes of a subgraph": lambda: with_graph_fields(
        field(1, field(4, b"If") + field(5, field(6, field(1, b"") * 1_000_000) + b"\xa0\x01\x05"))
    ),
    "fields as inputs": lambda: with_graph_fields(field(11, b"") * 10_000_001),
    "fields as names": lambda: with_graph_fields(field(1, field(1, b"") * 10_000_001)),
    "fields as attributes": lambda: with_graph_fields(field(1, field(4, b"Neg") + field(5, b"") * 10_000_001)),
    "fields as dimensions": lambda: with_graph_fields(
        field(11, field(2, field(1, field(2, field(1, b"") * 10_000_001))))
    ),
    "rank of an input": lambda: of_shape(*[1] * 17),
    "rank of a weight": lambda: with_weight(dims=[1] * 17, float_data=[0]),
    "rank by Expand": lambda: expanded(*[1] * 17),
    "rank by Gather": lambda: model("y = Gather(x, i)", f"(float{[1] * 10} x, int64{[1] * 10} i) => (y)"),
    "elements of an input": lambda: of_shape(2**20, 2**20 + 1),
    "elements of a weight": lambda: with_weight(dims=[2**40, 2**40]),
    "elements by Expand": lambda: expanded(2**21, 2**20),
    "elements that overflow": lambda: expanded(2**40, 2**40),
    "subgraph_depth": lambda: branches(33),
    "subgraph_depth far": lambda: branches(3000),
    "function_depth": lambda: calls(65),
    "function_depth far": lambda: calls(5000),
    "expanded_nodes": lambda: doubling(20),
    "expanded_nodes that overflow": lambda: doubling(64),
    "unrolled_nodes": lambda: busy_loop(10_000),
    "unrolled_trips": lambda: growing_loop(10**12),
    **{f"folded_bytes by {s}": lambda s=s: folded(s, 2**33) for s in ("ConstantOfShape", "Expand", "Tile", "Range")},
    "folded_bytes of a sparse weight": lambda: sparse(2**33),
    "host_bytes for a plan": lambda: expanded(2**38),
    "host_bytes for an input": lambda: of_shape(2**38),
}


@pytest.mark.parametrize("case", PAST_THE_DEFAULT)
def test_a_model_past_a_limit(tmp_path, case):
    path = save(tmp_path, PAST_THE_DEFAULT[case]())
    assert_refused(["bench", path, *ON_CPU], f'past the limit "{case.split()[0]}"', "--limit", **capped())


def test_the_limit_on_the_host_follows_the_cap_on_the_process(tmp_path):
    flags = ["--limit", "host_bytes=1536M"] if IS_SANITIZED else []
    for made in (folded("Range", 2**29), sparse(2**29)):
        assert_refused(["bench", save(tmp_path, made), *ON_CPU, *flags], f'"host_bytes" of {3 << 29}', **capped())


def test_a_plan_past_the_limit_on_the_device(tmp_path):
    outputs = [f"y{i}" for i in range(300)]
    body = " ".join(f"k{y} = Constant<value_float = {y[1:]}.5>() {y} = Add(x, k{y})" for y in outputs)
    path = save(tmp_path, model(body, f"(float[{2**28}] x) => ({', '.join(outputs)})"))
    # Drivers reserve more addresses than the cap, and don't use them.
    assert_refused(["explain", path, *ON_GPU], 'past the limit "device_bytes"', **capped(resource.RLIMIT_DATA))


def with_side_file(folder, file_bytes, weights=1, elements=2):
    made = model("y = Neg(x)")
    for i in range(weights):
        weight = made.graph.initializer.add(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[elements])
        weight.data_location = TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="./" * i + "w.bin")
    with open(folder / "w.bin", "wb") as hollow:
        hollow.truncate(file_bytes)
    return save(folder, made)


def test_files_past_the_limit(tmp_path):
    path = with_side_file(tmp_path, 2**38 + 1)
    assert_refused(["inspect", path], "w.bin", 'past the limit "file_bytes"', **capped())
    tenon("inspect", path, "--limit", "file_bytes=257G")
    for name in ("huge.onnx", "huge.tenon"):
        os.link(tmp_path / "w.bin", tmp_path / name)
        assert_refused(["inspect", tmp_path / name], 'past the limit "file_bytes"', **capped())
    run = ["run", identity_model(tmp_path, "float[2]"), "-i", tmp_path / "w.bin", *ON_CPU]
    assert_refused(run, "w.bin", 'past the limit "file_bytes"', **capped())
    (tmp_path / "w.bin").write_bytes(b"")


def test_weights_that_share_a_side_file(tmp_path):
    tenon("inspect", with_side_file(tmp_path, 2**28, weights=1000), **capped())
    path = with_side_file(tmp_path, 2**28, weights=1025, elements=2**26)
    assert_refused(["inspect", path], 'past the limit "file_bytes"', **capped())


def picture(kind, **options):
    data = io.BytesIO()
    Image.new("RGB", (8, 8)).save(data, kind, **options)
    return data.getvalue()


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png_claiming(width, height):
    data = picture("PNG")
    return data[:8] + chunk(b"IHDR", struct.pack(">II", width, height) + data[24:29]) + data[33:]


def jpeg_claiming(width, height):
    data = picture("JPEG", progressive=True)
    at = data.index(b"\xff\xc2") + 5
    return data[:at] + struct.pack(">HH", height, width) + data[at + 4 :]


def npz_claiming(size):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", np.random.default_rng(0).bytes(size // 1000))
        archive.filelist[0].file_size = size
    return data.getvalue()


INPUTS_PAST_THE_DEFAULT = {
    "pixels of a PNG": lambda: png_claiming(20_000, 20_000),
    "pixels of the widest PNG": lambda: png_claiming(2**31 - 1, 2**31 - 1),
    "pixels of a JPEG": lambda: jpeg_claiming(20_000, 20_000),
    "pixels of the widest JPEG": lambda: jpeg_claiming(65_535, 65_535),
    "host_bytes to decode": lambda: jpeg_claiming(16_000, 16_000),
    "host_bytes to inflate": lambda: npz_claiming(2 * 10**9),
    "fields of a tensor": lambda: b"\x08\x01" * 10_000_001,
    "elements of a tensor": lambda: TensorProto(dims=[2**41], data_type=TensorProto.FLOAT).SerializeToString(),
}


def image_run(folder, data):
    (folder / "input").write_bytes(data)
    return ["run", identity_model(folder, "float[1, 3, h, w]"), "-i", folder / "input", *ON_CPU]


@pytest.mark.parametrize("case", INPUTS_PAST_THE_DEFAULT)
def test_an_input_past_a_limit(tmp_path, case):
    run = image_run(tmp_path, INPUTS_PAST_THE_DEFAULT[case]()) + ["--limit", "host_bytes=1536M"] * IS_SANITIZED
    assert_refused(run, f'past the limit "{case.split()[0]}"', "--limit", **capped())


def test_the_limit_on_pixels_moves_and_covers_resizing(tmp_path):
    run = image_run(tmp_path, picture("PNG"))
    assert_refused([*run, "--limit", "pixels=63"], '8x8: it has 64 pixels, past the limit "pixels" of 63')
    tenon(*run, "--limit", "pixels=64")
    assert_refused([*run, "--resize", "20000"], 'past the limit "pixels"', **capped())


def test_text_in_a_png_is_not_inflated(tmp_path):
    data, text = picture("PNG"), chunk(b"zTXt", b"k\0\0" + zlib.compress(bytes([65]) * 7_000_000))
    tenon(*image_run(tmp_path, data[:33] + text * 900 + data[33:]), **capped())


def test_a_jpeg_of_endless_scans(tmp_path):
    data = picture("JPEG", progressive=True)
    first = data.index(b"\xff\xda")
    second = data.index(b"\xff\xc4", first)
    # A first pass that leaves no bits for later ones may be repeated.
    scan = data[first : first + 13] + b"\0" + data[first + 14 : second]
    assert_refused(image_run(tmp_path, data[:first] + scan * 600 + b"\xff\xd9"), "more than 500 scans")


# The least value that lets the model through.
EXACTLY = {
    "nodes": (lambda: chain(10), 10),
    "rank": (lambda: expanded(1, 1, 1, 1, 2), 5),
    "elements": (lambda: expanded(100, 10), 1000),
    "subgraph_depth": (lambda: branches(256), 256),
    "function_depth": (lambda: calls(256), 256),
    "expanded_nodes": (lambda: doubling(5), 46),
    "unrolled_trips": (lambda: growing_loop(30), 30),
    "folded_bytes": (lambda: sparse(1000), 4000 - 16 * 4),
    "file_bytes": (lambda: chain(3), chain(3).ByteSize()),
}


@pytest.mark.parametrize("name", EXACTLY)
def test_a_limit_is_exact(tmp_path, name):
    make, least = EXACTLY[name]
    bench = ["bench", save(tmp_path, make()), "--runs", 1, *ON_CPU]
    words = f" {least} ", f'past the limit "{name}" of {least - 1}.', f"--limit {name}=N"
    assert_refused([*bench, "--limit", f"{name}={least - 1}"], *words)
    tenon(*bench, "--limit", f"{name}={least}")


@pytest.mark.parametrize(
    ("name", "make", "low", "high", "units"),
    [
        ("fields", lambda: chain(100), "300", "500", ON_CPU),
        ("fields", lambda: doubling(8), "1000", "5000", ON_CPU),
        ("unrolled_nodes", lambda: busy_loop(10), "5000", "20000", ON_CPU),
        ("folded_bytes", lambda: folded("Range", 2**18), "512K", "2M", ON_CPU),
        ("folded_bytes", lambda: folded("Range", 2**18), "512K", "2M", ON_GPU),
        ("host_bytes", lambda: chain(5000), "1M", "200M", ON_CPU),
        ("host_bytes", lambda: expanded(2**22), "15M", "40M", ON_CPU),
        ("device_bytes", lambda: expanded(2**18), "1M", "2M", ON_GPU),
    ],
)
def test_raising_a_limit_lets_a_model_through(tmp_path, name, make, low, high, units):
    explain = ["explain", save(tmp_path, make()), *units]
    assert_refused([*explain, "--limit", f"{name}={low}"], f'past the limit "{name}"')
    tenon(*explain, "--limit", f"{name}={high}")


@pytest.mark.parametrize(
    "command",
    [
        ["run", "-i", "x.npy", *ON_CPU],
        ["run", "-i", "x.npy", "--memory", "1G", *ON_CPU],
        ["check", *ON_CPU],
        ["compile", "-o", "m.tenon", *ON_CPU],
        ["compile", "-o", "m.glsl", "--glsl", "--portable"],
    ],
)
def test_each_command_compiles_within_the_limits(tmp_path, command):
    save_array(tmp_path / "x.npy", [1])
    arguments = [command[0], save(tmp_path, expanded(100)), *command[1:], "--limit", "elements=99"]
    assert_refused(arguments, 'past the limit "elements" of 99', cwd=tmp_path)


def test_a_package_has_the_limits_of_whoever_loads_it(tmp_path):
    package = tmp_path / "m.tenon"
    tenon("compile", save(tmp_path, calls(70)), "-o", package, "--portable", "--limit", "function_depth=70")
    assert_refused(["inspect", package], 'past the limit "function_depth" of 64')
    tenon("explain", package, *ON_CPU, "--limit", "function_depth=70")
    tenon("compile", save(tmp_path, expanded(100)), "-o", package, "--portable")
    assert_refused(["explain", package, *ON_CPU, "--limit", "elements=99"], 'past the limit "elements" of 99')


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("node=5", 'no limit "node". The limits are file_bytes, fields, nodes'),
        ("rank=17", "The most is 16"),
        ("nodes", "NAME=N"),
        ("nodes=0", "NAME=N"),
        ("nodes=-1", "NAME=N"),
        ("nodes=99999999999999999999", "NAME=N"),
    ],
)
def test_a_bad_limit(tmp_path, value, words):
    assert_refused(["inspect", save(tmp_path, chain(2)), "--limit", value], words)


def test_the_page_lists_every_limit():
    names = re.findall(r"^  uint64_t (\w+);", (ROOT / "include/tenon/limits.h").read_text(), re.M)
    assert re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/limits.md").read_text(), re.M) == names
    assert_refused(["inspect", "m.onnx", "--limit", "none=1"], ", ".join(names))


def branch_of(body):
    sides = f"then_branch = t () => (float[2] r) {{ {body} }}, else_branch = e () => (float[2] s) {{ s = Neg(x) }}"
    return f"c = Constant<value = bool {{0}}>() y = If<{sides}>(c)"


PLACES = {
    "graph": lambda body: model(body + " y = Identity(r)"),
    "branch": lambda body: model(branch_of(body)),
    "function": lambda body: model("y = my.F(x)", functions=function("F", body + " y = Identity(r)")),
    "branch in a function": lambda body: model("y = my.F(x)", functions=function("F", branch_of(body))),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("r = Neg(a) a = Neg(r)", "cycle"),
        ("r = Neg(x) dead = Neg(dead)", "cycle"),
        ("r = Neg(y)", "cycle"),
        ("r = Neg(x) r = Abs(x)", '"r" is defined twice'),
        ("x = Constant<value_floats = [1.0, 2.0]>() r = Neg(x)", '"x" is defined twice'),
        ("r = Neg(nothing)", '"nothing" is not defined'),
        ("a = Neg(x)", '"r" is not defined'),
        ("r = Elu<alpha = 1.0, alpha = 2.0>(x)", '"alpha" is given twice'),
        ("r = Constant<value = float[2] {1, 2, 3}>()", "3 values, but fp32 [2] needs 2"),
    ],
)
def test_a_graph_that_breaks_the_rules(tmp_path, place, body, words):
    assert_refused(["inspect", save(tmp_path, PLACES[place](body))], words)


def repeated_sparse_index():
    made = sparse(4)
    weight = made.graph.sparse_initializer[0]
    weight.values.CopyFrom(numpy_helper.from_array(np.ones(2, np.float32), "w"))
    weight.indices.CopyFrom(numpy_helper.from_array(np.ones(2, np.int64)))
    return made


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (model("y = my.F(x)", functions=function("F", "y = Neg(x)") * 2), '"my.F" is defined twice'),
        (model("y = my.F(x)", functions=function("F", "y = my.G(x)") + function("G", "y = my.F(x)")), "calls itself"),
        (model("y = my.F(x)", functions=function("F", branch_of("r = my.F(x)"))), "calls itself"),
        (model("y = my.F<a = 1, a = 2>(x)", functions=function("F", "y = Neg(x)")), '"a" is given twice'),
        (model("y = Neg(x)", "(float[2] x, float[2] x) => (y)"), '"x" is defined twice'),
        (model("a = Neg(x) " + branch_of("a = Abs(x) r = Neg(a)")), '"a" is defined twice'),
        (repeated_sparse_index(), "repeats an earlier one"),
    ],
)
def test_a_model_that_repeats_itself(tmp_path, made, words):
    assert_refused(["inspect", save(tmp_path, made)], words)


def test_a_branch_may_reuse_a_name_that_comes_later(tmp_path):
    made = model(branch_of("a = Abs(x) r = Neg(a)") + " a = Neg(y)", "(float[2] x) => (float[2] a)")
    onnx.checker.check_model(made)
    tenon("inspect", save(tmp_path, made))
