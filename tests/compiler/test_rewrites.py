"""Inputs on which a rewrite of the graph could change the result, and patterns that only look like a known one."""

import numpy as np
import pytest

from support.nodes import assert_same, floats, noise
from support.text import Text
from tenon import Error

pytestmark = pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)

LOWEST = float(np.finfo(np.float32).min)
ATTENTION = "t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) {} p = Softmax(m) y = MatMul(p, v)"
CENTRED = "m = ReduceMean(x, {}) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, {}) "
LAYER_NORM = CENTRED.format("last", "last")
DIVIDED = "e = Add(v, epsilon) r = Sqrt(e) y = Div(d, r)"

NEAR_MISSES = {
    "variance-of-another-axis": CENTRED.format("last", "middle") + DIVIDED,
    "mean-of-another-axis": CENTRED.format("middle", "last") + DIVIDED,
    "epsilon-outside-the-root": LAYER_NORM + "r = Sqrt(v) e = Add(r, epsilon) y = Div(d, e)",
    "negative-epsilon": LAYER_NORM + "e = Sub(v, small) r = Sqrt(e) y = Div(d, r)",
    "scaled-after-epsilon": LAYER_NORM + "e = Add(v, epsilon) h = Mul(e, epsilon) r = Sqrt(h) y = Div(d, r)",
    "uncentred-numerator": LAYER_NORM + "e = Add(v, epsilon) r = Sqrt(e) y = Div(x, r)",
    "shared-statistics": LAYER_NORM + DIVIDED + " y1 = Add(r, m) y2 = Neg(d)",
    "variance-without-its-axis": "q = Mul(x, x) v = ReduceMean<keepdims=0>(q, last) r = Sqrt(v) y = Div(x, r)",
    "mean-without-its-axis": LAYER_NORM.replace("ReduceMean(x", "ReduceMean<keepdims=0>(x") + DIVIDED,
    "variance-put-back-elsewhere": "q = Mul(x, x) v = ReduceMean<keepdims=0>(q, last) u = Unsqueeze(v, middle) "
    "r = Sqrt(u) y = Div(x, r)",
    "sum-of-squares": "q = Mul(x, x) v = ReduceSum(q, last) e = Add(v, epsilon) r = Sqrt(e) y = Div(x, r)",
    "sum-without-its-axis": "e = Exp(x) s = ReduceSum<keepdims=0>(e, last) y = Div(e, s)",
    "peak-of-another-axis": "m = ReduceMax(x, middle) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s)",
    "sum-of-other-powers": "e = Exp(x) n = Neg(x) f = Exp(n) s = ReduceSum(f, last) y = Div(e, s)",
    "unshifted-logarithm": "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) l = Log(s) "
    "y = Sub(x, l)",
    "softmax-of-columns": "s = MatMul(x, x) p = Softmax<axis=1>(s) y = MatMul(p, x)",
    "negative-scale": "s = MatMul(x, x) n = Mul(s, minus) p = Softmax(n) y = MatMul(p, x)",
    "shared-scores": "s = MatMul(x, x) p = Softmax(s) a = MatMul(p, x) y = Add(a, s)",
}


def check(run, case):
    expected = case.on_onnx_runtime()
    assert all(np.isfinite(y).all() for y in expected)
    assert_same(run(case.model, case.inputs), expected)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_keeps_its_own_meaning(run, name):
    """The axes have one size, so no shape gives a mix-up away."""
    numbers = {"epsilon": 0.3, "small": 1e-3, "minus": -0.5}
    check(run, Text(NEAR_MISSES[name], x=noise(5, 5, 5, scale=1), last=[2], middle=[1], **numbers))


@pytest.mark.parametrize("fill", [-1e9, LOWEST, -np.inf])
@pytest.mark.parametrize(
    "masks",
    [
        "m = Where(seen, s, fill)",
        "hidden = Not(seen) m = Where(hidden, fill, s)",
        "c = Where(causal, s, fill) m = Where(filled, c, fill)",
    ],
)
def test_a_select_hides_whatever_the_unfilled_keys_of_a_cache_hold(run, masks, fill):
    keys = noise(2, 8, 4, scale=1)
    keys[0, 4:] = floats(np.nan, np.inf, -np.inf, 1e30)[:, None]
    keys[1, 6:] = floats(1e30, -1e30)[:, None]
    filled, causal = np.arange(8) < np.array([4, 6])[:, None, None], np.tri(3, 8, 3, bool)
    given = {"seen": filled & causal, "filled": filled, "causal": causal}
    check(run, Text(ATTENTION.format(masks), q=noise(2, 3, 4, scale=1), k=keys, v=noise(2, 8, 6), fill=fill, **given))


def test_a_softmax_that_keeps_its_maximum_overflows_as_written(run):
    x = floats(1, 2, 3, 100, 1, 2, -200, -300, -400).reshape(3, 3)
    case = Text("e = Exp(x) s = ReduceSum(e, last) y = Div(e, s)", {"last": np.int64([1])}, x=x)
    expected = case.on_onnx_runtime()
    assert np.isnan(expected[0]).sum() == 4
    assert_same(run(case.model, case.inputs), expected)


def test_a_fill_outweighs_scores_that_are_below_it(run):
    q, k = np.full((1, 2, 4), 60, np.float32), noise(1, 3, 4, scale=1) - 60
    text = ATTENTION.format("m = Where(seen, s, fill)")
    check(run, Text(text, q=q, k=k, v=noise(1, 3, 5), seen=np.array([True, True, False]), fill=-1e4))


def test_a_batch_norm_folds_whatever_the_signs_of_its_scales(run):
    constants = {
        "w": noise(4, 3, 3, 3, scale=0.3),
        "scale": floats(-2, 0, 1e-6, 3),
        "bias": noise(4),
        "mean": noise(4, seed=1),
        "variance": floats(1, 0, 2, 0.01),
    }
    text = "c = Conv(x, w) n = BatchNormalization(c, scale, bias, mean, variance) y = MaxPool<kernel_shape=[2,2]>(n)"
    check(run, Text(text, constants, x=noise(1, 3, 6, 6, scale=1)))


def test_a_layer_behind_a_size_from_data_can_be_kept_in_fp32(run):
    case = Text("n = Neg(x) i = NonZero(n) f = Cast<to=1>(i) y = Sqrt(f)", x=floats(0, 1, 0, 0, 2))
    case.model.graph.node[-1].name = "root"
    assert_same(run(case.model, case.inputs, fp32_layers=["root"]), [floats(1, 2)[None]])
    with pytest.raises(Error, match='no layer "missing"'):
        run(case.model, case.inputs, fp32_layers=["missing"])


@pytest.mark.parametrize("scaling", ["Div(s, count)", "Mul(s, share)"])
@pytest.mark.parametrize("rounding", ["y = Cast<to=2>(m)", "t = Transpose(m) y = Floor(t)", "y = Less(m, x)"])
def test_a_scale_stays_out_of_the_weights_if_a_rounding_follows(run, scaling, rounding):
    """A box filter of flat images: the sums are exact, and the means whole."""
    x = np.arange(256, dtype=np.float32).reshape(-1, 1, 1, 1)
    text = f"flat = Expand(x, window) s = Conv(flat, ones) m = {scaling} {rounding}"
    check(run, Text(text, {"ones": np.ones((1, 1, 3, 3), np.float32)}, x=x, window=[3, 3], count=9.0, share=1 / 9))


@pytest.mark.parametrize(("window", "factors", "pads"), [(3, [2, 2], [1, 1, 1, 1]), (5, [4, 2], [0, 5, 3, 2])])
def test_a_convolution_of_a_nearest_upsampling_reads_the_small_image(run, window, factors, pads):
    constants = {"w": noise(2, 128, window, window, scale=0.05), "scales": floats(1, 1, *factors)}
    resize = 'Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">'
    x = noise(1, 128, 32, 33, scale=1)
    x[0, 5, 7, 9] = np.nan
    case = Text(f'u = {resize}(x, "", scales) y = Conv<pads={pads}>(u, w)', constants, x=x)
    assert_same(run(case.model, case.inputs), case.on_onnx_runtime())


def test_a_huge_convolution_of_constants_is_left_to_the_pass(devices, target):
    text = "i = Expand(c, image) w = Expand(c, window) h = Conv(i, w) s = ReduceSum(h) y = Add(x, s)"
    case = Text(text, {"c": floats(1)}, x=floats(0), image=[1, 64, 512, 512], window=[64, 64, 15, 15])
    assert any("conv" in step.kernel for step in devices.compile(target, case.model).explain().steps)
