"""Products on int8 kernels, against ONNX Runtime computing each node as it is written.

With scales that are powers of two, every step is exact in fp32, so the results must be equal, ties included.
"""

import numpy as np
import pytest

from support import run_guarded
from support.cases import Builder
from support.nodes import on_onnx_runtime
from support.targets import Target

UNITS = {
    "cpu": Target("cpu", "int8"),
    "matrix": Target("gpu,matrix", "int8"),
    "dot": Target("gpu", "int8"),
    "plain": Target("gpu", "int8", hide="integer_dot"),
}
# The type, and its zero point.
ACTIVATIONS = {"int8": (np.int8, 0), "int8-low": (np.int8, -128), "int8-odd": (np.int8, 7), "uint8": (np.uint8, 3)}


def integers(b, dtype, *shape):
    return b.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


class Quantiser:
    def __init__(self, activations, exact=True):
        self.b, self.exact = Builder(5), exact
        self.dtype, self.zero = ACTIVATIONS[activations]

    def scales(self, power, *shape):
        powers = self.b.rng.integers(0, 2, shape) if self.exact else self.b.rng.uniform(0, 1, shape)
        return np.asarray(2.0 ** (power - powers), np.float32)

    def input(self, *shape):
        return self.b.DequantizeLinear(
            self.b.input(integers(self.b, self.dtype, *shape)), self.scales(-4), self.dtype(self.zero)
        )

    def weights(self, *shape, axis):
        values, count = integers(self.b, np.int8, *shape), shape[axis]
        return self.b.DequantizeLinear(values, self.scales(-9, count), np.zeros(count, np.int8), axis=axis)

    def bias(self, count):
        return self.b.constant(self.b.rng.integers(-64, 64, count).astype(np.float32) / 16)

    def quantise(self, x, power=-3):
        self.last = self.scales(power), self.dtype(self.zero)
        return self.b.QuantizeLinear(x, *self.last)

    def round_trip(self, x, power=-3):
        return self.b.DequantizeLinear(self.quantise(x, power), *self.last)

    def conv(self, x, outputs, window, **attributes):
        weights = self.weights(outputs, x.shape[1] // attributes.get("group", 1), window, window, axis=0)
        return self.b.Conv(x, weights, self.bias(outputs), pads=[window // 2] * 4, **attributes)


def residual_block(q):
    x = q.input(2, 32, 12, 13)
    y = q.round_trip(q.b.Relu(q.conv(x, 16, 1)))
    y = q.round_trip(q.b.Clip(q.conv(y, 48, 3), 0.0, 6.0))
    return q.quantise(q.b.Relu(q.b.Add(q.conv(y, 32, 1), x)))


def stem(q):
    x = q.round_trip(q.b.data(1, 3, 21, 22), -5)
    y = q.round_trip(q.b.Relu(q.conv(x, 16, 7, strides=[2, 2])))
    return q.quantise(q.b.MaxPool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))


def odd_sizes(q):
    y = q.round_trip(q.conv(q.input(1, 10, 15, 14), 26, 3, group=2, dilations=[2, 1]))
    return q.conv(q.round_trip(q.conv(y, 26, 3, group=26)), 19, 3, strides=[2, 1])


def dense(q):
    x = q.b.Flatten(q.input(37, 70, 1))
    y = q.round_trip(q.b.Gemm(x, q.weights(64, 70, axis=0), q.bias(64), transB=1))
    return q.b.MatMul(y, q.weights(64, 21, axis=1))


def two_activations(q):
    return q.b.MatMul(q.input(2, 24, 48), q.b.Transpose(q.input(2, 19, 48), perm=[0, 2, 1]))


def run(devices, target, case):
    with devices.compile(target, case.model) as pipeline:
        (actual,), plan = run_guarded(pipeline, case.inputs), pipeline.explain()
    return actual, on_onnx_runtime(case.model, case.inputs, optimise=False)[0], plan


def int8_steps(plan):
    return [step for step in plan.steps if step.kernel.startswith("int8 ")]


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    ("model", "activations", "products"),
    [
        *[(residual_block, name, 3) for name in ACTIVATIONS],
        (stem, "int8-odd", 1),
        (stem, "uint8", 1),
        (odd_sizes, "uint8", 2),
        (dense, "int8-odd", 2),
        (two_activations, "uint8", 1),
    ],
)
def test_quantised_models_are_exact(devices, unit, model, activations, products):
    q = Quantiser(activations)
    actual, expected, plan = run(devices, UNITS[unit], q.b.case(model(q)))
    assert len(np.unique(expected)) > 30
    np.testing.assert_array_equal(actual, expected)
    if unit in ("matrix", "dot"):
        assert [step.unit for step in int8_steps(plan)] == [unit.replace("dot", "gpu")] * products


def test_requantising_is_fused_and_weights_stay_small(devices):
    q = Quantiser("int8-low")
    plan = run(devices, UNITS["matrix"], q.b.case(residual_block(q)))[2]
    assert plan.dispatches == 3
    assert plan.weight_bytes < 1.2 * (32 * 16 + 16 * 48 * 9 + 48 * 32)


@pytest.mark.parametrize("unit", ["cpu", "matrix"])
def test_other_scales_move_only_results_that_lie_at_a_half_step(devices, unit):
    q = Quantiser("uint8", exact=False)
    y = q.conv(q.input(2, 32, 12, 13), 32, 3)
    actual, expected, _ = run(devices, UNITS[unit], q.b.case(q.quantise(y)))
    decided = np.abs(y.array / q.last[0] % 1 - 0.5) > 1e-3
    np.testing.assert_array_equal(actual[decided], expected[decided])
    assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("units", ["gpu,matrix", "gpu"])
@pytest.mark.parametrize("kind", ["conv", "matmul"])
def test_integer_operators_take_int8_kernels_in_any_precision(devices, units, kind):
    b = Builder(3)
    zero = b.input(np.uint8(201))
    if kind == "conv":
        x = b.Pad(b.input(integers(b, np.uint8, 1, 16, 17, 18)), np.array([0, 0, 1, 0] * 2), np.uint8(9))
        y = b.ConvInteger(x, integers(b, np.uint8, 8, 16, 3, 3), zero, np.uint8(128), pads=[1] * 4)
    else:
        x = b.input(integers(b, np.uint8, 2, 20, 96))
        y = b.MatMulInteger(x, integers(b, np.uint8, 96, 40), zero, integers(b, np.uint8, 40))
    actual, expected, plan = run(devices, Target(units), b.case(y))
    np.testing.assert_array_equal(actual, expected)
    assert len(int8_steps(plan)) == 1
