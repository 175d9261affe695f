"""Gradients, losses and optimisers in built graphs. compiler/test_gradients.c has each primitive's gradient."""

import numpy as np
import onnx.parser
import pytest

import tenon
from support.built import check, fed, normal, shared_device
from support.nodes import on_onnx_runtime
from tenon import train


def slopes_by_differences(graph, loss, feeds, directions, step=1e-6):
    """Along a direction for each input."""
    moved = [{x: array + sign * step * directions[x] if x in directions else array for x, array in feeds.items()}
             for sign in (1, -1)]  # fmt: skip
    return (graph.evaluate(loss, moved[0]) - graph.evaluate(loss, moved[1])) / (2 * step)


def check_gradients(graph, function, *arrays):
    """The graph's fp32 gradients, against central differences in fp64 on the cpu unit."""
    *inputs, feeds = fed(graph, *arrays)
    floats = [i for i, array in enumerate(arrays) if array.dtype == np.float32]
    y = function(*inputs)
    seed = normal(*y.shape, seed=9)
    gradients = graph.evaluate(train.gradients(y, [inputs[i] for i in floats], seed), feeds)

    exact = tenon.Graph(shared_device("cpu"))
    *inputs, feeds = fed(exact, *(x.astype(np.float64) if x.dtype == np.float32 else x for x in arrays))
    loss = (function(*inputs) * seed).sum()
    for i, gradient in zip(floats, gradients, strict=True):
        directions = np.eye(gradient.size).reshape(-1, *gradient.shape)
        expected = [slopes_by_differences(exact, loss, feeds, {inputs[i]: d}) for d in directions]
        np.testing.assert_allclose(gradient.ravel(), expected, rtol=0, atol=2e-5 * max(np.abs(expected).max(), 1))


def picked(x, ids):
    rows = tenon.embedding(tenon.pad(x, 1, 2, 1, "reflect"), ids)
    return tenon.concat([rows[::-2].max(0), x.graph.operator("CumSum", x, np.int64(1)).prod(1)])


def pooled(x, w):
    y = tenon.conv(x, w, stride=2, padding=1)
    return tenon.max_pool(y, 3, stride=2, padding=1) + tenon.average_pool(y, 2, padding="same")


def attended(q, k):
    return tenon.layer_norm(tenon.attention(q, k, tenon.gelu(k), causal=True))


def stencilled(x, w):
    return tenon.stencil(x, w, edge="periodic", padding="same") * tenon.stencil(x, w, reduction="max", padding=1)


def branched(x, w, flag):
    def inner():
        return tenon.cond(x.sum() > 0, lambda: x * x, lambda: tenon.sin(x @ w))

    return tenon.cond(flag, lambda: tenon.tanh(x @ w) + inner(), lambda: x * 3)


def recurrent(x, w, trips):
    def step(trip, state, total):
        state = tenon.tanh(state @ w + x[trip])
        return state, total + tenon.cond(trip > 0, lambda: state * x[0], lambda: state)

    return tenon.for_loop(trips, step, (x[1] * 2, x[2]), bound=4)[1]


def until_small(x, w):
    def shrink(y):
        return tenon.for_loop(2, lambda _, z: z * tenon.sigmoid(w), y)

    return tenon.while_loop(lambda y: (y * y).sum() > 0.01, shrink, x, bound=6)


CASES = {
    "gathers": (picked, normal(3, 4), np.arange(135, dtype=np.int32) % 3),
    "pools": (pooled, normal(1, 2, 7, 6), normal(3, 2, 3, 3, seed=1)),
    "attention": (attended, normal(2, 3, 4), normal(3, 4, seed=1)),
    "stencils": (stencilled, normal(4, 5), normal(3, 3, seed=1)),
    "then": (branched, normal(2, 3), normal(3, 3, seed=1), np.array(True)),
    "else": (branched, normal(2, 3), normal(3, 3, seed=1), np.array(False)),
    "for": (recurrent, normal(4, 2, 3), normal(3, 3, seed=1), np.array(3)),
    "no trips": (recurrent, normal(4, 2, 3), normal(3, 3, seed=1), np.array(0)),
    "while": (until_small, normal(5), normal(5, seed=1)),
}


@pytest.mark.parametrize("case", CASES)
def test_gradients_match_differences(g, case):
    check_gradients(g, *CASES[case])


def test_through_an_onnx_scan(host):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> sums (double[2] first, double[3, 2] rows) => (double[3, 2] all) {
          last, all = Scan<num_scan_inputs = 1, body = step (double[2] h, double[2] row) => (double[2] n, double[2] o) {
            n = Mul(h, row)
            o = Sin(n)
          }>(first, rows)
        }""")
    model = tenon.Model(model)

    def scanned(first, rows):
        return first.graph.call(model, first.astype("f8"), rows.astype("f8")).astype(first.dtype)

    check_gradients(host, scanned, normal(2), normal(3, 2, seed=1))


def test_a_loop_draws_the_same_numbers_on_its_way_back(g):
    x, feeds = fed(g, np.ones(64, np.float32))
    y = tenon.for_loop(3, lambda _, z: train.dropout(z, 0.25), x)
    forward, backward = g.evaluate([y, train.gradients(y, x)], feeds)
    assert 0.2 < (forward != 0).mean() < 0.65
    np.testing.assert_allclose(backward, forward, rtol=1e-6)


def test_sources_that_are_views_equal_values_or_unused(host):
    x, unused, feeds = fed(host, np.float32([[1, 2, 3]]), normal(2))
    view, twin, same = x.reshape(3), tenon.exp(x), x.reshape(1, 3)
    y = (view.reshape(3, 1) * 5).sum() + (twin + 2 * tenon.exp(x)).sum() + (same * train.stop_gradient(x)).sum()
    expected = np.full(3, 5), np.ones((1, 3)), [[1, 2, 3]], np.zeros(2), 5 + 3 * np.exp([[1, 2, 3]]) + [1, 2, 3]
    check(host, feeds, *zip(train.gradients(y, [view, twin, same, unused, x]), expected, strict=True))


def test_softplus_has_half_a_slope_at_zero(host):
    x, feeds = fed(host, np.float32([-200, 0, 200]))
    check(host, feeds, (train.gradients(host.operator("Softplus", x), x), [0, 0.5, 1]))


def test_losses(g):
    logits, labels = normal(2, 5, 3), np.int64([[4, -100, 0], [1, 1, 2]])
    logarithms = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    hot = np.float32(labels[:, None] == np.arange(5)[:, None])
    x, ids, soft, feeds = fed(g, logits, labels, hot)
    loss = train.cross_entropy(x, ids, 1)
    check(
        g, feeds,
        (loss, -(hot * logarithms).sum() / 5),
        (train.gradients(loss, x), (np.exp(logarithms) * hot.sum(1, keepdims=True) - hot) / 5),
        (train.cross_entropy(x, soft, 1), -(hot * logarithms).sum() / 6),
        (train.squared_error(x, soft), ((logits - hot) ** 2).mean()),
    )  # fmt: skip
    with pytest.raises(tenon.ArgumentError, match="cross_entropy"):
        g.evaluate(train.gradients(loss, x), feeds | {ids: labels + 1})


def test_dropout(host):
    x, feeds = fed(host, np.ones(20000, np.float16))
    y = train.dropout(x, 0.2)
    first, second = (host.evaluate(y, feeds, seed=seed) for seed in (1, 2))
    assert set(first) == {0, 1.25}
    assert abs((first == 0).mean() - 0.2) < 0.01
    assert abs((first != second).mean() - 0.32) < 0.015


def test_an_overflow_skips_the_step_and_halves_the_scale():
    graph = tenon.Graph(shared_device("gpu,matrix"))
    x = graph.input("x", (16, 16))
    first, second = (graph.variable(name, np.eye(16), np.float32) for name in "ab")
    # The gradient of each of the last product's results is the scale, which fp16 can hold below 65520.
    options = {"mixed_precision": True, "loss_scale": 2**17, "growth_interval": 2, "momentum": 0.5}
    graph.output("made", train.minimize((x @ first @ second).sum(), "sgd", 2**-12, **options))
    step = graph.compile(precision="fp16")
    assert sum(s.unit == "matrix" for s in step.explain().steps) == 4  # nothing needs the loss itself
    state, seen = graph.variables, []
    for _ in range(5):
        made = step(np.full((16, 16), 2**-6, np.float32))
        seen.append((bool(made), *(int(state[f"optimizer/0/{name}"].numpy()) for name in ("loss_scale", "step"))))
    assert seen == [(False, 2**16, 0), (False, 2**15, 0), (True, 2**15, 1), (True, 2**16, 2), (False, 2**15, 2)]
    # Steps this small would be lost in fp16 weights.
    np.testing.assert_allclose(second.numpy(), np.eye(16) - 2.5 * 2**-14, rtol=0, atol=3e-7)


def test_fine_tuning_an_onnx_model(g, tmp_path):
    proto = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> net (float[N, 2] x) => (float[N, 1] y)
        <float[2, 2] a = {1, 0.5, -1, 2}, float[2] scale = {1, 2}, float[2] bias = {0, 1}, float[2] mean = {1, 0},
         float[2] variance = {4, 1}, float[2, 1] b = {0.5, 0.25}> {
          h = MatMul(x, a)
          n = BatchNormalization(h, scale, bias, mean, variance)
          t = Tanh(n)
          y = MatMul(t, b)
        }""")
    x, target, feeds = fed(g, normal(8, 2), np.tanh(normal(8, 2)[:, :1]))
    y = g.call(tenon.Model(proto), x, variables=True)
    loss = train.squared_error(y, target)
    step = train.minimize(loss, learning_rate=0.05)
    losses = [g.evaluate(loss, feeds, operations=[step]) for _ in range(60)]
    assert losses[-1] < losses[0] / 20
    assert {name for name in g.variables if "/" not in name} == {"a", "scale", "bias", "b"}
    for tensor in proto.graph.initializer:
        if tensor.name in g.variables:
            tensor.CopyFrom(onnx.numpy_helper.from_array(g.variables[tensor.name].numpy(), tensor.name))
    check(g, feeds, (y, on_onnx_runtime(proto, {"x": feeds[x]})[0]))

    g.save_variables(tmp_path / "checkpoint.safetensors")
    onward = [g.evaluate(loss, feeds, operations=[step]) for _ in range(3)]
    g.load_variables(tmp_path / "checkpoint.safetensors")
    assert [g.evaluate(loss, feeds, operations=[step]) for _ in range(3)] == onward


def test_steps_in_a_loop_leave_alone_what_has_no_gradient(g):
    w, frozen = g.variable("w", np.float32([8, -8])), g.variable("frozen", np.float32([1, 1]))

    def step(_):
        train.minimize((w * w * train.stop_gradient(frozen)).sum(), "sgd", 0.125, weight_decay=2)

    g.evaluate(operations=[tenon.for_loop(3, step, graph=g)])
    assert (w.numpy().tolist(), frozen.numpy().tolist()) == ([1, -1], [1, 1])


def test_an_input_chooses_between_training_and_inference(g):
    x, training, feeds = fed(g, np.float32([[1], [3]]), np.array(True))
    scale, mean, variance = (
        g.variable(name, np.float32([first])) for name, first in zip("smv", (2, 0, 1), strict=True)
    )

    def learn():
        y = tenon.batch_norm(x, scale, None, mean, variance, training=True, momentum=0.5, epsilon=0)
        train.minimize(train.squared_error(y, [[-1], [1]]), "sgd", 0.25)
        return y

    y = tenon.cond(training, learn, lambda: tenon.batch_norm(x, scale, None, mean, variance, epsilon=2.5))
    check(g, feeds, (y, [[-2], [2]]))
    for _ in range(2):
        check(g, feeds | {training: False}, (y, [[0], [1.5]]))
    np.testing.assert_allclose([v.numpy() for v in (scale, mean, variance)], [[1.5], [1], [1.5]], rtol=1e-6)


def test_zero_is_not_the_default(host):
    w = host.variable("w", np.float32([1, -(2**-40)]))
    host.evaluate(operations=[train.minimize((w * w).sum(), learning_rate=0)])
    assert w.numpy().tolist() == [1, -(2**-40)]
    # With these, a step is the rate times the gradient's sign.
    host.evaluate(operations=[train.minimize((w * w).sum(), learning_rate=0.5, betas=(0, 0), epsilon=0)])
    assert w.numpy().tolist() == [0.5, 0.5]


def test_a_package_trains(host, tmp_path):
    w = host.variable("w", np.float32([4, 8]))
    host.output("loss", loss := train.squared_error(w, host.input("target", (2,))))
    host.perform(train.minimize(loss, "sgd", 0.5, variables=[w], mixed_precision=True))
    host.save_package(tmp_path / "step.tenon")
    step = tenon.load(tmp_path / "step.tenon", host.device)
    assert [step([0.0, 0.0]) for _ in range(3)] == [40, 10, 2.5]


def test_a_kernel_has_no_gradient():
    source = """#version 450
        layout(binding = 0) readonly buffer X { float x; };
        layout(binding = 1) writeonly buffer Y { float y; };
        void main() { y = 3 * x; }"""
    graph = tenon.Graph(shared_device("gpu"))
    x, feeds = fed(graph, np.float32([2]))
    tripled = tenon.KernelNode(tenon.Kernel(source, graph.device))(x).named("triple")
    check(graph, feeds, (train.gradients(x * train.stop_gradient(tripled), x), [6]))
    with pytest.raises(tenon.UnsupportedError, match=r'layer "triple".*has no gradient'):
        graph.evaluate(train.gradients(tripled, x), feeds)


def test_what_has_no_gradient_is_refused_by_name(host):
    w, other = host.variable("w", normal(3)), host.variable("other", normal(3))
    endless = tenon.while_loop(lambda y: y.sum() > 9, lambda y: y / 2, w)
    for operation, words in [
        (train.gradients(endless, w), r"layer \"while_\d+\".*a loop without a bound has no gradient"),
        (train.minimize(tenon.round(w).sum()), "no gradient flows from the loss to any variable"),
        (train.minimize(w.sum(), variables=[w, other]), 'to the variable "other"'),
    ]:
        with pytest.raises(tenon.Error, match=words):
            host.evaluate(operation)


def test_mistakes_are_reported_at_the_call(host):
    w, ids = host.variable("w", normal(4, 3)), host.input("ids", (5,), np.int32)
    for mistake, words in [
        (lambda: train.minimize(w), r"one element, but is \[4, 3\]"),
        (lambda: train.minimize(w.sum(), learning_rate=-1), "learning_rate"),
        (lambda: train.minimize(w.sum(), betas=(0.9, 1)), "beta2"),
        (lambda: train.minimize(w.sum(), momentum=0.9), "are SGD's"),
        (lambda: train.minimize(w.sum(), variables=[w + 1]), "not a float variable"),
        (lambda: train.minimize(w.sum(), learning_rate=w), "schedule"),
        (lambda: train.minimize(ids.astype("f4").sum()), "no variable"),
        (lambda: train.gradients(w, ids), "source 0 is int32"),
        (lambda: train.gradients(w, w, w.T), r"\[3, 4\], but y is fp32\[4, 3\]"),
        (lambda: train.cross_entropy(w, ids), r"must be int32\[4\], but are int32\[5\]"),
        (lambda: train.squared_error(w, w[:, :1]), r"\[4, 3\], but are fp32\[4, 1\]"),
        (lambda: train.dropout(w, 1.5), "from 0 to 1"),
    ]:
        with pytest.raises(tenon.Error, match=words):
            mistake()
