"""Layers that a product on the matrix unit computes as it reads them. NumPy and ONNX Runtime give the values."""

import numpy as np
import pytest

from support import run_guarded
from support.half import assert_right, error_of, load
from support.nodes import halves
from support.text import Text


@pytest.fixture(params=["plain", "lanes"])
def either(request, devices):
    return devices.get(hide="lanes") if request.param == "plain" else request.getfixturevalue("lanes")


def kernels_of(pipeline, case):
    return [step.kernel for step in pipeline.explain(case.inputs).steps]


def normalised_product(x, centre=True, epsilon=1e-5, tail="y = Add(p, bias)"):
    """The case, and its `p + bias`. The rows are stored as fp16, which holds them exactly."""
    width = x.shape[-1]
    gain, shift, bias = 1 + halves(width, seed=1) / 4, halves(width, seed=2) * centre, halves(width, seed=3)
    w = halves(width, width, seed=4) / 8
    norm = (
        f"LayerNormalization<epsilon={epsilon}>(r, gain, shift)" if centre else "SimplifiedLayerNormalization(r, gain)"
    )
    constants = {"gain": gain, "shift": shift, "w": w, "bias": bias, "unit": np.eye(width, dtype=np.float32)}
    text = f"q0 = MatMul(zero, unit) r = Add(q0, x) n = {norm} p = MatMul(n, w) {tail}"
    case = Text(text, constants, zero=np.zeros_like(x), x=x)
    with np.errstate(invalid="ignore"):
        rows = x.astype(np.float64)
        rows -= centre * rows.mean(-1, keepdims=True) if centre else 0
        rows /= np.sqrt(np.square(rows).mean(-1, keepdims=True) + epsilon)
        return case, (rows * gain + shift) @ w + bias


@pytest.mark.parametrize(("centre", "variant"), [(True, 0), (True, 7), (True, 19), (True, 33), (False, 2)])
def test_a_product_normalises_its_rows(either, monkeypatch, centre, variant):
    x = halves(3, 25, 200) * np.float32(2) ** np.arange(-12, 13, dtype=np.float32)[:, None]
    x = x.astype(np.float16).astype(np.float32)
    x[1, 3, 7], x[2, 20, 199] = np.inf, np.nan
    case, expected = normalised_product(x, centre)
    monkeypatch.setenv("TENON_VARIANT", str(variant))
    pipeline = load(case, either)
    assert "normalised rows" in kernels_of(pipeline, case)[-1]
    assert error_of(run_guarded(pipeline, list(case.inputs.values()))[0], expected) <= 2.0**-10


@pytest.mark.parametrize("variant", [0, 11])
def test_rows_that_are_level_or_far_from_zero(either, monkeypatch, variant):
    x = halves(70, 200)
    x[3] += 3
    x[20], x[21], x[50] = 5, 0, -60000
    x[51, 0] = 60000
    x = x.astype(np.float16).astype(np.float32)
    case, expected = normalised_product(x, epsilon=1e-12)
    monkeypatch.setenv("TENON_VARIANT", str(variant))
    pipeline = load(case, either)
    assert "normalised rows" in kernels_of(pipeline, case)[-1]
    assert error_of(run_guarded(pipeline, list(case.inputs.values()))[0], expected) <= 2.0**-10


def test_a_product_normalises_any_count_of_rows_in_a_range(either):
    x = halves(50, 64)
    case, expected = normalised_product(x)
    for port in case.model.graph.input:
        port.type.tensor_type.shape.dim[0].dim_param = "rows"
    pipeline = load(case, either, ranges={"rows": (20, 50)})
    assert "normalised rows" in kernels_of(pipeline, case)[-1]
    for rows in (50, 21, 33):
        assert error_of(pipeline.run([0 * x[:rows], x[:rows]])[0], expected[:rows]) <= 2.0**-10


def test_a_norm_that_a_residual_reads_too_is_not_waited_for(device):
    case, _ = normalised_product(halves(40, 64), tail="t = Tanh(p) q = MatMul(t, w) y = Add(q, n)")
    pipeline = load(case, device)
    steps = pipeline.explain(case.inputs).steps
    assert (len(steps), sum(step.barrier for step in steps)) == (4, 2)
    assert error_of(pipeline.run(case.inputs)[0], case.on_onnx_runtime()[0]) <= 2.0**-9


def test_rows_that_no_step_has_rounded_are_normalised_first(device):
    constants = {"gain": np.ones(64, np.float32), "w": halves(64, 64, seed=1)}
    case = Text("r = Neg(x) n = LayerNormalization(r, gain) y = MatMul(n, w)", constants, x=halves(40, 64) + 900)
    assert_right(load(case, device), case, 2.0**-9)


def test_a_weight_that_is_not_finite_keeps_its_sign(device):
    case, _ = normalised_product(halves(40, 64))
    weights = next(tensor for tensor in case.model.graph.initializer if tensor.name == "w")
    weights.raw_data = np.float32(np.inf).tobytes() + weights.raw_data[4:]
    assert np.isinf(case.on_onnx_runtime()[0][:, 0]).all()
    assert_right(load(case, device), case, 2.0**-9)


def test_rows_that_fp16_cannot_hold_are_normalised_first(forgetful):
    case, expected = normalised_product(halves(40, 64) * 2**20)
    pipeline = load(case, forgetful)
    assert error_of(pipeline.run(case.inputs)[0], expected) <= 2.0**-9
    assert "normalised rows" not in kernels_of(pipeline, case)[-1]


def separable(x, stride=1, tail=""):
    channels = x.shape[1]
    weights = {"d": halves(channels, 1, 3, 3, seed=1), "b": halves(channels, seed=2)}
    weights["w"] = halves(20, channels, 1, 1, seed=3)
    depthwise = f"Conv<group={channels}, pads=[1,1,1,1], strides=[{stride},{stride}]>(x, d, b)"
    return Text(f"c = {depthwise} r = Clip(c, low, high) y = Conv(r, w) {tail}", weights, x=x, low=0.0, high=6.0)


@pytest.mark.parametrize(("stride", "variant"), [(1, 0), (2, 0), (1, 13)])
def test_a_pointwise_convolution_computes_a_depthwise_one(lanes, monkeypatch, stride, variant):
    x = halves(2, 40, 9, 11)
    x[1, 5, 4, 4] = np.inf
    case = separable(x, stride)
    monkeypatch.setenv("TENON_VARIANT", str(variant))
    pipeline = load(case, lanes)
    assert len(kernels_of(pipeline, case)) == 1
    assert error_of(run_guarded(pipeline, [x])[0], case.on_onnx_runtime()[0]) <= 2.0**-10


def test_a_depthwise_convolution_with_another_reader_is_stored(lanes):
    case = separable(halves(1, 16, 7, 7), tail="y2 = Neg(r)")
    assert sum("direct conv" in kernel for kernel in kernels_of(load(case, lanes), case)) == 1


@pytest.mark.parametrize(
    "maps",
    ["m = GlobalAveragePool(r) g = Sigmoid(m) s = Mul(r, g)", "t = Mul(r, gain) u = Add(t, shift) s = Relu(u)"],
    ids=["gate", "pre-activation"],
)
@pytest.mark.parametrize("pads", [0, 1])
def test_a_pointwise_convolution_scales_the_channels_of_a_shared_image(lanes, maps, pads):
    x = halves(2, 40, 9, 11)
    x[1, 5, 4, 4] = np.inf
    tables = {"gain": halves(40, 1, 1, seed=1), "shift": halves(40, 1, 1, seed=2), "w": halves(20, 40, 1, 1, seed=3)}
    text = f"r = MaxPool<kernel_shape=[2,2]>(x) {maps} y = Conv<pads={[pads] * 4}>(s, w) y2 = ReduceMax(r)"
    case = Text(text, tables, x=x)
    pipeline = load(case, lanes)
    assert not any(kernel.startswith("map") for kernel in kernels_of(pipeline, case))
    assert_right(pipeline, case, 2.0**-9)


@pytest.mark.parametrize(("side", "steps"), [(64, 1), (8, 2)])
def test_the_sum_of_two_large_pointwise_convolutions_is_one(device, side, steps):
    a, x = halves(2, 64, side, side), halves(2, 64, 2 * side - 1, 2 * side)
    a[1, 3, 5, 7], x[0, 2, 2, 4], x[0, 0, 1, 1] = np.inf, -np.inf, np.nan
    weights = {"v": halves(256, 64, 1, 1), "w": halves(256, 64, 1, 1, seed=1), "b": halves(256)}
    case = Text("p = Conv(a, v, b) q = Conv<strides=[2,2]>(x, w, b) s = Add(p, q) y = Relu(s)", weights, a=a, x=x)
    pipeline = load(case, device)
    assert len(kernels_of(pipeline, case)) == steps
    assert_right(pipeline, case, 2.0**-10)
