"""Profiles, shapes that are compiled just in time, and sizes that depend on data."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

from support import CheckedDevice, run_guarded
from support.command import parse_model
from tenon import ArgumentError, Arguments, Error, Pipeline, Tensor, UnsupportedError
from tenon._library import check, lib, sizes_of

WIDTH = 64
RANDOM = np.random.default_rng(7)
FIRST, SECOND = (RANDOM.standard_normal((WIDTH, WIDTH), np.float32) / 8 for _ in range(2))

both_sides = pytest.mark.parametrize("units", ["cpu", "gpu"])
both_ways = pytest.mark.parametrize("run", [run_guarded, Pipeline.run], ids=["guarded", "plain"])


def parse(graph, **weights):
    return parse_model(graph, 19, **weights)


def layers():
    return parse(
        f"""(float[batch, seq, {WIDTH}] x) => (float[batch, seq, {WIDTH}] y) {{
            a = MatMul(x, first)
            b = Softmax(a)
            y = MatMul(b, second)
        }}""",
        first=FIRST,
        second=SECOND,
    )


def check_layers(pipeline, batch, seq, run=Pipeline.run):
    x = np.random.default_rng(seq).standard_normal((batch, seq, WIDTH), np.float32)
    scores = np.exp(x.astype(np.float64) @ FIRST)
    (y,) = run(pipeline, [x])
    np.testing.assert_allclose(y, scores / scores.sum(-1, keepdims=True) @ SECOND, atol=1e-5)


def bound_shape(pipeline, index):
    return sizes_of(lib.tn_pipeline_binding(pipeline, index).shape)


def failure(action, error=Error):
    """Its message."""
    with pytest.raises(error) as caught:
        action()
    return str(caught.value)


@both_sides
@both_ways
def test_every_profile_is_compiled_ahead(device, units, run):
    pipeline = device.compile(layers(), units=units, dims={"batch": [1, 3], "seq": [5, 2]})
    assert pipeline.profile_count == 4
    assert bound_shape(pipeline, 0) == bound_shape(pipeline, 1) == (3, 5, WIDTH)
    assert pipeline.heap_bytes == max(pipeline.explain(profile=i).heap_bytes for i in range(4))
    compiled = device.counters["plans_compiled"]
    for batch, seq in [(1, 2), (3, 5), (1, 5), (3, 2), (1, 2)]:
        check_layers(pipeline, batch, seq, run)
    assert device.counters["plans_compiled"] == compiled


def test_whole_profiles_are_not_crossed(cpu_device):
    profiles = [{"dims": {"batch": 1, "seq": 9}}, {"shapes": {"x": (4, 2, WIDTH)}}, {"shapes": {"x": (1, 9, WIDTH)}}]
    pipeline = cpu_device.compile(layers(), profiles=profiles)
    assert pipeline.profile_count == 2
    check_layers(pipeline, 4, 2, run_guarded)
    assert failure(lambda: check_layers(pipeline, 4, 9, run_guarded)) == (
        'input "x" has the shape [4, 9, 64], but the profiles have [1, 9, 64], [4, 2, 64]. '
        "Add a profile, or compile just in time."
    )


def test_profiles_share_their_weights(device):
    def memory_of(sizes):
        before = device.counters["memory_used_bytes"]
        with device.compile(layers(), units="gpu", dims={"batch": 1, "seq": sizes}):
            used = device.counters["memory_used_bytes"] - before
        assert device.counters["memory_used_bytes"] == before
        return used

    assert memory_of([32, 48, 64]) == memory_of([32]) == FIRST.nbytes + SECOND.nbytes


def test_a_shape_sets_the_dimensions_of_other_inputs(cpu_device):
    model = parse("(float[n, 2] a, float[n] b) => (float[n, 2] c, float[n] d) { c = Neg(a) d = Neg(b) }")
    assert bound_shape(cpu_device.compile(model, shapes={"a": (7, 2)}), 1) == (7,)
    pipeline = cpu_device.compile(model, dims={"n": [2, 3]})
    message = failure(lambda: run_guarded(pipeline, [np.zeros((2, 2), "f"), np.zeros(3, "f")]))
    assert message.startswith('input "b" has the shape [3], but beside the inputs before it the profiles have [2].')


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dims": {"batch": 1}}, 'input "x" has the open dimension "seq". Give it a size'),
        ({"dims": {"length": 1}}, 'no open dimension "length". Its inputs are "x" [batch, seq, 64].'),
        ({"dims": {"batch": -1}}, '"batch" has the negative size -1'),
        ({"dims": {"batch": []}}, '"batch" has no sizes'),
        ({"dims": {"batch": 2**40, "seq": 2**40}}, "is too large"),
        ({"dims": {"batch": range(100), "seq": range(100)}}, "more than 4096 profiles"),
        ({"shapes": {"z": (1,)}}, 'the model has no input "z". It has "x".'),
        ({"shapes": {"x": (1, 2, 3)}}, 'input "x" has the shape [1, 2, 3], but the model takes [batch, seq, 64]'),
        ({"shapes": {"x": (1, 2, WIDTH)}, "dims": {"seq": [3, 4]}}, 'input "x" has seq=2, which is not among'),
    ],
)
def test_bad_shapes_are_named(cpu_device, options, words):
    message = failure(lambda: cpu_device.compile(layers(), **options), ArgumentError)
    assert words in message


@pytest.mark.parametrize("just_in_time", [False, True])
def test_unsupported_operators_are_named_before_any_shape_is_known(cpu_device, just_in_time):
    model = parse("(float[n] x) => (float[n] y) { a = Frob(x) y = Twiddle(a) }")
    message = failure(lambda: cpu_device.compile(model, just_in_time=just_in_time), UnsupportedError)
    assert "Frob" in message
    assert "Twiddle" in message


def test_only_sizes_that_have_changed_stop_being_literals(tmp_path, monkeypatch):
    """The two layers have one outline and different sizes, which is no change."""
    model = parse("(float[n] a, float[m] b) => (float[n] c, float[m] d) { c = Neg(a) d = Neg(b) }")
    monkeypatch.setenv("TENON_DUMP_SHADERS", str(tmp_path))
    with CheckedDevice(validate=True, cache_dir="") as device:
        pipeline = device.compile(model, units="gpu", just_in_time=True)

        def literal_and_general(n, m):
            a, b = np.arange(n, dtype="f"), np.arange(m, dtype="f")
            assert [y.tolist() for y in pipeline.run([a, b])] == [(-a).tolist(), (-b).tolist()]
            general = ["(args.sizes)" in file.read_text() for file in tmp_path.iterdir()]
            return general.count(False), general.count(True)

        assert literal_and_general(4000, 6000) == (2, 0)
        assert literal_and_general(8000, 6000) == (2, 1)
        assert literal_and_general(5200, 6000) == (2, 1)
        assert literal_and_general(5200, 9200) == (2, 1)


def test_a_sweep_of_lengths_reuses_shaders():
    with CheckedDevice(validate=True, cache_dir="") as device:
        pipeline = device.compile(layers(), units="gpu", just_in_time=True)
        assert (pipeline.profile_count, bound_shape(pipeline, 0)) == (0, (-1, -1, WIDTH))
        lengths = np.random.default_rng(1).permutation(np.arange(1, 65))
        compiled = []
        for length in lengths:
            check_layers(pipeline, 1, int(length))
            compiled.append(device.counters["shaders_compiled"])
        # With literal sizes, each length would cost what the first did.
        assert compiled[-1] < compiled[0] * len(lengths) / 4


@pytest.mark.parametrize(("precision", "bound"), [("model", 1e-5), ("fp16", 2e-3)])
def test_a_later_shape_is_prepared_without_the_queue(devices, precision, bound):
    device = devices.get(hide="mapping")
    model = parse(
        """(float[1, 3, h, w] x) => (float[1, 3, ?, ?] y) {
            a = Resize<mode = "linear">(x, , scales)
            y = Softmax(a)
        }""",
        scales=np.float32([1, 1, 1.5, 1.5]),
    )
    pipeline = device.compile(model, units="gpu", precision=precision, just_in_time=True)
    reference = onnxruntime.InferenceSession(model.SerializeToString())
    for frame, size in enumerate([(20, 30), (22, 34), (26, 38), (24, 36)]):
        x = RANDOM.random((1, 3, *size), np.float32)
        tensor = Tensor(x, device)
        before = device.counters["submits"]
        arguments = pipeline.bind([tensor])
        assert frame == 0 or device.counters["submits"] == before
        arguments.submit()
        np.testing.assert_allclose(arguments.outputs[0].numpy(), reference.run(None, {"x": x})[0], rtol=bound)


@both_sides
def test_the_cache_drops_the_shape_that_was_used_longest_ago(device, units):
    pipeline = device.compile(layers(), units=units, just_in_time=True, cache_capacity=2, shapes={"x": (1, 9, WIDTH)})

    def compiles(seq):
        before = device.counters["plans_compiled"]
        check_layers(pipeline, 1, seq)
        return device.counters["plans_compiled"] - before

    assert [compiles(seq) for seq in (5, 6, 5, 7, 5, 6, 9)] == [1, 1, 0, 1, 0, 1, 0]


def test_the_cache_frees_weights_that_belong_to_one_shape(device):
    model = parse(
        """(float[n] x) => (float[n] y) <int64[1] zero = {0}> {
            n = Shape(x)
            head = Slice(table, zero, n)
            y = Add(x, head)
        }""",
        table=np.arange(5000, dtype=np.float32),
    )
    pipeline = device.compile(model, units="gpu", just_in_time=True, cache_capacity=1)
    used = []
    for n in range(4096, 4086, -1):
        np.testing.assert_array_equal(pipeline.run([np.ones(n, "f")])[0], np.arange(n) + 1)
        used.append(device.counters["memory_used_bytes"])
    assert max(used) < used[0] + 4096 * 4


@both_sides
def test_threads_share_a_pipeline_while_it_compiles_and_evicts(device, units):
    pipeline = device.compile(layers(), units=units, just_in_time=True, cache_capacity=2)
    with ThreadPoolExecutor(4) as threads:
        assert len(list(threads.map(lambda i: check_layers(pipeline, 1, 20 + i % 5), range(60)))) == 60


def nonzero_twice():
    return parse("""(float[n] x) => (int64[1, k] where, int64[2, j] again) {
        where = NonZero(x)
        odd = Constant<value = int64 {1}>()
        bits = BitwiseAnd(where, odd)
        again = NonZero(bits)
    }""")


@both_sides
def test_sizes_that_depend_on_data_follow_a_tree_of_answers(device, units):
    pipeline = device.compile(nonzero_twice(), units=units, dims={"n": 6})
    assert pipeline.needs_host

    def compiles(*x):
        before = device.counters["plans_compiled"]
        where, again = pipeline.run([np.array(x, "f")])
        np.testing.assert_array_equal(where, np.array(np.nonzero(x)), strict=True)
        np.testing.assert_array_equal(again, np.array(np.nonzero(where & 1)), strict=True)
        return device.counters["plans_compiled"] - before

    assert compiles(1, 1, 0, 1, 0, 0) == 2
    assert compiles(0, 0, 0, 2, 3, 4) == 0  # the same two counts
    assert compiles(1, 1, 1, 0, 0, 0) == 1  # the same first count
    assert compiles(0, 0, 0, 0, 0, 0) == 1  # nothing is left to ask
    assert pipeline.explain([np.ones(6, "f")]).host_waits == 2


@both_sides
def test_a_shape_in_an_input_is_read_on_the_host(device, units):
    model = parse("(float[12] x, int64[2] shape) => (float[a, b] y) { r = Reshape(x, shape) y = Transpose(r) }")
    pipeline = device.compile(model, units=units)
    x = np.arange(12, dtype="f")
    for shape in [(3, 4), (6, -1), (3, 4)]:
        np.testing.assert_array_equal(pipeline.run([x, np.array(shape)])[0], x.reshape(shape).T, strict=True)
    assert pipeline.explain([x, np.array([3, 4])]).host_waits == 0
    assert "r_layer" in failure(lambda: pipeline.run([x, np.array([5, 5])]))


@both_sides
def test_every_stage_of_a_run_draws_the_same_numbers(device, units):
    model = parse("""(float[40] x) => (bool[40] mask, int64[1, k] where) {
        noise = RandomUniformLike(x)
        mask = Less(noise, x)
        where = NonZero(mask)
    }""")
    pipeline = device.compile(model, units=units)
    x = np.full(40, 0.5, "f")
    draws = [pipeline.run([x], seed=seed) for seed in (None, None, 0, 0)]
    for mask, where in draws:
        np.testing.assert_array_equal(where, np.array(np.nonzero(mask)))
    assert (draws[0][0] != draws[1][0]).any()
    assert (draws[2][0] == draws[3][0]).all()


def test_a_pass_cannot_wait_for_the_host(device):
    model = parse(
        "() => (int64[1, k] where) <float[4] x = {1, 1, 1, 1}> { r = RandomUniformLike(x) where = NonZero(r) }"
    )
    arguments = object.__new__(Arguments)._create(lib.tn_arguments_create, device.compile(model, units="gpu"))
    message = failure(lambda: check(lib.tn_arguments_prepare(arguments)), UnsupportedError)
    assert message.startswith('layer "where_layer" (NonZero) has a size that depends on data')
    assert lib.tn_arguments_heap_size(arguments) == 0


@both_sides
def test_bounded_outputs_need_no_host(device, units):
    model = parse("(float[5] x) => (int64[1, k] where) { where = NonZero(x) }")
    pipeline = device.compile(model, units=units, bounded_outputs=True)
    assert not pipeline.needs_host
    assert [port.name for port in pipeline.outputs] == ["where", "where.count"]
    where, count = run_guarded(pipeline, [np.array([0, 2, 0, 3, 0], "f")])
    assert (where.shape, count.item(), where[0, :2].tolist()) == ((1, 5), 2, [1, 3])


@both_sides
@both_ways
def test_a_bad_index_names_its_layer_and_the_next_run_is_clean(device, units, run):
    model = parse("(float[4] x, int64[n] i) => (float[n] y) { picked = Gather(x, i) y = Neg(picked) }")
    pipeline = device.compile(model, units=units, dims={"n": [1, 2]})
    x = np.arange(4, dtype="f")
    message = failure(lambda: run(pipeline, [x, np.array([1, 4])]), ArgumentError)
    assert '"picked_layer"' in message
    assert run(pipeline, [x, np.array([1, -1])])[0].tolist() == [-1, -3]


@both_sides
def test_bounded_outputs_just_in_time_through_a_table(device, units):
    model = parse("(float[n] x) => (int64[1, k] where) { where = NonZero(x) }")
    pipeline = device.compile(model, units=units, bounded_outputs=True, just_in_time=True)
    for x, expected in [([0, 2, 0, 3, 0], [1, 3]), ([7, 0, 7, 7], [0, 2, 3])]:
        where, count = run_guarded(pipeline, {"x": np.array(x, "f")})
        assert (where.shape, where[0, : count.item()].tolist()) == ((1, len(x)), expected)
