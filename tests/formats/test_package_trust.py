"""A package's shaders, its driver's code and its packed weights are used only if the caller gives trust."""

import numpy as np
import pytest

import tenon
from support import CheckedDevice, command
from support.command import assert_refused, save_array, save_model
from support.packages import read, write
from test_build_stored import STORED

W = np.arange(4096, dtype=np.float32).reshape(1024, 4) % 7
X = np.ones((1, 1024), np.float32)


@pytest.fixture(scope="module")
def sections(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    model = save_model(folder / "m.onnx", "(float[1, 1024] x) => (float[1, 4] y) { y = MatMul(x, w) }", w=W)
    command.tenon("compile", model, "-o", folder / "m.tenon", "--units", "gpu", "--precision", "fp16")
    found = read(folder / "m.tenon")
    assert {b"spirv", b"weight"} <= {kind for kind, *_ in found}
    return found


def zeroed(sections, path, kinds=(b"spirv", b"driver", b"weight", b"timing")):
    return write(path, [(*row, bytes(len(content)) if row[0] in kinds else content) for *row, content in sections])


def run_command(package, *flags):
    folder = package.parent
    x = save_array(folder / "x.npy", X)
    command.tenon("run", package, "-i", x, "-o", folder, *flags, environment={"TENON_CACHE_DIR": ""})
    return np.load(folder / "output_0.npy").tolist()


def test_a_trusted_package_is_used_as_it_is_whatever_its_name(sections, tmp_path):
    package = zeroed(sections, tmp_path / "m.bin", [b"weight"])
    assert run_command(package, "--trusted") == [[0] * 4]
    for source, trust in ((package, {"trusted": True}), (package.read_bytes(), {"untrusted": False})):
        with tenon.Device(units="gpu", cache_dir="") as device:
            assert tenon.load(source, device, **trust).run([X])[0].tolist() == [[0] * 4]


@pytest.mark.parametrize(
    ("name", "flags"), [("m.tenon", []), ("m.tenon", ["--untrusted", "--trusted"]), ("m.onnx", [])]
)
def test_the_command_takes_only_the_graph(sections, tmp_path, name, flags):
    assert run_command(zeroed(sections, tmp_path / name), *flags) == (X @ W).tolist()


def test_a_package_that_is_made_from_an_untrusted_one_has_none_of_its_code(sections, tmp_path):
    command.tenon("compile", zeroed(sections, tmp_path / "m.tenon"), "-o", tmp_path / "clean.tenon")
    assert run_command(tmp_path / "clean.tenon", "--trusted") == (X @ W).tolist()


def test_the_command_says_what_it_left_unused(sections, tmp_path):
    package = write(tmp_path / "m.tenon", sections)
    assert "--trusted" in command.tenon("explain", package).stderr
    assert "--trusted" not in command.tenon("explain", package, "--trusted").stderr
    held = command.tenon_json("inspect", package, "--trusted")["package"]
    assert held["trusted"]
    assert command.tenon_json("inspect", package)["package"] == held | {"trusted": False}


def test_python_takes_only_the_graph(sections, tmp_path):
    package, disguised = zeroed(sections, tmp_path / "m.tenon"), zeroed(sections, tmp_path / "m.onnx")
    device = tenon.Device(units="gpu", cache_dir="")
    for pipeline in (
        tenon.load(package, device),
        tenon.load(package, device, trusted=True, untrusted=True),
        tenon.load(disguised, device),
        tenon.load(package.read_bytes(), device),
        tenon.Model(package).compile(device, precision="fp16"),
    ):
        assert pipeline.run([X])[0].tolist() == (X @ W).tolist()


def test_the_library_makes_every_shader_again_and_caches_nothing_of_the_package(sections, tmp_path):
    path = zeroed(sections, tmp_path / "m.tenon")
    with CheckedDevice(validate=True, cache_dir=tmp_path / "cache") as device, tenon.load(path, device):
        assert device.counters["shaders_from_disk"] == 0
        assert device.counters["shaders_compiled"] > 0
    cached = [file.read_bytes()[16:] for file in (tmp_path / "cache").iterdir()]
    assert cached
    assert all(any(content) for content in cached)


def test_a_graph_with_kernels_of_its_own_is_refused_by_every_way(tmp_path):
    kernel, disguised = STORED / "kernel.tenon", tmp_path / "model.onnx"
    disguised.write_bytes(kernel.read_bytes())
    assert_refused(["inspect", kernel], "trusted package", "--trusted")
    assert_refused(["inspect", disguised], "trusted package")
    for load, path in ((tenon.load, kernel), (tenon.load, disguised), (tenon.Model, kernel)):
        with pytest.raises(tenon.Error, match="trusted package"):
            load(path)
