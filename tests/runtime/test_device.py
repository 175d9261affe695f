"""Making devices, the shader caches, and tuning."""

import sys

import numpy as np
import pytest

import tenon
from support import ROOT, CheckedDevice, run_guarded
from support.command import parse_model, run_program

A, B = np.random.default_rng(3).integers(-4, 5, (2, 48, 48)).astype(np.float16)  # so that sums are exact
PRODUCT = parse_model("(float16[48, 48] a, float16[48, 48] b) => (float16[48, 48] c) { c = MatMul(a, b) }")


def multiply(device, **options):
    """Gives the kernel's name."""
    pipeline = device.compile(PRODUCT, units="gpu,matrix", **options)
    np.testing.assert_array_equal(run_guarded(pipeline, [A, B])[0], A.astype(np.float64) @ B)
    return pipeline.explain().steps[0].kernel


def compiled_and_read(folder):
    with CheckedDevice(validate=True, cache_dir=folder) as device:
        multiply(device)
        multiply(device)
        return device.counters["shaders_compiled"], device.counters["shaders_from_disk"]


def test_a_shader_is_compiled_once_and_then_read_from_disk(tmp_path):
    assert compiled_and_read(tmp_path / "new" / "folder") == (1, 0)
    assert compiled_and_read(tmp_path / "new" / "folder") == (0, 1)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-4], lambda data: data[:-1] + b"\xa5"])
def test_a_damaged_cache_is_rebuilt(tmp_path, damage):
    compiled_and_read(tmp_path)
    for file in tmp_path.iterdir():
        file.write_bytes(damage(file.read_bytes()))
    assert compiled_and_read(tmp_path) == (1, 0)
    assert compiled_and_read(tmp_path) == (0, 1)


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    assert compiled_and_read(tmp_path / "file" / "cache") == (1, 0)


def test_shaders_are_dumped(tmp_path, monkeypatch):
    monkeypatch.setenv("TENON_DUMP_SHADERS", str(tmp_path / "dump"))
    compiled_and_read("")
    (file,) = (tmp_path / "dump").iterdir()
    assert "void main()" in file.read_text()


def test_the_environment_hides_features(monkeypatch):
    monkeypatch.setenv("TENON_HIDE", "matrix,int64")
    with CheckedDevice(validate=True) as device:
        assert device.info.units == ("cpu", "gpu")
        with pytest.raises(tenon.UnsupportedError, match="has no matrix unit"):
            device.compile(PRODUCT, units="matrix")
    monkeypatch.setenv("TENON_HIDE", "matrix,everything")
    with pytest.raises(tenon.Error, match='TENON_HIDE has "everything"'):
        tenon.Device()


def test_there_is_a_cpu_device_without_a_driver(tmp_path):
    script = """
import tenon
print(tenon.Device().info.kind)
try:
    tenon.Device(units="gpu")
except tenon.DeviceError as error:
    print(error)
"""
    missing = str(tmp_path / "no_driver.json")
    environment = {"VK_DRIVER_FILES": missing, "VK_ICD_FILENAMES": missing, "TENON_VALIDATE": "0"}
    done = run_program(sys.executable, "-c", script, cwd=ROOT / "python", environment=environment)
    assert done.stdout.startswith("cpu\nthere is no gpu unit: Vulkan ")


def test_tuning_keeps_its_winner_for_compiles_that_ask(tmp_path, monkeypatch):
    log = tmp_path / "log"
    monkeypatch.setenv("TENON_TUNE_LOG", str(log))
    with CheckedDevice(validate=True, cache_dir=tmp_path) as device:
        default = multiply(device)
        winner = multiply(device, tune=True)
    rows = [line.split("\t") for line in log.read_text().splitlines()]
    times = {name: float(time) for _, name, time in rows}
    assert len(rows) > 1
    assert rows[0][:2] == ["0", default]
    assert times[winner] <= min(times.values()) * 1.03
    log.unlink()
    with CheckedDevice(validate=True, cache_dir=tmp_path) as device:
        assert multiply(device, tune=True) == winner
        assert multiply(device) == default
        assert log.read_text() == ""
        monkeypatch.setenv("TENON_VARIANT", rows[1][0])
        assert multiply(device) == rows[1][1]
    assert log.read_text().split("\t")[:2] == rows[1][:2]


def test_large_inputs_and_outputs_move_in_parts(device):
    ports = "(int32[n] a, int32[3] b, int32[m] c) => (int32[m] x, int32[3] y, int32[n] z)"
    model = parse_model(f"{ports} {{ x = Neg(c) y = Neg(b) z = Neg(a) }}")
    pipeline = device.compile(model, units="gpu", dims={"n": 8_000_003, "m": 5_200_001})
    for step in (1, 3):
        a, b, c = (np.arange(count, dtype=np.int32) * step + count for count in (8_000_003, 3, 5_200_001))
        before = device.counters["submits"]
        for output, source in zip(pipeline.run([a, b, c]), (c, b, a), strict=True):
            np.testing.assert_array_equal(output, -source)
        assert device.counters["submits"] - before == 5  # three parts each way, and the pass shares two
