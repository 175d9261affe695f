"""Small models for the tests of placement and plug-ins."""

import numpy as np
import onnx

from support import BUILD
from support.command import save_array, save_model, tenon
from support.nodes import noise, on_onnx_runtime

TEST_PLUGIN = BUILD / "libtest_plugin.so"


def save_perceptron(folder, middle="a = Relu(h)"):
    graph = f"(float[4, 16] x) => (float[4, 8] y) {{ p = MatMul(x, w1) h = Add(p, b) {middle} y = MatMul(a, w2) }}"
    weights = {"w1": noise(16, 24, scale=0.2), "b": noise(24), "w2": noise(24, 8, scale=0.2)}
    return save_model(folder / "perceptron.onnx", graph, **weights)


def save_mixed(folder):
    """Shaders have no sine in fp64, so only the cpu unit can run its layer "sine_layer"."""
    return save_perceptron(folder, "wide = Cast<to = 11>(h) sine = Sin(wide) a = Cast<to = 1>(sine)")


def assert_runs_right(model, *flags, tolerance=1e-5, x=None, **options):
    x = noise(4, 16, scale=1) if x is None else x
    folder = model.parent
    tenon("run", model, "-i", save_array(folder / "x.npy", x, x.dtype), "-o", folder, *flags, **options)
    for i, expected in enumerate(on_onnx_runtime(onnx.load(model), {"x": x})):
        found = np.load(folder / f"output_{i}.npy")
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def units_by_layer(report):
    return {layer["name"].removesuffix("_layer"): layer["unit"] for layer in report["layers"]}
