"""Packages of built graphs that an earlier release wrote must still open, and compute the same.

A record holds the names of operations and of fields, and the numbers of public enumerations. NAME.tenon in
tests/formats/stored has format 1, and NAME.2.tenon format 2. If a change breaks one, mend the reader, and never write
the file again. For a new kind of call or a new field, add a function and a file:

    PYTHONPATH=python:tests python tests/formats/test_build_stored.py
"""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy import ndimage, signal, special

import tenon
from support import ROOT, command, packages
from support.built import shared_device
from tenon._library import ffi, lib, struct
from tenon.model import _Package

STORED = Path(__file__).parent / "stored"
X = np.sin(np.arange(12, dtype=np.float32)).reshape(3, 4)
W = np.float32([[1, -2], [3, 0.5]])


def views(g, x):
    yield tenon.full_like(x, 2) + tenon.positions(x, 1).astype("f4") * g.full((), 3), 2 + 3 * np.indices(X.shape)[1]
    yield tenon.where(x > 0, tenon.exp(x), x.size(0).astype("f4")), np.where(X > 0, np.exp(X), 3)
    yield x.reshape(2, -1).T.unsqueeze(0).squeeze(0).flatten().reshape_like(x), X.reshape(2, -1).T.reshape(3, 4)
    yield tenon.concat([x[::-2, 1], x.argmax(0).astype("f4")]), np.concatenate([X[::-2, 1], X.argmax(0)])
    yield x.mean(0).broadcast_to((1, 4)).broadcast_to(x), np.broadcast_to(X.mean(0), X.shape)
    yield tenon.pad(x, 1, 2, 1, "constant", 7), np.pad(X, [(0, 0), (2, 1)], constant_values=7)
    yield tenon.scatter(x, [[1]], tenon.gather(x, [[2]]), reduction="sum"), X + np.float32([[0], [1], [0]]) * X[2]


def layers(g, x):
    centred = X - X.mean(0)
    yield tenon.conv(x[None, None], W[None, None], stride=(1, 2))[0, 0], signal.correlate(X, W, "valid")[:, ::2]
    yield tenon.max_pool(x[None], 2)[0], X.reshape(3, 2, 2).max(2)
    yield tenon.stencil(x, W, edge="periodic", padding="same", offset=-1), ndimage.correlate(X, W, mode="wrap")
    yield tenon.log_softmax(x @ x.T, 0), special.log_softmax(X @ X.T, 0)
    yield tenon.normalize(x, 0, epsilon=0.5), centred / np.sqrt(X.var(0) + 0.5)
    yield tenon.batch_norm(x, training=True, epsilon=0.25), centred / np.sqrt(X.var(0) + 0.25)
    yield tenon.attention(x, x, x, causal=True), special.softmax(np.where(np.tri(3), X @ X.T / 2, -np.inf), 1) @ X
    yield g.operator("LeakyRelu", x, alpha=0.25), np.maximum(X, X / 4)
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [3, 4])] for name in "xy"]
    graph = helper.make_graph(
        [helper.make_node("Mul", ["x", "w"], ["y"])], "g", *ports, [numpy_helper.from_array(X, "w")]
    )
    yield g.call(tenon.Model(helper.make_model(graph)), x, variables=True), X * X
    pixels = np.arange(12, dtype=np.uint8).reshape(1, 2, 2, 3)
    frame = struct("tn_frame_desc", mean=[1.0, 2.0, 3.0], scale=[0.5] * 3)
    desc = struct(
        "tn_preprocess_desc", result=struct("tn_extent", width=2, height=2), bgr=True, channels_last=True, frame=frame
    )
    yield g._add("tn_preprocess", g.constant(pixels), 0, desc), (pixels[..., ::-1] - [1, 2, 3]) / 2


def state(g, x):
    total = g.variable("total", 5.0)
    yield tenon.for_loop(3, lambda i, y: tenon.cond(i == 1, lambda: -y, lambda: y + 1), x), -X
    yield total.after(g.group(total.assign(total + x.sum()))), 5 + X.sum()
    yield tenon.gradients(x * tenon.stop_gradient(x), x), X
    yield tenon.cross_entropy(x, [0, 1, 3]), -special.log_softmax(X, 1)[[0, 1, 2], [0, 1, 3]].mean()
    a, b, gradient = g.variable("a", X + 1), g.variable("b", X + 1), 2 / X.size
    sgd = tenon.minimize(tenon.squared_error(a, x), "sgd", 0.5, momentum=0.9, weight_decay=0.1)
    yield a.after(sgd), X + 1 - 0.5 * (gradient + 0.1 * (X + 1))
    adamw = tenon.minimize(tenon.squared_error(b, x), "adamw", 0.25, epsilon=0.1, mixed_precision=True, loss_scale=8)
    yield b.after(adamw), X + 1 - 0.25 * gradient / (gradient + 0.1)


def scalars(g, x):
    y, a, i, n = x / 2, X / 2, (x * 9).astype("i4"), (X * 9).astype("i4")
    outside = {"erf": special.erf, "sigmoid": special.expit, "is_nan": np.isnan, "is_inf": np.isinf}
    angles = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")
    for name in ("neg", "abs", "sign", "floor", "ceil", "round", "exp", "expm1", "log1p", *angles):
        yield g._add(f"tn_{name}", y), getattr(np, "negative" if name == "neg" else name)(a)
    for name in ("sqrt", "log", "asinh", "acosh", *outside):
        yield g._add(f"tn_{name}", y + 2), (outside.get(name) or getattr(np, name))(a + 2)
    yield tenon.atanh(y), np.atanh(a)
    yield g._add("tn_not", i), ~n
    yield g._add("tn_div", y, y + 2), a / (a + 2)
    binary = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "rem": np.fmod, "pow": np.power}
    binary |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    binary |= {"shift_left": np.left_shift, "shift_right": np.right_shift}
    for name in (*binary, "minimum", "maximum", "equal", "less", "less_equal"):
        yield g._add(f"tn_{name}", i, g.constant(np.int32(2))), (binary.get(name) or getattr(np, name))(n, 2)


def choices(g, x):
    edges = {"zero": "constant", "clamp": "edge", "reflect": "reflect", "symmetric": "symmetric", "periodic": "wrap"}
    for edge, mode in edges.items():
        yield tenon.pad(x, 1, 2, 2, edge), np.pad(X, [(0, 0), (2, 2)], mode)
    for name in ("sum", "mean", "min", "max", "prod"):
        yield getattr(x, name)(1), getattr(X, name)(1)
    yield tenon.scatter(x, [[1]], x[:1]), X[[0, 0, 2]]
    yield tenon.average_pool(x[None], 2)[0], X.reshape(3, 2, 2).mean(2)
    yield tenon.conv_transpose(x[None, None], W[None, None])[0, 0], signal.convolve(X, W)
    for code in ("f2", "f8", "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"):
        yield (x > 0).astype(code), (X > 0).astype(code)
    yield g.operator("Transpose", x, perm=[1, 0]), X.T
    yield g.operator("Einsum", x, x, equation="ij,kj->ik"), X @ X.T
    yield g.operator("Softmax", x, axis=0), special.softmax(X, 0)
    yield g.operator("Constant", value=W), W
    yield g.operator("Constant", value_floats=[0.5, 2.0]), np.float32([0.5, 2])


def frames(g, x):
    def preprocess(pixels, width, height, params=0, **fields):
        desc = struct("tn_preprocess_desc", result=struct("tn_extent", width=width, height=height), **fields)
        return g._add("tn_preprocess", g.constant(pixels), params, desc)

    def rect(*sides):
        return struct("tn_rect", **dict(zip(("x", "y", "width", "height"), sides, strict=True)))

    grey, nv12, bicubic, nearest, uint8, letterbox, full_range = 4, 5, 1, 2, 10, 1, 1
    ramp, flat = np.arange(24, dtype=np.uint8).reshape(1, 4, 6, 1), np.full((1, 6, 4), 128, np.uint8)
    one_channel = {"format": grey, "channels": 1, "filter": nearest}
    frame = struct("tn_frame_desc", crop=rect(1, 2, 3, 2), place=rect(2, 1, 3, 2), fill=[99])
    placed = np.pad(ramp[0, 2:4, 1:4, 0], [(1, 0), (2, 1)], constant_values=99)
    yield preprocess(ramp, 6, 3, **one_channel, type=uint8, frame=frame), placed[None, None]
    frame = struct("tn_frame_desc", size=struct("tn_extent", width=4, height=2), pitch=5, fit=letterbox)
    yield preprocess(ramp, 4, 4, **one_channel, frame=frame), [[[[0] * 4, [0, 1, 2, 3], [5, 6, 7, 8], [0] * 4]]]
    frame = struct("tn_frame_desc", yuv=full_range)
    yield preprocess(flat, 2, 2, format=nv12, filter=bicubic, antialias=True, frame=frame), np.full((1, 3, 2, 2), 128)
    params = np.float32([[0, 6, 4, 0, 1, 0, 2, 2, 0, 0, 2, 2, *[0] * 4, *[1] * 4, *[0] * 16]])
    yield preprocess(ramp, 2, 2, g.constant(params), **one_channel, dynamic=True), [[[[1, 2], [7, 8]]]]


SCALING = """#version 450
    layout(local_size_x = 4) in;
    layout(constant_id = 0) const float shift = 0;
    layout(push_constant) uniform P { float scale; };
    layout(binding = 0) readonly buffer X { float x[]; };
    layout(binding = 1) writeonly buffer Y { float y[]; };
    void main() { y[gl_GlobalInvocationID.x] = x[gl_GlobalInvocationID.x] * scale + shift; }"""


def kernel(g, x):
    node = tenon.KernelNode(tenon.Kernel(SCALING, shared_device("gpu"), constants={0: 1}), push=np.float32(3))
    yield node(x), 3 * X + 1


def wide_sums(g, x):
    """Format 1 has no such file."""
    pixels, array = (abs(x) * 250).astype("u1"), (abs(X) * 250).astype("u1")
    yield pixels.sum(0), array.sum(0)


def surfaces(g, _):
    """Format 1 has none. The 75% bar of blue in BT.2020's P010, and a white of 4:2:2 in the full range."""
    p010 = tenon.Yuv("bt2020", bits=10, high_bits=True)
    luma, chroma = np.full((1, 1, 2, 2), 103 << 6, np.uint16), np.uint16([848, 485]).reshape(1, 2, 1, 1) << 6
    planes = g.constant(luma), g.constant(chroma)
    yield p010.luma(p010.picture(*planes)), luma
    yield p010.chroma(g.constant(np.float32([0, 0, 0.75]).reshape(1, 3, 1, 1))), chroma
    yield p010.resized_chroma(*planes, g.full((1, 1, 4, 4), 0)), np.broadcast_to(chroma, (1, 2, 2, 2))
    jpeg = tenon.Yuv(full_range=True, shares=(2, 1), sites=("middle", "last"), normalised=True)
    yield jpeg.chroma(g.full((1, 3, 2, 2), 1)), np.full((1, 2, 2, 1), 128 / 255)


def rare_fields(g, x):
    """What the other graphs leave at zero, or alike. Its two files are only compared with each other."""
    cube, ones = g.full((2, 4, 9, 8), 3), np.ones((6, 2, 2, 2), np.float32)
    window = {"stride": (2, 3), "dilation": (4, 1), "padding": ((1, 0), (0, 1))}
    values = [x.size(1), x.sum(1, keepdims=True), x.argmax(1), cube.flatten(1, 2).transpose(2, 0, 1), x[1:2, [2]]]
    values += [x.unsqueeze(1).squeeze(1), tenon.concat([x, x], 1), tenon.log_softmax(x, 1), tenon.take(x, [1], 1)]
    values += [tenon.scatter(x, [[1]] * 3, tenon.gather(x, [[2]] * 3, 1), 1, "max")]
    values += [tenon.conv(cube, ones, groups=2, **window), tenon.conv(cube, ones, groups=2, padding="same")]
    values += [tenon.max_pool(cube, 2, **window), tenon.max_pool(cube, 2, padding="same")]
    values += [tenon.stencil(cube, W, reduction="max", edge="constant", constant=5, offset=(6, 7), **window)]
    values += [tenon.attention(x, x, x, scale=0.75), tenon.batch_norm(x, training=True, momentum=0.375)]
    values += [tenon.for_loop(3, lambda i, y: -y, x, bound=11)]
    weights = [numpy_helper.from_array(X, "w")]
    y, c = (helper.make_tensor_value_info(name, kind, None) for name, kind in (("y", 1), ("c", TensorProto.BOOL)))
    branch = helper.make_graph([helper.make_node("Neg", ["w"], ["y"])], "b", [], [y], weights)
    graph = helper.make_graph(
        [helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)], "g", [c], [y]
    )
    values += [
        g.call(tenon.Model(helper.make_model(graph).SerializeToString()), x.sum() > 0, variables=True, prefix="m/")
    ]
    a = g.variable("a", X)
    clipped = {"variables": [a], "max_gradient_norm": 4, "mixed_precision": True, "growth_interval": 13}
    values += [tenon.minimize(tenon.squared_error(a, x), "sgd", 0.5, momentum=0.25, nesterov=True, **clipped)]
    values += [tenon.minimize(tenon.squared_error(a, x), weight_decay=0.125, betas=(0.5, 0.75))]
    frame = struct("tn_frame_desc", size=struct("tn_extent", width=4, height=2), chroma_row=4, fill=[1, 2, 3, 4])
    desc = struct("tn_preprocess_desc", format=5, result=struct("tn_extent", width=2, height=3), frame=frame)
    values += [g._add("tn_preprocess", g.constant(np.zeros((1, 6, 4), np.uint8)), 0, desc)]
    scaling = tenon.Kernel(SCALING, shared_device("gpu"), name="scaling")
    values += [tenon.KernelNode(scaling, [((2, 6), "f4")], groups=(3, 2, 1), push=np.float32(3))(x)]
    return [(value, None) for value in values]


GRAPHS = {views: "cpu", layers: "cpu", state: "cpu", scalars: "cpu", choices: "cpu", frames: "cpu", kernel: "gpu"}


def build(cases):
    """The graph, and what its outputs must be."""
    g = tenon.Graph()
    pairs = list(cases(g, g.input("x", X.shape)))
    for index, (value, _) in enumerate(pairs):
        g.output(f"y{index}", value)
    return g, [expected for _, expected in pairs]


@pytest.mark.parametrize(
    ("cases", "suffix"),
    [*itertools.product(GRAPHS, [".tenon", ".2.tenon"]), (wide_sums, ".2.tenon"), (surfaces, ".2.tenon")],
)
def test_a_stored_graph_computes_what_it_did(cases, suffix):
    device = shared_device(GRAPHS.get(cases, "cpu"))
    outputs = tenon.load(STORED / (cases.__name__ + suffix), device, trusted=True).run([X])
    for actual, expected in zip(outputs, build(cases)[1], strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
        assert cases not in (scalars, choices) or actual.dtype == expected.dtype


@pytest.mark.parametrize("cases", [*GRAPHS, rare_fields])
def test_both_formats_give_the_same_calls(cases, tmp_path):
    for name, format in ((f"{cases.__name__}.tenon", 1), (f"{cases.__name__}.2.tenon", 2)):
        assert command.tenon_json("inspect", STORED / name, "--trusted")["package"]["format"] == format
        command.tenon("compile", STORED / name, "--trusted", "--portable", "-o", tmp_path / name)
    first, second = map(packages.read, tmp_path.glob("*.tenon"))
    assert first == second


def test_every_field_is_stored_and_documented():
    sources = "".join(path.read_text() for path in (ROOT / "src/frontend/builder").rglob("*.[ch]"))
    fields = set(re.findall(r"(\w+):((?:int|float|text)s?|tensor|axes)\b", re.sub("//.*", "", sources)))
    stored = b"".join(path.read_bytes() for path in STORED.glob("*.2.tenon"))
    page = (ROOT / "docs/packages.md").read_text()
    assert len(fields) > 60
    assert {name for name, _ in fields if b"\0%s\0" % name.encode() not in stored} == set()
    assert {name for name, type in fields if f"{name}:{type}" not in page} == set()


def test_every_kind_of_call_is_stored():
    sources = "".join(path.read_text() for path in (STORED.parents[2] / "src").rglob("*.c"))
    kinds = set(re.findall(r'const call_kind \w+ = \{\s*"(\w+)"', sources)) - {"input"}
    stored = b"".join(path.read_bytes() for path in STORED.glob("*.tenon"))
    assert len(kinds) > 50
    assert {kind for kind in kinds if b"\0%s\0" % kind.encode() not in stored} == set()


def test_every_elementwise_operation_is_stored():
    source = (STORED.parents[2] / "src/frontend/builder/calls/arithmetic.c").read_text()
    names = {name.lower() for name in re.findall(r"^(?:UN|BIN)ARY\(\w+, IR_(\w+)", source, re.M)}
    stored = (STORED / "scalars.tenon").read_bytes()
    assert len(names) > 40
    assert {name for name in names if name.encode().ljust(16, b"\0") not in stored} == set()


def portable(graph, desc=None):
    package = _Package()._create(lib.tn_package_create, None, graph, desc)
    info = lib.tn_package_get_info(package)
    return bytes(ffi.buffer(info.data, info.bytes))


def test_an_operator_is_stored_with_its_opset():
    g = tenon.Graph()
    g.output("y", g.operator("Relu", g.input("x")))
    assert portable(g).partition(b"opset\0")[2][24:].lstrip(b"\0")[0] > 20  # after its kind, count and size


def test_no_stray_memory_is_stored():
    def graph(stray):
        shape = struct("tn_shape", rank=1, dims=[4])
        ffi.buffer(shape)[4:8] = bytes([stray] * 4)
        shape.dims[5] = stray
        g = tenon.Graph()
        data = np.zeros(4, np.float32)
        parts = [g._add("tn_full", 1, shape, 1.0), g._add("tn_constant", 1, shape, data)]
        g.output("y", tenon.concat([*parts, g._add("tn_variable", b"v", 1, shape, data)]))
        return g

    assert portable(graph(0)) == portable(graph(0x55))


if __name__ == "__main__":
    for cases in (*GRAPHS, rare_fields, wide_sums, surfaces):
        if not (path := STORED / f"{cases.__name__}.2.tenon").exists():
            path.write_bytes(portable(build(cases)[0]))
