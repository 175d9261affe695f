"""The provider that keeps values on the device."""

import concurrent.futures

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

import tenon.onnxruntime as provider
from support.nodes import assert_same, noise, on_onnx_runtime

W = noise(64, 64) / 8
DENSE = "(float[n, 64] x) => (float[n, 64] y) { p = MatMul(x, w) r = Relu(p) y = MatMul(r, w) }"


@pytest.fixture(scope="module", autouse=True)
def _registered(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENON_VALIDATE", "1")
        patch.setenv("TENON_HIDE", "mapping")
        patch.setenv("TENON_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        provider.counters()


def model_of(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> graph {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def session_of(model, **settings):
    options = provider.session_options(memory="device", **settings)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


def bound_run(session, x, out=None):
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    if out is None:
        provider.bind_output(binding, "y")
    else:
        binding.bind_ortvalue_output("y", out)
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0]


def moved():
    return np.array([provider.counters()[name] for name in ("bytes_uploaded", "bytes_downloaded")])


def test_chained_sessions_move_no_bytes():
    models, x = [model_of(DENSE, w=W), model_of(DENSE, w=W.T.copy())], noise(4, 64)
    first, second = map(session_of, models)
    value, start = provider.to_device(x), moved()
    y = bound_run(second, bound_run(first, value))
    assert (moved() - start).tolist() == [0, 0]
    expected = on_onnx_runtime(models[1], {"x": on_onnx_runtime(models[0], {"x": x})[0]})
    assert_same([y.numpy()], expected)
    assert (moved() - start).tolist() == [0, x.nbytes]


def test_a_state_is_updated_in_place():
    session, x = session_of(model_of(DENSE, w=W)), noise(2, 64)
    state, start = provider.to_device(x), moved()
    for _ in range(2):
        bound_run(session, state, state)
        x = np.maximum(x @ W, 0) @ W
    assert (moved() - start).tolist() == [0, 0]
    np.testing.assert_allclose(state.numpy(), x, atol=1e-4)


@pytest.mark.parametrize(
    ("body", "exclude"),
    [
        ("p = MatMul(x, w) r = Relu(p) y = MatMul(r, w)", ""),
        ("p = MatMul(x, w) r = Tanh(p) q = MatMul(r, w) y = Add(q, p)", "Tanh"),
        ("p = MatMul(x, w) r = Relu(p) i = NonZero(r) y = Cast<to = 1>(i)", ""),
    ],
)
def test_ordinary_runs_from_many_threads(body, exclude):
    model = model_of(f"(float[n, 64] x) => (float[a, b] y) {{ {body} }}", w=W)
    session, feeds = session_of(model, exclude=exclude), [{"x": noise(i % 3, 64, seed=i)} for i in range(1, 7)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for ours, feed in zip(pool.map(lambda feed: session.run(None, feed), feeds), feeds, strict=True):
            assert_same(ours, on_onnx_runtime(model, feed))


def test_a_bad_index_fails_its_run():
    session = session_of(model_of("(int64[1] x) => (float[1, 64] y) { y = Gather(w, x) }", w=W))
    with pytest.raises(Exception, match="out of range"):
        bound_run(session, provider.to_device(np.array([64])))
    np.testing.assert_array_equal(bound_run(session, provider.to_device(np.array([3]))).numpy(), W[3:4])


@pytest.mark.parametrize("rows", ["n", "4"])
def test_an_overflow_of_fp16_is_repaired(rows):
    session = session_of(model_of(DENSE.replace("[n", f"[{rows}"), w=W), precision="fp16", units="gpu")
    x = noise(4, 64) * 1e6
    for _ in range(2):
        value, start = provider.to_device(x), moved()
        y = bound_run(session, value)
        transfers = moved() - start
        np.testing.assert_allclose(y.numpy(), np.maximum(x @ W, 0) @ W, atol=5e3)
    assert transfers.tolist() == [0, 0]


def test_weights_are_on_the_device_once_and_values_are_freed():
    w, before = noise(1024, 1024) / 32, provider.counters()["memory_used_bytes"]
    session = session_of(model_of("(float[1, 1024] x) => (float[1, 1024] y) { y = MatMul(x, w) }", w=w))
    for _ in range(20):
        provider.to_device(w)
        bound_run(session, provider.to_device(w[:1]))
    assert provider.counters()["memory_used_bytes"] - before < 1.2 * w.nbytes


def test_wrong_settings_are_named():
    with pytest.raises(ValueError, match="'host' or 'device'"):
        provider.session_options(memory="gpu")
    with pytest.raises(Exception, match="tenon devices"):
        provider.session_options(memory="device", device=99)
    with pytest.raises(Exception, match='"precision" is "fp8"'):
        session_of(model_of(DENSE, w=W), precision="fp8")
