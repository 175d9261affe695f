"""The cpu unit's fast path: its layouts, fused maps and products, against ONNX Runtime and NumPy."""

import math

import numpy as np
import pytest

from support import CheckedDevice, run_guarded
from support.command import ON_CPU, parse_model, save_array, save_model, tenon, tenon_json
from support.nodes import integers, noise, on_onnx_runtime


@pytest.fixture(scope="module", params=[1, 3], ids=["one thread", "three threads"])
def host(request):
    with CheckedDevice(units="cpu", threads=request.param, validate=True) as device:
        yield device


def weights(**shapes):
    return {name: noise(*shape, scale=0.3, seed=i) for i, (name, shape) in enumerate(shapes.items())}


def run_and_list(device, model, inputs, **options):
    with device.compile(model, **options) as pipeline:
        return run_guarded(pipeline, inputs), [step.kernel for step in pipeline.explain().steps]


def assert_matches(device, model, inputs):
    found, kernels = run_and_list(device, model, inputs)
    for got, expected in zip(found, on_onnx_runtime(model, inputs, optimise=False), strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=3e-6 * np.abs(expected).max())
    return kernels


BOTTLENECK = """(float[2, 3, 21, 19] x) => (float[2, 16, 11, 10] y) {
    a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, stem, b16)
    b = Relu(a)
    c = Conv(b, widen, b48)
    d = Clip(c, zero, six)
    e = Conv<pads = [1, 1, 1, 1], group = 48>(d, depthwise)
    f = Conv(e, narrow, b16)
    g = Add(f, b)
    y = Relu(g)
}"""


def bottleneck():
    shapes = weights(stem=(16, 3, 3, 3), widen=(48, 16, 1, 1), depthwise=(48, 1, 3, 3), narrow=(16, 48, 1, 1))
    limits = {"zero": np.array(0, np.float32), "six": np.array(6, np.float32)}
    return shapes | weights(b16=(16,), b48=(48,)) | limits


def test_biases_clamps_and_residuals_join_their_products(host, has_onednn):
    kernels = assert_matches(host, parse_model(BOTTLENECK, **bottleneck()), {"x": noise(2, 3, 21, 19)})
    computing = [kernel for kernel in kernels if kernel != "copy"]
    assert [kernel.startswith("conv, oneDNN") for kernel in computing] == [True] * 4 or not has_onednn


@pytest.mark.parametrize("environment", [{"TENON_ONEDNN": ""}, {"ONEDNN_MAX_CPU_ISA": "SSE41"}], ids=str)
def test_it_is_right_without_onednn_and_on_an_old_processor(tmp_path, environment):
    x, model = noise(2, 3, 21, 19), save_model(tmp_path / "m.onnx", BOTTLENECK, **bottleneck())
    tenon("run", model, "-i", save_array(tmp_path / "x.npy", x), "-o", tmp_path, *ON_CPU, environment=environment)
    (expected,) = on_onnx_runtime(parse_model(BOTTLENECK, **bottleneck()), {"x": x})
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), expected, atol=1e-4)


@pytest.mark.parametrize("window", [1, 3])
def test_images_keep_their_layout_through_maps_pools_and_views(host, window):
    pads = [window // 2] * 4
    model = parse_model(
        f"""(float[1, 8, 12, 14] x) => (float[1, 8, 14, 16] y, float[1, 24, 1, 1] mean) {{
            a = Conv<pads = {pads}>(x, first)
            gate = Sigmoid(a)
            b = Mul(a, gate)
            c = Mul(b, scales)
            d = Conv<pads = {pads}>(c, second)
            e = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(d)
            f = Resize<mode = "nearest">(e, , twice)
            g = Concat<axis = 1>(f, x)
            h = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(g)
            mean = GlobalAveragePool(h)
            padded = Pad<mode = "reflect">(h, edges)
            y = Conv<pads = {pads}>(padded, third)
        }}""",
        **weights(first=(16, 8, window, window), second=(16, 16, window, window), third=(8, 24, window, window)),
        **weights(scales=(16, 1, 1)),
        twice=np.array([1, 1, 2, 2], np.float32),
        edges=np.array([0, 0, 1, 1, 0, 0, 1, 1]),
    )
    assert_matches(host, model, {"x": noise(1, 8, 12, 14)})


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("activation", ["Relu(a)", "Clip(a, zero, six)"])
@pytest.mark.parametrize("product", ["Conv(x, w)", "MatMul(x, m)"])
def test_a_fused_clamp_keeps_nan(host, product, activation, special):
    constants = weights(w=(24, 24, 1, 1), m=(24, 24)) | {name: bottleneck()[name] for name in ("zero", "six")}
    model = parse_model(
        f"(float[1, 24, 24, 24] x) => (float[1, 24, 24, 24] y) {{ a = {product} y = {activation} }}", **constants
    )
    x = noise(1, 24, 24, 24)
    x[0, 3, 22, 5] = x[0, 4, 22, 5] = x[0, 3, 22, 6] = special
    with np.errstate(invalid="ignore"):
        sums = np.einsum("oi,nihw->nohw", constants["w"][:, :, 0, 0], x) if "Conv" in product else x @ constants["m"]
    expected = np.clip(sums, 0, 6 if "six" in activation else np.inf)
    assert np.isnan(expected).any()
    np.testing.assert_allclose(host.run(model, {"x": x})[0], expected, atol=1e-4)


def test_attention_reads_its_heads_where_they_lie(host):
    model = parse_model(
        """(float[2, 37, 48] x, float[2, 1, 1, 37] mask) => (float[2, 37, 48] y) {
            normal = LayerNormalization(x, gain, shift)
            projected = MatMul(normal, w)
            split = Reshape(projected, heads)
            q = Transpose<perm = [0, 2, 1, 3]>(split)
            other = Reshape(x, heads)
            k = Transpose<perm = [0, 2, 3, 1]>(other)
            scores = MatMul(q, k)
            masked = Add(scores, mask)
            shares = Softmax(masked)
            mixed = MatMul(shares, q)
            joined = Transpose<perm = [0, 2, 1, 3]>(mixed)
            y = Reshape(joined, flat)
        }""",
        **weights(gain=(48,), shift=(48,), w=(48, 48)),
        heads=np.array([2, 37, 4, 12]),
        flat=np.array([2, 37, 48]),
    )
    mask = np.where(noise(2, 1, 1, 37) > 2, -np.inf, 0).astype(np.float32)
    kernels = assert_matches(host, model, {"x": noise(2, 37, 48, scale=1), "mask": mask})
    assert "attention" in kernels
    assert "copy" not in kernels


FUNCTIONS = {
    "Exp": np.exp,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Round": np.rint,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vector_functions_are_within_three_units_in_the_last_place(cpu_device, name):
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 2001), np.linspace(0, 110, 22001), [0, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    (found,) = cpu_device.run(parse_model(f"(float[{x.size}] x) => (float[{x.size}] y) {{ y = {name}(x) }}"), [x])
    with np.errstate(over="ignore", invalid="ignore"):
        expected = FUNCTIONS[name](x.astype(np.float64)).astype(np.float32)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(found), ~is_number)
    np.testing.assert_array_equal(np.signbit(found[is_number]), np.signbit(expected[is_number]))
    np.testing.assert_array_max_ulp(found[is_number], expected[is_number], 3)


def quantised(limit, zero):
    return {
        "w": integers(-limit, limit + 1, 24, 16, 3, 3, dtype=np.int8),
        "m": integers(-limit, limit + 1, 40, 9, dtype=np.int8),
        "w_step": np.linspace(0.002, 0.004, 24, dtype=np.float32),
        "m_step": np.linspace(0.01, 0.02, 40, dtype=np.float32),
        "step": np.array(0.07, np.float32),
        "zero": np.array(zero, np.uint8),
        **weights(bias=(24,)),
    }


# Weights of 8 bits would saturate oneDNN's sums on a processor without dot products, so they go another way there.
@pytest.mark.parametrize("limit", [63, 127])
def test_integer_products_are_exact(host, has_onednn, limit):
    model = parse_model(
        "(uint8[1, 16, 9, 9] x) => (int32[1, 24, 9, 9] y) { y = ConvInteger<pads = [1, 1, 1, 1]>(x, w, zero) }",
        **quantised(limit, 7),
    )
    x = integers(200, 256, 1, 16, 9, 9, dtype=np.uint8)
    (found,), kernels = run_and_list(host, model, [x])
    np.testing.assert_array_equal(found, on_onnx_runtime(model, {"x": x})[0])
    assert any(kernel.startswith("int8") for kernel in kernels) or limit > 63 or not has_onednn


@pytest.mark.parametrize("zero", [0, 121])
@pytest.mark.parametrize("limit", [63, 127])
def test_a_quantised_model_runs_in_int8(tmp_path, has_onednn, limit, zero):
    graph = """(uint8[1, 16, 9, 9] x) => (uint8[1, 24, 9, 9] y, float[1, 16, 9, 40] z) {
        real = DequantizeLinear(x, step, zero)
        filters = DequantizeLinear<axis = 0>(w, w_step)
        sums = Conv<pads = [1, 1, 1, 1]>(real, filters, bias)
        active = Relu(sums)
        y = QuantizeLinear(active, step, zero)
        rows = DequantizeLinear<axis = 0>(m, m_step)
        columns = Transpose(rows)
        z = MatMul(real, columns)
    }"""
    model = save_model(tmp_path / "m.onnx", graph, **quantised(limit, zero))
    x = integers(0, 256, 1, 16, 9, 9, dtype=np.uint8)
    flags = ("--precision", "int8", *ON_CPU)
    tenon("run", model, "-i", save_array(tmp_path / "x.npy", x, np.uint8), "-o", tmp_path, *flags)
    y, z = on_onnx_runtime(parse_model(graph, **quantised(limit, zero)), {"x": x}, optimise=False)
    # A sum that lies on a tie may round either way.
    steps = np.abs(np.load(tmp_path / "output_0.npy").astype(int) - y)
    assert steps.max() <= 1
    assert steps.mean() < 0.005
    np.testing.assert_allclose(np.load(tmp_path / "output_1.npy"), z, atol=1e-4)
    # oneDNN has an int8 matmul only for processors with dot products.
    kernels = " ".join(step["kernel"] for step in tenon_json("explain", model, *flags)["steps"])
    assert "matmul, oneDNN" in kernels or not has_onednn
    assert "int8 conv" in kernels or limit > 63 or not has_onednn


@pytest.mark.parametrize("limit", [63, 127])
def test_a_zero_point_may_come_from_the_data(host, limit):
    model = parse_model(
        """(float[3, 11, 40] x) => (int32[3, 11, 9] y) {
            bytes, step, zero = DynamicQuantizeLinear(x)
            y = MatMulInteger(bytes, m, zero)
        }""",
        m=integers(-limit, limit + 1, 40, 9, dtype=np.int8),
    )
    for x in (noise(3, 11, 40), noise(3, 11, 40) + 5):
        np.testing.assert_array_equal(host.run(model, [x])[0], on_onnx_runtime(model, {"x": x})[0])
