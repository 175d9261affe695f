"""Large fp16 products on the shader cores, which sum a few terms at a time in fp16, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support import run_guarded
from support.half import error_of, load
from support.nodes import halves, integers
from support.text import Text

ROWS, DEPTH, COLUMNS = 261, 488, 139
PRODUCT = "p = MatMul(a, w) y = Cast<to=10>(p)"


def run(case, device, *, in_pairs=True, **options):
    pipeline = load(case, device, **{"units": "gpu"} | options)
    (result,) = run_guarded(pipeline, list(case.inputs.values()))
    assert any("in pairs" in step.kernel for step in pipeline.explain(case.inputs).steps) == in_pairs
    return result


def small_integers(*shape, seed=0):
    return integers(-9, 10, *shape, seed=seed).astype(np.float32)


@pytest.mark.parametrize("variant", [*range(8), -6])
def test_each_tile_sums_small_integers_exactly(device, monkeypatch, variant):
    a, w = small_integers(ROWS, DEPTH), small_integers(DEPTH, COLUMNS, seed=1)
    monkeypatch.setenv("TENON_VARIANT", str(variant))
    np.testing.assert_array_equal(run(Text(PRODUCT, {"w": w}, a=a), device), (a @ w).astype(np.float16))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution(device, stride):
    x, w = small_integers(2, 29, 27 * stride, 31 * stride), small_integers(43, 29, 3, 3, seed=1)
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride], w)
    text = f"""m = MaxPool<kernel_shape=[1,2], strides=[1,2]>(x)
               p = Conv<pads=[1,1,1,1], strides=[{stride},{stride}]>(m, w) y = Cast<to=10>(p)"""
    np.testing.assert_array_equal(run(Text(text, {"w": w}, x=x.repeat(2, 3)), device), expected.astype(np.float16))


def test_a_long_sum_of_like_terms_does_not_drift(device):
    a, w = abs(halves(33, 16384)), abs(halves(16384, 33, seed=1))
    assert error_of(run(Text(PRODUCT, {"w": w}, a=a), device), a.astype(np.float64) @ w) <= 2.0**-10


def test_terms_beyond_fp16_that_cancel(device):
    a, w = small_integers(ROWS, DEPTH), small_integers(DEPTH, COLUMNS, seed=1)
    a[200, [3, 400]], w[[3, 400]] = [2000, -2000], 64
    np.testing.assert_array_equal(run(Text(PRODUCT, {"w": w}, a=a), device), (a @ w).astype(np.float16))


def test_terms_at_the_foot_of_fp16(device):
    a, w = (np.full(shape, 1.37 * 2.0**-14, np.float16).astype(np.float32) for shape in ((66, 4096), (4096, 66)))
    case = Text("p = MatMul(a, w) s = Add(p, bias) y = Cast<to=10>(s)", {"w": w, "bias": np.float32(2.0**-14)}, a=a)
    assert error_of(run(case, device), a.astype(np.float64) @ w + 2.0**-14) <= 2.0**-10


def test_infinities_and_nan_reach_only_their_own_results(device):
    a, w = small_integers(ROWS, DEPTH), small_integers(DEPTH, COLUMNS, seed=1)
    a[:64] = 0
    a[100, 7], a[200, 9], w[11, 70] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = (a @ w).astype(np.float16)
    np.testing.assert_array_equal(run(Text(PRODUCT, {"w": w}, a=a), device), expected)


def test_an_input_beyond_fp16_is_repaired(device):
    a, w = halves(ROWS, DEPTH) * 1e6, halves(DEPTH, COLUMNS, seed=1) / 4096
    case = Text(PRODUCT, {"w": w}, a=a)
    pipeline = load(case, device, units="gpu")
    assert "in pairs" in pipeline.explain().steps[-1].kernel
    assert error_of(pipeline.run(case.inputs)[0], a.astype(np.float64) @ w) <= 2.0**-10


@pytest.mark.parametrize("reader", ["Sin(n)", "Softmax(n)", "ArgMax<axis=1>(n)"])
def test_sums_stay_in_fp32_ahead_of_what_magnifies_errors(device, reader):
    case = Text(
        f"p = MatMul(a, w) r = Relu(p) n = MatMul(r, v) y = {reader}",
        {"w": halves(DEPTH, COLUMNS, seed=1), "v": halves(COLUMNS, 24, seed=2)},
        a=halves(ROWS, DEPTH),
    )
    assert not any("in pairs" in step.kernel for step in load(case, device, units="gpu").explain().steps)


def test_sums_stay_in_fp32_unless_fp16_was_asked_for_and_holds_the_result(device):
    a, w = halves(ROWS, DEPTH), halves(DEPTH, COLUMNS, seed=1)
    expected = a.astype(np.float64) @ w
    assert error_of(run(Text("y = MatMul(a, w)", {"w": w}, a=a), device, in_pairs=False), expected) <= 1e-5
    typed = Text("y = MatMul(a, w)", {"w": w.astype(np.float16)}, a=a.astype(np.float16))
    assert error_of(run(typed, device, in_pairs=False, precision="model"), expected) <= 2.0**-11
