"""Packages of built graphs that an earlier release wrote must still open, and compute the same.

A record holds the data of each call as its kind lays it out, so a change to such a struct breaks them. Mend that in
the reader, and never by writing a file of tests/stored again. For a new kind of call, add a function and a file:

    PYTHONPATH=python python tests/test_build_stored.py
"""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy import ndimage, signal, special

import tenon
from graph_support import shared_device
from tenon._library import chars, check, lib, struct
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
    yield g.call(tenon.Model(helper.make_model(graph).SerializeToString()), x, variables=True), X * X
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


def kernel(g, x):
    source = """#version 450
    layout(local_size_x = 4) in;
    layout(constant_id = 0) const float shift = 0;
    layout(push_constant) uniform P { float scale; };
    layout(binding = 0) readonly buffer X { float x[]; };
    layout(binding = 1) writeonly buffer Y { float y[]; };
    void main() { y[gl_GlobalInvocationID.x] = x[gl_GlobalInvocationID.x] * scale + shift; }"""
    node = tenon.KernelNode(tenon.Kernel(source, shared_device("gpu"), constants={0: 1}), push=np.float32(3))
    yield node(x), 3 * X + 1


GRAPHS = {views: "cpu", layers: "cpu", state: "cpu", kernel: "gpu"}


def build(cases):
    """The graph, and what its outputs must be."""
    g = tenon.Graph()
    pairs = list(cases(g, g.input("x", X.shape)))
    for index, (value, _) in enumerate(pairs):
        g.output(f"y{index}", value)
    return g, [expected for _, expected in pairs]


@pytest.mark.parametrize("cases", GRAPHS)
def test_a_stored_graph_computes_what_it_did(cases):
    outputs = tenon.load(STORED / f"{cases.__name__}.tenon", shared_device(GRAPHS[cases])).run([X])
    for actual, expected in zip(outputs, build(cases)[1], strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_every_kind_of_call_is_stored():
    sources = "".join(path.read_text() for path in (STORED.parents[1] / "src" / "runtime").rglob("*.c"))
    kinds = set(re.findall(r'const call_kind \w+ = \{\s*"(\w+)"', sources)) - {"input"}
    stored = b"".join(path.read_bytes() for path in STORED.glob("*.tenon"))
    assert len(kinds) > 50
    assert {kind for kind in kinds if b"\0%s\0" % kind.encode() not in stored} == set()


if __name__ == "__main__":
    for cases in GRAPHS:
        if not (path := STORED / f"{cases.__name__}.tenon").exists():
            package = _Package()._create(lib.tn_package_create, None, build(cases)[0], None)
            check(lib.tn_package_save(package, chars(path)))
