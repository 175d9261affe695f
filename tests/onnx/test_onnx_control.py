"""If, Loop and Scan against ONNX Runtime: as blocks that need no host, and through the host where shapes change."""

import numpy as np
import onnx
import pytest

from conformance.values import ValueRun
from support import run_guarded
from support.nodes import model_of, open_session
from tenon import LimitError, ModelError

pytestmark = pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)

X = np.array([0.5, -1, 2], np.float32)
ROWS = np.random.default_rng(0).standard_normal((5, 3), np.float32)
YES, NO = np.array(True), np.array(False)
FOREVER = 2**63 - 1


def parse(text, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}')


def assert_same(actual, expected):
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


def on_onnx_runtime(model, inputs):
    feeds = {port.name: np.asarray(x) for port, x in zip(model.graph.input, inputs, strict=True)}
    return open_session(model).run(None, feeds)


@pytest.fixture
def check(devices, target):
    """check(model, *inputs) compares with ONNX Runtime, and gives the run."""

    def compare(model, *inputs):
        run = ValueRun(devices.of(target), model, inputs, **target.options)
        assert_same(run.outputs, on_onnx_runtime(model, inputs))
        return run

    return compare


def stays_on_the_device(run):
    return run.plan.host_waits == 0 and not run.needs_host


NESTED_IF = parse("""(float[3] x, bool inner) => (float[3] y, float[3] same) <float zero = {0}> {
    sum = ReduceSum<keepdims = 0>(x)
    positive = Greater(sum, zero)
    y, same = If(positive) <
        then_branch = a () => (float[3] p, float[3] q) {
            twice = Add(x, x)
            p = If(inner) <then_branch = c () => (float[3] r) { r = Exp(twice) },
                           else_branch = d () => (float[3] r) { r = Mul(twice, sum) }>
            q = Identity(x)
        },
        else_branch = b () => (float[3] p, float[3] q) <float[3] own = {1, 2, 3}> {
            p = Sub(own, x)
            q = Identity(x)
        }>
}""")


@pytest.mark.parametrize(("x", "inner"), [(X, YES), (X, NO), (-X, YES)])
def test_nested_branches_with_captures(check, x, inner):
    assert stays_on_the_device(check(NESTED_IF, x, inner))


@pytest.mark.parametrize("x", [X, -X])
def test_branches_that_differ_in_shape_cost_one_wait(check, x):
    model = parse("""(float[3] x) => (float[?] y) <float zero = {0}> {
        sum = ReduceSum<keepdims = 0>(x)
        positive = Greater(sum, zero)
        y = If(positive) <then_branch = a () => (float[?] p) { p = Concat<axis = 0>(x, x) },
                          else_branch = b () => (float[?] p) { p = Neg(x) }>
    }""")
    assert check(model, x).plan.host_waits == 1


@pytest.mark.parametrize("indices", ["at", "far"])
def test_a_bad_index_in_the_other_branch_does_no_harm(check, indices):
    model = parse(f"""(float[3] x, int64[2] at, bool c) => (float[2] y) <int64[2] far = {{9, 0}},
                                                                          float[3] table = {{1, 2, 3}}> {{
        y = If(c) <then_branch = a () => (float[2] p) {{ p = Gather(table, {indices}) }},
                   else_branch = b () => (float[2] p) <int64[2] near = {{2, 0}}> {{ p = Gather(x, near) }}>
    }}""")
    check(model, X, np.array([7, 0]), NO)


def counted(count, rows=""):
    """The count is a constant, or else an input."""
    given, constant = (", int64 n", "") if count is None else ("", f"<int64 n = {{{count}}}>")
    return parse(f"""(float[3] x, float[3] w {given}) => (float[3] y {rows and ", float[?, 3] rows"}) {constant} {{
        y {rows and ", rows"} = Loop(n, "", x) <body = b (int64 i, bool go, float[3] s)
                                                      => (bool again, float[3] t {rows and ", float[3] row"}) {{
            again = Identity(go)
            step = Cast<to = 1>(i)
            scaled = Mul(s, w)
            t = Add(scaled, step)
            row = Neg(t)
        }}>
    }}""")


@pytest.mark.parametrize("count", [0, 1, 7])
def test_a_constant_count(check, count):
    assert stays_on_the_device(check(counted(count, "rows"), X, X / 2))


@pytest.mark.parametrize("count", [-1, 0, 7])
def test_a_count_that_is_an_input(check, count):
    assert stays_on_the_device(check(counted(None), X, X / 2, count))
    assert check(counted(None, "rows"), X, X / 2, count).plan.host_waits == 0


def halving(count, rows=""):
    """Halves x while its largest element is above the limit."""
    return parse(f"""(float[3] x, float limit) => (float[3] y {rows and ", float[?, 3] rows"})
                     <int64 n = {{{count}}}, float half = {{0.5}}> {{
        top = ReduceMax<keepdims = 0>(x)
        enter = Greater(top, limit)
        y {rows and ", rows"} = Loop(n, enter, x) <body = b (int64 i, bool go, float[3] s)
                                                      => (bool again, float[3] t {rows and ", float[3] row"}) {{
            t = Mul(s, half)
            most = ReduceMax<keepdims = 0>(t)
            again = Greater(most, limit)
            row = Identity(s)
        }}>
    }}""")


LIMITS = list(map(np.float32, [5, 1.5, 0.1, 1e-6]))  # 0, 1, 5 and 21 trips


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("count", [12, FOREVER])
def test_a_loop_that_data_stops(check, count, limit):
    assert stays_on_the_device(check(halving(count), X, limit))
    assert check(halving(count, "rows"), X, limit).plan.host_waits == 1


@pytest.mark.parametrize("limit", LIMITS)
def test_bounded_scan_outputs_need_no_wait(devices, target, limit):
    model = halving(12, "rows")
    run = ValueRun(devices.of(target), model, [X, limit], bounded_outputs=True, **target.options)
    y, rows = on_onnx_runtime(model, [X, limit])
    assert_same([*run.outputs, *run.extras], [y, np.pad(rows, [(0, 12 - len(rows)), (0, 0)]), np.array(len(rows))])
    assert stays_on_the_device(run)


def test_a_condition_of_constants_gives_the_length_of_scan_outputs(check):
    model = parse("""(float[3] x) => (float[3] y, int64 k, int64[1] size, float[?, 3] rows)
                     <bool yes = {1}, int64 zero = {0}, int64 two = {2}, int64 end = {9}, int64[1] three = {3}> {
        y, k, size, rows = Loop("", yes, x, zero, three) <body = b (int64 i, bool go, float[3] s, int64 j, int64[1] d)
                => (bool again, float[3] t, int64 next, int64[1] e, float[3] row) {
            next = Add(j, two)
            again = Less(next, end)
            e = Identity(d)
            row = Reshape(s, d)
            t = Sin(s)
        }>
    }""")
    assert stays_on_the_device(check(model, X))


def test_a_branch_in_a_loop_in_a_loop(check):
    model = parse("""(float[3] x) => (float[3] y) <int64 n = {4}, int64 two = {2}, float step = {0.25}> {
        y = Loop(n, "", x) <body = outer (int64 i, bool go, float[3] s) => (bool again, float[3] t) {
            again = Identity(go)
            m = Min(i, n)
            t = Loop(m, "", s) <body = inner (int64 j, bool on, float[3] u) => (bool more, float[3] v) {
                more = Less(j, two)
                odd = Mod(j, two)
                is_odd = Cast<to = 9>(odd)
                v = If(is_odd) <then_branch = a () => (float[3] p) { p = Mul(u, x) },
                                else_branch = b () => (float[3] p) { p = Add(u, step) }>
            }>
        }>
    }""")
    assert stays_on_the_device(check(model, X))


@pytest.mark.parametrize("count", [0, 4])
def test_loops_and_branches_with_nothing_to_carry(check, count):
    model = parse("""(float[0] none, int64 n, bool c) => (float[0] y, int64[?] numbers, seq(float[3]) list) {
        numbers = Loop(n, "") <body = b (int64 i, bool go) => (bool again, int64 row) {
            again = Identity(go)
            row = Mul(i, n)
        }>
        y = Loop(n, c, none) <body = d (int64 i, bool go, float[0] s) => (bool again, float[0] t) {
            again = Identity(go)
            t = Neg(s)
        }>
        list = If(c) <then_branch = e () => (seq(float[3]) p) { p = SequenceEmpty() },
                      else_branch = f () => (seq(float[3]) p) { p = SequenceEmpty() }>
    }""")
    check(model, X[:0], count, YES)


GROWING = parse("""(float[1] x, float limit) => (float[?] y) <bool yes = {1}, int64[1] last = {-1}> {
    y = Loop("", yes, x) <body = b (int64 i, bool go, float[?] s) => (bool again, float[?] t) {
        end = Gather(s, last)
        more = Add(end, x)
        t = Concat<axis = 0>(s, more)
        top = Squeeze(more)
        again = Less(top, limit)
    }>
}""")


@pytest.mark.parametrize(("trips", "waits"), [(1, 1), (4, 1), (5, 2), (9, 2), (10, 3)])
def test_a_value_that_grows_until_data_stops_it(check, trips, waits):
    assert check(GROWING, np.ones(1, np.float32), np.float32(trips + 1)).plan.host_waits == waits


def test_the_waits_of_a_growing_loop_are_logarithmic(check, target):
    trips = 600 if target.units == "cpu" else 20
    assert check(GROWING, np.ones(1, np.float32), np.float32(trips + 1)).plan.host_waits <= np.log2(trips)


def test_trips_that_are_looked_ahead_to_raise_no_fault(check):
    """The index leaves the table just as the loop ends."""
    model = parse("""(float[3] x, int64[1] start) => (int64[1] at, float[?] y) <bool yes = {1}, int64[1] one = {1},
                                                                              int64[1] end = {3}> {
        at, y = Loop("", yes, start, x) <body = b (int64 i, bool go, int64[1] k, float[?] s)
                                                => (bool again, int64[1] next, float[?] t) {
            picked = Gather(x, k)
            t = Concat<axis = 0>(s, picked)
            next = Add(k, one)
            inside = Less(next, end)
            again = Squeeze(inside)
        }>
    }""")
    check(model, X, np.array([0]))


def test_a_size_that_depends_on_data_inside_a_loop(check):
    model = parse("""(float[3] x) => (float[?] y) <int64 n = {3}, float one = {1}, float zero = {0}> {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[?] s) => (bool again, float[?] t) {
            again = Identity(go)
            positive = Greater(s, zero)
            kept = Compress(s, positive)
            t = Sub(kept, one)
        }>
    }""")
    assert check(model, X + 0.25).plan.host_waits == 3


def test_a_sequence_that_a_loop_fills_and_one_that_it_reads(check):
    model = parse("""(float[5, 3] x) => (seq(float[3]) all, float[3] total) <float[3] zeros = {0, 0, 0}> {
        parts = SplitToSequence<keepdims = 0>(x)
        n = SequenceLength(parts)
        none = SequenceEmpty()
        all = Loop(n, "", none) <body = b (int64 i, bool go, seq(float[3]) s) => (bool again, seq(float[3]) t) {
            again = Identity(go)
            part = SequenceAt(parts, i)
            negated = Neg(part)
            t = SequenceInsert(s, negated)
        }>
        total = Loop(n, "", zeros) <body = c (int64 i, bool go, float[3] s) => (bool again, float[3] t) {
            again = Identity(go)
            part = SequenceAt(all, i)
            t = Add(s, part)
        }>
    }""")
    assert stays_on_the_device(check(model, ROWS))


@pytest.mark.parametrize("grown", ["Identity(s)", "Concat<axis = 0>(s, s)"])
def test_the_draws_that_count_the_trips_are_those_that_fill_the_rows(devices, target, grown):
    model = parse(f"""(float[1] x) => (float[?] y, float[?, 1] draws) <bool yes = {{1}}, float[1] low = {{0.3}}> {{
        y, draws = Loop("", yes, x) <body = b (int64 i, bool go, float[?] s) => (bool[1] on, float[?] t, float[1] r) {{
            r = RandomUniform<shape = [1]>()
            on = Greater(r, low)
            t = {grown}
        }}>
    }}""")
    with devices.compile(target, model) as pipeline:
        runs = [run_guarded(pipeline, [X[:1]], seed=seed)[1].ravel() for seed in range(1, 5)]
    assert max(map(len, runs)) > 2
    for draws in runs:
        assert draws[-1] <= 0.3 < draws[:-1].min(initial=1)
        assert len(set(draws)) == len(draws)


SCAN_BODY = """body = b (float[3] s, float[3] p, float[3] q) => (float[3] t, float[3] u, float v) {
    product = Mul(p, q)
    mixed = Add(s, product)
    t = Tanh(mixed)
    u = Sub(t, p)
    v = ReduceSum<keepdims = 0>(t)
}, num_scan_inputs = 2"""


@pytest.mark.parametrize("length", [1, 5])
@pytest.mark.parametrize("opset", [11, 21])
def test_scan_axes_and_directions(check, opset, length):
    model = parse(
        f"""(float[3] x, float[?, 3] a, float[3, ?] c) => (float[3] y, float[3, ?] us, float[?] vs) {{
            y, us, vs = Scan(x, a, c) <{SCAN_BODY}, scan_input_axes = [0, -1], scan_input_directions = [1, 0],
                                       scan_output_axes = [-1, 0], scan_output_directions = [0, 1]>
        }}""",
        opset,
    )
    assert stays_on_the_device(check(model, X, ROWS[:length], ROWS[:length].T.copy() + 1))


def test_a_scan_of_nothing(run):
    model = parse(f"""(float[3] x, float[?, 3] a) => (float[3] y, float[?, 3] us, float[?] vs) {{
        y, us, vs = Scan(x, a, a) <{SCAN_BODY}>
    }}""")
    assert_same(run(model, [X, ROWS[:0]]), [X, ROWS[:0], X[:0]])


def test_a_batched_scan_with_lengths(check):
    model = parse(
        f"""(int64[2] lengths, float[2, 3] x, float[2, 5, 3] a) => (float[2, 3] y, float[2, 5, 3] us, float[2, 5] vs) {{
            y, us, vs = Scan(lengths, x, a, a) <{SCAN_BODY}, directions = [0, 0]>
        }}""",
        8,
    )
    check(model, np.array([5, 3]), ROWS[:2], np.stack([ROWS, -ROWS]))


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_long_recurrence_is_one_loop(check, kind, gates):
    rng, steps, outputs = np.random.default_rng(1), 100, ["y", "h", "c"][: 3 if kind == "LSTM" else 2]
    shapes = {"w": (2, gates * 4, 3), "r": (2, gates * 4, 4), "b": (2, gates * 8)}
    weights = {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    inputs = {"x": rng.standard_normal((steps, 2, 3), np.float32), "n": np.array([steps, 37], np.int32)}
    node = onnx.helper.make_node(kind, ["x", "w", "r", "b", "n"], outputs, hidden_size=4, direction="bidirectional")
    run = check(model_of([node], inputs, outputs, weights), *inputs.values())
    assert stays_on_the_device(run)
    assert len(run.plan.steps) < steps


@pytest.mark.parametrize(
    ("node", "error", "words"),
    [
        ("If(x) <then_branch = a () => (float[3] p) { p = Neg(x) }>", ModelError, "must be one bool, not fp32"),
        ("If(yes) <then_branch = a () => (float[3] p) { p = Neg(x) }>", ModelError, '"else_branch" is missing'),
        ('Loop("", yes, x) <body = b (float[3] s) => (float[3] t) { t = Neg(s) }>', ModelError, "3 inputs and 2"),
        (
            "Scan(x, x) <num_scan_inputs = 3, body = b (float s) => (float t) { t = Neg(s) }>",
            ModelError,
            "num_scan_inputs is 3",
        ),
        (
            """Loop("", yes, x) <body = b (int64 i, bool go, float[?] s) => (bool again, float[?] t) {
                again = Identity(go)
                t = Concat<axis = 0>(s, x)
            }>""",
            LimitError,
            "unrolled_trips",
        ),
    ],
)
def test_refusals(run, node, error, words):
    with pytest.raises(error, match=words):
        run(parse(f"(float[3] x) => (float[?] y) <bool yes = {{1}}> {{ y = {node} }}"), [X])
