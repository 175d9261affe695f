"""A strided convolution of few channels, as the matrix unit takes it. ONNX Runtime gives the values."""

import numpy as np
import pytest

from support.half import assert_on_matrix, error_of, load
from support.nodes import noise
from support.text import Text


@pytest.mark.parametrize(
    ("window", "strides", "pads"),
    [
        ((7, 7), [2, 2], [3, 3, 3, 3]),
        ((3, 3), [2, 2], [0, 0, 1, 1]),
        ((11, 11), [4, 4], [2, 2, 2, 2]),
        ((6, 5), [2, 3], [2, 0, 1, 4]),
        ((3, 8), [1, 3], [1, 0, 1, 0]),
    ],
)
def test_a_pixel_that_is_not_finite_reaches_only_its_windows(forgetful, window, strides, pads):
    x = noise(2, 3, 37, 42)
    x[0, 0, 8, 9], x[0, 1, 21, 30], x[0, 2, -1, -1] = np.nan, np.nan, np.nan
    x[1, 0, 10, 11], x[1, 2, 23, 28] = np.inf, -np.inf
    case = Text(f"y = Conv<strides={strides}, pads={pads}>(x, w)", {"w": noise(8, 3, *window)}, x=x)
    pipeline = load(case, forgetful)
    assert error_of(pipeline.run(case.inputs)[0], case.on_onnx_runtime()[0]) < 2e-3
    assert_on_matrix(pipeline, case.inputs)
    assert len(pipeline.explain(case.inputs).steps) <= 2  # the patches, if they are stored, and the product


@pytest.mark.parametrize("is_constant", [True, False])
def test_subnormal_weights_keep_their_digits(forgetful, is_constant):
    x, w = noise(1, 3, 20, 20, dtype=np.float16, scale=1000), noise(8, 3, 7, 7, dtype=np.float16, scale=1e-6)
    text = "y = Conv<strides=[2, 2]>(x, w)"
    case = Text(text, {"w": w}, x=x) if is_constant else Text(text, x=x, w=w)
    (expected,) = Text(text, x=np.float32(x), w=np.float32(w)).on_onnx_runtime()
    assert error_of(load(case, forgetful, precision="model").run(case.inputs)[0], expected) < 1e-3
