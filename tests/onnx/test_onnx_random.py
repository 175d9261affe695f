"""Random draws, tested statistically. The seeds are fixed, and each bound is about five standard errors."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper

from support import run_guarded
from support.nodes import Node, floats, model_of

pytestmark = pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)

COUNT = 200_000
ERROR = 1 / math.sqrt(COUNT)
ZEROS = np.zeros(COUNT, np.float32)


@pytest.fixture
def draw(devices, target):
    def draw(node, seed=1):
        with devices.compile(target, node.model) as pipeline:
            return run_guarded(pipeline, node.inputs, seed=seed)

    return draw


def assert_uniform(u):
    """Kolmogorov and Smirnov's distance, and no correlation between near elements."""
    assert np.abs(np.sort(u) - (np.arange(COUNT) + 0.5) / COUNT).max() < 2.7 * ERROR
    for lag in (1, 2, 256):
        assert abs(np.corrcoef(u[:-lag], u[lag:])[0, 1]) < 5 * ERROR


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16])
def test_uniform(draw, dtype):
    (u,) = draw(Node("RandomUniform", 22, shape=[COUNT], dtype=dtype))
    assert u.dtype == helper.tensor_dtype_to_np_dtype(dtype)
    assert 0 <= u.min() <= u.max() < 1
    assert_uniform(u.astype(float))


def test_uniform_in_a_range(draw):
    (y,) = draw(Node("RandomUniformLike", 22, ZEROS, low=-3.0, high=5.0))
    assert_uniform((y + 3) / 8)


@pytest.mark.parametrize(
    "node",
    [
        Node("RandomNormal", 22, shape=[400, 500], mean=2.0, scale=3.0),
        Node("RandomNormalLike", 22, ZEROS.astype(np.float64), mean=2.0, scale=3.0),
    ],
)
def test_normal(draw, node):
    z = (draw(node)[0].ravel().astype(float) - 2) / 3
    assert_uniform(np.array([0.5 + math.erf(x / math.sqrt(2)) / 2 for x in z]))
    assert abs((z**4).mean() - 3) < 5 * math.sqrt(96) * ERROR


def test_bernoulli(draw):
    chances = floats(0, 0.1, 0.5, 1)
    (y,) = draw(Node("Bernoulli", 22, np.tile(chances, (COUNT, 1)), dtype=TensorProto.BOOL))
    assert (abs(y.mean(0) - chances) <= 5 * np.sqrt(chances * (1 - chances)) * ERROR).all()


def test_multinomial(draw):
    chances = floats([0.2, 0, 0.7, 0.1, 0], [0, 0.25, 0.25, 0.25, 0.25])
    with np.errstate(divide="ignore"):
        (y,) = draw(Node("Multinomial", 22, np.log(chances) + 100, sample_size=COUNT))
    shares = np.array([np.bincount(row, minlength=5) for row in y]) / COUNT
    assert y.dtype == np.int32
    assert (abs(shares - chances) <= 5 * np.sqrt(chances * (1 - chances)) * ERROR).all()


def test_training_dropout(draw):
    y, mask = draw(Node("Dropout", 22, ZEROS + 3, np.array(0.25, np.float32), np.True_, outputs=2))
    np.testing.assert_array_equal(y, np.where(mask, 4, 0))
    assert abs(mask.mean() - 0.75) < 5 * math.sqrt(0.25 * 0.75) * ERROR


def test_nodes_and_runs_are_independent(devices, target):
    nodes = [helper.make_node("RandomUniformLike", ["x"], [name]) for name in "ab"]
    with devices.compile(target, model_of(nodes, {"x": ZEROS}, "ab")) as pipeline:
        draws = [y for seed in (1, 0, None, None) for y in pipeline.run([ZEROS], seed=seed)]
        np.testing.assert_array_equal(run_guarded(pipeline, [ZEROS], seed=1)[0], draws[0])
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 6 * ERROR


def test_a_seed_in_the_model_fixes_the_draw(draw):
    first, again, other = (
        draw(Node("RandomUniform", 22, shape=[COUNT], seed=own), seed)[0]
        for own, seed in [(7.0, 1), (7.0, 2), (8.0, 1)]
    )
    np.testing.assert_array_equal(first, again)
    assert_uniform(first)
    assert abs(np.corrcoef(first, other)[0, 1]) < 5 * ERROR


def test_units_draw_alike(draw, cpu_device):
    node = Node("RandomUniformLike", 22, ZEROS)
    with cpu_device.compile(node.model) as pipeline:
        np.testing.assert_array_equal(draw(node)[0], pipeline.run(node.inputs, seed=1)[0])


def test_the_generator_is_threefry(draw):
    """Random123's known answer for 13 rounds of Threefry-2x32 on zeros. A double holds its first 53 bits."""
    (u,) = draw(Node("RandomUniform", 22, shape=[1], seed=0.0, dtype=TensorProto.DOUBLE))
    assert int(u[0] * 2**53) == 0x9D1C5EC6_8BD50731 >> 11
