"""A compiled package of an ONNX model, as release 0.1 wrote it, must still open and run. Never write it again.

It came from a software Vulkan device, and `tenon compile m.onnx -o compiled.tenon` with FLAGS, on MODEL.
"""

from pathlib import Path

import numpy as np
import pytest

from support.command import ON_CPU, parse_model, save_array, tenon_json
from support.packages import read

PACKAGE = Path(__file__).parent / "stored" / "compiled.tenon"
W = np.cos(np.arange(48 * 64, dtype=np.float32)).reshape(48, 64) / 8
MODEL = parse_model("(float[n, 48] x) => (float[n, 64] y) { d = MatMul(x, w) y = Tanh(d) }", w=W)
FLAGS = ["--units", "gpu", "--precision", "fp16", "--dim", "n=1,2", "--keep-fp32", "y_layer"]


def test_it_says_what_it_holds():
    assert {b"onnx", b"options", b"target", b"spirv", b"weight"} <= {kind for kind, *_ in read(PACKAGE)}
    report = tenon_json("inspect", PACKAGE)["package"]
    assert (report["format"], report["version"]) == (1, "0.1.0")
    assert report["shaders"] > 0


@pytest.mark.parametrize("flags", [("--trusted",), (), ON_CPU], ids=["trusted", "untrusted", "cpu"])
def test_it_runs_with_its_options(tmp_path, flags):
    x = np.sin(np.arange(96, dtype=np.float32)).reshape(2, 48)
    report = tenon_json("run", PACKAGE, "-i", save_array(tmp_path / "x.npy", x), "-o", tmp_path, *flags)
    assert (report["units"], report["precision"]) == (["cpu" if flags == ON_CPU else "gpu"], "fp16")
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), np.tanh(x @ W), atol=5e-3)
