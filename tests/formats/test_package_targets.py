"""Packages for several devices, and for absent ones, which the runtime with no shader compiler runs."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from support import BUILD, CheckedDevice
from support.command import assert_refused, parse_model, run_program, save_array, save_model, tenon, tenon_json
from support.packages import read
from tenon import Device, Model, load

RUNTIME = BUILD / "runtime/libtenon.so.0"
IN_RUNTIME = {"LD_PRELOAD": str(RUNTIME), "TENON_CACHE_DIR": ""}
NO_VULKAN = {"VK_DRIVER_FILES": "/none", "VK_ICD_FILENAMES": "/none", "TENON_VALIDATE": "0"}
RANDOM = np.random.default_rng(0)
WEIGHTS = {"w": RANDOM.standard_normal((48, 64), np.float32) / 8, "v": RANDOM.standard_normal((64, 32), np.float32) / 8}
GRAPH = "(float[n, 48] x) => (float[n, 32] y) { d = MatMul(x, w) r = Relu(d) y = MatMul(r, v) }"
MODEL = parse_model(GRAPH, **WEIGHTS)
X = RANDOM.standard_normal((24, 48), np.float32)
RADEON = {"subgroup_size": 32, "matrix_m": 16, "matrix_n": 16, "matrix_k": 16, "float16": True, "storage16": True}


def describe(path, **options):
    with Device(**options) as device:
        path.write_text(device.describe())
    return path


def invent(path, **capabilities):
    path.write_text(json.dumps({"name": path.stem, "capabilities": capabilities}))
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("targets")
    onnx.save(MODEL, folder / "m.onnx")
    describe(folder / "here.json")
    invent(folder / "radeon.json", **RADEON)
    invent(folder / "least.json", software=True)
    return folder


def compile_for(folder, output, *names, flags=("--dim", "n=24"), model="m.onnx", **options):
    targets = [word for name in names for word in ("--for", name if name == "baseline" else folder / f"{name}.json")]
    return tenon_json("compile", folder / model, "-o", output, *targets, *flags, **options)["package"]


@pytest.fixture(scope="module")
def offline(folder):
    report = compile_for(folder, folder / "m.tenon", "radeon", "least", "here", "baseline", environment=NO_VULKAN)
    assert [each["described"] for each in report["targets"]] == [True] * 4
    return folder / "m.tenon"


def check_run(package, out, x=X, model=MODEL, tolerance=1e-5, flags=(), **environment):
    arguments = ["run", package, "--trusted", "-i", save_array(out / "x.npy", x), "-o", out, *flags]
    report = tenon_json(*arguments, environment=IN_RUNTIME | environment)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(np.load(out / "output_0.npy"), expected, atol=tolerance * abs(expected).max())
    return report["units"]


def test_the_runtime_is_small_and_has_no_compiler(tmp_path):
    run_program("strip", RUNTIME, "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size < 2_500_000
    assert "glslang" not in run_program("readelf", "-d", "--dyn-syms", RUNTIME).stdout


@pytest.mark.parametrize("hidden", ["", "all"])
def test_it_runs_a_package_that_was_made_offline(offline, tmp_path, hidden):
    assert check_run(offline, tmp_path, TENON_HIDE=hidden) == ["gpu"]


def test_the_weights_are_there_once(offline):
    sections = read(offline)
    assert {kind for kind, *_ in sections} == {b"onnx", b"options", b"target", b"keys", b"spirv"}
    keys = [key for kind, _, key, _ in sections if kind == b"spirv"]
    assert len(set(keys)) == len(keys)


def test_the_whole_library_finds_the_shaders_too(offline):
    with CheckedDevice(cache_dir="", units="gpu,matrix") as device, load(offline, device, trusted=True):
        assert device.counters["shaders_compiled"] == 0 < device.counters["shaders_from_disk"]


def test_what_the_runtime_cant_run_is_refused_and_the_cpu_unit_remains(folder, offline, tmp_path):
    options = {"environment": IN_RUNTIME}
    assert_refused(["bench", folder / "m.onnx", "--dim", "n=24", "--units", "gpu"], "no shader compiler", **options)
    assert_refused(["bench", offline, "--units", "gpu"], "no shader compiler", "trusted", **options)
    assert_refused(["bench", offline, "--trusted", "--dim", "n=25"], "no shader compiler", "shapes", **options)
    compile_for(folder, tmp_path / "m.tenon", "radeon")
    assert_refused(["bench", tmp_path / "m.tenon", "--trusted"], '"radeon" in software', "--for", **options)
    assert check_run(tmp_path / "m.tenon", tmp_path, flags=["--units", "cpu"]) == ["cpu"]


def test_a_device_that_lacks_a_feature_is_not_given_its_shaders(folder, tmp_path):
    compile_for(folder, tmp_path / "m.tenon", "here")
    environment = IN_RUNTIME | {"TENON_HIDE": "int64"}
    assert_refused(["bench", tmp_path / "m.tenon", "--trusted"], "in int64", environment=environment)


def test_nor_is_one_whose_lanes_hold_other_elements(folder, tmp_path):
    capabilities = json.loads((folder / "here.json").read_text())["capabilities"]
    invent(folder / "other.json", **capabilities | {"lane_layout": 21})
    compile_for(folder, tmp_path / "m.tenon", "other")
    assert_refused(["bench", tmp_path / "m.tenon", "--trusted"], "in lane_layout", environment=IN_RUNTIME)


def test_a_layer_that_the_described_device_lacks_goes_to_the_cpu_unit(folder, tmp_path):
    graph = """(float[24, 48] x) => (float[24, 64] y) {
        d = MatMul(x, w) e = Cast<to = 11>(d) f = Sqrt(e) g = Cast<to = 1>(f) y = Exp(g)
    }"""
    model = parse_model(graph, w=abs(WEIGHTS["w"]))
    onnx.save(model, folder / "mixed.onnx")
    compile_for(folder, tmp_path / "m.tenon", "least", flags=(), model="mixed.onnx")
    assert check_run(tmp_path / "m.tenon", tmp_path, abs(X), model) == ["cpu", "gpu"]


def test_fp16_takes_samples_and_an_input_beyond_them_is_an_error(folder, tmp_path):
    flags, large = ["--dim", "n=24", "--precision", "fp16"], X * 1e5
    assert_refused(["compile", folder / "m.onnx", "-o", tmp_path / "m", "--for", "baseline", *flags], "--samples")
    for name, sample in (("small", X), ("large", large)):
        (tmp_path / name).mkdir()
        save_array(tmp_path / name / "0.npy", sample)
        sampled = [*flags, "--samples", tmp_path / name]
        compile_for(
            folder, tmp_path / f"{name}.tenon", "least", "here", flags=sampled, environment={"TENON_CACHE_DIR": ""}
        )
    assert "matrix" in check_run(tmp_path / "small.tenon", tmp_path, tolerance=5e-3)
    run = ["run", tmp_path / "small.tenon", "--trusted", "-i", save_array(tmp_path / "large.npy", large)]
    assert_refused(run, "_layer", "samples", environment=IN_RUNTIME)
    # What the samples taught stays when a GPU is added.
    compile_for(
        folder, tmp_path / "more.tenon", "radeon", flags=(), model=tmp_path / "large.tenon", environment=NO_VULKAN
    )
    check_run(tmp_path / "more.tenon", tmp_path, large, tolerance=5e-3)


def test_images_are_bound_from_the_command(folder, tmp_path):
    graph = "(float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    model = save_model(tmp_path / "m.onnx", graph, w=np.ones((3, 3, 3, 3), np.float32))
    package = tmp_path / "m.tenon"
    compile_for(folder, package, "here", flags=["--image", "x=srgb_model", "--image", "y"], model=model)
    (options,) = (content for kind, *_, content in read(package) if kind == b"options")
    assert b"image\0x\0002\0image\0y\0000\0" in options
    program = "import sys, tenon; tenon.load(sys.argv[1], tenon.Device(), trusted=True)"
    environment = {"TENON_LIBRARY": str(RUNTIME), "PYTHONPATH": str(BUILD.parent / "python"), "TENON_VALIDATE": "1"}
    run_program(sys.executable, "-c", program, package, environment=environment)
    assert_refused(["compile", model, "-o", package, "--image", "x=linear"], "srgb_model")
    assert_refused(["compile", model, "-o", package, "--image", "z"], '"z"')


def test_compiling_again_adds_to_another_devices_cache(folder, tmp_path):
    weak = {"TENON_HIDE": "subgroups,limits", "TENON_CACHE_DIR": ""}
    first, both, again = (tmp_path / f"{name}.tenon" for name in ("first", "both", "again"))
    tenon("compile", folder / "m.onnx", "-o", first, "--dim", "n=1,24", "--units", "gpu", environment=weak)
    report = tenon_json("compile", first, "-o", both, "--trusted")["package"]
    assert len(report["targets"]) == 2
    for hide in (["subgroups", "limits"], []):
        with CheckedDevice(cache_dir="", hide=hide) as device, load(both, device, trusted=True):
            assert device.counters["shaders_compiled"] == 0
    repeated = tenon_json("compile", both, "-o", again, "--trusted")["package"]
    assert (len(repeated["targets"]), repeated["shaders"]) == (2, report["shaders"])
    assert check_run(again, tmp_path) == ["gpu"]
    assert "--trusted keeps it" in tenon("compile", both, "-o", again).stderr
    assert len(tenon_json("inspect", again)["package"]["targets"]) == 1


def test_python_packages_for_descriptions(folder, tmp_path):
    Model(folder / "m.onnx").save_package(tmp_path / "m.tenon", dims={"n": 24}, descriptions=[Device().describe()])
    assert check_run(tmp_path / "m.tenon", tmp_path) == ["gpu"]


def test_a_description_reads_as_windows_saves_it(folder, tmp_path):
    (folder / "wide.json").write_text((folder / "least.json").read_text() + "\r\n", "utf-16")
    report = compile_for(folder, tmp_path / "m.tenon", "wide", "least")
    assert [each["device"] for each in report["targets"]] == ["least"]


@pytest.mark.parametrize(
    ("capabilities", "word"),
    [
        ({"subgroup_size": 24}, "subgroup_size"),
        ({"shared_bytes": 100}, "shared_bytes"),
        ({"cores": "many"}, "cores"),
        ({"int64": 1}, "int64"),
        (RADEON | {"matrix_k": 0}, "matrix unit"),
        (RADEON | {"subgroup_size": 0}, "matrix unit"),
        (RADEON | {"lane_layout": 60}, "lane_layout"),
        (RADEON | {"lane_layout": 63, "subgroup_size": 64}, "lane_layout"),
    ],
)
def test_an_impossible_description_is_refused(folder, tmp_path, capabilities, word):
    flags = ["--dim", "n=24", "--for", invent(tmp_path / "gpu.json", **capabilities)]
    assert_refused(["compile", folder / "m.onnx", "-o", tmp_path / "m.tenon", *flags], "description 1 of 1", word)


def test_what_would_need_a_compiler_later_is_refused(folder, tmp_path):
    flags = ["-o", tmp_path / "m.tenon", "--for", folder / "here.json"]
    assert_refused(["compile", folder / "m.onnx", *flags, "--just-in-time"], "just in time")
    model = save_model(tmp_path / "m.onnx", "(float[8] x) => (int64[1, n] y) { y = NonZero(x) }")
    assert_refused(["compile", model, *flags], "y_layer", "depends on data")
    assert_refused(["compile", model, *flags, "--for", model], "m.onnx", "tenon doctor")
    assert not (tmp_path / "m.tenon").exists()
