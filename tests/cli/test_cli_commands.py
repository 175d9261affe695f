"""What each command prints and writes."""

import json
import os
import pty
import re
import resource
import shlex
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest

from support import ROOT
from support.command import (
    ON_CPU,
    ON_GPU,
    TENON,
    assert_refused,
    parse_model,
    save_array,
    save_model,
    tenon,
    tenon_json,
)

COMMANDS = [
    "devices",
    "doctor",
    "inspect",
    "run",
    "video",
    "check",
    "bench",
    "explain",
    "generate",
    "quantize",
    "compile",
]
NO_VULKAN = {"VK_DRIVER_FILES": "/nonexistent.json", "TENON_VALIDATE": "0"}
WEIGHT = np.random.default_rng(0).normal(size=(32, 16)).astype(np.float32)


@pytest.fixture
def dense(tmp_path):
    graph = "(float[batch, 32] x) => (float[batch, 16] y) { product = MatMul(x, w) y = Relu(product) }"
    return save_model(tmp_path / "dense.onnx", graph, w=WEIGHT)


@pytest.fixture
def pair(tmp_path):
    graph = "(float[n] a, float[n] b) => (float[n] y, bool[n] z) { y = Sub(a, b) z = Less(a, b) }"
    save_array(tmp_path / "a.npy", [5, 1])
    save_array(tmp_path / "b.npy", [2, 3])
    return save_model(tmp_path / "pair.onnx", graph)


def test_help_lists_every_command():
    assert re.findall(r"^  (\w+)", tenon("--help").stdout, re.MULTILINE) == COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_documented(command):
    pages = {"cli", {"video": "video", "generate": "generation"}.get(command, "cli")}
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    flags = re.findall(r"--[a-z0-9-]+", tenon(command, "--help").stdout)
    assert "--json" in flags
    assert [flag for flag in flags if flag not in manual] == []


def test_devices_end_with_the_cpu():
    devices = tenon_json("devices")["devices"]
    assert [device["index"] for device in devices] == list(range(len(devices)))
    assert "gpu" in devices[0]["units"]
    assert devices[-1]["units"] == ["cpu"]
    assert devices[0]["name"] in tenon("devices").stdout


def test_without_vulkan_a_model_runs_on_the_cpu(pair, tmp_path):
    assert [device["units"] for device in tenon_json("devices", environment=NO_VULKAN)["devices"]] == [["cpu"]]
    done = tenon("run", pair, "-i", "a.npy", "b.npy", cwd=tmp_path, environment=NO_VULKAN)
    assert "3, -2" in done.stdout
    assert "Units: cpu" in done.stderr


def test_inspect_gives_ports_and_operators(tmp_path):
    graph = "(int64[2, 3] ids, float[n, ?] x) => (float[n, ?] y) { a = Relu(x) y = Relu(a) }"
    model = save_model(tmp_path / "m.onnx", graph)
    found = tenon_json("inspect", model)
    assert found["inputs"] == [
        {"index": 0, "name": "ids", "type": "int64", "shape": [2, 3], "bytes": 48},
        {"index": 1, "name": "x", "type": "fp32", "shape": ["n", None], "bytes": None},
    ]
    assert found["operators"] == [{"name": "Relu", "count": 2, "supported": True}]
    assert re.search(r"input +0 +ids +int64 +2x3 +48", tenon("inspect", model).stdout)


@pytest.mark.parametrize(
    "inputs",
    [["a.npy", "b.npy"], ["a.npy", "-i", "b.npy"], ["b=b.npy", "a=a.npy"], ["b.npy", "--input=a=a.npy"]],
    ids=" ".join,
)
def test_run_writes_outputs_in_the_models_order_and_types(pair, tmp_path, inputs):
    tenon("run", pair, "-i", *inputs, "-o", "new/résultats 1", *ON_CPU, cwd=tmp_path)
    folder = tmp_path / "new/résultats 1"
    assert sorted(os.listdir(folder)) == ["output_0.npy", "output_1.npy"]
    np.testing.assert_array_equal(np.load(folder / "output_0.npy"), np.float32([3, -2]), strict=True)
    np.testing.assert_array_equal(np.load(folder / "output_1.npy"), [False, True], strict=True)


@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_run_on_the_gpu_names_the_unit_and_agrees_with_onnx_runtime(dense, device, tmp_path, precision, bound):
    unit = "matrix" if precision == "fp16" and "matrix" in device.info.units else "gpu"
    x = np.random.default_rng(1).normal(size=(32, 32)).astype(np.float32)
    done = tenon(
        "run", dense, "-i", save_array(tmp_path / "x.npy", x), "-o", tmp_path, "--precision", precision, *ON_GPU
    )
    expected = onnxruntime.InferenceSession(dense).run(None, {"x": x})[0]
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), expected, atol=bound * expected.max(), rtol=0)
    assert re.search(rf"Device: .*Units: .*{unit}.*\n.*Ran in [\d.]+ ms", done.stderr)


def test_a_failed_write_leaves_the_old_outputs(tmp_path):
    graph = "(float[4096] x) => (float total, float[4096] y) { total = ReduceSum<keepdims=0>(x) y = Neg(x) }"
    model, x = save_model(tmp_path / "m.onnx", graph), save_array(tmp_path / "x.npy", np.ones(4096))
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "output_0.npy").write_text("old")
    assert_refused(
        ["run", model, "-i", x, "-o", folder, *ON_CPU],
        "output_1.npy",
        status=3,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)),
    )
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"output_0.npy": "old"}


def test_a_full_standard_output_is_a_failure(dense):
    with open("/dev/full", "w") as full:
        assert subprocess.run([TENON, "inspect", dense], stdout=full, stderr=subprocess.PIPE).returncode == 3


def test_progress_shows_on_a_terminal_only(dense):
    arguments = ["explain", dense, "--dim", "batch=2", *ON_CPU]
    screen, terminal = pty.openpty()
    subprocess.run([TENON, *arguments], stdout=subprocess.PIPE, stderr=terminal, check=True)
    shown = os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
    assert b"\r\x1b[KLoading the model" in shown
    assert "Loading" not in tenon(*arguments).stderr


@pytest.mark.parametrize("flags", [["--dim", "batch=8"], ["--shape", "x=8x32"], ["--dim", "batch=1,8,4"]], ids=" ".join)
def test_explain_shows_one_fused_step(dense, flags):
    plan = tenon_json("explain", dense, *flags, *ON_GPU)
    (step,) = plan["steps"]
    assert (plan["dispatches"], plan["host_waits"], plan["heap_bytes"]) == (1, 0, 0)
    assert (step["unit"], step["layers"], step["shape"]) == ("gpu", ["product_layer", "y_layer"], [8, 16])
    assert step["reason"]
    assert step["kernel"] in tenon("explain", dense, *flags, *ON_GPU).stdout


def test_a_file_picks_among_the_listed_sizes(dense, tmp_path):
    x = save_array(tmp_path / "x.npy", np.ones((4, 32)))
    assert tenon_json("run", dense, "-i", x, "--dim", "batch=1,4,8", *ON_CPU)["outputs"][0]["shape"] == [4, 16]


def test_bench_on_the_cpu_has_no_gpu_time(dense):
    times = tenon_json("bench", dense, "--dim", "batch=8", "--runs", 3, *ON_CPU)
    assert times["gpu_ms"] is None
    assert times["wall_ms"] > 0
    assert times["compile_ms"] > 0
    assert {"encode_us", "heap_bytes"} <= set(times)


def test_bench_profile_and_trace(dense, tmp_path):
    trace = tmp_path / "trace.json"
    times = tenon_json(
        "bench", dense, "--dim", "batch=8", "--runs", 3, "--trace", trace, "--peaks", "1000,1e-3", *ON_GPU
    )
    assert min(times["gpu_ms"], times["wall_ms"], times["encode_us"]) > 0
    (step,) = times["steps"]
    assert step["flops"] >= 2 * 8 * 32 * 16
    assert step["tflops"] == pytest.approx(step["flops"] / step["gpu_ms"] / 1e9)
    assert step["gbytes_per_s"] == pytest.approx(step["bytes"] / step["gpu_ms"] / 1e6)
    assert step["roofline"] == pytest.approx(step["tflops"] / 1e-3)
    (event,) = json.loads(trace.read_text())["traceEvents"]
    assert (event["ph"], event["name"], event["ts"]) == ("X", step["kernel"], 0)
    assert event["dur"] == pytest.approx(1e3 * step["gpu_ms"], abs=1e-3)


def test_bench_measures_the_roofline(dense, device):
    report = tenon("bench", dense, "--dim", "batch=32", "--runs", 3, "--profile", "--precision", "fp16", *ON_GPU).stdout
    on_matrix = r", (\S+) on matrix" if "matrix" in device.info.units else ""
    rates = re.search(rf"Roofline: (\S+) GB/s; (\S+) TFLOP/s on gpu{on_matrix}\.", report).groups()
    assert all(0 < float(rate) < 1e5 for rate in rates)


def test_any_name_stays_text(tmp_path):
    name = 'a"b\\c\n\x1b[31m</x>=é'
    model = parse_model("(float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.node[0].name = name + "BAD"
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    path = tmp_path / 'mo"del.onnx'
    path.write_bytes(model.SerializeToString().replace(b"BAD", b"\xff\xc0!"))
    assert tenon_json("inspect", path)["inputs"][0]["name"] == name
    assert tenon_json("explain", path, *ON_GPU)["steps"][0]["layers"] == [name + "\ufffd\ufffd!"]
    assert "\x1b" not in tenon("inspect", path).stdout + tenon("explain", path, *ON_CPU).stdout
    assert "-1, -2" in tenon("run", path, "-i", f"{name}={save_array(tmp_path / 'x.npy', [1, 2])}", *ON_CPU).stdout


def save_test_data(folder, number, **tensors):
    (folder / f"test_data_set_{number}").mkdir()
    for name, values in tensors.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(values), folder / f"test_data_set_{number}/{name}.pb")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_check_passes_against_the_cpu(dense, precision, tolerance):
    verdict = tenon_json("check", dense, "--dim", "batch=32", "--precision", precision, *ON_GPU)
    assert (verdict["passed"], verdict["tolerance"], verdict["first_layer"]) == (True, tolerance, None)
    assert verdict["outputs"][0]["error"] <= tolerance


def test_check_says_when_no_gpu_was_checked(dense):
    done = tenon("check", dense, "--dim", "batch=2", "--precision", "fp16", environment=NO_VULKAN)
    assert "No step ran on a GPU" in done.stderr
    assert "fp16 had no effect" in done.stderr
    assert "within 0.0001" in done.stdout


def test_check_reads_every_set_of_a_folder(dense, tmp_path):
    for number, batch in enumerate((1, 3)):
        x = np.random.default_rng(number).normal(size=(batch, 32)).astype(np.float32)
        save_test_data(tmp_path, number, input_0=x, output_0=np.maximum(x @ WEIGHT, 0))
    assert [output["passed"] for output in tenon_json("check", tmp_path, *ON_GPU)["outputs"]] == [True, True]


@pytest.mark.parametrize(
    ("expected", "error", "where"),
    [
        (np.float32([1, 2.5, 10]), 0.05, "[1] is 2, not 2.5"),
        (np.float32([1, np.nan, 10]), None, "[1] is 2, not nan"),
        (np.float32([1, 2, np.inf]), None, "[2] is 10, not inf"),
        (np.float32([[1, 2, 10]]), None, "the shape is 3, not 1x3"),
        (np.float64([1, 2, 10]), None, "the type is fp32, not fp64"),
    ],
)
def test_check_finds_a_difference(tmp_path, expected, error, where):
    save_model(tmp_path / "model.onnx", "(float[3] x) => (float[3] y) { y = Abs(x) }")
    save_test_data(tmp_path, 0, input_0=np.float32([-1, 2, -10]), output_0=expected)
    verdict = tenon_json("check", tmp_path, *ON_CPU, status=1)
    assert (verdict["outputs"][0]["error"], verdict["outputs"][0]["where"]) == (error, where)
    assert (verdict["passed"], verdict["first_layer"]) == (False, None)


def test_check_compares_integers_exactly(tmp_path):
    save_model(tmp_path / "model.onnx", "(int64[1] x) => (int64[1] y) { y = Abs(x) }")
    save_test_data(tmp_path, 0, input_0=np.int64([2**60]), output_0=np.int64([2**60 + 1]))
    assert f"is {2**60}, not {2**60 + 1}" in tenon("check", tmp_path, *ON_CPU, status=1).stdout


@pytest.mark.parametrize("units", [ON_GPU, ()])
def test_check_names_the_layer_that_loses_digits_and_what_to_keep(tmp_path, units):
    """The first product takes differences of numbers that are far larger than those."""
    graph = """(float[16, 32] x) => (float[16, 32] y) {
        a = Relu(x) b = Add(a, lift) c = MatMul(b, differences) y = MatMul(c, one)
    }"""
    one = np.eye(32, dtype=np.float32)
    parsed = parse_model(graph, one=one, lift=np.float32(200), differences=one - np.roll(one, 1, 0))
    name = parsed.graph.node[2].name = "it's\ta, \\x41 é"
    model = tmp_path / "m.onnx"
    onnx.save(parsed, model)
    flags = ["--precision", "fp16", *units]
    verdict = tenon_json("check", model, *flags, status=1)
    assert (verdict["first_layer"]["name"], verdict["keep_fp32"]) == (name, [name])
    advice = shlex.split(tenon("check", model, *flags, status=1).stdout.splitlines()[-1])
    assert tenon_json("check", model, *flags, *advice)["passed"]


@pytest.fixture
def reshaped(tmp_path):
    graph = "(float[2, 4] x, int64[2] s) => (float[a, b] y) { r = Reshape(x, s) y = Exp(r) }"
    save_array(tmp_path / "x.npy", np.ones((2, 4)))
    save_array(tmp_path / "s.npy", [4, 2], np.int64)
    return save_model(tmp_path / "reshaped.onnx", graph)


@pytest.mark.parametrize("command", ["run", "check", "explain"])
def test_units_include_those_after_a_size_that_depends_on_data(reshaped, tmp_path, command):
    assert tenon_json(command, reshaped, "-i", tmp_path / "x.npy", tmp_path / "s.npy", *ON_GPU)["units"] == ["gpu"]


def test_generated_inputs_may_not_suit_a_model(reshaped, tmp_path):
    assert_refused(["bench", reshaped, *ON_CPU], "generated inputs", "Reshape", "-i")
    assert tenon_json("explain", reshaped, *ON_CPU)["partial"]
    assert not tenon_json("explain", reshaped, "-i", f"s={tmp_path / 's.npy'}", *ON_CPU)["partial"]


def test_explain_counts_every_wait(tmp_path):
    graph = "(float[5] x) => (int64[2, k] y) { a = NonZero(x) y = NonZero(a) }"
    plan = tenon_json("explain", save_model(tmp_path / "m.onnx", graph), *ON_CPU)
    assert (plan["host_waits"], plan["partial"]) == (2, False)


def test_explain_picks_a_profile_without_running_it(tmp_path):
    """A run would fail: the generated index is 1."""
    model = save_model(tmp_path / "m.onnx", "(float[1, 4] x, int64[n] i) => (float[n, 4] y) { y = Gather(x, i) }")
    assert tenon_json("explain", model, "--dim", "n=2,3,1", *ON_CPU)["steps"][-1]["shape"] == [3, 4]


def test_check_falls_back_to_the_cpu_where_the_gpu_lacks_a_type(tmp_path):
    model = save_model(tmp_path / "m.onnx", "(double[2] x) => (double[2] y) { y = Neg(x) }")
    assert tenon_json("check", model, environment={"TENON_HIDE": "fp64"})["units"] == ["cpu"]


@pytest.mark.parametrize(("names", "y"), [("ba", -3), ("", 3), ("bq", 3), ("bb", 3)])
def test_check_matches_tensors_by_name_only_if_all_are_named(tmp_path, names, y):
    save_model(tmp_path / "model.onnx", "(float a, float b) => (float y) { y = Sub(a, b) }")
    save_test_data(tmp_path, 0, output_0=np.array(y, "f"))
    for i, value in enumerate([5, 2]):
        tensor = onnx.numpy_helper.from_array(np.array(value, "f"), names[i : i + 1])
        onnx.save_tensor(tensor, tmp_path / f"test_data_set_0/input_{i}.pb")
    assert tenon_json("check", tmp_path, *ON_CPU)["passed"]


@pytest.mark.parametrize("flags", [["--dim", "batch=3,1"], ["--shape", "x=3x32", *ON_CPU]])
def test_inspect_gives_the_sizes_that_follow_from_a_shape(dense, flags):
    found = tenon_json("inspect", dense, *flags)
    ports = [(port["shape"], port["bytes"]) for port in found["inputs"] + found["outputs"]]
    assert ports == [([3, 32], 384), ([3, 16], 192)]


@pytest.mark.parametrize(
    ("expected", "flags", "status"),
    [([1.0005, 0.1], [], 0), ([1.0005, 0.1], ["--tolerance", "1e-4"], 1), ([1, 0.1005], [], 1)],
)
def test_a_folder_may_pass_at_the_onnx_suites_tolerance(tmp_path, expected, flags, status):
    save_model(tmp_path / "model.onnx", "(float[2] x) => (float[2] y) { y = Abs(x) }")
    save_test_data(tmp_path, 0, input_0=np.float32([1, 0.1]), output_0=np.float32(expected))
    tenon("check", tmp_path, *ON_CPU, *flags, status=status)


def test_a_plan_without_steps_names_no_device(dense):
    assert tenon("explain", dense, "--dim", "batch=0", *ON_GPU).stderr == ""
