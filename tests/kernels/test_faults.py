"""Kinds of fault that other runtimes have shipped. Data comes in as inputs, so that folding can't hide a kernel."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from support import layers, run_guarded
from support.cases import Builder, Case
from support.command import parse_model
from tenon import ArgumentError, Pipeline, UnsupportedError

FP16_ERROR = 2.0**-10


def floats(values):
    return np.array(values, np.float32)


@pytest.fixture
def b():
    return Builder()


@pytest.fixture
def compute(run, b):
    def compute(y):
        case = b.case(y)
        return run(case.model, case.inputs)[0]

    return compute


@pytest.fixture
def check(compute, target):
    def check(y, expected):
        actual = compute(y)
        tolerance = FP16_ERROR if target.precision == "fp16" or actual.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(actual, np.array(expected, actual.dtype), rtol=tolerance, atol=0, strict=True)

    return check


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_spelled_layer_norm_squares_past_fp16(b, check):
    check(layers.spelled_norm(b, b.input(floats([[800, -800, 0, 0]]))), [[1.41421, -1.41421, 0, 0]])


def test_spelled_layer_norm_in_a_model_that_is_fp16(run):
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], axes=[-1]),
        helper.make_node("Sub", ["x", "mean"], ["centred"]),
        helper.make_node("Pow", ["centred", "two"], ["squares"]),
        helper.make_node("ReduceMean", ["squares"], ["variance"], axes=[-1]),
        helper.make_node("Sqrt", ["variance"], ["deviation"]),
        helper.make_node("Div", ["centred", "deviation"], ["y"]),
    ]
    case = Case(nodes, {"x": np.float16([[800, -800, 0, 0]])}, {"two": np.array(2, np.float16)}, ["y"], opset=13)
    np.testing.assert_allclose(run(case.model, case.inputs)[0], [[1.41421, -1.41421, 0, 0]], rtol=FP16_ERROR)


def test_other_sums_of_squares_past_fp16(b, check):
    x = b.input(floats([[600, -800, 0, 0]]))
    rms = layers.spelled_norm(b, x, centre=False)
    unit = b.Div(x, b.Sqrt(b.ReduceSum(b.Mul(x, x), [-1])))
    check(b.Concat(rms, unit, b.ReduceL2(x, [-1]), axis=1), [[1.2, -1.6, 0, 0, 0.6, -0.8, 0, 0, 1000]])


def test_mean_whose_sum_is_past_fp16(b, check):
    check(b.GlobalAveragePool(b.input(np.full((1, 2, 70, 70), 100, np.float32))), [[[[100]], [[100]]]])


def test_variance_of_values_far_from_zero(b, check):
    x = b.input(floats([[2001, 1999] * 48]))
    check(b.LayerNormalization(x, np.ones(96, np.float32), epsilon=0.0), [[1, -1] * 48])


@pytest.mark.parametrize("mask_is", ["input", "constant"])
def test_softmax_with_the_lowest_float_as_mask(b, check, mask_is):
    m = layers.LOWEST
    mask = getattr(b, mask_is)(floats([[m, m], [0, m]]))
    check(b.Softmax(b.Add(b.input(floats([[-20, -20], [1, 2]])), mask)), [[0.5, 0.5], [1, 0]])


def test_attention_with_a_row_that_is_all_masked(b, check):
    m = layers.LOWEST
    q, k = (b.input(np.full((1, 1, 2, 8), value, np.float32)) for value in (-2.5, 1))
    scores = b.Add(b.MatMul(q, b.Transpose(k, perm=[0, 1, 3, 2])), b.input(floats([[m, m], [0, m]])))
    check(b.MatMul(b.Softmax(scores), b.input(floats([[[[1] * 8, [3] * 8]]]))), [[[[2] * 8, [1] * 8]]])


def test_functions_that_overflow_on_the_way(b, check):
    x = b.input(floats([[-1000, 1000]]))
    parts = [b.Tanh(x), b.Sigmoid(x), b.Softplus(x), b.Softmax(x), b.LogSoftmax(x), b.ReduceLogSumExp(x, [1])]
    check(b.Concat(*parts, axis=1), [[-1, 1, 0, 1, 0, 1000, 0, 1, -2000, 0, 1000]])


@pytest.mark.parametrize("power_is", ["input", "constant"])
def test_pow_of_negative_and_zero_bases(b, check, power_is):
    power = getattr(b, power_is)(floats([2, 3, 0, -1]))
    check(b.Pow(b.input(floats([-2, -2, 0, -3])), power), [4, -8, 1, -1 / 3])


def test_pow_with_one_constant_power(b, check):
    x = b.input(floats([-2, 0]))
    expected = [1, 1, -8, 0, 16, 0, -0.5, np.inf, np.nan, 0]
    check(b.Concat(*(b.Pow(x, power) for power in (0.0, 3.0, 4.0, -1.0, 0.5)), axis=0), expected)


def test_resize_rounds_a_tie_as_it_is_told(b, compute):
    x = b.input(np.arange(20, dtype=np.float32))
    y = b.Resize(x, None, None, [6], coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")
    assert_equal(compute(y), floats([1, 5, 8, 11, 15, 18]))


@pytest.mark.parametrize(("side", "expected"), [("LOWER", [14, 30, 57, 99]), ("UPPER", [54, 45, 72, 54])])
def test_conv_puts_odd_padding_on_the_right_side(b, compute, side, expected):
    x = b.input(np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4))
    y = b.Conv(x, np.ones((1, 1, 3, 3), np.float32), strides=[2, 2], auto_pad=f"SAME_{side}")
    assert_equal(compute(y), floats(expected).reshape(1, 1, 2, 2))


def test_padding_is_not_passed_through_what_came_before(b, compute):
    y = b.Conv(b.Add(b.input(np.zeros((1, 1, 3), np.float32)), 1.0), np.ones((1, 1, 3), np.float32), pads=[1, 1])
    assert_equal(compute(b.MaxPool(b.Neg(y), kernel_shape=[2], pads=[1, 1])), floats([[[-2, -2, -2, -2]]]))


@pytest.mark.parametrize(
    ("start", "end", "step", "expected"),
    [(9, 0, -3, [9, 6, 3]), (2**63 - 1, -(2**63), -3, [9, 6, 3, 0]), (-1, -11, -(2**62), [9]), (3, 3, -1, [])],
)
def test_slice_backwards(b, compute, start, end, step, expected):
    y = b.Slice(b.input(np.arange(10, dtype=np.float32)), [start], [end], [0], [step])
    assert_equal(compute(y), floats(expected))


@pytest.mark.parametrize(("kind", "expected"), [("Max", np.maximum), ("Min", np.minimum), ("Add", np.add)])
def test_int64_is_exact(b, compute, kind, expected):
    x = np.array([4294967296, 2147483648, 2**53 + 1, -4294967295], np.int64)
    assert_equal(compute(b.node(kind, b.input(x), 1)), expected(x, 1))


def test_integers_that_pass_through_floats_stay_exact(b, compute):
    x = np.array([2049, 4097, 70001], np.int32)
    assert_equal(compute(b.Cast(b.Cast(b.input(x), to=TensorProto.FLOAT), to=TensorProto.INT32)), x)


@pytest.mark.parametrize("widths", [[0, 3], [3, 0], [0, 0], [1 + i % 3 for i in range(40)]], ids=str)
def test_concat_of_empty_and_of_many_inputs(b, compute, widths):
    parts = [b.rng.integers(-99, 99, (2, width)).astype(np.float32) for width in widths]
    assert_equal(compute(b.Concat(*map(b.input, parts), axis=1)), np.concatenate(parts, axis=1))


def test_more_elements_than_one_axis_of_workgroups_holds(run):
    nodes = [helper.make_node("Expand", ["i", "shape"], ["wide"]), helper.make_node("Add", ["wide", "j"], ["y"])]
    i, j = np.arange(4100, dtype=np.float32)[:, None], np.arange(4096, dtype=np.float32)
    case = Case(nodes, {"i": i, "j": j}, {"shape": np.array([4100, 4096])}, ["y"])
    assert np.array_equal(run(case.model, case.inputs)[0], i + j)


@pytest.mark.parametrize("kind", ["Gather", "GatherElements", "ScatterElements"])
@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
def test_an_index_out_of_range_names_the_node(devices, target, kind):
    operands = {"x": floats([1, 2, 3]), "at": np.array([0, -3])} | (
        {"new": floats([8, 9])} if "Scatter" in kind else {}
    )
    case = Case([helper.make_node(kind, operands, ["y"], "lookup")], operands, {}, ["y"])
    pipeline = devices.compile(target, case.model)
    for index in (3, -4, 2**32, -(2**63)):
        for run in (run_guarded, Pipeline.run):
            with pytest.raises(ArgumentError, match="lookup"):
                run(pipeline, operands | {"at": np.array([0, index])})
    expected = [8, 2, 9] if "Scatter" in kind else [1, 3]
    assert_equal(pipeline.run(operands | {"at": np.array([0, -1])})[0], floats(expected))


def test_strings_are_refused_by_name(device):
    with pytest.raises(UnsupportedError, match="words"):
        device.compile(parse_model("(string[2] words) => (string[2] y) { y = Identity(words) }"))


def test_a_shape_outside_the_profiles_names_the_input(device):
    pipeline = device.compile(
        parse_model("(float[n] words) => (float[n] y) { y = Identity(words) }"), dims={"n": [2, 4]}
    )
    with pytest.raises(ArgumentError, match="words"):
        pipeline.run([floats([1, 2, 3])])
