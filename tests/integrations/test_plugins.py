"""The npu unit: the test plug-in, and the one on OpenVINO's CPU device."""

import importlib.util
import subprocess

import numpy as np
import pytest

import tenon
from support import BUILD, ROOT
from support.command import assert_refused, parse_model, save_model, tenon_json
from support.nodes import floats, integers, noise, on_onnx_runtime
from support.placement import TEST_PLUGIN, assert_runs_right, save_perceptron, units_by_layer

PLUGGED = ("--plugin", TEST_PLUGIN)
HALF = (*PLUGGED, "--precision", "fp16")


@pytest.fixture(autouse=True)
def _no_cache(monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", "")


def test_a_whole_model_runs_on_it_in_fp16(tmp_path):
    model = save_perceptron(tmp_path)
    assert_runs_right(model, *HALF, "--units", "npu", tolerance=3e-3)
    report = tenon_json("explain", model, *HALF, "--units", "npu")
    assert [(step["unit"], step["kernel"], step["type"]) for step in report["steps"]] == [
        ("npu", "plug-in test", "fp16")
    ]
    assert set(units_by_layer(report).values()) == {"npu"}


def test_it_takes_int8_as_it_is(tmp_path):
    graph = "(int8[5] x) => (int8[5] y) { y = Add(x, k) }"
    model = save_model(tmp_path / "m.onnx", graph, k=integers(-50, 50, 5, dtype=np.int8))
    assert_runs_right(model, *PLUGGED, "--units", "npu", x=integers(-9, 9, 5, dtype=np.int8), tolerance=0)


def test_it_shares_a_model_with_the_cpu_and_the_gpu(tmp_path):
    model = save_perceptron(tmp_path, "a = Tanh(h)")
    flags = (*HALF, "--pin", "p_layer=npu", "--pin", "a_layer=cpu", "--pin", "y_layer=gpu")
    assert_runs_right(model, *flags, tolerance=3e-3)
    report = tenon_json("explain", model, *flags)
    assert report["units"] == ["cpu", "gpu", "npu"]
    assert report["layers"][2]["options"]["npu"]["cause"] == "needs tanh, which this unit lacks"


@pytest.mark.parametrize(
    ("middle", "flags", "words"),
    [
        ("a = Relu(h)", PLUGGED, ["p_layer", "y_layer", "fp32: this unit takes fp16 and int8", "fp16 precision"]),
        ("a = Relu(h)", (*HALF, "--keep-fp32", "h_layer"), ["h_layer", "don't keep it in fp32"]),
        ("a = Softmax(h)", HALF, ["a_layer", "needs softmax"]),
        ("k = Constant<value = float {1e6}>() a = Mul(h, k)", HALF, ["a_layer", "range of fp16"]),
    ],
    ids=["fp32", "kept", "primitive", "range"],
)
def test_each_obstacle_has_its_cause_and_fix(tmp_path, middle, flags, words):
    assert_refused(["explain", save_perceptron(tmp_path, middle), "--units", "npu", *flags], *words)


def test_a_slow_one_loses(tmp_path):
    report = tenon_json(
        "explain", save_perceptron(tmp_path), *HALF, "--units", "cpu,npu", "--plugin-options", "delay=20"
    )
    plans = {tuple(plan["units"]): plan for plan in report["candidates"]}
    assert report["units"] == ["cpu"]
    assert plans["npu",]["measured_ms"] >= 20 > plans["cpu",]["measured_ms"]


@pytest.mark.parametrize("call", ["compile", "run"])
def test_one_that_fails_loses_or_is_named(tmp_path, call):
    model, flags = save_perceptron(tmp_path), (*HALF, "--plugin-options", f"fail={call}")
    assert_runs_right(model, *flags, "--units", "cpu,npu")
    plans = tenon_json("explain", model, *flags, "--units", "cpu,npu")["candidates"]
    assert [f"told to fail as it {call}s" in plan["note"] for plan in plans if plan["units"] == ["npu"]] == [True]
    for demand in (("--units", "npu"), ("--units", "cpu,npu", "--pin", "p_layer=npu")):
        assert_refused(["bench", model, *flags, *demand], 'plug-in "test"', f"could not {call}", status=3)


@pytest.mark.parametrize(
    ("library", "options", "status", "words"),
    [
        ("missing.so", [], 2, ["won't load"]),
        ("libtenon.so", [], 2, ["tn_unit_entry"]),
        ("liboutdated_plugin.so", [], 2, ["version 0", "version 1"]),
        ("libtest_plugin.so", ["--plugin-options", "fail=open"], 3, ["told to fail"]),
    ],
)
def test_one_that_will_not_load_is_named(tmp_path, library, options, status, words):
    command = ["explain", save_perceptron(tmp_path), "--plugin", BUILD / library, *options]
    assert_refused(command, library, *words, status=status)


@pytest.fixture(scope="module")
def on_openvino(tmp_path_factory):
    """Builds the plug-in against OpenVINO's Python package, which is not imported."""
    (package,) = importlib.util.find_spec("openvino").submodule_search_locations
    folder = tmp_path_factory.mktemp("openvino")
    subprocess.run(
        ["cmake", "-S", ROOT / "integrations/openvino", "-B", folder, f"-DOPENVINO_ROOT={package}"], check=True
    )
    subprocess.run(["cmake", "--build", folder], check=True)
    return ("--units", "npu", "--plugin", folder / "libtenon_openvino.so", "--plugin-options", "device=CPU")


def test_openvino_runs_an_image_model(tmp_path, on_openvino):
    model = save_model(
        tmp_path / "m.onnx",
        """(float[2, 4, 9, 10] x) => (float[2, 5] y, float[2, 12, 3, 2] flipped, float[2, 4, 9, 10] same) {
            padded = Pad<mode = "reflect">(x, edges)
            a = Conv<strides = [2, 1], dilations = [1, 2], pads = [1, 0, 0, 2]>(padded, w1, b)
            active = Relu(a)
            c = Conv<group = 4, pads = [1, 1, 1, 1]>(active, w2)
            d = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(c)
            joined = Concat<axis = 1>(d, d)
            e = AveragePool<kernel_shape = [1, 2]>(joined)
            flipped = Slice(e, starts, ends, axes, steps)
            mean = GlobalAveragePool(e)
            flat = Flatten(mean)
            logits = Gemm<transB = 1>(flat, w3)
            y = LogSoftmax(logits)
            same = Identity(x)
        }""",
        w1=noise(8, 4, 3, 3, scale=0.2),
        b=noise(8),
        w2=noise(8, 2, 3, 3, scale=0.2),
        w3=noise(5, 16, scale=0.2),
        edges=np.array([0, 0, 1, 2, 0, 0, 1, 0]),
        starts=np.array([11, 2]),
        ends=np.array([-99, -99]),
        axes=np.array([1, 3]),
        steps=np.array([-1, -2]),
    )
    assert_runs_right(model, *on_openvino, x=noise(2, 4, 9, 10))


def test_openvino_runs_an_encoder(tmp_path, on_openvino):
    model = save_model(
        tmp_path / "m.onnx",
        """(float[2, 7, 16] x) => (float[2, 7, 16] y) {
            q = LayerNormalization<epsilon = 0.1>(x, gain)
            k = Transpose<perm = [0, 2, 1]>(x)
            scores = MatMul(q, k)
            masked = Add(scores, mask)
            shares = Softmax(masked)
            mixed = MatMul(shares, x)
            squares = Mul(mixed, mixed)
            mean = ReduceMean<axes = [-1]>(squares)
            safe = Add(mean, small)
            root = Sqrt(safe)
            normal = Div(mixed, root)
            bent = Erf(normal)
            y = LeakyRelu(bent)
        }""",
        gain=noise(16, scale=0.3),
        mask=noise(7, 7),
        small=np.array(0.01, np.float32),
    )
    assert_runs_right(model, *on_openvino, x=noise(2, 7, 16, scale=1))


@pytest.fixture(scope="module")
def run_on_openvino(on_openvino):
    device, plugin = tenon.Device(units="cpu", cache_dir=""), tenon.Plugin(on_openvino[3], "device=CPU")
    return lambda model, inputs: tenon.load(model, device=device, units="npu", plugin=plugin).run(inputs)[0]


def model_of(nodes, inputs, **weights):
    ports = ", ".join(f"float{list(x.shape) if x.ndim else ''} {name}" for name, x in inputs.items())
    return parse_model(f"({ports}) => (y) {{ {nodes} }}", 21, **weights)


COUNTS = np.arange(1, 200, dtype=np.float32)
HALVES = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
TIES = np.append((HALVES[1:] + HALVES[:-1]) / 2, floats(65520, -1e9, np.inf, np.nan))
SPECIAL = floats(np.nan, np.inf, -np.inf, 0, 1, -1, 1e-30, 1e-5, 0.12, 0.13, 88.5)
ROWS = floats([1, np.nan, 2], [-np.inf] * 3, [np.inf] * 3, [1, np.inf, 3], [3, 2, 1])


@pytest.mark.parametrize(
    ("nodes", "inputs", "weights", "expected"),
    [
        ("q = Div(x, c) y = Floor(q)", {"x": COUNTS * 41}, {"c": floats(41)}, COUNTS),
        ("y = Div(x, z)", {"x": COUNTS[:, None], "z": COUNTS}, {}, COUNTS[:, None] / COUNTS),
        ("a = Cast<to = 10>(x) y = Cast<to = 1>(a)", {"x": TIES[:-4]}, {}, TIES[:-4].astype(np.float16)),
        ("a = Cast<to = 10>(x) y = Cast<to = 1>(a)", {"x": TIES[-4:]}, {}, [np.inf, -np.inf, np.inf, np.nan]),
        ("a = Add(x, c) y = Sub(a, c)", {"x": COUNTS / 4}, {"c": floats(3 << 22)}, np.round(COUNTS / 4)),
        (
            "y = Pad(x, pads, z)",
            {"x": floats(1, 2), "z": np.array(7, "f")},
            {"pads": np.array([1, 2])},
            [7, 1, 2, 7, 7],
        ),
        ("c = Concat<axis = 0>(x, x) a = Abs(c) y = Add(a, c)", {"x": floats(-1, 2)}, {}, [0, 4, 0, 4]),
        ("y = Max(x, z)", {"x": SPECIAL[:, None], "z": SPECIAL}, {}, np.maximum(SPECIAL[:, None], SPECIAL)),
        ("y = Min(x, c)", {"x": SPECIAL[:, None]}, {"c": SPECIAL}, np.minimum(SPECIAL[:, None], SPECIAL)),
        ("y = Relu(x)", {"x": SPECIAL}, {}, np.maximum(SPECIAL, 0)),
        ("y = ReduceMin<keepdims = 0>(x, axes)", {"x": ROWS}, {"axes": np.array([1])}, ROWS.min(1)),
        ("y = MaxPool<kernel_shape = [3]>(x)", {"x": ROWS[None]}, {}, ROWS.max(1)[None, :, None]),
        ("a = Softmax(x) y = Floor(a)", {"x": ROWS}, {}, [[np.nan] * 3] * 4 + [[0] * 3]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_openvino_gives_exact_results(run_on_openvino, nodes, inputs, weights, expected):
    np.testing.assert_array_equal(run_on_openvino(model_of(nodes, inputs, **weights), inputs), expected)


@pytest.mark.parametrize(
    ("nodes", "inputs", "weights"),
    [
        ("y = Exp(x)", {"x": SPECIAL}, {}),
        ("y = Erf(x)", {"x": SPECIAL}, {}),
        ("y = Conv<pads = [0, 1, 4, 1], strides = [1, 2]>(x, w)", {"x": abs(noise(1, 1, 2, 2))},
         {"w": abs(noise(73, 1, 5, 4))}),
        ("y = Conv<strides = [1, 2]>(x, w)", {"x": abs(noise(1, 1, 12, 5))}, {"w": abs(noise(1, 1, 1, 5))}),
        ("s = MatMul(q, k) p = Softmax(s) m = MatMul(p, v) y = HardSigmoid(m)",
         {"q": noise(1, 3, 8, 8, scale=0.2), "k": noise(1, 3, 8, 16), "v": noise(1, 3, 16, 5, scale=0.2)}, {}),
    ],
    ids=["exp", "erf", "a window larger than the input", "a stride with no step", "attention before a choice"],
)  # fmt: skip
def test_openvino_gives_close_results(run_on_openvino, nodes, inputs, weights):
    model = model_of(nodes, inputs, **weights)
    np.testing.assert_allclose(run_on_openvino(model, inputs), on_onnx_runtime(model, inputs)[0], rtol=1e-5)


@pytest.mark.parametrize("device", ["AUTO", "AUTO:CPU", "AUTO:CPU,-GPU", "HETERO:CPU", "BATCH:CPU(2)"])
def test_openvino_opens_a_device_that_lists_others(tmp_path, on_openvino, device):
    assert_runs_right(save_perceptron(tmp_path), *on_openvino[:-1], f"device={device}")


@pytest.mark.parametrize("device", ["ABACUS", "AUTO:CPU,ABACUS"])
def test_openvino_names_a_device_that_is_not_there(tmp_path, on_openvino, device):
    assert_refused(["explain", save_perceptron(tmp_path), *on_openvino[:-1], f"device={device}"], "ABACUS", status=3)
