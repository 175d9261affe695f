"""Products whose factors the matrix unit takes as several terms. Expected values are NumPy's, in fp64."""

import numpy as np
import pytest

import tenon
from support.half import count_split, error_of, load
from support.nodes import noise
from support.text import Text

EVERY_LAYER = [tenon.Widening("graph", "digits", 2**31 - 1)]
# With bf16, where the device has it, the default precision splits too.
WAYS = {
    "digits": ((), {"widenings": EVERY_LAYER}, 1e-6),
    "digits-without-bf16": (("bf16",), {"widenings": EVERY_LAYER}, 1e-6),
    "range": ((), {"widenings": [tenon.Widening("graph", "large", 2**31 - 1)]}, 2e-4),
    "default": ((), {"precision": "model"}, 1e-5),
}


@pytest.fixture(scope="module", params=WAYS)
def way(request):
    hide, options, bound = WAYS[request.param]
    with tenon.Device(cache_dir="", validate=True, hide=hide) as device:

        def check(case, expected, sizes=1.0):
            pipeline = load(case, device, **options)
            assert error_of(pipeline.run(case.inputs)[0] / np.float64(sizes), expected / sizes) <= bound
            assert count_split(pipeline, case.inputs) == 1 or request.param == "default"

        yield check


@pytest.mark.parametrize("size", [1, 1e-30, 1e30])
def test_a_product_keeps_the_digits_and_the_range_of_fp32(way, size):
    a, b = noise(2, 70, 200, scale=size), noise(200, 45, scale=1)
    way(Text("y = MatMul(a, b)", {"b": b}, a=a), a.astype(np.float64) @ b)


def test_a_long_sum_of_one_sign_does_not_drift(way):
    a, b = np.abs(noise(16, 1900)), np.abs(noise(1900, 40))
    way(Text("t = Transpose(a) y = MatMul(t, b)", a=a.T.copy(), b=b), a.astype(np.float64) @ b)


@pytest.mark.parametrize("powers", [3, 30])
def test_rows_of_very_different_sizes_each_keep_their_digits(way, powers):
    sizes = np.logspace(-powers, powers, 128)[np.random.default_rng(0).permutation(128), None]
    a, b = (noise(128, 128) * sizes).astype(np.float32), noise(128, 64)
    way(Text("y = MatMul(a, b)", a=a, b=b), a.astype(np.float64) @ b, sizes)


def test_a_huge_element_that_meets_a_tiny_one_drowns_no_other(way):
    a, b = noise(128, 128), noise(128, 64)
    a[:, 5] *= 1e15
    b[5] *= 1e-15
    way(Text("y = MatMul(a, b)", a=a, b=b), a.astype(np.float64) @ b)


def test_infinities_and_nan_go_where_fp32_puts_them(way):
    a, b = noise(128, 128), noise(128, 64)
    b[:, :8] = np.round(b[:, :8])
    a[0, 3], a[1, 4], a[2, 5], b[3, 9], b[7, 10] = np.inf, -np.inf, np.nan, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        way(Text("y = MatMul(a, b)", a=a, b=b), (a[:, :, None].astype(np.float64) * b).sum(1))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution(way, stride):
    x, w = noise(1, 20, 34, 37, scale=1e6), noise(24, 20, 3, 3)
    padded = np.pad(x[0].astype(np.float64), ((0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::stride, ::stride]
    case = Text(f"c = Conv<pads=[1,1,1,1], strides=[{stride},{stride}]>(x, w) y = Relu(c)", {"w": w}, x=x)
    way(case, np.maximum(np.einsum("cyxij,ocij->oyx", windows, w), 0)[None])
