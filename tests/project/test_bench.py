"""The benchmark's driver and its report, on a model that stands in for an export."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from support import BUILD, ROOT
from support.command import TENON, save_model


def export(folder, output):
    (folder / "test_data_set_0").mkdir(parents=True)
    save_model(folder / "model.onnx", "(float[2] input) => (float[2] y) { y = Neg(input) }")
    for name, values in {"input_0": [1, 2], "output_0": output}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(np.float32(values)), folder / f"test_data_set_0/{name}.pb")


def test_a_failure_is_named_and_the_rest_go_on(tmp_path):
    export(tmp_path / "resnet50-small", [-1, -4])
    export(tmp_path / "minilm-small", [-1, -2])
    flags = ["--zoo", tmp_path, "--out", tmp_path, "--tenon", TENON, "--peers", "mnn"]
    command = [sys.executable, ROOT / "bench/run.py", "resnet50-small", "minilm-small", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "**Tenon, resnet50-small**, model: the error is 0.5, over 0.0001" in done.stdout
    assert "Tenon, minilm-small" not in done.stdout
    assert "- mnn on resnet50-small, minilm-small: " in done.stdout
    assert json.loads((tmp_path / "results.json").read_text())["cases"]["minilm-small"]["tenon"]["gpu_ms"] > 0


def test_the_report_compares_like_with_like(tmp_path):
    check = {"precision": "fp16", "units": ["gpu"], "outputs": [{"error": 0.02}]}
    cases = {
        "a": {"tenon": {"gpu_ms": 1, "wall_ms": 3}, "graph": {"ms": 4, "error": 0.03}, "checks": {"fp16": check}},
        "b": {"tenon": {"gpu_ms": 2, "wall_ms": 5, "units": ["cpu"]}, "graph": {"ms": 2, "error": 0.001}},
    }
    cases["a"] |= {"ncnn": {"ms": 30}, "webgpu": {"ms": 12}}
    cases["b"] |= {"ncnn": {"failure": "crashed"}}
    (tmp_path / "results.json").write_text(json.dumps({"units": "gpu,matrix", "cases": cases}))
    subprocess.run([sys.executable, ROOT / "bench/report.py", tmp_path], check=True)
    table = (tmp_path / "results.md").read_text()
    assert "| Geometric mean |  |  | **0.50** |" in table
    assert "| Geometric mean |  |  |  | **0.25** (1 of 2 cases) |" in table
    assert table.endswith("### Failures\n\n- **Tenon, b**, tenon: steps ran on cpu\n- ncnn on b: crashed\n")
    assert "12 webgpu" in "".join(ElementTree.parse(tmp_path / "results.svg").getroot().itertext())


def test_the_table_of_drivers(tmp_path):
    """The tests' own driver stands in for one of Mesa's, and the maths library for its shim."""
    loaded = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    loader = next(path for path in loaded if path.name.startswith("ld-linux"))
    libraries = tmp_path / f"usr/lib/{platform.machine()}-linux-gnu"
    manifests = tmp_path / "usr/share/vulkan/icd.d"
    for folder in (libraries, manifests):
        folder.mkdir(parents=True)
    (libraries / loader.name).symlink_to(loader)
    (libraries / "libasahi_noop_drm_shim.so").symlink_to(loader.with_name("libm.so.6"))
    listed = os.environ.get("VK_DRIVER_FILES")
    for i, path in enumerate(listed.split(":") if listed else Path("/usr/share/vulkan/icd.d").iterdir()):
        (manifests / f"asahi_icd.{i}.json").symlink_to(path)
    export(tmp_path / "minilm-small", [-1, -2])
    (tmp_path / "broken.onnx").write_text("no model")
    flags = ["--root", tmp_path, "--zoo", tmp_path, "--tenon", TENON, "minilm-small", "broken.onnx"]
    command = [sys.executable, ROOT / "bench/drivers.py", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "rdna3: its driver or its shim is not installed" in done.stderr
    assert "| apple-m1 | minilm-small | 1 | 0 |" in done.stdout
    assert "| apple-m1 | broken.onnx | failed |" in done.stdout


MESA = Path(sys.prefix).parent / "mesa"


@pytest.mark.skipif(not MESA.exists(), reason="scripts/setup unpacks Mesa's drivers only on Debian")
def test_no_kernel_spills_on_amds_gpus(device, tmp_path):
    """Under the validation layer, whose first message fails a compile."""
    gpus, cases = ["--gpu", "rdna3", "--gpu", "steam-deck"], ["resnet50-b1", "token-4-bits", "prompt-4-bits"]
    command = [
        sys.executable,
        ROOT / "bench/drivers.py",
        "--root",
        MESA,
        "--zoo",
        tmp_path,
        "--tenon",
        TENON,
        *gpus,
        *cases,
    ]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TENON_CACHE_DIR": ""})
    assert done.returncode == 0, done.stderr
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in done.stdout.strip().splitlines()[2:]]
    assert [row[5] for row in rows] == ["0"] * 6, done.stdout
    assert all(int(row[4]) > 0 for row in rows)
    assert [int(row[3]) for row in rows[:3]] == ([53, 0, 11] if "matrix" in device.info.units else [0, 0, 0])


def test_the_preprocessing_benchmark_agrees_with_its_own_reference(tmp_path):
    model = save_model(tmp_path / "model.onnx", "(float[1, 3, 6, 8] x) => (float[1, 3, 6, 8] y) { y = Neg(x) }")
    done = subprocess.run([BUILD / "bench/images", "nv12", model], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert "NV12, dynamic" in done.stdout
