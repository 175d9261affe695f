"""Small models from both of PyTorch's exporters give PyTorch's results.

TENON_TORCH_PYTHON names a Python that has torch and onnxscript, if this one has not.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    python = os.environ.get("TENON_TORCH_PYTHON", sys.executable)
    subprocess.run([python, Path(__file__).with_name("torch_models.py"), folder], check=True)
    return folder


@pytest.mark.parametrize("target", ["cpu", "gpu", "matrix"], indirect=True)
@pytest.mark.parametrize("weights", ["inline", "side"])
@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", ["convolutional", "transformer"])
def test_matches_pytorch(exports, devices, target, name, exporter, weights):
    pipeline = devices.compile(target, exports / f"{name}-{exporter}-{weights}.onnx", just_in_time=True)
    bound = 1e-2 if target.precision == "fp16" else 1e-4
    for index in range(2):
        x, *expected = np.load(exports / f"{name}-{index}.npz").values()
        for ours, theirs in zip(pipeline.run([x]), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound * abs(theirs).max(), strict=True)
