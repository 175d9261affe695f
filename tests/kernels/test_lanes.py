"""Kernels that know which elements each lane holds, against NumPy. A software driver emulates NVIDIA's layout."""

import json

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import numpy_helper

from support import run_guarded
from support.command import parse_model
from support.half import error_of, load
from support.nodes import halves
from support.text import Text


def check(case, device, expected, bound, *words):
    """Gives the kernels' names."""
    pipeline = load(case, device)
    kernels = [step.kernel for step in pipeline.explain(case.inputs).steps]
    assert all(word in kernels[-1] for word in words), kernels
    assert error_of(run_guarded(pipeline, list(case.inputs.values()))[0], expected) <= bound
    return kernels


@pytest.mark.parametrize("variant", [0, 3, 9, 17, 26, 38])
def test_a_product_by_ready_weights(lanes, monkeypatch, variant):
    a, w, bias = halves(75, 203), halves(203, 70, seed=1), halves(70, seed=2)
    monkeypatch.setenv("TENON_VARIANT", str(variant))
    case = Text("p = MatMul(a, w) y = Add(p, bias)", {"w": w, "bias": bias}, a=a)
    check(case, lanes, a.astype(np.float64) @ w + bias, 1e-5, "ready weights")


@pytest.mark.parametrize(("stride", "variant"), [(1, 0), (1, 5), (2, 0)])
def test_a_convolution_by_ready_weights(lanes, monkeypatch, stride, variant):
    x, w = halves(2, 28, 13, 19), halves(21, 28, 3, 3, seed=1)
    x[0, 3, 5, 7] = np.inf
    windows = sliding_window_view(np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    monkeypatch.setenv("TENON_VARIANT", str(variant))
    case = Text(f"y = Conv<pads=[1,1,1,1], strides=[{stride},{stride}]>(x, w)", {"w": w}, x=x)
    check(case, lanes, np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride], w), 1e-5, "ready weights")


@pytest.mark.parametrize(("columns", "depth"), [(203, 341), (18, 4096), (1024, 64), (7, 9601), (16500, 4)])
def test_few_rows_share_ready_weights_with_many(lanes, columns, depth):
    w = halves(depth, columns, seed=1)
    w[-1, 0] = np.inf
    model = parse_model(f"(float[n, {depth}] a) => (float[] y) {{ y = MatMul(a, w) }}", 23)
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    pipeline = lanes.compile(model, units="gpu,matrix", precision="fp16", just_in_time=True)
    for rows, unit in ((1, "gpu"), (3, "gpu"), (9, "matrix")):
        a = halves(rows, depth)
        (step,) = pipeline.explain([a]).steps
        assert (step.unit, "ready weights" in step.kernel) == (unit, True)
        assert error_of(run_guarded(pipeline, [a])[0], a.astype(np.float64) @ w) <= 1e-5


def test_weights_that_another_layer_reads_stay_plain(lanes):
    a, w = halves(24, 24), halves(24, 24, seed=1)
    case = Text("p = MatMul(a, w) y = Add(p, w)", {"w": w}, a=a)
    assert "ready" not in check(case, lanes, a.astype(np.float64) @ w + w, 1e-5)[-1]


def attend(q, k, v, seen):
    with np.errstate(invalid="ignore"):
        scores = np.where(seen, q.astype(np.float64) @ k.swapaxes(-1, -2), -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize("variant", [0, 7, 15])
def test_attention(lanes, monkeypatch, variant):
    q, k, v = halves(2, 21, 12), halves(2, 75, 12, seed=1), halves(2, 75, 20, seed=2)
    monkeypatch.setenv("TENON_VARIANT", str(variant))
    case = Text("t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)", q=q, k=k, v=v)
    check(case, lanes, attend(q, k, v, True), 2.0**-10, "in registers")


@pytest.mark.parametrize("growth", [1, 30, 2**13])
def test_attention_whose_peaks_rise_from_block_to_block(lanes, growth):
    q, v = np.abs(halves(1, 40, 16)), halves(1, 600, 16, seed=2)
    k = np.broadcast_to(np.arange(600, dtype=np.float32)[:, None] // 50, (1, 600, 16)) * min(growth, 2**12)
    q = np.round(q) * max(growth // 8, 1) / 8
    case = Text("t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)", q=q, k=k, v=v)
    check(case, lanes, attend(q, k, v, True), 2.0**-10, "in registers")


@pytest.mark.parametrize("fill", [-np.inf, -1e9])
def test_attention_passes_over_only_what_is_hidden(lanes, fill):
    q, k, v = (halves(1, 300, 8, seed=seed) for seed in range(3))
    k[0, -1, 0] = np.nan
    seen = np.tri(300, dtype=bool)
    seen[40] = False
    expected = attend(q, k, v, seen)
    expected[0, 40] = np.nan if np.isinf(fill) else v[0].mean(0)
    text = "t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) m = Where(seen, s, fill) p = Softmax(m) y = MatMul(p, v)"
    check(Text(text, {"seen": seen}, q=q, k=k, v=v, fill=float(fill)), lanes, expected, 2.0**-10, "in registers")


@pytest.mark.parametrize("variant", [0, 7, 15])
@pytest.mark.parametrize(("spoiled", "number"), [("k", np.nan), ("v", np.nan), ("v", -np.inf)])
def test_what_an_added_mask_hides_spoils_the_rows_as_in_the_model(lanes, monkeypatch, variant, spoiled, number):
    inputs = {name: halves(2, 300, 24, seed=seed) for seed, name in enumerate("qkv")}
    inputs[spoiled][0, 283, 21] = number
    mask = np.where(np.tri(300), 0, -np.inf).astype(np.float32)
    with np.errstate(invalid="ignore"):
        scores = inputs["q"].astype(np.float64) @ inputs["k"].swapaxes(1, 2) + mask
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        expected = weights / weights.sum(-1, keepdims=True) @ inputs["v"]
    assert np.isnan(expected[0, :283, 21]).all()
    monkeypatch.setenv("TENON_VARIANT", str(variant))
    text = "t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) m = Add(s, mask) p = Softmax(m) y = MatMul(p, v)"
    case = Text(text, {"mask": mask}, **inputs)
    pipeline = load(case, lanes)
    assert "in registers" in pipeline.explain(case.inputs).steps[-1].kernel
    (found,) = run_guarded(pipeline, list(inputs.values()))
    assert np.isnan(found[0, :283, 21]).all()
    assert np.array_equal(np.isfinite(found), np.isfinite(expected))
    assert error_of(found[1], expected[1]) <= 2.0**-10


def test_the_layout_can_be_hidden(devices):
    a, w = halves(24, 40), halves(40, 24, seed=1)
    plain = devices.get(hide="lanes")
    assert json.loads(plain.describe())["capabilities"]["lane_layout"] == 0
    assert "ready" not in check(Text("y = MatMul(a, w)", {"w": w}, a=a), plain, a.astype(np.float64) @ w, 1e-5)[-1]
