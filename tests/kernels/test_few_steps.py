"""Layers that take fewer steps than they are written in. ONNX Runtime gives the values."""

import numpy as np
import pytest

from support import TARGETS, layers
from support.cases import Builder
from support.judge import Judge
from support.layers import conv, linear
from support.sweep import find_fault


def checked_steps(devices, target_name, case):
    target = TARGETS[target_name]
    assert find_fault(devices, target, Judge(case)) is None
    with devices.compile(target, case.model) as pipeline:
        return pipeline.explain(case.inputs).steps


def kinds(steps):
    return [step.kernel.split()[0].strip(",") for step in steps]


def halves(b, x, axis):
    return b.Split(x, axis=axis, num_outputs=2, results=2)


def twins(b, x, width):
    gate = linear(b, x, width)
    return b.Mul(b.Mul(gate, b.Sigmoid(gate)), linear(b, x, width))


def sliced(b, x, width):
    value, gate = halves(b, linear(b, x, 2 * width), -1)
    return b.Mul(value, layers.gelu(b, gate))


@pytest.mark.parametrize(
    ("target_name", "unit", "rows", "width"),
    [
        ("matrix", twins, 70, 40),
        ("matrix", sliced, 33, 19),
        ("matrix", twins, 1, 64),
        ("gpu", sliced, 1, 21),
        ("weak", twins, 37, 19),
    ],
)
def test_a_gated_unit_is_one_step(devices, target_name, unit, rows, width):
    b = Builder()
    assert len(checked_steps(devices, target_name, b.case(unit(b, b.data(1, rows, 48), width)))) == 1


@pytest.mark.parametrize(("target_name", "window", "side"), [("matrix", 3, 19), ("gpu", 1, 3)])
def test_a_gated_convolution_is_one_step(devices, target_name, window, side):
    b = Builder()
    value, gate = halves(b, conv(b, b.data(2, 16, side, side), 22, window), 1)
    assert len(checked_steps(devices, target_name, b.case(b.Mul(value, b.Sigmoid(gate))))) == 1


@pytest.mark.parametrize(("target_name", "length", "size"), [("matrix", 37, 16), ("gpu", 1, 10), ("weak", 21, 6)])
def test_a_rotation_is_part_of_its_product(devices, target_name, length, size):
    b = Builder()
    x = b.Transpose(b.Reshape(linear(b, b.data(2, length, 24), 3 * size), [2, length, 3, size]), perm=[0, 2, 1, 3])
    low, high = halves(b, x, 3)
    turned = b.Concat(b.Neg(high), low, axis=3)
    y = b.Add(b.Mul(x, b.weight(length, size)), b.Mul(turned, b.data(2, 1, length, size)))
    assert len(checked_steps(devices, target_name, b.case(y))) == 1


def test_a_gate_that_is_read_elsewhere_keeps_its_value(devices):
    b = Builder()
    value, gate = halves(b, linear(b, b.data(9, 16), 24), 1)
    every_other = b.Slice(linear(b, b.data(9, 16), 24), [1], [24], [1], [2])
    checked_steps(devices, "gpu", b.case(b.Mul(value, gate), b.Softmax(gate), b.Tanh(every_other)))


@pytest.mark.parametrize(
    ("target_name", "kind", "batch", "size", "has_lengths"),
    [
        ("matrix", "LSTM", 1, 72, False),
        ("matrix", "GRU", 3, 50, True),
        ("matrix", "LSTM", 130, 96, True),
        ("weak", "LSTM", 5, 33, False),
    ],
)
def test_a_trip_of_a_recurrent_cell_is_one_step_a_direction(devices, target_name, kind, batch, size, has_lengths):
    b, length, width = Builder(), 66, size * (4 if kind == "LSTM" else 3)
    weights = b.weight(2, width, 8, scale=0.3), b.weight(2, width, size, scale=0.5 / size**0.5), b.weight(2, 2 * width)
    lengths = b.input(b.rng.integers(1, length + 1, batch, np.int32)) if has_lengths else None
    options = {"results": 3} if kind == "LSTM" else {"results": 2, "linear_before_reset": 1}
    results = b.node(
        kind, b.data(length, batch, 8), *weights, lengths, hidden_size=size, direction="bidirectional", **options
    )
    names = kinds(checked_steps(devices, target_name, b.case(*results)))
    # Two rows of the result, two cells and the trip's number, and three copies that the device swaps instead.
    assert names.index("end") - names.index("loop") - 1 == 8


@pytest.mark.parametrize(
    ("target_name", "shape", "groups"),
    [("matrix", (2, 20, 44, 46), 2), ("weak", (1, 3, 127, 131), 3), ("gpu", (1, 16, 4100), 4)],
)
def test_an_image_is_read_once_for_its_statistics(devices, target_name, shape, groups):
    b = Builder()
    x = b.Add(conv(b, b.data(*shape), shape[1], 1), 3.0)
    y = b.GroupNormalization(x, b.weight(shape[1]), b.weight(shape[1]), num_groups=groups)
    names = kinds(checked_steps(devices, target_name, b.case(b.Mul(y, b.Sigmoid(y)))))
    assert names[-3:] == ["moments", "moments", "map"]


@pytest.mark.parametrize(("length", "kind"), [(8200, "moments"), (8209, "reduce")])
def test_a_long_signal_is_normalised_along_its_channels(devices, length, kind):
    b = Builder()
    y = b.InstanceNormalization(conv(b, b.data(1, 4, length), 64, 1), b.weight(64), b.weight(64))
    assert set(kinds(checked_steps(devices, "gpu", b.case(y)))[1:]) == {kind, "map"}


def test_many_threads_share_the_mean_of_a_large_image(devices):
    b = Builder()
    steps = checked_steps(devices, "gpu-fp16", b.case(b.GlobalAveragePool(conv(b, b.data(1, 4, 61, 67), 72, 1))))
    assert int(steps[-1].kernel.split()[-1]) > 32


def test_only_ones_and_zeros_drop_out_of_an_exported_group_normalisation(devices):
    b = Builder()
    x, ones = b.data(2, 3, 40), np.ones(3, np.float32)
    pairs = [(ones, 0 * ones), (ones, np.float32([0, 0, 1])), (np.float32([1, 1, 2]), 0 * ones)]
    checked_steps(devices, "gpu-fp16", b.case(*(b.InstanceNormalization(x, *pair) for pair in pairs)))


def test_statistics_lose_nothing_to_a_large_mean_or_a_first_pixel(devices):
    b = Builder()
    x = b.normal((1, 4, 130, 140))
    x[0, 0] += 1000
    x[0, 1, 0, 0] = 1e4
    x[0, 2] = 7
    x[0, 3, 5, 5] = np.inf
    case = b.case(b.InstanceNormalization(b.input(x), np.ones(4, np.float32), np.zeros(4, np.float32)))
    wide = x.astype(float)
    with np.errstate(invalid="ignore"):
        expected = (wide - wide.mean((2, 3), keepdims=True)) / np.sqrt(wide.var((2, 3), keepdims=True) + 1e-5)
    (y,) = devices.run(TARGETS["gpu"], case.model, case.inputs)
    np.testing.assert_allclose(y[:, 0], expected[:, 0], atol=2e-4)  # a few units in the mean's last place
    np.testing.assert_allclose(y[:, 1:], expected[:, 1:], rtol=1e-5, atol=1e-6)


def test_a_transposed_convolution_crops_as_it_stores(devices):
    b = Builder()
    y = layers.conv_transpose(b, b.data(1, 16, 9, 7), 8, [4, 4], strides=[2, 2], pads=[1] * 4)
    assert len(checked_steps(devices, "matrix", b.case(b.Relu(y)))) == 1


@pytest.mark.parametrize(("target_name", "size"), [("gpu", (15, 16)), ("gpu-fp16", (51, 47)), ("weak", (240, 256))])
def test_a_bilinear_resize_is_one_step(devices, target_name, size):
    b = Builder()
    y = b.Resize(b.data(1, 5, 30, 32), None, None, [1, 5, *size], mode="linear")
    assert len(checked_steps(devices, target_name, b.case(y))) == 1


def test_a_thread_takes_a_pixel_of_a_warp_and_of_an_image_of_odd_parts(devices):
    b, size = Builder(), (280, 350)
    frame, flow = b.data(1, 3, *size), b.data(1, 2, *size)
    grid = b.Transpose(b.Mul(flow, 0.6), perm=[0, 2, 3, 1])
    smooth = b.input(np.linspace(-1, 1, 3 * np.prod(size), dtype=np.float32).reshape(1, 3, *size))
    image = b.Concat(frame, b.GridSample(smooth, grid, padding_mode="border"), flow, smooth, axis=1)
    case = b.case(conv(b, image, 4, 1, strides=4), b.GridSample(smooth, grid, padding_mode="reflection"))
    assert {"map, 12 lanes", "map, 3 lanes"} <= {step.kernel for step in checked_steps(devices, "gpu", case)}


@pytest.mark.parametrize(
    ("target_name", "channels", "side"), [("gpu-fp16", 190, 21), ("gpu", 80, 5), ("matrix", 240, 9)]
)
def test_a_wide_depthwise_convolution_goes_by_blocks_of_channels(devices, target_name, channels, side):
    b = Builder()
    y = conv(b, conv(b, b.data(3, 3, side, side + 2), channels, 1), channels, 5, group=channels)
    assert "direct" in kinds(checked_steps(devices, target_name, b.case(conv(b, b.Relu(y), 4, 1))))


@pytest.mark.parametrize(
    ("target_name", "channels", "window", "stride"), [("matrix", 24, 7, 1), ("gpu", 14, 3, 2), ("weak-fp16", 16, 5, 2)]
)
def test_neighbours_share_the_loads_of_a_depthwise_convolution(devices, target_name, channels, window, stride):
    b = Builder()
    x = conv(b, b.data(5, 3, 61, 57), channels, 1)
    y = b.Relu(conv(b, x, channels, window, group=channels, strides=stride))
    steps = checked_steps(devices, target_name, b.case(conv(b, y, 4, 1)))
    if devices.of(TARGETS[target_name]).info.kind == "software":  # a GPU has too many cores for so few strips
        assert steps[1].kernel.startswith(("direct conv, 16 lanes", "direct conv, 32 lanes"))
