"""Layers of fp16 whose inner values leave its range. ONNX Runtime gives the values, from the same model in fp32."""

import numpy as np
import pytest
from onnx import ModelProto, TensorProto

from support.half import assert_on_matrix, error_of, load
from support.nodes import Node, label, noise, on_onnx_runtime
from support.targets import Target
from tenon import Tensor

OWN_TYPES = [Target("cpu"), Target("gpu"), Target("gpu,matrix")]


def halves(*shape, scale=1, seed=0):
    return noise(*shape, scale=scale, seed=seed).clip(-6e4, 6e4).astype(np.float16)


def in_fp32(node):
    model = ModelProto.FromString(node.model.SerializeToString())
    for port in model.graph.input:
        if port.type.tensor_type.elem_type == TensorProto.FLOAT16:
            port.type.tensor_type.elem_type = TensorProto.FLOAT
    return on_onnx_runtime(model, {k: np.float32(x) if x.dtype == np.float16 else x for k, x in node.inputs.items()})


def recurrent(kind, steps, scale=300, size=8, **attributes):
    width = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind] * size
    weights = halves(1, width, 16, scale=scale), halves(1, width, size, scale=scale**2 / 4)
    x, biases = halves(steps, 8, 16, scale=scale), halves(1, 2 * width, scale=scale**2 / 3)
    return Node(kind, 14, x, *weights, biases, outputs=2, hidden_size=size, **attributes)


def passing_peak():
    """The state is too large for fp16 on the way, and not at the end."""
    x, weights = halves(40, 2, 16, scale=300), halves(1, 8, 16, scale=300)
    x[-4:] = 0
    return Node("RNN", 14, x, weights, halves(1, 8, 8, scale=0.1), outputs=[1], hidden_size=8, activations=["Relu"])


def projected(*more, scale=1):
    weights = np.concatenate([halves(32, 64, scale=scale), halves(32, 32)], 1)
    return Node("com.microsoft.Attention", 17, halves(1, 16, 32, scale=scale), weights, halves(96), *more, num_heads=2)


def biased_heads():
    q, k = (halves(1, 16, 32, scale=3e4, seed=seed) for seed in range(2))
    biases = np.concatenate([halves(64, scale=3e4), halves(32)])
    return Node("com.microsoft.MultiHeadAttention", 17, q, k, halves(1, 16, 32), biases, num_heads=2)


HEADS = [halves(1, 2, 16, 16, scale=300, seed=seed) for seed in range(3)]
NODES = [
    recurrent("RNN", 40),
    recurrent("GRU", 3),
    recurrent("GRU", 40, linear_before_reset=1),
    recurrent("LSTM", 40),
    passing_peak(),
    Node("Attention", 23, *HEADS, np.full((16, 16), -65504, np.float16), is_causal=1),
    Node("Attention", 23, *HEADS, outputs=[0, 3], qk_matmul_output_mode=3, softmax_precision=TensorProto.FLOAT16),
    projected(scale=300),
    biased_heads(),
    Node("Einsum", 17, HEADS[0][0, 0], HEADS[1][0, 0], halves(16, 16, scale=1e-3), equation="ab,bc,cd->ad"),
]


def check(devices, target, node):
    for actual, expected in zip(devices.run(target, node.model, node.inputs), in_fp32(node), strict=True):
        assert actual.dtype == np.float16
        assert error_of(actual, expected) < 3e-3


@pytest.mark.parametrize("own_types", OWN_TYPES, ids=lambda target: target.units)
@pytest.mark.parametrize("node", NODES, ids=label)
def test_a_layer_is_finite_where_its_results_fit(devices, own_types, node):
    check(devices, own_types, node)


def test_a_sum_of_masks_that_is_stored_stays_finite(devices):
    node = projected(np.zeros((1, 16), np.int32), None, np.full((1, 2, 16, 16), -60000, np.float16), scale=0.3)
    check(devices, Target("gpu", no_fusion=True), node)


@pytest.mark.parametrize("own_types", OWN_TYPES[:2], ids=lambda target: target.units)
def test_a_cell_counts_past_the_last_odd_fp16(devices, own_types):
    zeros, biases = np.zeros((1, 4, 1), np.float16), np.full((1, 8), 20, np.float16)
    node = Node("LSTM", 14, np.zeros((2200, 1, 1), np.float16), zeros, zeros, biases, outputs=[2], hidden_size=1)
    assert devices.run(own_types, node.model, node.inputs)[0] == 2200


@pytest.mark.parametrize("node", [recurrent("GRU", 2, 1, 32), recurrent("LSTM", 2, 1, 32), projected()], ids=label)
def test_ordinary_data_keeps_its_products_in_fp16(forgetful, node):
    pipeline = load(node, forgetful, precision="model")
    assert error_of(pipeline.run(node.inputs)[0], in_fp32(node)[0]) < 1e-2
    assert_on_matrix(pipeline, node.inputs)
    assert pipeline.widenings == []


def test_samples_settle_a_factor_before_a_pass_is_submitted(forgetful):
    node = projected(scale=300)
    pipeline = load(node, forgetful, precision="model", samples=[node.inputs])
    arguments = pipeline.bind({name: Tensor(x, forgetful) for name, x in node.inputs.items()})
    arguments.submit()
    assert error_of(arguments.outputs[0].numpy(), in_fp32(node)[0]) < 3e-3
