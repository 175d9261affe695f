"""Tiles other than the default, which tuning and other devices pick, give NumPy's results too."""

import numpy as np
import onnx.numpy_helper
import onnx.parser
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support import run_guarded
from support.command import parse_model


def conv(x, w):
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w)


def attention(q, k):
    weights = np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]))
    return weights / weights.sum(-1, keepdims=True) @ k


# The node, the shapes of its two operands, and its value. `w` is `b` as a weight, which has a layout of its own.
PROBLEMS = {
    "matmul": ("MatMul(a, b)", [45, 203], [203, 37], np.matmul),
    "conv": ("Conv<pads = [1, 1, 1, 1]>(a, b)", [2, 19, 11, 13], [21, 19, 3, 3], conv),
    "large conv": ("Conv<pads = [1, 1, 1, 1]>(a, w)", [1, 5, 150, 141], [36, 5, 3, 3], conv),
    "attention": ("Attention(a, b, b)", [1, 2, 21, 16], [1, 2, 75, 16], attention),
}
VARIANTS = {"matmul": [6, 11, 16, 21], "conv": [1, 15, 29], "large conv": [0], "attention": [6, 11, 21]}


@pytest.mark.parametrize(("problem", "variant"), [(name, number) for name in PROBLEMS for number in VARIANTS[name]])
def test_another_tile(device, monkeypatch, problem, variant):
    node, a_shape, b_shape, compute = PROBLEMS[problem]
    model = parse_model(f"(float{a_shape} a, float{b_shape} b) => (float[] y) {{ y = {node} }}", 23)
    rng = np.random.default_rng(variant)
    a, b = (rng.uniform(-1, 1, shape).astype(np.float16).astype(np.float32) for shape in (a_shape, b_shape))
    if "w)" in node:
        model.graph.initializer.append(onnx.numpy_helper.from_array(b, "w"))
    monkeypatch.setenv("TENON_VARIANT", str(variant))
    pipeline = device.compile(model, units="gpu,matrix", precision="fp16")
    (step,) = pipeline.explain().steps
    assert step.unit == ("matrix" if "matrix" in device.info.units else "gpu")
    expected = compute(a.astype(np.float64), b.astype(np.float64))
    # The operands are exact in fp16. Only attention rounds again, in its weights.
    bound = 2.0**-10 if problem == "attention" else 1e-5
    np.testing.assert_allclose(run_guarded(pipeline, [a, b])[0], expected, rtol=0, atol=bound * abs(expected).max())


@pytest.mark.parametrize("variant", range(1, 6))
@pytest.mark.parametrize("problem", ["matmul", "conv"])
def test_another_tile_of_the_shader_cores(device, monkeypatch, problem, variant):
    node, a_shape, b_shape, compute = PROBLEMS[problem]
    model = parse_model(f"(float{a_shape} a, float{b_shape} b) => (float[] y) {{ y = {node} }}", 23)
    rng = np.random.default_rng(variant)
    a, b = (rng.integers(-9, 10, shape).astype(np.float32) for shape in (a_shape, b_shape))
    usual = device.compile(model, units="gpu").explain().steps[-1].kernel
    monkeypatch.setenv("TENON_VARIANT", str(variant))
    pipeline = device.compile(model, units="gpu")
    assert pipeline.explain().steps[-1].kernel != usual
    np.testing.assert_array_equal(run_guarded(pipeline, [a, b])[0], compute(a, b))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize("variant", [-6, -11])
@pytest.mark.parametrize(
    ("node", "compute"),
    [("Softmax(x)", softmax), ("ReduceSumSquare(x)", lambda x: np.square(x).sum(keepdims=True))],
    ids=["rows", "reduce"],
)
def test_a_kernel_with_few_registers(device, monkeypatch, node, compute, variant):
    x = np.random.default_rng(0).uniform(-1, 1, [37, 700]).astype(np.float32)
    monkeypatch.setenv("TENON_VARIANT", str(variant))
    pipeline = device.compile(parse_model(f"(float[37, 700] x) => (float[] y) {{ y = {node} }}", 23), units="gpu")
    np.testing.assert_allclose(run_guarded(pipeline, [x])[0], compute(x.astype(np.float64)), rtol=1e-5)


@pytest.mark.parametrize(("width", "causal"), [(76, 0), (96, 1)])
def test_attention_with_few_registers(devices, monkeypatch, width, causal):
    rng = np.random.default_rng(width)
    q, k, v = (rng.uniform(-1, 1, [1, 2, 45, width]).astype(np.float16).astype(np.float32) for _ in "qkv")
    ports = ", ".join(f"float{list(q.shape)} {name}" for name in "qkv")
    model = parse_model(f"({ports}) => (float[] y) {{ y = Attention<is_causal = {causal}>(q, k, v) }}", 23)
    monkeypatch.setenv("TENON_VARIANT", "-6")
    pipeline = devices.get(hide="lanes").compile(model, units="gpu,matrix", precision="fp16")
    step = pipeline.explain().steps[-1]
    assert ("lean" in step.kernel) == (step.unit == "matrix")
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) / width**0.5
    expected = softmax(np.where(np.tri(45) >= causal, scores, -np.inf)) @ v
    np.testing.assert_allclose(
        run_guarded(pipeline, [q, k, v])[0], expected, rtol=0, atol=2.0**-10 * abs(expected).max()
    )
