"""fp32 models whose values leave fp16's range on ordinary data, for a reason that their graphs show."""

import numpy as np
import pytest

from support.nodes import integers, noise
from support.text import Text

WEIGHTS = {name: noise(32, 32, scale=0.3, seed=seed) for seed, name in enumerate(["w", "w1", "w2", "w3", "w4"])}
WEIGHTS["large"] = WEIGHTS["w"] * 3000
# What overflows must be kept wide through every layer until it is normalised.
LAYERS = """ a = Relu(h) b = MatMul(a, w1) c = Relu(b) d = MatMul(c, w2) e = Relu(d) f = MatMul(e, w3)
    n = LpNormalization(f) y = MatMul(n, w4)"""
NUMBERS = {"thousand": 1000.0, "full": 32768.0, "first": [0], "zero": 0, "six": 6.0, "lift": 0.5}
X = noise(8, 32, scale=30)
AUDIO = integers(-32768, 32767, 8, 32, dtype=np.int16)

CASES = {
    "audio": ("r = Cast<to=1>(x) h = MatMul(r, w)", AUDIO),
    "ids": ("r = Cast<to=1>(x) h = MatMul(r, w)", integers(0, 10**7, 8, 32)),
    "pixels": ("r = Cast<to=1>(x) h = MatMul(r, w)", integers(0, 255, 8, 32, dtype=np.uint8)),
    "scaled-audio": ("r = Cast<to=1>(x) s = Div(r, full) h = MatMul(s, w)", AUDIO),
    "alpha": ("h = Gemm<alpha=4000.0>(x, w)", X),
    "huge-alpha": ("h = Gemm<alpha=1e6>(x, w)", X),
    "large-weights": ("h = MatMul(x, large)", X),
    "scale": ("p = MatMul(x, w) r = Relu(p) h = Mul(r, thousand)", X),
    "one-sided-limit": ("p = Gemm<alpha=4000.0>(x, w) m = Min(p, six) h = Neg(m)", X),
    "offset": ("p = MatMul(x, w) o = Add(p, thousand) m = ReduceMax(o, first) h = Sub(m, o)", X / 100),
    "squares": ("p = MatMul(x, w) h = Mul(p, p)", X * 5),
    "sum": ("p = MatMul(x, w) r = Relu(p) h = ReduceSum<keepdims=0>(r, first)", noise(4096, 2, 32, scale=30)),
    "running-sum": ("p = MatMul(x, w) r = Relu(p) h = CumSum(r, zero)", noise(2048, 32, scale=60)),
    "gram": ("p = MatMul(x, w) r = Relu(p) t = Transpose(r) h = MatMul(t, r)", noise(4096, 32, scale=5)),
}


@pytest.mark.parametrize("target", ["gpu-fp16", "matrix"], indirect=True)
@pytest.mark.parametrize("name", CASES)
def test_what_would_overflow_stays_wide(run, name):
    text, x = CASES[name]
    case = Text(text + LAYERS, WEIGHTS, x=x, **NUMBERS)
    (actual,), (expected,) = run(case.model, case.inputs), case.on_onnx_runtime()
    np.testing.assert_allclose(actual, expected, atol=1e-2 * np.abs(expected).max(), rtol=0, equal_nan=False)


@pytest.mark.parametrize(
    ("text", "x", "wide_products"),
    [
        (*CASES["pixels"], 0),
        ("r = Cast<to=1>(x) s = Div(r, full) l = Add(s, lift) h = MatMul(l, w)", AUDIO, 1),
        ("p = Gemm<alpha=4000.0>(x, w) h = Clip(p, lift, six)", X, 0),
        ("p = Exp(x) h = MatMul(p, w)", X, 2),
        (*CASES["audio"], 4),
    ],
)
def test_the_matrix_unit_is_back_once_values_are_brought_down(device, text, x, wide_products):
    case = Text(text + LAYERS, WEIGHTS, x=x, **NUMBERS)
    steps = device.compile(case.model, units="gpu,matrix", precision="fp16").plan().steps
    assert sum(step.unit == "matrix" for step in steps) == 5 - wide_products
