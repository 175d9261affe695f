"""What a driver's algebra, a flush or a race would change. NumPy gives the values."""

import json
import math

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from support.cases import Builder
from support.nodes import Node, assert_same, floats, integers, noise
from support.text import Text

on_all = pytest.mark.parametrize("target", ["cpu", "gpu", "gpu-fp16", "weak"], indirect=True)
X = np.concatenate([noise(16, scale=5), floats(1e-9, 100)])
BIG, ROUNDER = np.float32(1e8), np.float32(1.5 * 2**23)


@on_all
def test_no_layer_cancels_another(run):
    b = Builder()
    large, whole = np.full_like(X, 1024), np.int32([5, 2**24 + 1, 2**24 + 3, 123456789, -(2**30) - 1])
    x, y, n = b.input(X), b.input(large), b.input(whole)
    big, rounder, one = (b.constant(np.float32(c)) for c in (BIG, ROUNDER, 1))
    pairs = [
        (b.Sub(b.Add(x, rounder), rounder), np.rint(X)),
        (b.Add(b.Sub(b.Add(x, big), big), x), X + BIG - BIG + X),
        (b.Add(b.Add(x, rounder), b.constant(1 - ROUNDER)), np.rint(X) + 1),
        (b.Sub(one, b.Sub(one, x)), 1 - (1 - X)),
        (b.Sub(b.Add(x, y), y), X + large - large),
        (b.Add(y, b.Neg(b.Sub(y, x))), large - (large - X)),
        (b.Cast(b.Cast(n, to=TensorProto.FLOAT), to=TensorProto.INT32), whole.astype(np.float32).astype(np.int32)),
    ]
    case = b.case(*(value for value, _ in pairs))
    for actual, (_, expected) in zip(run(case.model, case.inputs), pairs, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
def test_inverse_functions_keep_their_domains(run):
    b = Builder()
    x, zero = b.input(floats(-4, 4, 100)), b.input(floats(0, 2, 0))
    root = b.Sqrt(x)
    case = b.case(b.Exp(b.Log(x)), b.Log(b.Exp(x)), b.Mul(root, root), b.Div(b.Mul(x, zero), zero))
    expected = [[np.nan, 4, 100], [-4, 4, np.inf], [np.nan, 4, 100], [np.nan, 4, np.nan]]
    np.testing.assert_allclose(run(case.model, case.inputs), expected, rtol=1e-5)


@pytest.mark.parametrize("target", ["gpu", "gpu-fp16"], indirect=True)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("operator", "curve"), [("Erf", math.erf), ("Tanh", math.tanh)])
def test_one_more_than_a_curve_as_in_gelu(run, dtype, operator, curve):
    x = np.concatenate([np.linspace(-12, 12, 2001), [1e-6, 6e4, -6e4, np.inf, -np.inf, np.nan]]).astype(dtype)
    case = Text(f"c = {operator}(x) y = Add(c, one)", {"one": np.ones((), dtype)}, x=x)
    expected = [1 + curve(number) for number in x.tolist()]
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(run(case.model, case.inputs)[0], expected, rtol=eps, atol=2e-6)


@on_all
def test_the_sign_of_a_subnormal(run):
    x = floats(1e-39, -1e-42, 0, -0.0, 2, -np.inf, np.nan)
    node = Node("Sign", 13, x)
    np.testing.assert_array_equal(run(node.model, node.inputs)[0], np.sign(x))


def test_a_subnormal_result_is_kept_where_the_device_can(device):
    a, b = floats(1e-20, -3e-21, 1e-39, 2), floats(1e-20, 1e-20, 2, 1e-39)
    node, expected = Node("Mul", 14, a, b), a * b
    (y,) = device.run(node.model, node.inputs, units="gpu")
    can_keep = json.loads(device.describe())["capabilities"]["keeps_subnormal_floats"]
    np.testing.assert_array_equal(y, expected if can_keep else np.where(y == 0, 0, expected))


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize(("rows", "count", "width"), [(3, 20, 5), (5000, 60000, 4), (300000, 3000, 1)])
def test_the_last_update_of_a_row_wins(run, rows, count, width):
    places, updates = integers(-min(rows, 5000), min(rows, 5000), count, 1), noise(count, width)
    node = Node("ScatterND", 18, np.zeros((rows, width), np.float32), places, updates)
    expected = np.zeros((rows, width), np.float32)
    expected[places[:, 0]] = updates
    np.testing.assert_array_equal(run(node.model, node.inputs)[0], expected)


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize(("count", "is_constant"), [(40, False), (40, True), (1500, False)])
def test_the_last_update_of_an_element_wins(run, count, is_constant):
    places, updates = integers(-7, 7, 2, count, 3, dtype=np.int32), noise(2, count, 3)
    expected = noise(2, 7, 3)
    node = Node("ScatterElements", 18, expected.copy(), places.tolist() if is_constant else places, updates, axis=1)
    np.put_along_axis(expected, places, updates, 1)
    np.testing.assert_array_equal(run(node.model, node.inputs)[0], expected)


@pytest.mark.parametrize(
    ("target", "dtype", "last_key"),
    [
        *(("cpu", dtype, key) for dtype in (np.float32, np.float64) for key in (np.nan, np.inf, 1e30)),
        *(("gpu", np.float32, key) for key in (np.nan, np.inf, 1e30)),
        *(("matrix", np.float32, key) for key in (np.nan, np.inf)),
    ],
    indirect=["target"],
)
@pytest.mark.parametrize(("fill", "is_guarded"), [(-np.inf, False), (-1e9, False), (-np.inf, True)])
def test_a_masked_key_spoils_only_the_rows_that_see_it(run, target, dtype, last_key, fill, is_guarded):
    b = Builder()
    q, k, v = (noise(1, 4, 8, dtype=dtype, scale=1, seed=seed) for seed in range(3))
    k[0, 3, 0] = last_key
    scores = b.MatMul(b.input(q), b.Transpose(b.input(k), perm=[0, 2, 1]))
    weights = b.Softmax(b.Where(b.constant(np.tri(4, dtype=bool)), scores, b.constant(np.array(fill, dtype))))
    if is_guarded:
        weights = b.Where(b.IsNaN(weights), b.constant(np.zeros((), dtype)), weights)
    case = b.case(b.MatMul(weights, b.input(v)))
    with np.errstate(invalid="ignore"):
        expected = ReferenceEvaluator(case.model).run(None, case.inputs)
    assert np.isfinite(expected[0][0, :3]).all()
    if target.precision == "fp16":
        np.testing.assert_allclose(run(case.model, case.inputs)[0], expected[0], atol=4e-3)
    else:
        assert_same(run(case.model, case.inputs), expected)


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
def test_terms_of_one_infinity_do_not_cancel(run):
    x = floats(np.inf, -np.inf, 3e38, 1.5)
    case = Text("twice = Mul(x, two) y = Sub(twice, x) y2 = Sub(x, x)", x=x, two=2.0)
    y, y2 = run(case.model, case.inputs)
    np.testing.assert_array_equal(y[[0, 1, 3]], [np.nan, np.nan, 1.5])
    np.testing.assert_array_equal(y2, [np.nan, np.nan, 0, 0])
