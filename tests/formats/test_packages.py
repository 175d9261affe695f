"""Packages through the command and the library, on the device that made them and on others."""

import resource

import numpy as np
import onnx
import onnxruntime
import pytest

from support import CheckedDevice
from support.command import ON_CPU, ON_GPU, assert_refused, parse_model, save_array, tenon, tenon_json
from tenon import Model, load
from tenon._library import ffi, lib

GRAPH = "(float[n, 48] x) => (float[n, 64] y) { d = Gemm<transB = 1>(x, w, b) y = Tanh(d) }"
RANDOM = np.random.default_rng(0)
MODEL = parse_model(GRAPH, w=RANDOM.standard_normal((64, 48), np.float32) / 8, b=RANDOM.random(64, np.float32))
X = RANDOM.standard_normal((2, 48), np.float32)


def expected(x=X):
    return onnxruntime.InferenceSession(MODEL.SerializeToString()).run(None, {"x": x})[0]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """Its model, whose weights were in a side file, is gone."""
    source, path = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("package") / "m.tenon"
    onnx.save(onnx.ModelProto.FromString(MODEL.SerializeToString()), source / "m.onnx", save_as_external_data=True)
    flags = ["--units", "gpu", "--precision", "fp16", "--dim", "n=1,2"]
    report = tenon_json("compile", source / "m.onnx", "-o", path, *flags)["package"]
    assert report["bytes"] == path.stat().st_size
    assert report["shaders"] > 0
    assert report["packed_weight_bytes"] > 0
    for file in source.iterdir():
        file.unlink()
    return path


def compile_from(package, trusted=True, **options):
    """Gives the counts of shaders that were compiled and that were found."""
    with CheckedDevice(validate=True, **{"cache_dir": ""} | options) as device:
        assert load(package.read_bytes(), device, trusted=trusted).profile_count == 2
        return device.counters["shaders_compiled"], device.counters["shaders_from_disk"]


def test_its_own_device_compiles_no_shader(package):
    compiled, found = compile_from(package)
    assert compiled == 0
    assert found > 0


def test_an_untrusted_package_or_another_device_compiles_from_the_graph(package):
    assert compile_from(package, trusted=False)[1] == 0
    assert compile_from(package, hide="subgroups,fp16")[0] > 0


@pytest.mark.parametrize(
    ("flags", "environment"), [([], {}), (["--trusted"], {}), (["--trusted"], {"TENON_HIDE": "all"}), (ON_CPU, {})]
)
def test_it_runs_anywhere(package, tmp_path, flags, environment):
    x = save_array(tmp_path / "x.npy", X)
    report = tenon_json("run", package, "-i", x, "-o", tmp_path, *flags, environment=environment)
    assert (report["units"], report["precision"]) == (["cpu" if flags == ON_CPU else "gpu"], "fp16")
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), expected(), atol=5e-3)


def test_every_command_takes_it(package, tmp_path):
    report = tenon_json("inspect", package)
    assert report["inputs"][0]["shape"] == ["n", 48]
    assert report["package"]["format"] == 2
    assert tenon_json("explain", package)["steps"][-1]["shape"] == [2, 64]
    assert tenon_json("check", package)["passed"]
    assert tenon_json("bench", package, "--runs", 1)["dispatches"] > 0
    again = tmp_path / "new/folder/again.tenon"
    assert tenon_json("compile", package, "-o", again, "--portable")["package"]["device"] is None
    assert tenon_json("explain", again)["precision"] == "fp16"


def test_the_graph_loaders_take_it(package, cpu_device):
    for source in (package, package.read_bytes()):
        np.testing.assert_allclose(cpu_device.run(Model(source), [X])[0], expected(), atol=1e-5)


def test_open_dimensions_can_stay_open(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    command = ["compile", tmp_path / "m.onnx", "-o", tmp_path / "m.tenon", *ON_CPU]
    assert_refused(command, '"n"')
    tenon(*command, "--just-in-time")
    tenon("run", tmp_path / "m.tenon", "-i", save_array(tmp_path / "x.npy", X), "-o", tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), expected(), atol=1e-5)


def test_tuning_results_travel_with_it(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")

    def logged(name):
        return {"TENON_CACHE_DIR": "", "TENON_TUNE_LOG": str(tmp_path / name)}

    flags = ["--tune", "--dim", "n=32", "--precision", "fp16", *ON_GPU]
    tenon("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.tenon", *flags, environment=logged("first"))
    steps = tenon_json("explain", tmp_path / "m.tenon", "--trusted", environment=logged("second"))["steps"]
    assert (tmp_path / "second").read_text() == ""
    assert any(step["kernel"] in (tmp_path / "first").read_text() for step in steps)


def test_any_damage_is_refused(package, tmp_path):
    data = package.read_bytes()
    handle = ffi.new("tn_package **")
    for at in [*range(0, 256, 3), *range(256, len(data), len(data) // 50), len(data) - 1]:
        flipped = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        for broken in (flipped, data[:at]):
            assert lib.tn_package_load_memory(broken, len(broken), 0, handle) != 0, at
    for broken, words in [
        (data[:-9], "damaged"),
        (data[:999] + bytes(8) + data[1007:-1] + b"!", "checksum"),
        (b"", "not a"),
    ]:
        (tmp_path / "bad.tenon").write_bytes(broken)
        assert_refused(["run", tmp_path / "bad.tenon"], "bad.tenon", words)


def test_it_is_written_whole_or_not_at_all(package, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    (tmp_path / "m.tenon").write_text("the old one")
    assert_refused(
        ["compile", package, "-o", tmp_path / "m.tenon", "--portable"], "m.tenon", status=3, preexec_fn=limit
    )
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("m.tenon", "the old one")]
    onnx.save(MODEL, tmp_path / "m.onnx")
    assert_refused(["compile", tmp_path / "m.onnx", "-o", tmp_path / "m.onnx"], "which this command reads")
    assert_refused(["compile", tmp_path / "m.onnx"], "-o")
