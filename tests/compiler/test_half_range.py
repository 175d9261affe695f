"""fp32 models whose values leave fp16's range. In fp16 they must be right, and stay on the matrix unit."""

import os

import numpy as np
import pytest

from support.half import assert_on_matrix, assert_right, count_split, load
from support.nodes import integers, noise
from support.text import Text

WEIGHTS = {name: noise(32, 32, scale=0.3, seed=seed) for seed, name in enumerate(["w", "w1", "w2", "w3", "w4"])}
WEIGHTS["large"] = WEIGHTS["w"] * 3000
WEIGHTS["tiny"] = WEIGHTS["w"] * 1e-9
WEIGHTS["ones"] = np.ones(32, np.float32)
LAYERS = """ a = Relu(h) b = MatMul(a, w1) c = Relu(b) d = MatMul(c, w2) e = Relu(d) f = MatMul(e, w3)
    n = LpNormalization(f) y = MatMul(n, w4)"""
NUMBERS = {"thousand": 1000.0, "full": 32768.0, "first": [0], "zero": 0, "six": 6.0, "lift": 0.5, "little": 1e-11}
NUMBERS["million"] = 1e6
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
    "large-input": ("h = MatMul(x, w)", X * 1e4),
    "tiny-input": ("h = MatMul(x, w)", X * 1e-10),
    "tiny-weights": ("h = MatMul(x, tiny)", X),
    "exponential": ("p = MatMul(x, w) r = Exp(p) h = MatMul(r, w)", X / 10),
    "attention": (
        "t = Transpose(x) s = MatMul(x, t) u = Mul(s, little) p = Softmax(u) h = MatMul(p, x)",
        noise(24, 32, scale=1e5),
    ),
    "biased": ("p = MatMul(x, large) o = Add(p, six) h = Relu(o)", X),
    "wide-limits": ("p = MatMul(x, large) o = Add(p, six) h = Clip(o, lift, million)", X),
    "normalised-and-scaled": ("p = MatMul(x, w) m = LayerNormalization(p, ones) h = Mul(m, full)", X),
    "normalised-and-shrunk": ("p = MatMul(x, w) m = LayerNormalization(p, ones) h = Mul(m, little)", X),
    "gram": ("p = MatMul(x, w) r = Relu(p) t = Transpose(r) h = MatMul(t, r)", noise(4096, 32, scale=5)),
}


@pytest.mark.parametrize("name", CASES)
def test_what_fp16_lacks_the_range_for_is_right_and_on_the_matrix_unit(forgetful, name):
    text, x = CASES[name]
    case = Text(text + LAYERS, WEIGHTS, x=x, **NUMBERS)
    pipeline = load(case, forgetful)
    assert_right(pipeline, case)
    assert_on_matrix(pipeline, case.inputs)


@pytest.mark.parametrize("target", ["gpu-fp16", "weak-fp16"], indirect=True)
@pytest.mark.parametrize("name", ["ids", "huge-alpha", "tiny-input", "tiny-weights"])
def test_so_is_it_on_the_shader_cores(run, name):
    text, x = CASES[name]
    case = Text(text + LAYERS, WEIGHTS, x=x, **NUMBERS)
    (actual,), (expected,) = run(case.model, case.inputs), case.on_onnx_runtime()
    np.testing.assert_allclose(actual, expected, atol=1e-2 * np.abs(expected).max(), rtol=0, equal_nan=False)


def holed(x, *values):
    x = x.copy()
    x[: len(values), 0] = values
    return x


def convolution(outputs, inputs, seed=0):
    return noise(outputs, inputs, 3, 3, scale=(9 * inputs) ** -0.5, seed=seed)


def with_batch_norm(scale):
    """One channel's scale, which its weights undo, and then residual convolutions."""
    scales = np.ones(16, np.float32)
    scales[3] = scale
    constants = {"w": convolution(16, 16) / scales[:, None, None, None], "k": convolution(16, 16, 1), "scale": scales}
    constants |= {"zeros": np.zeros(16, np.float32), "ones": np.ones(16, np.float32)}
    text = """c = Conv<pads=[1,1,1,1]>(x, w) b = BatchNormalization(c, scale, zeros, zeros, ones) r = Relu(b)
        d = Conv<pads=[1,1,1,1]>(r, k) s = Add(d, r) y = Conv<pads=[1,1,1,1]>(s, k)"""
    return Text(text, constants, x=noise(1, 16, 12, 12))


def after_warp():
    rows, columns = np.meshgrid(np.linspace(-1, 1, 4), np.linspace(-1, 1, 1920), indexing="ij")
    constants = {"grid": np.stack([columns, rows], -1)[None].astype(np.float32), "k": convolution(8, 8)}
    text = """f = Conv<pads=[1,1,1,1]>(x, flow) t = Transpose<perm=[0,2,3,1]>(f) g = Add(t, grid)
        s = GridSample<align_corners=1>(x, g) c = Conv<pads=[1,1,1,1]>(s, k) r = Relu(c)
        y = Conv<pads=[1,1,1,1]>(r, k)"""
    return Text(text, constants | {"flow": convolution(2, 8) * 1e-4}, x=noise(1, 8, 4, 1920))


def with_dead_channels():
    first, second = WEIGHTS["w"].copy(), WEIGHTS["w1"].copy()
    first[:, ::3] *= 1e-9
    second[::3] *= 1e-9
    return Text("h = MatMul(x, a) r = Relu(h) y = MatMul(r, b)", {"a": first, "b": second}, x=X)


MASK = np.where(noise(8, 32) > 0, 0, np.finfo(np.float32).min).astype(np.float32)
HARMLESS = {
    "large-scale": lambda: with_batch_norm(600),
    "small-scale": lambda: with_batch_norm(1e-6),
    "warp": after_warp,
    "dead-channels": with_dead_channels,
    "pixels": lambda: Text(CASES["pixels"][0] + LAYERS, WEIGHTS, x=CASES["pixels"][1]),
    "zeros": lambda: Text("h = MatMul(x, w) r = Relu(h) y = MatMul(r, w1)", WEIGHTS, x=X * 0),
    "nan": lambda: Text("h = MatMul(x, w) t = Tanh(h) y = MatMul(t, w1)", WEIGHTS, x=holed(X / 30, np.nan)),
    "infinities": lambda: Text("h = MatMul(x, w) y = Div(thousand, h)", WEIGHTS, x=holed(X * 0 + 1, np.inf), **NUMBERS),
    "given-mask": lambda: Text(
        "h = MatMul(x, w) m = Add(h, mask) p = Softmax(m) y = MatMul(p, w1)", WEIGHTS, x=X / 30, mask=MASK
    ),
    "constant-mask": lambda: Text(
        "h = MatMul(x, w) m = Add(h, mask) p = Softmax(m) y = MatMul(p, w1)", WEIGHTS | {"mask": MASK}, x=X / 30
    ),
    "hidden-quotient": lambda: Text(
        "h = MatMul(x, w) r = Relu(h) q = Div(r, r) c = Greater(r, none) y = Where(c, q, r)", WEIGHTS, x=X, none=0.0
    ),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_is_harmless_stays_in_fp16(forgetful, name):
    case = HARMLESS[name]()
    pipeline = load(case, forgetful)
    assert_right(pipeline, case)
    assert_on_matrix(pipeline, case.inputs)
    assert (pipeline.widenings, count_split(pipeline, case.inputs)) == ([], 0)


def test_an_overflow_is_seen_beside_an_infinity(forgetful):
    x = holed(X, np.inf)
    x[1, 1] = 1e6
    case = Text("y = MatMul(x, w)", WEIGHTS, x=x)
    pipeline = load(case, forgetful)
    assert_right(pipeline, case)
    assert [widening.need for widening in pipeline.widenings] == ["large"]


@pytest.mark.parametrize("last", ["Atan(q)", "IsNaN(q)"])
def test_a_quotient_that_only_fp16_makes_nan_is_repaired(forgetful, last):
    """The inputs differ by less than fp16 can tell, so both differences are 0 in it."""
    x = 1 + noise(16, 32, scale=2e-5)
    difference = np.eye(32, dtype=np.float32) - np.roll(np.eye(32, dtype=np.float32), 1, 0)
    case = Text(f"a = MatMul(x, d) b = Abs(a) c = Add(b, b) q = Div(b, c) y = {last}", {"d": difference}, x=x)
    pipeline = load(case, forgetful)
    assert_right(pipeline, case)
    assert {widening.need for widening in pipeline.widenings} == {"fp32"}


def test_a_quotient_that_is_nan_in_fp32_too_stays_so(forgetful):
    case = Text("h = MatMul(x, w) r = Relu(h) y = Div(r, r)", WEIGHTS, x=X)
    assert_right(load(case, forgetful), case)


def test_a_fault_in_a_loop_is_repaired(forgetful):
    body = """body = step (int64 trip, bool going, float[8, 32] state) => (bool again, float[8, 32] next) {
        again = Identity(going) h = MatMul(state, w) r = Abs(h) next = MatMul(r, w1) }"""
    case = Text(f'y = Loop<{body}>(trips, "", x)', WEIGHTS, x=X, trips=12)
    for units in ("gpu", "gpu,matrix"):
        pipeline = load(case, forgetful, units=units)
        assert_right(pipeline, case)
        assert pipeline.widenings


def test_factors_too_far_apart_for_any_scale_are_right(forgetful):
    sizes = np.where(np.arange(32) % 2, 1e12, 1e-12).astype(np.float32)
    case = Text("y = MatMul(a, b)", a=noise(16, 32) * sizes, b=noise(32, 16) / sizes[:, None])
    assert_right(load(case, forgetful), case)


def spread_network(seed):
    """Each layer's channels have scales of their own, which the next layer's weights undo."""
    random = np.random.default_rng(seed)
    is_image, width = seed % 2, 16

    def channel_sizes():
        return 10 ** (random.uniform(-9, 9) + random.choice([0, 2, 4]) * random.uniform(-1, 1, width))

    def along_channels(vector):
        return vector.reshape(-1, 1, 1) if is_image else vector

    sizes, constants, text = channel_sizes(), {}, ""
    x = random.standard_normal((1, width, 6, 6) if is_image else (16, width)) * along_channels(sizes)
    for i in range(3):
        inner, outer = channel_sizes(), channel_sizes()
        weights = random.standard_normal((width, width, 3, 3) if is_image else (1, 1, width, width))
        weights *= (inner[:, None] / sizes)[..., None, None] / 12 if is_image else inner / sizes[:, None] / 4
        constants |= {f"w{i}": weights.squeeze(), f"s{i}": along_channels(outer / inner)}
        constants[f"b{i}"] = along_channels(outer * random.standard_normal(width))
        product = "Conv<pads=[1,1,1,1]>" if is_image else "MatMul"
        text += f"p{i} = {product}(x{i}, w{i}) "
        if random.random() < 0.5:
            text += f"q{i} = Mul(p{i}, s{i}) r{i} = Add(q{i}, b{i}) x{i + 1} = Relu(r{i}) "
        else:
            text += f"q{i} = Relu(p{i}) r{i} = Mul(q{i}, s{i}) x{i + 1} = Add(r{i}, b{i}) "
        sizes = outer
    constants["last"] = along_channels(1 / sizes)
    constants = {name: array.astype(np.float32) for name, array in constants.items()}
    return Text(f"{text} y = Mul(x3, last)", constants, x0=x.astype(np.float32))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TENON_SPREAD_SEEDS", "24"))))
def test_networks_that_spread_over_many_powers_of_ten(forgetful, seed):
    case = spread_network(seed)
    pipeline = load(case, forgetful)
    assert_right(pipeline, case)
    assert_on_matrix(pipeline, case.inputs)


@pytest.mark.parametrize(("scale", "last"), [(1, 1e6), (1e-9, 0)])
def test_a_large_grid_leaves_its_marks(forgetful, scale, last):
    """Its threads look for a mark before they store one. The first run's must not hide the second's fault."""
    text = "r = Abs(x) y = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r)"
    ordinary = noise(1, 1, 800, 800, scale=1)
    odd = ordinary * np.float32(scale)
    odd[..., -1, -1] = last
    pipeline = load(Text(text, x=ordinary), forgetful)
    assert_right(pipeline, Text(text, x=ordinary))
    assert not pipeline.widenings
    assert_right(pipeline, Text(text, x=odd))
    assert pipeline.widenings
