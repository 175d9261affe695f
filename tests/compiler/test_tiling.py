"""A large image in tiles gives what ONNX Runtime gives on the whole."""

import itertools
import os

import numpy as np
import onnx
import pytest

from support.command import ON_CPU, ON_GPU, assert_refused, save_array, save_model, tenon_json
from support.nodes import on_onnx_runtime


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def integers(*values):
    return np.array(values, np.int64)


WEIGHTS = {
    "w": normal(2, 2, 3, 3), "w4": normal(4, 4, 3, 3) / 4, "wide": normal(8, 2, 5, 3), "even": normal(2, 2, 4, 4),
    "dense": normal(2, 2), "twice": np.array([1, 1, 2, 2], np.float32), "thrice": np.array([1, 1, 3, 3], np.float32),
    "half": np.array([1, 1, 0.5, 0.5], np.float32), "pads": integers(0, 0, 3, 1, 0, 0, 2, 4), "starts": integers(3, 1),
    "ends": integers(-2, -5), "axes": integers(2, 3), "steps": integers(2, 1), "back": integers(-1, -1),
    "far": integers(-999, -999), "like": integers(1, 2, 96, 120), "one": integers(1),
}  # fmt: skip
SAME = "Conv<pads = [1, 1, 1, 1]>"
IMAGE = "float[1, 2, 96, 120] x"
LOCAL = {
    "padded": f"a = {SAME}(x, w) b = Relu(a) y = {SAME}(b, w)",
    "unpadded": "a = Conv(x, wide) y = DepthToSpace<blocksize = 2>(a)",
    "strided": """a = Conv<pads = [0, 3, 2, 1], strides = [3, 2], dilations = [2, 1]>(x, w)
        y = Conv<strides = [1, 2]>(a, w)""",
    "u-net": f"""a = {SAME}(x, w) p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a) b = {SAME}(p, w)
        u = Resize(b, , twice) c = Concat<axis = 1>(a, u) y = {SAME}(c, w4)""",
    "transposed": "y = ConvTranspose<strides = [2, 3], pads = [1, 1, 1, 0]>(x, even)",
    "bilinear": f'a = {SAME}(x, w) y = Resize<mode = "linear">(a, , twice)',
    "bicubic": f'a = Resize<mode = "cubic">(x, , thrice) y = {SAME}(a, w)',
    "halved": f'a = Resize<mode = "linear">(x, , half) y = {SAME}(a, w)',
    "average": "y = AveragePool<kernel_shape = [5, 3], pads = [2, 1, 2, 1], strides = [1, 2]>(x)",
    "ceiling": "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)",
    "reflected": 'a = Pad<mode = "reflect">(x, pads) b = Conv(a, w) y = Pad<mode = "edge">(b, pads)',
    "cropped": f"a = {SAME}(x, w) y = Slice(a, starts, ends, axes, steps)",
    "channels": f"""a = {SAME}(x, w) t = Transpose<perm = [0, 2, 3, 1]>(a) m = MatMul(t, dense) y = Softmax(m)""",
    "unshuffled": "a = SpaceToDepth<blocksize = 2>(x) y = ReduceSum(a, one)",
}  # fmt: skip


def compare(folder, graph, inputs, budget, *flags):
    model = save_model(folder / "m.onnx", graph, **WEIGHTS)
    expected = on_onnx_runtime(onnx.load(model), inputs)
    files = [save_array(folder / f"{name}.npy", x) for name, x in inputs.items()]
    report = tenon_json("run", model, "-i", *files, "-o", folder, "--memory", budget, *flags)
    assert report["tile_bytes"] <= budget
    for i, y in enumerate(expected):
        np.testing.assert_allclose(np.load(folder / f"output_{i}.npy"), y, rtol=0, atol=2e-5 * abs(y).max())
    return report["tiles"]


def image_model(body):
    return f"({IMAGE}) => (float[a_, b_, c_, d_] y) {{ {body} }}"


@pytest.mark.parametrize("budget", [25_000, 90_000])
@pytest.mark.parametrize("name", LOCAL)
def test_tiles_give_the_whole(tmp_path, name, budget):
    assert compare(tmp_path, image_model(LOCAL[name]), {"x": normal(1, 2, 96, 120)}, budget, *ON_CPU) > 1


def test_tiles_on_the_device(tmp_path):
    assert compare(tmp_path, image_model(LOCAL["u-net"]), {"x": normal(1, 2, 96, 120)}, 100_000, *ON_GPU) > 3


def test_inputs_of_two_sizes_a_batch_and_outputs_of_two_sizes(tmp_path):
    graph = f"""(float[n, 2, h, w_] x, float[n, 2, hh, ww] history, float[n, 2, 1, 1] gain)
        => (float[n, 2, hh, ww] y, float[n, 2, h, w_] low) {{
        low = {SAME}(x, w) u = Resize(low, , twice) s = Add(u, history) c = {SAME}(s, w) y = Mul(c, gain) }}"""
    inputs = {"x": normal(3, 2, 37, 41), "history": normal(3, 2, 74, 82), "gain": normal(3, 2, 1, 1)}
    assert compare(tmp_path, graph, inputs, 40_000, *ON_CPU) > 8


GLOBAL = {
    "pool": "y = GlobalAveragePool(x)",
    "softmax": "a = Softmax<axis = 2>(x) y = Softmax<axis = 3>(a)",
    "corners": 'y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , twice)',
    "flip": "y = Slice(x, back, far, axes, back)",
}


@pytest.mark.parametrize("name", GLOBAL)
def test_a_layer_that_needs_the_whole_image_is_named(tmp_path, name):
    x = normal(1, 2, 96, 120)
    assert compare(tmp_path, image_model(GLOBAL[name]), {"x": x}, 1 << 24, *ON_CPU) == 1
    command = ["run", tmp_path / "m.onnx", "-i", tmp_path / "x.npy", "--memory", "20K", *ON_CPU]
    assert_refused(command, "y_layer", "tiles", 20480)


def test_a_budget_below_the_smallest_tile_is_refused(tmp_path):
    model = save_model(tmp_path / "m.onnx", image_model(LOCAL["u-net"]), **WEIGHTS)
    command = ["run", model, "-i", save_array(tmp_path / "x.npy", normal(1, 2, 96, 120)), *ON_CPU, "--memory"]
    assert_refused([*command, "100"], "smallest tile")
    assert_refused([*command, "1X"], "--memory")


def random_layer(random, x, y):
    def pick(low, high, count=2):
        return random.integers(low, high + 1, count).tolist()

    pool = f"kernel_shape = [3, 3], pads = {pick(0, 2, 4)}, strides = {pick(1, 2)}"
    mode = random.choice(["nearest", "linear", "cubic"])
    layers = [
        f"Conv<pads = {pick(0, 3, 4)}, strides = {pick(1, 2)}, dilations = {pick(1, 2)}>({x}, w)",
        f"ConvTranspose<pads = {pick(0, 2, 4)}, strides = {pick(1, 2)}>({x}, even)",
        f"MaxPool<{pool}>({x})",
        f"AveragePool<{pool}>({x})",
        f'Resize<mode = "{mode}">({x}, , twice)',
        f'Pad<mode = "{random.choice(["reflect", "edge", "constant"])}">({x}, pads)',
        f"Slice({x}, starts, ends, axes, steps)",
    ]
    return f"{y} = {random.choice(layers)}"


@pytest.mark.parametrize("seed", range(int(os.environ.get("TENON_TILING_SEEDS", "20"))))
def test_random_chains_of_local_layers(tmp_path, seed):
    random = np.random.default_rng(seed)
    body = " ".join(random_layer(random, *names) for names in itertools.pairwise("xabcy"))
    x = normal(1, 2, *random.integers(250, 330, 2).tolist())
    graph = f"(float[1, 2, h_, w_] x) => (float[a_, b_, c_, d_] y) {{ {body} }}"
    assert compare(tmp_path, graph, {"x": x}, int(random.integers(150_000, 500_000)), *ON_CPU) > 1
