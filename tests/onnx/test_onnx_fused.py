"""ONNX Runtime's fused operators, against ONNX Runtime."""

import numpy as np
import pytest

from support.nodes import Node, assert_same, integers, label, noise
from tenon import UnsupportedError


def fused(kind, *operands, **attributes):
    return Node(f"com.microsoft.{kind}", 17, *operands, **attributes)


def small(*shape, seed=0):
    return noise(*shape, scale=0.5, seed=seed)


def int32(*values):
    return np.array(values, np.int32)


X, SKIP = noise(2, 5, 8), noise(2, 5, 8, seed=1)
GAMMA, BETA, BIAS = (noise(8, seed=i) for i in range(3))
IDS = integers(0, 11, 2, 5, dtype=np.int32)
KEY_MASK = int32([1, 1, 1, 0, 0], [1, 1, 1, 1, 1])
Q, K, V = (small(2, 5, 8, seed=i) for i in range(3))
PROJECTIONS = [Q, small(8, 24), small(24)]
IMAGE, KERNEL = noise(1, 4, 6, 5), small(6, 2, 3, 3)

NODES = [
    fused("Gelu", X),
    fused("FastGelu", X),
    fused("FastGelu", X, BIAS),
    fused("BiasGelu", X, BIAS),
    fused("QuickGelu", X, alpha=1.5),
    fused("SkipLayerNormalization", X, SKIP, GAMMA, BETA, BIAS, outputs=[0, 3], epsilon=1e-3),
    fused("SkipLayerNormalization", X, SKIP[0], GAMMA),
    fused("SkipSimplifiedLayerNormalization", X, SKIP, GAMMA, BIAS, outputs=[0, 3], epsilon=1e-5),
    Node("SimplifiedLayerNormalization", 17, X, noise(5, 8), axis=1),
    fused("EmbedLayerNormalization", IDS, IDS % 2, noise(11, 8), noise(7, 8), noise(2, 8), GAMMA, BETA, KEY_MASK,
          outputs=3),
    fused("EmbedLayerNormalization", IDS, None, noise(11, 8), noise(7, 8), None, GAMMA, BETA, None, IDS[:1] % 7,
          outputs=2),
    fused("FusedMatMul", noise(2, 4, 3), noise(5, 4), transA=1, transB=1, alpha=0.5),
    fused("FusedMatMul", noise(3, 2, 4), noise(5, 2, 4), transBatchA=1, transBatchB=1, transB=1),
    fused("TransposeMatMul", noise(4, 3), noise(5, 4), transA=1, transB=1, alpha=0.5),
    fused("GridSample", IMAGE, small(1, 3, 2, 2), padding_mode="border"),
    Node("SimplifiedLayerNormalization", 17, X, GAMMA, outputs=2),
    fused("FusedGemm", noise(4, 3), noise(4, 5), noise(5), transA=1, alpha=0.5, beta=2.0, activation="LeakyRelu",
          activation_alpha=0.2),
    fused("FusedGemm", noise(3, 4), noise(5, 4), transB=1, activation="Selu", activation_alpha=1.2,
          activation_gamma=0.7),
    fused("FusedConv", IMAGE, KERNEL, noise(6), group=2, pads=[1, 0, 1, 0], activation="Clip",
          activation_params=[0.0, 6.0]),
    fused("FusedConv", IMAGE, KERNEL, noise(6), noise(1, 6, 4, 3), group=2, activation="HardSigmoid",
          activation_params=[0.1, 0.4]),
    fused("Attention", *PROJECTIONS, num_heads=2),
    fused("Attention", *PROJECTIONS, KEY_MASK, num_heads=2, scale=0.7, mask_filter_value=-2.0),
    fused("Attention", *PROJECTIONS, int32(3, 5), None, small(1, 2, 5, 5), num_heads=2),
    fused("Attention", *PROJECTIONS, int32(4, 5, 1, 2), num_heads=4),
    fused("Attention", *PROJECTIONS, integers(0, 2, 2, 5, 5, dtype=np.int32) | np.eye(5, dtype=np.int32), num_heads=1),
    fused("Attention", *PROJECTIONS, None, small(2, 2, 2, 3, 4), outputs=2, num_heads=2, unidirectional=1),
    fused("Attention", *PROJECTIONS, KEY_MASK, num_heads=2, unidirectional=1),
    fused("Attention", *PROJECTIONS, num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
    fused("MultiHeadAttention", Q[:, :3], K, small(2, 5, 12), small(28), KEY_MASK, num_heads=2),
    fused("MultiHeadAttention", Q, K, V, None, int32(2, 4), small(2, 1, 5, 5), num_heads=4, scale=0.3),
    fused("MultiHeadAttention", Q, K, V, small(24), None, None, small(2, 2, 3, 4), small(2, 2, 3, 4, seed=1), outputs=3,
          num_heads=2, unidirectional=1),
    fused("MultiHeadAttention", Q, small(2, 2, 7, 4), small(2, 2, 7, 4, seed=1), small(24), num_heads=2),
]  # fmt: skip


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize("node", NODES, ids=label)
def test_agrees_with_onnx_runtime(run, node):
    assert_same(run(node.model, node.inputs), node.on_onnx_runtime())


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize("kind", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_statistics_of_a_normalisation(run, kind):
    node, total = fused(kind, X, SKIP, GAMMA, outputs=[1, 2], epsilon=0.5), X + SKIP
    mean = total.mean(-1, keepdims=True) * np.float32("Simplified" not in kind)
    assert_same(run(node.model, node.inputs), [mean, (((total - mean) ** 2).mean(-1, keepdims=True) + 0.5) ** -0.5])


def test_packed_projections_attend_as_separate_ones_do(cpu_device):
    """ONNX Runtime reads the packed forms only on a GPU."""
    expected = fused("MultiHeadAttention", Q, K, V, num_heads=2).on_onnx_runtime()
    packed = np.stack([x.reshape(2, 5, 2, 4) for x in (Q, K, V)], axis=3)
    assert_same(fused("MultiHeadAttention", packed, num_heads=2).on(cpu_device), expected)
    assert_same(fused("MultiHeadAttention", Q, packed[:, :, :, 1:], num_heads=2).on(cpu_device), expected)


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (fused("Attention", *PROJECTIONS, num_heads=2, do_rotary=1), "do_rotary"),
        (fused("Attention", *PROJECTIONS, np.ones((2, 1, 5, 5), np.int32), num_heads=2), "mask"),
        (fused("MultiHeadAttention", Q, K, V, outputs=[0, 3], num_heads=2), "qk"),
        (fused("FusedGemm", noise(3, 4), noise(4, 5), activation="Cube"), "Cube"),
    ],
    ids=label,
)
def test_missing_options_are_refused_by_name(cpu_device, node, words):
    with pytest.raises(UnsupportedError, match=words):
        node.on(cpu_device)
