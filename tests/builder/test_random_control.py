"""Seeded programs of nested branches and loops over images and variables, against the same Python run on NumPy.

Their steps choose layouts and precisions, which the values that a block carries must agree on. What decides a
branch or ends a loop is an integer, so no rounding can change the way that a program takes.
"""

import functools
import os
import random

import numpy as np
import pytest

import tenon
from support.built import normal

SHAPE = (2, 5, 6, 6)
LOCALS, VARIABLES = 3, 2
FILTERS, MATRIX = normal(5, 5, 3, 3, seed=1) / 8, normal(6, 6, seed=2) / 3
FIRST_SEED = int(os.environ.get("TENON_FIRST_SEED", "0"))

STEPS = [
    lambda on, a, b: b,
    lambda on, a, b: (a + b) * 0.5,
    lambda on, a, b: (a + b.transpose(0, 1, 3, 2)) * 0.5,
    lambda on, a, b: a * 0.5 - b.mean((2, 3), keepdims=True),
    lambda on, a, b: on.tanh(on.conv(b)) * 0.5 + a * 0.5,
    lambda on, a, b: on.tanh(b @ MATRIX) * 0.5 - a * 0.25,
    lambda on, a, b: on.softmax(b) + a * 0.5,
]


class OnNumpy:
    tanh = np.tanh

    def __init__(self, variables):
        self.variables, self.operations = list(variables), []

    def conv(self, x):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
        return np.einsum("nchwij,ocij->nohw", windows, FILTERS)

    def softmax(self, x):
        return np.exp(x) / np.exp(x).sum(1, keepdims=True)

    def read(self, index):
        return self.variables[index]

    def assign(self, index, x):
        self.variables[index] = x

    def cond(self, condition, then, otherwise):
        return then() if condition else otherwise()

    def for_loop(self, trips, body, state, bound):
        for trip in range(trips):
            state = body(trip, *state)
        return state

    def while_loop(self, condition, body, state, bound):
        while condition(*state):
            state = body(*state)
        return state


class OnGraph:
    tanh, cond = staticmethod(tenon.tanh), staticmethod(tenon.cond)
    for_loop, while_loop = staticmethod(tenon.for_loop), staticmethod(tenon.while_loop)

    def __init__(self, variables):
        self.variables, self.operations = variables, []

    def conv(self, x):
        return tenon.conv(x, FILTERS, padding=1)

    def softmax(self, x):
        return tenon.softmax(x, 1)

    def read(self, index):
        return self.variables[index].read()

    def assign(self, index, x):
        return self.variables[index].assign(x)


def run_step(on, rng, depth, key, *images):
    to, other = rng.randrange(LOCALS + VARIABLES), rng.randrange(LOCALS + VARIABLES)
    a, b = (images[i] if i < LOCALS else on.read(i - LOCALS) for i in (to, other))
    result = rng.choice(STEPS)(on, a, b)
    if to >= LOCALS:
        operation = on.assign(to - LOCALS, result)
        on.operations += [operation] if depth == 0 else []
    return key, *(result if i == to else image for i, image in enumerate(images))


def run_block(on, rng, depth, key, *images):
    first, second = (functools.partial(run_body, on, rng.random(), depth + 1) for _ in range(2))
    state, bound = (key + 1, *images), rng.choice([0, 3])
    match rng.randrange(4):
        case 0:
            return on.cond(key % 2 == 0, lambda: first(*state), lambda: second(*state))
        case 1:
            return on.for_loop(rng.randrange(1, 4), lambda _, *carried: first(*carried), state, bound=0)
        case 2:
            return on.for_loop(key % 4, lambda trip, k, *carried: first(k + trip, *carried), state, bound=bound)
    return on.while_loop(lambda k, *_: k % 4 != 0, lambda k, *rest: (k + 1, *first(k, *rest)[1:]), state, bound=bound)


def run_body(on, seed, depth, *state):
    """The same statements each time that it is called with this seed."""
    rng = random.Random(seed)
    for _ in range(rng.randint(1, 3)):
        is_block = rng.random() < (0.8, 0.4, 0.2, 0)[depth]
        state = (run_block if is_block else run_step)(on, rng, depth, *state)
        on.operations += state[:1] if depth == 0 else []
    return state


@functools.cache
def device_for(units, hide):
    return tenon.Device(units=units, validate=units != "cpu", hide=hide)


WAYS = {
    "cpu": ("cpu", (), "fp32", 60),
    "gpu": ("gpu", (), "fp32", 2),
    "indirect": ("gpu", "conditional", "fp32", 2),
    "fp16": ("gpu", (), "fp16", 1),
}


@pytest.mark.parametrize("way", WAYS)
def test_random_programs_match_numpy(way):
    units, hide, precision, count = WAYS[way]
    first = FIRST_SEED + sum(other[-1] for other in list(WAYS.values())[: list(WAYS).index(way)])
    for seed in range(first, first + count):
        g = tenon.Graph(device_for(units, hide))
        arrays = [normal(*SHAPE, seed=i) for i in range(LOCALS + VARIABLES)]
        inputs = [g.input("key", (), np.int64), *(g.input(f"x{i}", SHAPE) for i in range(LOCALS))]
        variables = [g.variable(f"v{i}", array) for i, array in enumerate(arrays[LOCALS:])]
        built = OnGraph(variables)
        outputs = [*run_body(built, seed, 0, *inputs), *(variable.read() for variable in variables)]
        reference = OnNumpy(arrays[LOCALS:])
        for key in range(4):
            feeds = [np.int64(key), *arrays[:LOCALS]]
            expected = [*run_body(reference, seed, 0, *feeds), *reference.variables]
            actual = g.evaluate(
                outputs, dict(zip(inputs, feeds, strict=True)), operations=built.operations, precision=precision
            )
            for x, y in zip(actual, expected, strict=True):
                np.testing.assert_allclose(x, y, 0, 2e-2 if precision == "fp16" else 1e-4, err_msg=f"seed {seed}")


def test_a_solver_whose_sums_run_beside_its_updates():
    """Conjugate gradients, at a size where each dot product computes its terms again."""

    def trip(_, x, residual, direction, square):
        image = direction * 3 - direction[::-1]
        length = square / (direction * image).sum()
        x, residual = x + length * direction, residual - length * image
        next_square = (residual * residual).sum()
        return x, residual, residual + next_square / square * direction, next_square

    g, right = tenon.Graph(device_for("gpu", ())), normal(160, 128)
    b = g.input("b", right.shape)
    solution = tenon.for_loop(2, trip, (b * 0, b, b, (b * b).sum()))[0]
    # The matrix has two eigenvalues, so two trips solve it.
    np.testing.assert_allclose(g.evaluate(solution, {b: right}), (3 * right + right[::-1]) / 8, 0, 1e-4)
