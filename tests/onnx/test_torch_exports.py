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


def assert_matches(pipeline, results, bound):
    x, *expected = np.load(results).values()
    for ours, theirs in zip(pipeline.run([x]), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound * abs(theirs).max(), strict=True)


@pytest.mark.parametrize("weights", ["inline", "side"])
@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", ["convolutional", "transformer"])
def test_each_export_at_two_sizes(exports, cpu_device, name, exporter, weights):
    pipeline = cpu_device.compile(exports / f"{name}-{exporter}-{weights}.onnx", just_in_time=True)
    for index in range(2):
        assert_matches(pipeline, exports / f"{name}-{index}.npz", 1e-4)


@pytest.mark.parametrize(
    ("name", "exporter", "target", "bound"),
    [("convolutional", "torchscript", "gpu", 1e-4), ("transformer", "dynamo", "matrix", 1e-2)],
    indirect=["target"],
)
def test_on_the_gpu(exports, devices, target, name, exporter, bound):
    pipeline = devices.compile(target, exports / f"{name}-{exporter}-side.onnx", just_in_time=True)
    assert_matches(pipeline, exports / f"{name}-1.npz", bound)
