"""A run whose sizes depend on data goes on from what its earlier stages computed."""

import dataclasses
import random

import numpy as np
import pytest
from onnx import TensorProto, helper

import tenon
from support.command import save_model, tenon_json
from support.half import assert_right, count_split, error_of, load
from support.judge import Judge
from support.nodes import noise
from support.random_graphs import random_case
from support.sweep import find_fault
from support.targets import SWEEP_TARGETS
from support.text import Text

ROWS, WIDTH = 48, 64
WEIGHTS = {f"w{i}": noise(WIDTH, WIDTH, scale=0.125, seed=i) for i in range(4)}
CONSTANTS = WEIGHTS | {"zero": np.float32(0), "first": np.int64(0), "second": np.int64(1)}
X = noise(ROWS, WIDTH, scale=1)

both_sides = pytest.mark.parametrize("units", ["cpu", "gpu"])


def model(text, constants=None, **inputs):
    case = Text(text, CONSTANTS | (constants or {}), **{"x": X} | inputs)
    for node in case.model.graph.node:
        node.name = node.output[0]
    return case


def choose_rows(result, of, by=None, column="first"):
    """The rows that are positive in one column of `by`."""
    return f"""key_{result} = Gather<axis = 1>({by or of}, {column}) flags_{result} = Greater(key_{result}, zero)
        {result} = Compress<axis = 0>({of}, flags_{result})"""


def three_stages():
    """`a` skips the second stage, and `y_early` is known in the first."""
    return model(f"""p = MatMul(x, w0) a = Tanh(p) y_early = MatMul(a, w1) {choose_rows("b", "y_early")}
        c = MatMul(b, w2) {choose_rows("d", "c", column="second")}
        e = MatMul(d, w3) t = Transpose(a) y = MatMul(e, t)""")


def count_steps(pipeline, inputs, word):
    return sum(word in step.kernel for step in pipeline.explain(inputs).steps)


@both_sides
def test_each_product_runs_once(device, units):
    case = three_stages()
    pipeline = device.compile(case.model, units=units)
    for seed in (0, 1, 0):
        case.inputs["x"] = noise(ROWS, WIDTH, scale=1, seed=seed)
        assert_right(pipeline, case, 1e-5)
    assert pipeline.explain(case.inputs).host_waits == 2
    assert count_steps(pipeline, case.inputs, "matmul") == 5


@both_sides
@pytest.mark.parametrize(
    ("text", "anchor"),
    [
        ("y = NonZero(flags)", "scan"),
        ("y, y_first, y_inverse, y_counts = Unique(rounded)", "sort"),
        ("y = NonMaxSuppression(boxes, scores, most, overlap)", "suppress"),
    ],
)
def test_the_layer_that_asks_does_its_work_once(device, units, text, anchor):
    constants = {"as_boxes": np.array([1, -1, 4]), "most": np.array([20]), "overlap": np.array([0.5], np.float32)}
    start = "p = MatMul(x, w0) flags = Greater(p, zero) rounded = Round(p) boxes = Reshape(p, as_boxes)"
    case = model(f"{start} {text}", constants, scores=noise(1, 2, ROWS * WIDTH // 4))
    pipeline = device.compile(case.model, units=units)
    assert_right(pipeline, case, 0)
    in_one_pass = device.compile(case.model, units=units, bounded_outputs=True)
    assert count_steps(pipeline, case.inputs, anchor) == count_steps(in_one_pass, case.inputs, anchor) > 0
    assert count_steps(pipeline, case.inputs, "matmul") == 1


@both_sides
def test_a_size_in_each_trip_costs_each_trip_once(device, units):
    body = f"""body = step (int64 trip, bool going, float[n, {WIDTH}] rows) => (bool again, float[m, {WIDTH}] next) {{
        again = Identity(going) h = MatMul(rows, w0) {choose_rows("next", "h")} }}"""
    case = model(f'y = Loop<{body}>(trips, "", x)', trips=4, x=noise(400, WIDTH, scale=1))
    pipeline = device.compile(case.model, units=units)
    assert_right(pipeline, case, 1e-5)
    assert count_steps(pipeline, case.inputs, "matmul") == 4


@both_sides
def test_a_loop_gives_its_other_results_with_the_one_that_is_asked(device, units):
    rows = f"float[{ROWS}, {WIDTH}]"
    body = f"""body = step (int64 trip, bool going, {rows} a, {rows} b) => (bool again, {rows} c, {rows} d) {{
        again = Identity(going) c = MatMul(a, w0) d = Add(b, c) }}"""
    case = model(f'last, total = Loop<{body}>(trips, "", x, x) {choose_rows("y", "total", "last")}', trips=12)
    pipeline = device.compile(case.model, units=units)
    assert_right(pipeline, case, 1e-5)
    assert count_steps(pipeline, case.inputs, "matmul") == 1


def test_a_built_graph_keeps_values_and_assigns_once(g):
    x, total = g.input("x", X.shape), g.variable("total", np.zeros_like(X))
    p = x @ WEIGHTS["w0"]
    added = total.assign(total + p)
    where = g.operator("NonZero", p > 0)
    pipeline = g.extract([where, p * 2, added]).compile()
    expected = X @ WEIGHTS["w0"]
    for runs in (1, 2):
        found, doubled, *_ = pipeline.run([X])
        np.testing.assert_array_equal(found, np.nonzero(expected > 0))
        assert error_of(doubled, 2 * expected) < 1e-5
        assert error_of(total.numpy(), runs * expected) < 1e-5
    assert count_steps(pipeline, [X], "matmul") == 1


def test_what_is_kept_stays_on_the_device(device):
    case = three_stages()
    pipeline = device.compile(case.model, units="gpu")
    before = device.counters
    outputs = pipeline.run(case.inputs)
    moved = {name: device.counters[name] - before[name] for name in ("bytes_uploaded", "bytes_downloaded")}
    assert moved == {"bytes_uploaded": X.nbytes, "bytes_downloaded": sum(y.nbytes for y in outputs) + 2 * 8}


def memory_after(device, case):
    before = device.counters["memory_used_bytes"]
    with device.compile(case.model, units="gpu") as pipeline:
        for _ in range(3):
            assert_right(pipeline, case, 1e-4)
        return device.counters["memory_used_bytes"] - before


def test_memory_does_not_grow_with_the_stages(device):
    x = np.abs(noise(4096, WIDTH, scale=1))

    def chain(count):
        links = " ".join(
            f"p{i} = MatMul({f'r{i - 1}' if i else 'x'}, mix) {choose_rows(f'r{i}', f'p{i}')}" for i in range(count)
        )
        return model(f"{links} y = Neg(r{count - 1})", {"mix": np.abs(WEIGHTS["w0"]) / 6}, x=x)

    assert memory_after(device, chain(6)) < memory_after(device, chain(2)) + x.nbytes / 2


def test_a_value_that_only_spreads_smaller_ones_is_not_kept(device):
    text = f"""t = Transpose(x) apart = Sub(x, t) near = Abs(apart) sums = ReduceMean(near, along)
        centred = Sub(sums, middle) {choose_rows("chosen", "near", "centred")} y = ReduceMax(chosen, along)"""
    x = noise(1024, 1, scale=1)
    case = model(text, {"along": np.array([1]), "middle": np.float32(2.5)}, x=x)
    assert memory_after(device, case) < x.size**2 * 4 / 8


@pytest.mark.parametrize(("first", "later"), [("gpu", "cpu"), ("cpu", "gpu")])
def test_stages_on_different_sides_hand_values_on(device, first, later):
    case = three_stages()
    names = [node.name for node in case.model.graph.node]
    pins = dict.fromkeys(names, later) | dict.fromkeys(names[: names.index("b") + 1], first)
    for extra in ({}, {"b": later}):
        pipeline = device.compile(case.model, units="cpu,gpu", pins=pins | extra)
        assert_right(pipeline, case, 1e-5)
        units = [step.unit for step in pipeline.explain(case.inputs).steps if "matmul" in step.kernel]
        assert units == [first] * 2 + [later] * 3


def test_a_device_with_few_types_keeps_what_it_can(devices):
    """It can compute the flags of `NonZero`, but has no storage for them."""
    case = model("p = MatMul(x, w0) r = Relu(p) y = NonZero(r)")
    pipeline = devices.get(hide="narrow").compile(case.model, units="gpu")
    assert_right(pipeline, case, 0)
    assert count_steps(pipeline, case.inputs, "matmul") == 1


def test_the_report_has_the_layers_of_every_stage(tmp_path):
    graph = "(float[4, 16] x) => (int64[2, n] y, float[4, 8] z) { a = MatMul(x, w) y = NonZero(a) z = Neg(a) }"
    report = tenon_json("explain", save_model(tmp_path / "m.onnx", graph, w=noise(16, 8)), "--layers")
    assert [layer["name"] for layer in report["layers"]] == ["a_layer", "y_layer", "z_layer"]


def test_a_repair_reaches_back_into_an_earlier_stage(forgetful):
    """The inputs differ by less than fp16 can tell, so both differences are 0 in it."""
    difference = np.eye(WIDTH, dtype=np.float32) - np.roll(np.eye(WIDTH, dtype=np.float32), 1, 0)
    text = f"""a = MatMul(x, d) b = Abs(a) lifted = Add(b, one) {choose_rows("r", "b", "lifted")}
        c = Add(r, r) y = Div(r, c)"""
    x = 1 + np.arange(WIDTH, dtype=np.float32)[None].repeat(ROWS, 0) * 1e-6
    case = model(text, {"d": difference, "one": np.float32(1)}, x=x)
    pipeline = load(case, forgetful)
    assert_right(pipeline, case)
    assert {widening.need for widening in pipeline.widenings} == {"fp32"}


def test_a_quotient_that_is_nan_in_fp32_too_stays_so(forgetful):
    case = model(f"p = MatMul(x, w0) a = Relu(p) {choose_rows('r', 'a')} y = Div(r, r)")
    assert_right(load(case, forgetful), case)


def test_samples_widen_only_some_layers_of_an_earlier_stage(forgetful):
    constants = {"lift": np.full(WIDTH, 400, np.float32), "same": np.eye(WIDTH, dtype=np.float32)}
    text = f"""a = MatMul(x, w0) b = Abs(a) p = MatMul(b, w1) lifted = Add(p, lift) moved = MatMul(lifted, same)
        back = Sub(moved, lift) c = MatMul(back, w2) d = Abs(c) e = MatMul(d, w3) f = Add(e, lift)
        {choose_rows("y", "e", "f")}"""
    case = model(text, constants, x=X / 8)
    assert error_of(load(case, forgetful).run(case.inputs)[0], case.on_onnx_runtime()[0]) > 2e-2
    pipeline = load(case, forgetful, samples=[case.inputs], tolerance=1e-2)
    assert_right(pipeline, case)
    assert count_split(pipeline, case.inputs) <= 2


def test_a_failed_stage_leaves_the_next_run_clean(device):
    text = f"p = MatMul(x, w0) {choose_rows('r', 'p')} y = Gather(r, place)"
    case = model(text, place=np.array([0]))
    pipeline = device.compile(case.model, units="gpu")
    with pytest.raises(tenon.ArgumentError, match='"y"'):
        pipeline.run(case.inputs | {"place": np.array([ROWS])})
    assert_right(pipeline, case, 1e-5)


def with_questions(seed):
    """A random graph that asks how many numbers some of its values have, which rounding does not change."""
    case = random_case(seed)
    asked = random.Random(seed).sample(case.results, min(3, len(case.results)))
    nodes = []
    for node in case.nodes:
        nodes.append(node)
        for name in set(node.output) & set(asked):
            nodes += [
                helper.make_node("Cast", [name], [f"{name}_wide"], to=TensorProto.FLOAT),
                helper.make_node("Flatten", [f"{name}_wide"], [f"{name}_flat"], axis=0),
                helper.make_node("Equal", [f"{name}_flat"] * 2, [f"{name}_flags"]),
                helper.make_node("NonZero", [f"{name}_flags"], [f"{name}_places"]),
            ]
    return dataclasses.replace(case, nodes=nodes, outputs=case.outputs + [f"{name}_places" for name in asked])


@pytest.mark.parametrize(("unit", "seed"), [("cpu", seed) for seed in range(20)] + [("gpu", 20)])
def test_a_random_graph_gives_the_same_in_stages(devices, unit, seed):
    assert find_fault(devices, SWEEP_TARGETS[unit], Judge(with_questions(seed))) is None
