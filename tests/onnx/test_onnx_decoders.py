"""The operators of ONNX Runtime GenAI's decoders, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

from support.nodes import Node, assert_same, integers, label, model_of, noise
from tenon import UnsupportedError

ANGLES = np.outer(np.arange(20), 0.6 ** np.arange(8)).astype(np.float32)
TABLES = [np.cos(ANGLES), np.sin(ANGLES)]


def fused(kind, *operands, **attributes):
    return Node(f"com.microsoft.{kind}", 17, *operands, **attributes)


def small(*shape, seed=0):
    return noise(*shape, scale=0.6, seed=seed)


def attention(queries, ends, *more, past=0, packed=False, outputs=3, **attributes):
    """`ends` has the number of keys of each sequence. The past is zero behind them, as ONNX Runtime leaves it."""
    batch, ends = len(ends), np.int32(ends)
    qkv = [small(batch, queries, width, seed=i) for i, width in enumerate((64, 32, 32))]
    if packed:
        qkv = [np.concatenate(qkv, 2), None, None]
    is_filled = np.arange(past)[:, None] < (ends - queries)[:, None, None, None]
    pasts = [small(batch, 2, past, 16, seed=i) * is_filled if past else None for i in range(2)]
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "outputs": outputs}
    return fused("GroupQueryAttention", *qkv, *pasts, ends - 1, ends.max(), *more, **attributes)


def experts(tokens, fusion=1, **attributes):
    weights = [small(4, fusion * 16, 32), small(4, fusion * 16), small(4, 32, 16), small(4, 32)]
    return fused("MoE", small(tokens, 32), noise(tokens, 4), *weights, k=2, **attributes)


def quantized_experts(tokens, bits, block=0, zeros=False):
    operands, points = [], []
    for outputs, inputs in ((64, 64), (64, 32)):
        scales = abs(small(4, outputs, *[inputs // block] * bool(block) if block else ())) / 2**bits
        operands += [integers(0, 256, 4, outputs, inputs * bits // 8, dtype=np.uint8), scales, small(4, outputs)]
        points += [integers(0, 256, *scales.shape[:-1], -(-scales.shape[-1] * bits // 8), dtype=np.uint8)]
    attributes = {"k": 2, "expert_weight_bits": bits, "activation_type": "swiglu", "swiglu_fusion": 1}
    attributes |= {"normalize_routing_weights": 1} | ({"block_size": block} if block else {})
    return fused(
        "QMoE", small(tokens, 64), noise(tokens, 4), *operands, *[None, None, None, *points] * zeros, **attributes
    )


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
NODES = [
    attention(6, [6]),
    attention(1, [8, 3], past=7),
    attention(1, [8, 3], past=12, scale=0.4),
    attention(3, [9], *TABLES, past=6, packed=True, do_rotary=1),
    attention(1, [8, 3], *TABLES, past=7, do_rotary=1, rotary_interleaved=1),
    attention(1, [8, 3], *TABLES, np.array([[11], [5]]), past=7, do_rotary=1),
    attention(6, [6], local_window_size=3),
    attention(1, [8, 2], past=7, local_window_size=3),
    attention(4, [4], softcap=0.5),
    attention(4, [4], smooth_softmax=1),
    attention(4, [4], causal=0),
    attention(2, [7], None, None, None, small(1, 4, 2, 7), past=5, softcap=0.7),
    attention(1, [7], None, None, None, small(1, 1, 1, 7), noise(4), past=6),
    attention(3, [3], outputs=4, qk_output=1),
    attention(3, [3], outputs=4, qk_output=2),
    fused("RotaryEmbedding", small(2, 3, 32), integers(0, 20, 2, 3), *TABLES),
    fused("RotaryEmbedding", small(2, 2, 3, 16), np.array([4]), *TABLES, interleaved=1),
    fused("RotaryEmbedding", small(1, 3, 48), integers(0, 20, 1, 3), *TABLES, num_heads=2, rotary_embedding_dim=16),
    *(experts(tokens, 2, **SWIGLU, swiglu_limit=1.5, activation_alpha=1.7, activation_beta=1.0) for tokens in (1, 9)),
    *(experts(2, activation_type=kind, normalize_routing_weights=1) for kind in ("relu", "gelu", "silu", "identity")),
    experts(5, activation_type="relu"),
    quantized_experts(1, 4),
    quantized_experts(7, 8),
    quantized_experts(3, 4, block=16),
    quantized_experts(3, 4, block=16, zeros=True),
]


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize("node", NODES, ids=label)
def test_agrees_with_onnx_runtime(run, node):
    assert_same(run(node.model, node.inputs), node.on_onnx_runtime())


def test_a_prompt_that_is_padded_behind(cpu_device):
    node = attention(6, [6, 2], *TABLES, do_rotary=1, outputs=[0, 1, 2])
    ours, theirs = node.on(cpu_device)[0], node.on_onnx_runtime()[0]
    assert_same([ours[0], ours[1, :2]], [theirs[0], theirs[1, :2]])
    assert np.isfinite(ours).all()


def test_a_buffer_may_hold_anything_behind_its_end(cpu_device):
    node = attention(1, [4], past=9)
    (expected, *_) = node.on_onnx_runtime()
    for name in ("x3", "x4"):
        node.inputs[name][:, :, 4:] = np.nan
    assert_same(node.on(cpu_device)[:1], [expected])


def test_heads_are_normalised_before_they_attend(cpu_device):
    """ONNX Runtime does that only on a GPU."""
    gains, plain = [noise(16, seed=i) for i in range(2)], attention(3, [3], outputs=1 + 2)
    for name, gain in zip(("x0", "x1"), gains, strict=True):
        heads = plain.inputs[name].reshape(1, 3, -1, 16)
        plain.inputs[name] = (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.25) * gain).reshape(1, 3, -1)
    assert_same(attention(3, [3], *[None] * 7, *gains, qk_norm_epsilon=0.25).on(cpu_device), plain.on_onnx_runtime())


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (attention(1, [4], past=9, sliding_window_cache=1), "sliding_window_cache"),
        (attention(1, [4], *[None] * 5, noise(1), noise(1), past=9), "quantised cache"),
        (experts(2, use_sparse_mixer=1), "use_sparse_mixer"),
    ],
    ids=label,
)
def test_missing_options_are_refused_by_name(cpu_device, node, words):
    with pytest.raises(UnsupportedError, match=words):
        node.on(cpu_device)


@pytest.mark.parametrize(("bits", "block", "zeros"), [(4, 32, None), (4, 16, "packed"), (8, 32, "floats")])
@pytest.mark.parametrize("rows", [1, 3, 13, 32])
def test_the_host_keeps_weights_packed_for_few_rows(cpu_device, rows, bits, block, zeros):
    columns, depth, blocks = 203, 192, 192 // block
    points = {
        "packed": integers(0, 256, columns, blocks // 2, dtype=np.uint8),
        "floats": abs(noise(columns, blocks)) * 40,
    }
    codes = integers(0, 256, columns, blocks, block * bits // 8, dtype=np.uint8)
    weights = {"codes": codes, "scales": small(columns, blocks) / 2**bits, "bias": noise(columns)}
    weights |= {"zeros": points[zeros]} if zeros else {}
    inputs, sizes = {"x": noise(rows, 1, depth)}, {"K": depth, "N": columns, "bits": bits, "block_size": block}
    names = ["x", "codes", "scales", "zeros" if zeros else "", "", "bias"]
    model = model_of(
        [helper.make_node("MatMulNBits", names, ["y"], domain="com.microsoft", **sizes)], inputs, "y", weights
    )
    steps = (
        codes.reshape(columns, depth) if bits == 8 else np.stack([codes & 15, codes >> 4], -1).reshape(columns, depth)
    )
    centres = {None: np.full((columns, blocks), 8), "floats": points["floats"]}
    centres["packed"] = np.stack([points["packed"] & 15, points["packed"] >> 4], -1).reshape(columns, -1)
    dense = (steps.astype(float) - centres[zeros].repeat(block, 1)) * weights["scales"].repeat(block, 1)
    assert_same(cpu_device.run(model, inputs), [np.float32(inputs["x"] @ dense.T + weights["bias"])])
    assert "packed matmul" in [step.kernel for step in cpu_device.compile(model).explain().steps]
