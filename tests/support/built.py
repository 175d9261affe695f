"""What the tests of graphs that are written in code share."""

import functools

import numpy as np

import tenon


@functools.cache
def shared_device(units):
    """Under the validation layer, whose messages fail the next run."""
    return tenon.Device(units=units, validate=units != "cpu")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def fed(g, *arrays):
    """An input for each array, and the feeds."""
    inputs = [g.input(f"input_{len(g.inputs)}", array.shape, array.dtype) for array in arrays]
    return *inputs, dict(zip(inputs, arrays, strict=True))


def check(g, feeds, *pairs, tolerance=1e-5):
    """Each pair is a value and what it must be."""
    for (value, expected), actual in zip(pairs, g.evaluate([value for value, _ in pairs], feeds), strict=True):
        assert value.shape == actual.shape == np.shape(expected)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
