"""tenon quantize: the file that it writes, its report, and its refusals."""

import resource

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support.command import ON_CPU, assert_refused, parse_model, tenon, tenon_json
from support.nodes import noise, open_session
from tenon import Model
from tenon import quantize as quantize_in_memory

RNG = np.random.default_rng(0)
SAMPLES = RNG.standard_normal((6, 1, 3, 12, 12), np.float32)


def weights(*shape):
    """Each output channel has its own size, as trained ones do."""
    sizes = np.geomspace(0.1, 1, shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    return (RNG.standard_normal(shape) * sizes * 2 / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


NETWORK = parse_model(
    """(float[n, 3, 12, 12] x) => (float[n, 5] y) {
        stem = Conv<pads = [1, 1, 1, 1]>(x, w0)
        active = Relu(stem)
        pool = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
        first = Conv<pads = [1, 1, 1, 1]>(pool, w1, b1)
        middle = Relu(first)
        passed = Identity(w2)
        second = Conv(middle, passed)
        sum = Add(second, pool)
        block = Relu(sum)
        flat = Flatten(block)
        dense = Gemm<transB = 1>(flat, w3, b3)
        y = MatMul(dense, w4)
    }""",
    w0=weights(8, 3, 3, 3), w1=weights(8, 8, 3, 3), b1=weights(8), w2=weights(8, 8, 1, 1), w3=weights(16, 288),
    b3=weights(16), w4=weights(5, 16).T.copy(),
)  # fmt: skip


def relative(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def outputs_of(model, name="y"):
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
    return open_session(probe).run([name], {"x": SAMPLES[:, 0]})[0]


@pytest.fixture
def command(tmp_path):
    onnx.save(NETWORK, tmp_path / "model.onnx")
    (tmp_path / "samples").mkdir()
    for i, sample in enumerate(SAMPLES):
        np.save(tmp_path / f"samples/{i}.npy", sample)
    return ["quantize", tmp_path / "model.onnx", "--samples", tmp_path / "samples", "-o", tmp_path / "q.onnx", *ON_CPU]


def quantize(command, *flags):
    report = tenon_json(*command, *flags)
    model = onnx.load(report["file"], load_external_data=False)
    onnx.checker.check_model(model, full_check=True)
    return report, model, {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def test_the_file_is_standard_and_the_report_true(command, cpu_device):
    report, model, tensors = quantize(command)
    rounded = [node.input[0] for node in model.graph.node if node.op_type == "QuantizeLinear"]
    assert rounded == ["active", "pool", "middle", "flat", "dense"]
    assert next(node for node in model.graph.node if node.op_type == "Add").input == ["second", "pool_dequantized"]
    assert tensors["active_scale"] == tensors["pool_scale"]
    assert [name for name, x in tensors.items() if x.dtype == np.float32 and x.ndim > 1] == ["w0"]
    assert (np.abs(tensors["w1_quantized"]).max((1, 2, 3)) == 127).all()
    assert (np.abs(tensors["w4_quantized"]).max(0) == 127).all()
    assert (tensors["b1_scale"] == tensors["w1_scale"] * tensors["pool_scale"]).all()

    assert [layer["name"] for layer in report["layers"]] == ["first_layer", "second_layer", "dense_layer", "y_layer"]
    for layer in report["layers"]:
        name = layer["name"].removesuffix("_layer")
        assert layer["output_error"] == pytest.approx(relative(outputs_of(model, name), outputs_of(NETWORK, name)), 0.1)
    exact = numpy_helper.to_array(NETWORK.graph.initializer[1])
    assert report["layers"][0]["weight_error"] == pytest.approx(
        relative(outputs_of(model, "w1_dequantized"), exact), 1e-3
    )
    assert report["output_error"] < 0.03
    assert relative(cpu_device.run(model, [SAMPLES[:, 0]])[0], outputs_of(model)) < 0.01


def test_a_shortcut_is_stored_as_int8(command):
    text = """(float[n, 3, 12, 12] x) => (float[n, 8, 12, 12] y) {
        stem = Conv(x, w0)  short = Conv(stem, w1)  first = Conv(stem, w2)  long = Conv(first, w1)
        y = Add(short, long) }"""
    network = parse_model(text, w0=weights(8, 3, 1, 1), w1=weights(8, 8, 1, 1), w2=weights(8, 8, 1, 1))
    onnx.save(network, command[1])
    model = quantize(command)[1]
    assert model.graph.node[-1].input == ["short_dequantized", "long"]
    assert relative(outputs_of(model), outputs_of(network)) < 0.03


def test_flags(command):
    report, model, tensors = quantize(command, "--symmetric", "--min-max", "--keep-fp32", "second_layer")
    assert "second_layer" not in [layer["name"] for layer in report["layers"]]
    assert not any(x.any() for name, x in tensors.items() if name.endswith("zero_point"))
    assert tensors["pool_scale"] == pytest.approx(outputs_of(NETWORK, "pool").max() / 127, 1e-5)
    assert relative(outputs_of(model), outputs_of(NETWORK)) < 0.05


def test_side_files_and_an_old_opset(command):
    old = onnx.ModelProto()
    old.CopyFrom(NETWORK)
    old.opset_import[0].version = 11
    onnx.save(old, command[1], save_as_external_data=True, size_threshold=0)
    report, model, tensors = quantize(command)
    assert not report["per_channel"]
    assert tensors["w1_scale"].shape == ()
    assert relative(outputs_of(model), outputs_of(NETWORK)) < 0.1


def test_several_inputs_shared_weights_and_a_bias_that_dwarfs_its_weights(command, tmp_path):
    w = weights(4, 6).T.copy()
    tiny = w * np.array([1, 1e-12, 0, 1], np.float32)
    text = """(float[2, 6] a, float[2, 6] b) => (float[2, 4] y) {
        p = MatMul(a, w)  q = MatMul(b, w)  r = Gemm(a, tiny, bias)  y = Sum(p, q, r) }"""
    onnx.save(parse_model(text, w=w, tiny=tiny, bias=np.full(4, 5, np.float32)), command[1])
    assert_refused(command, "2 inputs", "a folder")
    (tmp_path / "pairs/one").mkdir(parents=True)
    for name in ("a", "input_1"):
        np.save(tmp_path / f"pairs/one/{name}.npy", RNG.standard_normal((2, 6), np.float32))
    report, _, tensors = quantize(command, "--samples", tmp_path / "pairs")
    assert sum(x.dtype == np.int8 and x.ndim == 2 for x in tensors.values()) == 2
    assert report["output_error"] < 0.01


def test_a_model_from_memory_through_the_c_function(cpu_device, tmp_path):
    quantize_in_memory(Model(NETWORK), [[x] for x in SAMPLES], cpu_device).save(tmp_path / "q.onnx")
    assert relative(outputs_of(onnx.load(tmp_path / "q.onnx")), outputs_of(NETWORK)) < 0.03


def test_a_failure_leaves_the_old_file_alone(command, tmp_path):
    (tmp_path / "q.onnx").write_text("old")
    assert_refused([*command, "--keep-fp32", "nothing"], 'no layer "nothing"')
    assert_refused([*command, "-o", command[1]], "which this command reads")
    tenon(*command, status=3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)))
    np.save(tmp_path / "samples/2.npy", SAMPLES[2] * np.inf)
    assert_refused(command, "sample 2", "infinite or NaN")
    np.save(tmp_path / "samples/2.npy", SAMPLES[2, 0, 0])
    assert_refused(command, "2.npy has the shape")
    onnx.save(parse_model("(float[1] x) => (float[1] y) { y = Relu(x) }"), command[1])
    assert_refused(command, "nothing to quantise")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "q.onnx", "samples"]
    assert (tmp_path / "q.onnx").read_text() == "old"


def dense_layers(dtype):
    element = "float" if dtype == np.float32 else "float16"
    shapes = {"a": (70, 64), "b": (48, 64), "bias": (48,), "tied": (33, 48), "small": (4, 3), "scaled": (33, 4)}
    return parse_model(
        f"""({element}[n, 70] x) => ({element}[n, 3] y) {{
            first = MatMul(x, a)
            second = Gemm<transB = 1>(first, b, bias)
            turned = Transpose(tied)
            third = MatMul(second, turned)
            fourth = Gemm<alpha = 0.5>(third, scaled)
            y = MatMul(fourth, small)
        }}""",
        **{name: noise(*shape, dtype=dtype, scale=0.15) for name, shape in shapes.items()},
    )


@pytest.mark.parametrize(
    ("bits", "dtype", "most"), [(4, np.float32, 0.1), (8, np.float32, 0.007), (4, np.float16, 0.1)]
)
def test_weights_alone(cpu_device, tmp_path, bits, dtype, most):
    model, x = dense_layers(dtype), noise(50, 70, dtype=dtype, scale=1)
    onnx.save(model, tmp_path / "m.onnx")
    command = ["quantize", tmp_path / "m.onnx", "--weight-bits", bits, "-o", tmp_path / "q.onnx", *ON_CPU]
    report, made, tensors = quantize(command)
    assert [node.op_type for node in made.graph.node] == ["MatMulNBits"] * 3 + ["Gemm", "MatMul"]
    assert not {"a", "b", "tied"} & set(tensors)
    assert report["output_error"] is None

    first = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model)).extract_model(["x"], ["first"])
    made.graph.output.append(onnx.helper.make_empty_tensor_value_info("first"))
    identity = {"x": np.eye(70, dtype=dtype)}
    (exact,), (rounded,) = (open_session(each).run(["first"], identity) for each in (first, made))
    error = relative(rounded.astype(float), exact.astype(float))
    assert error < most
    assert report["layers"][0]["weight_error"] == pytest.approx(error, rel=0.01)

    (exact,), (rounded,) = (open_session(each).run(["y"], {"x": x}) for each in (model, made))
    measured = quantize_in_memory(Model(tmp_path / "m.onnx"), [[x]], cpu_device, weight_bits=bits)
    assert measured.data == (tmp_path / "q.onnx").read_bytes()
    assert measured.output_error == pytest.approx(relative(rounded.astype(float), exact.astype(float)), rel=0.02)
    assert measured.output_error < 2.5 * most


@pytest.mark.parametrize(("flags", "words"), [(["3"], "4 or 8 bits"), (["4", "--symmetric"], "activations")])
def test_what_weights_alone_refuse(command, flags, words):
    assert_refused([*command, "--weight-bits", *flags], words)
