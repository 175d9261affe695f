"""Built graphs as wholes: mistakes, open shapes, blocks, variables, and the ways to run them."""

import re
import time

import numpy as np
import pytest
import safetensors.numpy

import tenon
from support.built import check, fed, normal, shared_device
from support.command import parse_model


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("x + np.zeros(4)", "tn_add: can't take fp32 [2, 3] with fp32 [4]"),
        ("open * np.zeros((5, 2))", "tn_mul: can't take fp32 [?, 3] with fp32 [5, 2]"),
        ("open @ x", "tn_matmul: can't take fp32 [?, 3] with fp32 [2, 3]: the inner sizes differ"),
        ("x - x.astype('i4')", "fp32 [2, 3] with int32 [2, 3]: the types differ"),
        ("tenon.sqrt(open.astype('i4'))", "tn_sqrt: sqrt can't take the type int32"),
        ("tenon.concat([open, x.T])", "fp32 [?, 3] with fp32 [3, 2]"),
        ("tenon.conv(open[..., None], np.zeros((1, 2, 1)))", "fp32 [?, 3, 1] with fp32 [1, 2, 1]"),
        ("tenon.stencil(x, np.zeros(4))", "fp32 [2, 3] with fp32 [4]: the window is larger"),
        ("tenon.gather(x, [[0, 0, 0]])", "fp32 [2, 3] with int64 [1, 3]"),
        ("tenon.scatter(x, [[0]], x)", "the updates are [2, 3], but the coordinates name [1, 3]"),
        ("tenon.full_like(x.astype('i4'), 0.5)", "int32 can't hold 0.5"),
        ("x.reshape(4, -1)", "can't reshape [2, 3] to [4, -1]"),
        ("open.sum(2)", "axis 2 is out of range for rank 2"),
        ("x.sum((1, -1))", "axis -1 is listed twice"),
        ("tenon.pad(x, 0, 2**62, 2**62)", "past the limit"),
        ("v.assign(x)", 'variable "v" is fp32 [3], but was given fp32 [2, 3]'),
        ("tenon.batch_norm(x, mean=v + 1, variance=v, training=True)", "both variables"),
        ("g.input('v')", 'already has a value named "v"'),
        ("g.input('w', (-2,))", "negative size"),
        ("x + tenon.Graph().input('x')", "not a value of this graph"),
        ("tenon.cond(x > 0, lambda: x, lambda: x)", "tn_if: a condition must be one bool, but is bool [2, 3]"),
        ("tenon.cond(yes, lambda: x, lambda: v)", "fp32 [2, 3] in the first branch, and fp32 [3] in the second"),
        ("tenon.cond(yes, lambda: (x, x), lambda: x)", "2 values in the first branch, and 1 in the second"),
        ("tenon.for_loop(2, lambda i, y: y.T, x)", "fp32 [2, 3] at the start of a trip, and fp32 [3, 2] at its end"),
        ("tenon.cond(yes, lambda: kept.append(-x)), kept[0] + 1", "from tn_neg, is used outside the block"),
        ("tenon.cond(yes, lambda: kept.append(-x) or x, lambda: kept[0])", "is used outside the block"),
        ("tenon.cond(yes, lambda: g.output('y', -x))", "the output is inside a block"),
        ("g.evaluate(x + open, {x: np.zeros((2, 3), 'f')})", 'input "open" is needed, but has no feed'),
        ("g.evaluate(x, {x: np.zeros(3, 'f')})", 'input "x" has the shape [3], but the model takes [2, 3]'),
        ("g.extract([x + open], inputs=[x])", 'input "open" is needed, but is not listed'),
        ("g.compile()", "the graph has no outputs"),
    ],
)
def test_a_mistake_is_reported_at_its_call_and_leaves_the_graph_sound(host, mistake, message):
    names = {"x": host.input("x", (2, 3)), "open": host.input("open", (None, 3)), "yes": host.input("yes", (), bool)}
    names |= {"v": host.variable("v", [1.0, 2, 3]), "g": host, "kept": [], "np": np, "tenon": tenon}
    with pytest.raises(tenon.ArgumentError, match=re.escape(message)):
        eval(mistake, names)
    assert host.evaluate(names["v"].sum()) == 6


def test_open_sizes_are_left_to_the_run(host):
    x, y, any_rank = host.input("x", ("n", 6)), host.input("y", (None, None)), host.input("z", None)
    assert [(x + y).shape, (y @ x).shape, x[:4].shape, x.reshape(-1, 7).shape] == [
        (None, 6),
        (None, 6),
        (None, 6),
        (None, 7),
    ]
    assert [(x + np.zeros((5, 1))).shape, x.sum(0).shape, (x + any_rank).shape] == [(5, 6), (6,), None]
    assert (any_rank.sum(1) > 0).dtype == bool
    total = (x.reshape(-1, 7) + any_rank).sum(-1)
    for rows in (7, 14):
        a = normal(rows, 6)
        np.testing.assert_allclose(host.evaluate(total, {x: a, "z": 1.0}), (a.reshape(-1, 7) + 1).sum(-1), atol=1e-5)
    with pytest.raises(tenon.ArgumentError, match=r'layer "reshape_\d+" \(tn_reshape\): .*\[3, 6\] to \[-1, 7\]'):
        host.evaluate(total, {x: normal(3, 6), "z": 1.0})


def test_an_operator_that_needs_particular_sizes_takes_open_ones(host):
    x, a = host.input("x", (1, 1, None, None)), normal(1, 1, 7, 7)
    np.testing.assert_array_equal(
        host.evaluate(host.operator("SpaceToDepth", x, blocksize=7), {x: a}).ravel(), a.ravel()
    )
    with pytest.raises(tenon.UnsupportedError, match="blocksise"):
        host.operator("SpaceToDepth", x, blocksise=7)


def test_only_what_is_needed_runs_and_is_compiled_once(g):
    x, unfed, count = g.input("x", ("n",)), g.input("unfed"), g.variable("count", 0)
    y, _, tick = x * 2, unfed + 1, count.assign(count + 1)
    before = g.device.counters["plans_compiled"]
    for _ in range(3):
        assert g.evaluate(y, {x: [1, 2]}).tolist() == [2, 4]
    assert (count.numpy(), g.device.counters["plans_compiled"]) == (0, before + 1)
    g.evaluate(operations=[tick])
    g.evaluate(y.after(tick), {x: [1]})
    assert count.numpy() == 2


def test_executables_share_variables_and_outlive_changes_to_their_graph(g):
    x, total = g.input("x", ("n", 2)), g.variable("total", [1.0, 2.0])
    before = total.read()
    g.perform(total.assign(total + x.sum(0)))
    g.output("before", before)
    g.output("after", total)
    adding = g.compile(dims={"n": [1, 3]}, just_in_time=False)
    doubling = g.extract(operations=[total.assign(total * 2)]).compile()
    g.output("later", -x)
    np.testing.assert_array_equal(adding(np.ones((3, 2), np.float32)), [[1, 2], [4, 5]])
    doubling()
    np.testing.assert_array_equal(g.evaluate(total), [8, 10])
    total.tensor().write([0, 1])
    g.close()
    np.testing.assert_array_equal(adding([[1, 1]]), [[0, 1], [1, 2]])


def test_the_cpu_unit_and_the_gpu_share_a_devices_variables():
    g = tenon.Graph(shared_device("all"))
    v = g.variable("v", [1.0, 2.0])
    step = v.assign(v * 2 + 1)
    for units in ("cpu", "gpu", "cpu"):
        g.evaluate(step, units=units)
    assert v.numpy().tolist() == [15, 23]
    assert v.numpy(shared_device("cpu")).tolist() == [1, 2]


def test_a_variables_memory_is_bound_only_where_nothing_races(g):
    a = normal(5, 5)
    v, x = g.variable("v", a), g.input("x", a.shape)
    adds, doubles = (g.extract([y]).compile() for y in (x.T + v, x * 2))
    assigns = g.extract(operations=[v.assign(x.T)]).compile()
    other = tenon.Tensor(a + 1, g.device)
    with pytest.raises(tenon.ArgumentError, match='input "x" overlaps variable "v", which the pass assigns'):
        assigns.bind([v.tensor()]).submit()
    with pytest.raises(tenon.ArgumentError, match='overlaps variable "v", which the pass reads'):
        adds.bind([other], [v.tensor()]).submit()
    adds.bind([v.tensor()], [other]).submit()
    doubles.bind([other], [v.tensor()]).submit()
    np.testing.assert_array_equal(v.numpy(), (a.T + a) * 2)


def test_two_variables_swap(g):
    a, b = g.variable("a", [1.0, 2]), g.variable("b", [3.0, 4])
    old = a.read()
    g.evaluate(operations=[g.group(a.assign(b), b.assign(old))])
    assert (a.numpy().tolist(), b.numpy().tolist()) == ([3, 4], [1, 2])


def test_batch_normalisation_updates_its_statistics_only_in_the_branch_that_trains(g):
    a = normal(4, 2, 3) * 2 + 1
    x, training = g.input("x", a.shape), g.input("training", (), bool)
    running = {"mean": g.variable("mean", [0.0, 0]), "variance": g.variable("variance", [1.0, 1])}
    y = tenon.cond(
        training, lambda: tenon.batch_norm(x, **running, training=True), lambda: tenon.batch_norm(x, **running)
    )
    trained = (a - a.mean((0, 2), keepdims=True)) / np.sqrt(a.var((0, 2), keepdims=True) + 1e-5)
    mean, variance = 0.1 * a.mean((0, 2)), 0.9 + 0.1 * a.var((0, 2), ddof=1)
    check(g, {x: a, training: True}, (y, trained))
    check(g, {x: a, training: False}, (y, (a - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)))
    np.testing.assert_allclose([v.numpy() for v in running.values()], [mean, variance], rtol=1e-5)
    g.evaluate(tenon.batch_norm(x, **running, training=True, momentum=1), {x: a})
    np.testing.assert_allclose(running["mean"].numpy(), a.mean((0, 2)), rtol=1e-5)


def collatz_steps(n):
    return 0 if n == 1 else 1 + collatz_steps(3 * n + 1 if n % 2 else n // 2)


def test_nested_loops_and_branches(g):
    last, longest = g.input("last", (), np.int32), g.variable("longest", np.int32(0))

    def step(n, steps):
        return tenon.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    def add_steps(trip, total):
        start = trip.astype(np.int32) + 1, np.int32(0)
        _, steps = tenon.while_loop(lambda n, _: n != 1, step, start, bound=20)
        tenon.cond(steps > longest, lambda: [longest.assign(steps)][:0])
        return total + steps

    total = tenon.for_loop(last, add_steps, np.int32(0), bound=7)
    assert g.extract([total]).compile().explain().host_waits == 0
    assert (g.evaluate(total, {last: 0}), longest.numpy()) == (0, 0)
    assert g.evaluate(total, {last: 7}) == sum(map(collatz_steps, range(1, 8)))
    assert longest.numpy() == collatz_steps(7)


def test_do_while_makes_a_trip_where_while_makes_none(g):
    x, feeds = fed(g, np.float32([1, 2]))
    halve, is_large = (lambda y: y / 2), (lambda y: y.max() > 5)
    check(g, feeds, (tenon.while_loop(is_large, halve, x), [1, 2]), (tenon.do_while(halve, is_large, x), [0.5, 1]))


def test_a_loop_that_never_ends_is_stopped(g):
    x, feeds = fed(g, np.float32([1, 2]))
    forever = (lambda y: y.min() > 0), (lambda y: y + 1), x
    with pytest.raises(tenon.Error, match="bound"):
        g.evaluate(tenon.while_loop(*forever, bound=10), feeds)
    with pytest.raises(TimeoutError):
        g.evaluate(tenon.while_loop(*forever), feeds, timeout=0.05)
    check(g, feeds, (x + 1, [2, 3]))


def test_each_trip_draws_anew(host):
    draws = tenon.for_loop(
        4, lambda i, kept: tenon.scatter(kept, i[None], tenon.random_uniform(kept[0])), host.full((4,), 0)
    )
    assert len(set(host.evaluate(draws).tolist())) == 4


def two_layers():
    graph = "(float[n, 3] x) => (float[n, 2] y) { product = MatMul(x, w) hidden = Relu(product) y = Add(hidden, b) }"
    return tenon.Model(parse_model(graph, w=normal(3, 2), b=normal(2)))


def test_a_loaded_model_is_extended_and_called(g):
    model, a = two_layers(), normal(4, 3, seed=1)
    y = g.call(model, variables=["w"])
    twice = g.call(model, g["x"] * 2, variables=True)
    assert (y.shape, list(g.variables), g.inputs[0].shape) == ((None, 2), ["w", "b"], ("n", 3))
    with pytest.raises(tenon.ArgumentError, match=re.escape('"x" is fp32 [?, 3], but was given fp32 [?, 2]')):
        g.call(model, y)
    model.close()
    g.variables["w"].tensor().write(-normal(3, 2))
    hidden = np.maximum(a @ -normal(3, 2), 0)
    np.testing.assert_allclose(g.evaluate(y + twice, {"x": a}), 3 * hidden + 2 * normal(2), atol=1e-5)


def test_a_loaded_model_is_cut_in_the_middle(host):
    a = normal(4, 3, seed=1)
    x, feeds = fed(host, a)
    check(host, feeds, (host.call(two_layers(), x, outputs=["hidden"]), np.maximum(a @ normal(3, 2), 0)))
    with pytest.raises(tenon.Error, match="nothing"):
        host.call(two_layers(), x, outputs=["nothing"])


def test_a_built_graph_is_stored_in_a_package(host, tmp_path):
    calls = host.variable("calls", 0)
    y = tenon.for_loop(
        3,
        lambda _, v: tenon.stencil(v, [1, 2], padding="same"),
        host.call(two_layers(), variables=True, outputs=["hidden"]),
    )
    host.output("y", tenon.gelu(y) + calls.assign(calls + 1).astype(np.float32))
    host.save_package(tmp_path / "built.tenon", dims={"n": 2})
    loaded, original = tenon.load(tmp_path / "built.tenon", host.device), host.compile()
    for rows in (2, 5):
        np.testing.assert_array_equal(loaded(normal(rows, 3)), original(normal(rows, 3)))


def test_variables_are_saved_and_loaded_as_safetensors(g, tmp_path):
    path = tmp_path / "state.safetensors"
    state = {
        'a "b"\\\n\u00e9\U0001f600': np.uint8([1, 2, 3]),
        "w": normal(2, 3),
        "step": np.array(5),
        "none": normal(0, 2),
    }
    for name, array in state.items():
        g.variable(name, array)
    g.save_variables(path)
    np.testing.assert_equal(safetensors.numpy.load_file(path), state)
    changed = {name: np.asarray(array + 1) for name, array in state.items()}
    changed["w"] = changed["w"].astype(np.float16)
    safetensors.numpy.save_file(changed | {"other": normal(2)}, path, metadata={"by": "a test"})
    g.load_variables(path)
    np.testing.assert_equal({name: v.numpy() for name, v in g.variables.items()}, changed)


def test_a_file_that_is_refused_changes_no_variable(host, tmp_path):
    path, a = tmp_path / "state.safetensors", host.variable("a", [1.0])
    host.variable("b", [1.0])
    whole = safetensors.numpy.save({"a": normal(1), "b": normal(1)})
    files = {
        safetensors.numpy.save({"a": normal(1), "b": normal(2)}): r'"b" is fp32 \[1\], but the file has fp32 \[2\]',
        safetensors.numpy.save({"a": normal(1), "b": np.int32([1])}): "the file has int32",
        whole.replace(b"[4,8]", b"[4,9]"): "offsets",
        whole.replace(b'"dtype":', b'"dtype";'): "header",
        whole.replace(b'"b"', b'"a"'): 'two tensors named "a"',
        safetensors.numpy.save({"abcdef": normal(1)}).replace(b"abcdef", rb"\ude00"): "header",
        **{whole[:size]: "cut short|ends before" for size in range(len(whole))},
        safetensors.numpy.save({"a": normal(1)}): 'no tensor for variable "b"',
    }
    for content, message in files.items():
        path.write_bytes(content)
        with pytest.raises(tenon.Error, match=message):
            host.load_variables(path)
    assert a.numpy() == 1
    host.load_variables(path, partial=True)
    assert a.numpy() == normal(1)
    with pytest.raises(OSError, match="missing"):
        host.save_variables(tmp_path / "missing" / "state.safetensors")
    host.variable("__metadata__", 1.0)
    with pytest.raises(tenon.Error, match="Rename that variable"):
        host.save_variables(path)


def test_the_gradient_of_a_pool_whose_one_window_leaves_elements_over(g):
    x, feeds = fed(g, np.float32([[[1, 4, 9], [5, 2, 7]]]))
    check(g, feeds, (tenon.gradients(tenon.max_pool(x, 2), x), [[[0, 1, 0], [1, 0, 0]]]))


def test_a_bool_that_is_neither_0_nor_1_is_refused(host):
    two = np.uint8([2]).view(bool)
    for make in (
        host.constant,
        lambda data: host.variable("v", data),
        lambda data: host.operator("Constant", value=data),
    ):
        with pytest.raises(tenon.Error, match="neither 0 nor 1"):
            make(two)


def test_recording_is_linear():
    def seconds(calls):
        g = tenon.Graph()
        x = step = g.input("x", ("n", 4))
        start = time.process_time()
        for _ in range(calls):
            x = x + step
        g.extract([x])
        return time.process_time() - start

    assert seconds(16_000) < 24 * seconds(2_000)
