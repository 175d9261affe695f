"""The cpu unit's fast path on variables, branches and loops, against NumPy."""

import contextlib
import functools
import os
import random

import numpy as np
import pytest

import tenon
from support.built import normal
from tenon import train

FIRST_SEED = int(os.environ.get("TENON_FIRST_SEED", "0"))
SIDE = 48


@pytest.fixture(scope="module", params=[1, 3], ids=["one thread", "three threads"])
def host(request):
    with tenon.Device(units="cpu", threads=request.param, validate=True) as device:
        yield device


@pytest.fixture(scope="module")
def product():
    """How the name of a large product's kernel ends."""
    g = tenon.Graph(tenon.Device(units="cpu"))
    g.output("y", g.input("x", (SIDE, SIDE)) @ normal(SIDE, SIDE))
    return ", oneDNN" if "oneDNN" in g.compile().explain().steps[0].kernel else ""


def kernels(pipeline, depth=0):
    """Without the names of oneDNN's methods."""
    names = [step.kernel for step in pipeline.explain().steps if step.depth == depth]
    return ["".join(name.partition("oneDNN")[:2]) for name in names]


@pytest.mark.parametrize("trips", [0, 1, 2, 5])
def test_a_body_has_its_product_on_onednn_and_its_maps_fused(host, product, trips):
    g, w, x = tenon.Graph(host), normal(SIDE, SIDE, seed=1) / 7, normal(SIDE, SIDE)
    count, start = g.input("count", (), np.int32), g.input("x", x.shape)
    g.output("y", tenon.for_loop(count, lambda _, h: tenon.tanh(h @ w) * 0.5 + h * h * 0.1, start))
    loop = g.compile()
    expected = functools.reduce(lambda h, _: np.tanh(h @ w) * 0.5 + h * h * 0.1, range(trips), x)
    np.testing.assert_allclose(loop(np.int32(trips), x), expected, atol=1e-5)
    large = [step.kernel for step in loop.explain().steps if step.depth and step.shape == x.shape]
    assert len(large) == 2
    assert large[0].startswith("matmul" + product)
    assert large[1] == "map"


def test_a_training_step_runs_on_onednn_and_updates_in_place(host, product):
    x, y, w = normal(64, SIDE), normal(64, SIDE, seed=1), normal(SIDE, SIDE, seed=2) / 7
    g, bias = tenon.Graph(host), normal(SIDE, seed=3)
    weights, biases = g.variable("w", w), g.variable("b", bias)
    loss = train.squared_error(tenon.relu(g.input("x", x.shape) @ weights + biases), g.input("y", y.shape))
    g.output("loss", loss)
    g.perform(train.minimize(loss, "sgd", 0.5))
    step = g.compile()
    for _ in range(3):
        sums = x @ w + bias
        errors = np.maximum(sums, 0) - y
        np.testing.assert_allclose(step(x, y), (errors**2).mean(), rtol=1e-5)
        slopes = 2 * errors * (sums > 0) / errors.size
        w, bias = w - 0.5 * x.T @ slopes, bias - 0.5 * slopes.sum(0)
    np.testing.assert_allclose(weights.numpy(), w, atol=1e-5)
    np.testing.assert_allclose(biases.numpy(), bias, atol=1e-5)
    assert kernels(step).count("matmul" + product) == 2
    assert [s.kernel for s in step.explain().steps if s.shape == w.shape][-1] == "map"


@pytest.mark.parametrize(("window", "groups"), [(3, 1), (1, 1), (3, 2), (3, 16)])
def test_a_convolution_sees_each_new_value_of_its_weights(host, product, window, groups):
    g, x, w = tenon.Graph(host), normal(2, 16, 9, 9), normal(16, 16 // groups, window, window, seed=1)
    weights = g.variable("w", w)
    g.output("y", tenon.conv(g.input("x", x.shape), weights, groups=groups))
    g.perform(weights.assign(weights[::-1] * 0.5))
    step = g.compile()
    windows = np.lib.stride_tricks.sliding_window_view(x.reshape(2, groups, -1, 9, 9), (window, window), (3, 4))
    for _ in range(3):
        expected = np.einsum("ngchwij,gocij->ngohw", windows, w.reshape(groups, -1, *w.shape[1:]))
        np.testing.assert_allclose(step(x), expected.reshape(2, 16, *expected.shape[3:]), atol=1e-4)
        w = w[::-1] * 0.5
    assert "conv" + product in kernels(step)


def test_a_trip_that_writes_a_row_does_not_copy_the_table(host):
    g, x = tenon.Graph(host), normal(6, 500)
    table = g.input("x", x.T.shape)

    def trip(i, rows):
        row = tenon.take(table.T, i) + rows[0]
        return tenon.cond(
            i % 2 == 0,
            lambda: tenon.scatter(rows, i.reshape(1), row),
            lambda: tenon.scatter(rows, i.reshape(1), rows[0]),
        )

    g.output("y", tenon.for_loop(6, trip, table.T * 2))
    loop, expected = g.compile(), x * 2
    for i in range(6):
        expected[i] = expected[0] if i % 2 else x[i] + expected[0]
    np.testing.assert_array_equal(loop(np.ascontiguousarray(x.T)), expected)
    inner = [step.kernel for step in loop.explain().steps if step.depth and np.prod(step.shape) == x.size]
    assert inner == ["scatter", "scatter"]


def test_what_one_side_of_a_branch_saves_is_not_read_by_the_other(host):
    """The first side's fused map reads the old value after the new one is written."""
    g, x = tenon.Graph(host), normal(SIDE)
    state = g.variable("state", x)
    old = state.read()
    new, y = tenon.cond(g.input("first", (), bool), lambda: (old + 1, old * 2 - (old + 1)), lambda: (old * 3, -old))
    g.output("y", y)
    g.perform(state.assign(new))
    step = g.compile()
    np.testing.assert_allclose(step(np.True_), x - 1, atol=1e-6)
    np.testing.assert_array_equal(step(np.False_), -(x + 1))
    np.testing.assert_array_equal(state.numpy(), (x + 1) * 3)


def test_faults_and_timeouts_name_the_layer(host):
    g = tenon.Graph(host)
    limit, at = g.input("limit"), g.input("at", (), np.int32)
    step = g.constant(np.float32([1, 0]))
    total = tenon.while_loop(lambda x: x < limit, lambda x: x * 1.0 + tenon.take(step, at).named("pick"), limit * 0)
    g.output("y", total)
    endless, bounded = g.compile(), g.compile(loop_bound=5)
    assert "map" in kernels(endless, 1)
    with pytest.raises(ValueError, match=r'node "pick".*out of range'):
        endless(np.float32(3), np.int32(2))
    with pytest.raises(TimeoutError, match=r'node ".*the run was stopped'):
        endless.run([np.float32(3), np.int32(1)], timeout=0.02)
    with pytest.raises(ValueError, match=r'node ".*bound of 5 trips'):
        bounded(np.float32(6), np.int32(0))
    assert bounded(np.float32(5), np.int32(0)) == endless(np.float32(5), np.int32(0)) == 5


def test_a_step_is_timed_over_all_its_trips(host):
    g = tenon.Graph(host)
    total = g.variable("total", np.zeros(4, np.float32))
    g.output("y", tenon.for_loop(20000, lambda _, x: x * 0.5 + total, g.input("x", (4,))))
    steps = g.compile().explain([normal(4)], timed_runs=3, time_steps=True).steps
    assert [step.kernel for step in steps] == ["copy", "loop", "map", "end loop", "copy"]
    assert steps[2].ms > 20 * steps[0].ms


# Views and fused maps read their operands late, so each of these may meet a value that has been overwritten.
STEPS = [
    lambda on, a, b: b,
    lambda on, a, b: b.T,
    lambda on, a, b: b[::-1],
    lambda on, a, b: a * 0.5 + 0.25,
    lambda on, a, b: (a - b) * 0.5,
    lambda on, a, b: (a + b.T) * 0.5,
    lambda on, a, b: (a + b[:1]) * 0.5,
    lambda on, a, b: (a.reshape(-1) - b.T.reshape(-1)[::-1]).reshape(SIDE, SIDE) * 0.5,
    lambda on, a, b: a @ b / SIDE,
    lambda on, a, b: (a.T * 0.01) @ b + a * 0.5,
    lambda on, a, b: on.set_row(a, b[1]),
    lambda on, a, b: on.concat([b[SIDE // 2 :], a[: SIDE // 2]]),
]
LOCALS, VARIABLES = 3, 2


class OnNumpy:
    concat = staticmethod(np.concatenate)

    def set_row(x, row):
        return np.concatenate([row[None], x[1:]])

    def cond(condition, then, otherwise):
        return then() if condition else otherwise()

    def for_loop(trips, body, state):
        return functools.reduce(lambda carried, trip: body(trip, *carried), range(trips), state)


class OnGraph:
    concat, cond, for_loop = tenon.concat, tenon.cond, tenon.for_loop

    def set_row(x, row):
        return tenon.scatter(x, np.int32([0]), row)


def run_statements(on, seed, depth, key, outer, *values):
    """The same statements each time that it is called with this seed. They may read the `outer` values too."""
    rng, values = random.Random(seed), list(values)
    for _ in range(rng.randint(1, 5)):
        seen, places = (*outer, *values), rng.sample(range(len(values)), rng.randint(1, len(values)))
        first, second = (functools.partial(run_statements, on, rng.random(), depth + 1) for _ in range(2))
        state, choice = tuple(values[i] for i in places), rng.random() * (1 + depth)
        if choice < 0.25 and depth < 3:
            sides = [functools.partial(side, key // 2, seen, *state) for side in (first, second)]
            results = on.cond(key % 2 == 0, *sides)
        elif choice < 0.5 and depth < 3:
            results = on.for_loop(key % 3, lambda i, *rest, f=first, s=seen: f(key + i, s, *rest), state)
        else:
            results = [rng.choice(STEPS)(on, x, rng.choice(rng.choice([seen, values]))) for x in state]
        for place, result in zip(places, results, strict=True):
            values[place] = result
    return tuple(values)


def test_old_values_are_read_before_they_are_overwritten(host):
    for seed in range(FIRST_SEED, FIRST_SEED + 60):
        g, arrays = tenon.Graph(host), [np.tanh(normal(SIDE, SIDE, seed=i)) for i in range(LOCALS + VARIABLES)]
        key, *inputs = g.input("key", (), np.int64), *(g.input(f"x{i}", (SIDE, SIDE)) for i in range(LOCALS))
        variables = [g.variable(f"v{i}", array) for i, array in enumerate(arrays[LOCALS:])]
        results = run_statements(OnGraph, seed, 0, key, (), *inputs, *(v.read() for v in variables))
        for i in range(LOCALS):
            g.output(f"y{i}", results[i])
        g.perform(*(variable.assign(x) for variable, x in zip(variables, results[LOCALS:], strict=True)))
        program = g.compile()
        for number in range(6):
            expected = run_statements(OnNumpy, seed, 0, number, (), *arrays)
            found = [*program.run([np.int64(number), *arrays[:LOCALS]]), *(v.numpy() for v in variables)]
            np.testing.assert_allclose(found, expected, 0, 1e-4, err_msg=f"seed {seed}")
            arrays[LOCALS:] = found[LOCALS:]


def long_chain(x):
    for _ in range(400):
        x = tenon.tanh(x @ x)
    return x


@pytest.mark.parametrize("fusion", [{}, {"no_fusion": True}])
def test_a_timeout_stops_a_run_that_has_no_loop(host, fusion):
    g = tenon.Graph(host)
    g.output("y", long_chain(g.input("x", (768, 768))))
    pipeline, x = g.compile(**fusion), np.zeros((768, 768), np.float32)
    with pytest.raises(TimeoutError, match="stopped at the timeout of 20 ms"):
        pipeline.run([x], timeout=0.02)


def test_a_timeout_leaves_variables_all_old_or_all_new(host):
    g = tenon.Graph(host)
    weights = [g.variable(f"w{i}", np.zeros(200_000, np.float32)) for i in range(40)]
    step = [w.assign(w + 1) for w in weights]
    g.evaluate(operations=step)
    for timeout in (1e-9, 2e-4, 1e-3):
        with contextlib.suppress(TimeoutError):
            g.evaluate(operations=step, timeout=timeout)
        assert len({float(w.numpy()[0]) for w in weights}) == 1
