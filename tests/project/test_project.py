"""What the shared library exports, and the demo without a hub."""

import os
import re
import subprocess

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from support import BUILD, ROOT
from support.command import ON_GPU, tenon_json


def test_the_library_exports_exactly_its_headers():
    headers = "".join(path.read_text() for path in (ROOT / "include/tenon").glob("*.h"))
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", BUILD / "libtenon.so"], text=True)
    declared = re.findall(r"^TN_API [^(]*?(\w+)\(", headers, re.MULTILINE)
    assert sorted(line.split()[-1] for line in symbols.splitlines()) == sorted(declared)


def test_the_shipped_model_agrees_with_onnx_runtime_on_the_photograph():
    model, photo = ROOT / "demo/colours.onnx", ROOT / "demo/cat.png"
    pixels = np.asarray(Image.open(photo).convert("RGB"), np.float32).transpose(2, 0, 1)[None] / 255
    shares = onnxruntime.InferenceSession(model).run(None, {"image": pixels})[0][0]
    top = tenon_json("run", model, "-i", photo, "--labels", ROOT / "demo/colours.txt", *ON_GPU)["top"]
    assert top[0]["label"] == "brown"
    assert [each["probability"] for each in top] == pytest.approx(sorted(shares, reverse=True)[:5], abs=1e-4)


def test_the_tests_reach_the_matrix_unit(device):
    """Other tests adapt to the device, so that they pass with an older driver. CI must not have one."""
    assert set(device.info.units) >= ({"gpu", "matrix"} if os.environ.get("CI") else {"gpu"})
