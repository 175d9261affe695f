"""Python's forms for preprocessing, batches, tiles, quantising, limits and untrusted packages."""

import numpy as np
import onnx
import pytest
from PIL import Image

import tenon
from support.built import normal, shared_device
from support.command import parse_model
from support.nodes import on_onnx_runtime

PHOTO = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)


def negation():
    return tenon.Model(parse_model("(float[n, 3, 4, 6] x) => (float[n, 3, 4, 6] y) { y = Neg(x) }"))


def dense():
    return parse_model("(float[n, 8] x) => (float[n, 5] y) { y = MatMul(x, w) }", w=normal(8, 5))


def in_onnxruntime(model, x):
    return on_onnx_runtime(model, {"x": x}, optimise=False)[0]


def test_fixed_preprocessing_is_pillows(g):
    steps = tenon.Preprocessing("bgr", source=(20, 12), antialias=True, crop=(2, 1, 16, 10), mean=[1, 2, 3], scale=0.5)
    resized = np.asarray(Image.fromarray(PHOTO[1:11, 2:18, ::-1]).resize((6, 4), Image.BILINEAR), np.float32)
    y = negation().with_preprocessing(steps, "x").compile(g.device)(PHOTO[None])
    np.testing.assert_allclose(y[0].transpose(1, 2, 0), -(resized - [1, 2, 3]) / 2, atol=0.5)


def test_dynamic_preprocessing_cuts_each_item_anew(host):
    steps = tenon.Preprocessing(source=(20, 12), result=(6, 4), channels_last=True, dynamic=True, scale=2)
    rows = np.stack([steps.params(crop=(x, 3, 6, 4)) for x in (0, 7)])
    crops = host.evaluate(steps(host.constant(PHOTO[None]), rows))
    np.testing.assert_allclose(crops, [2.0 * PHOTO[3:7, x : x + 6] for x in (0, 7)], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"format": "yuyv"}, ValueError, "nv12"),
        ({"source": (1, 2, 3)}, ValueError, "width, height"),
        ({"source": (2**32 + 1, 2)}, ValueError, "out of range"),
        ({"fill": 256}, ValueError, "out of range"),
        ({"std": 1}, TypeError, "scale"),
    ],
)
def test_preprocessing_refuses(options, error, words):
    with pytest.raises(error, match=words):
        tenon.Preprocessing(**options)


def test_batches_take_any_number_of_items(g):
    pipeline, x = tenon.load(dense(), g.device, dims={"n": [2, 4]}, just_in_time=False), normal(7, 8)
    np.testing.assert_allclose(pipeline.run_batches({"x": x})[0], x @ normal(8, 5), atol=1e-5)


def test_tiles_give_the_whole_result(g):
    graph = "(float[1, 2, h, w] x) => (float[1, 2, h, w] y) { y = Conv<pads = [1, 1, 1, 1]>(x, k) }"
    model, x = parse_model(graph, k=normal(2, 2, 3, 3)), normal(1, 2, 40, 50)
    tiling = tenon.Tiling(tenon.Model(model), 16000, g.device, shapes={"x": x.shape})
    assert tiling.tile_count > 1
    np.testing.assert_allclose(tiling(x=x), in_onnxruntime(model, x), atol=1e-5)


def test_a_quantized_model_runs_in_onnx_runtime(host, tmp_path):
    samples = [[normal(4, 8, seed=seed)] for seed in range(8)]
    quantized = tenon.quantize(tenon.Model(dense()), samples, host.device, calibration="min_max")
    quantized.save(tmp_path / "int8.onnx")
    assert (tmp_path / "int8.onnx").read_bytes() == quantized.data
    assert [layer.kind for layer in quantized.layers] == ["MatMul"]
    x = np.concatenate([x for (x,) in samples])
    exact = x @ normal(8, 5)
    error = np.linalg.norm(in_onnxruntime(onnx.load_from_string(quantized.data), x) - exact) / np.linalg.norm(exact)
    assert 0 < error < 0.02
    assert quantized.output_error == pytest.approx(error, rel=0.1)


def test_what_a_sample_raises_ends_the_quantising(host):
    with pytest.raises(tenon.ArgumentError, match="takes 'x', but was given 'z'"):
        tenon.quantize(tenon.Model(dense()), [[normal(4, 8)], {"z": normal(4, 8)}], host.device)


def test_limits_reach_models_and_packages(host, tmp_path):
    tenon.Model(dense()).save_package(tmp_path / "dense.tenon", host.device)
    for source in (dense(), tmp_path / "dense.tenon"):
        with pytest.raises(tenon.LimitError, match="file_bytes"):
            tenon.load(source, host.device, limits={"file_bytes": 100})


def test_an_untrusted_package_is_compiled_from_its_graph(tmp_path):
    x = normal(2, 8)
    tenon.Model(dense()).save_package(tmp_path / "dense.tenon", shared_device("gpu"), dims={"n": 2})
    for trusted in (False, True):
        with tenon.Device(units="gpu", cache_dir="") as device:
            y = tenon.load(tmp_path / "dense.tenon", device, trusted=trusted, placement_budget=0.5)(x)
            assert (device.counters["shaders_compiled"] == 0) == trusted
        np.testing.assert_allclose(y, x @ normal(8, 5), atol=1e-5)


def test_a_streams_job_is_given_up_at_its_timeout(host):
    host.output("y", tenon.while_loop(lambda y: y > 0, lambda y: y + 1, host.input("x")))
    with pytest.raises(tenon.StoppedError, match="20 ms"):
        tenon.Stream(host.device).run(host.compile(), [1.0], timeout=0.02).result(60)
