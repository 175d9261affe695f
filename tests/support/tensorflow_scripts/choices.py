"""What depends on the options. Each case asserts for itself."""

import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose

from cases import graphs_of, main
from tenon.tensorflow.part import SHAPES_COMPILED_AT_ONCE

random = np.random.default_rng(0)


def a_small_part_stays():
    x = tf.constant(random.random((8, 8), np.float32))
    _, [graph] = graphs_of(tf.function(lambda x: tf.tanh(x @ x)), x)
    assert not graph.parts
    assert graph.left["it is too small to gain"] == {"MatMul": 1, "Tanh": 1}


def a_large_part_goes_but_not_for_rare_shapes():
    """The estimate takes an open size as 32, so the rows that come are few and quick."""
    w = tf.Variable(random.random((3, 3, 64, 64), np.float32))

    def convolve(x):
        return tf.nn.conv2d(x, w, 1, "SAME")

    function = tf.function(convolve, [tf.TensorSpec([None, None, 16, 64])])
    batches = [random.random((1, rows, 16, 64), np.float32) for rows in range(1, SHAPES_COMPILED_AT_ONCE + 3)]
    results, [graph] = graphs_of(lambda: list(map(function, batches)))
    for found, x in zip(results, batches, strict=True):
        assert_allclose(found, convolve(x), 1e-5)
    [part] = graph.parts
    assert part.runs == SHAPES_COMPILED_AT_ONCE
    assert part.fallbacks == {"these shapes are too rare to repay a compile": 2}


def fp16_is_repaired():
    """The first product passes fp16's range, in a step that has already assigned the weight's copy."""
    x, expected = random.random((2, 128, 128), np.float32)
    w = tf.Variable(expected := expected * 100)
    step = tf.function(lambda x: w.assign_sub(x @ ((x * 100) @ w) * 1e-7))
    _, [graph] = graphs_of(lambda: [step(x), step(x)])
    for _ in range(2):
        expected = expected - x @ ((x * 100) @ expected) * 1e-7
    assert_allclose(w, expected, atol=0.1)
    assert [part.runs for part in graph.parts] == [2]


main([a_small_part_stays, a_large_part_goes_but_not_for_rare_shapes], slow=[fp16_is_repaired])
