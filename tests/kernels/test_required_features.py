"""A device with only the features that Tenon requires has no bool tensors, but layers may still compare."""

import numpy as np
import pytest

from support.command import parse_model
from support.nodes import Node, noise, on_onnx_runtime
from support.targets import BARE
from tenon import Error

IMAGE, GRID = noise(2, 3, 9, 7), noise(2, 5, 6, 2, scale=0.8)


@pytest.fixture(scope="module")
def least(devices):
    return devices.get(hide=f"{BARE},narrow")


def check(device, model, inputs, **options):
    found = device.compile(model, **options).run(inputs)
    for y, expected in zip(found, on_onnx_runtime(model, inputs), strict=True):
        np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("no_fusion", [False, True])
@pytest.mark.parametrize(
    "node",
    [
        Node("LeakyRelu", 16, IMAGE, alpha=0.2),
        Node("GridSample", 16, IMAGE, GRID),
        Node("GridSample", 16, IMAGE, GRID, mode="nearest", padding_mode="reflection"),
    ],
    ids=["leaky", "bilinear", "nearest"],
)
def test_a_layer_that_compares(least, node, no_fusion):
    check(least, node.model, node.inputs, units="gpu", no_fusion=no_fusion)


def test_bools_that_fusion_would_store(least):
    node = Node("GridSample", 16, IMAGE, GRID, mode="bicubic")
    check(least, node.model, node.inputs, units="gpu")


def test_a_comparison_that_ends_a_products_step(least):
    body = "h = MatMul(x, x) s = Softmax(h) y = PRelu(h, s) z = LeakyRelu(y)"
    model = parse_model(f"(float[8, 8] x) => (float[] z) {{ {body} }}", 18)
    check(least, model, {"x": noise(8, 8, scale=0.5)}, units="gpu")


@pytest.mark.parametrize("result", ["float[] y", "bool[] b"])
def test_a_bool_of_the_models_own_stays_on_the_host(least, result):
    body = "h = LeakyRelu(x) b = Less(h, x) y = Where(b, x, h)"
    model = parse_model(f"(float[8] x) => ({result}) {{ {body} }}", 18)
    with pytest.raises(Error, match=r'"b_layer".* uses bool'):
        least.compile(model, units="gpu")
    check(least, model, {"x": noise(8)}, pins={"h_layer": "gpu"})
