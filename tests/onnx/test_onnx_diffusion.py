"""The operators of optimised diffusion models, against PyTorch, since ONNX Runtime has them only for GPUs."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from support.nodes import Node, assert_same, label, noise

X, SKIP, STEP = noise(2, 3, 5, 8), noise(2, 3, 5, 8, seed=1), noise(2, 8)
GAMMA, BETA, BIAS = (noise(8, seed=i) for i in range(3))
KERNEL, TOKENS, WEIGHTS, TABLE = noise(8, 3, 2, 4, scale=0.5), noise(2, 5, 8), noise(8, 8, scale=0.3), noise(32, 3)


def fused(kind, *operands, **attributes):
    return Node(f"com.microsoft.{kind}", 17, *operands, **attributes)


def first(x):
    return np.ascontiguousarray(np.moveaxis(x, -1, 1))


def last(x):
    return np.moveaxis(x, 1, -1)


def in_torch(function, *arguments, **options):
    return function(*(torch.tensor(x) if isinstance(x, np.ndarray) else x for x in arguments), **options).numpy()


def normalised(x):
    return last(in_torch(functional.group_norm, first(x), 2, GAMMA, BETA, eps=0.1))


def norm(kind, x, *more, **attributes):
    return fused(kind, x, GAMMA, BETA, *more, **{"groups": 2, "epsilon": 0.1, "activation": 0} | attributes)


def position_bias(looks_ahead):
    from transformers.models.t5.modeling_t5 import T5Attention

    leads = torch.arange(150) - torch.arange(140)[:, None]
    buckets = T5Attention._relative_position_bucket(leads, looks_ahead, len(TABLE), 128)
    return TABLE[buckets.numpy()].transpose(2, 0, 1)[None]


SUM, STEPPED, GATED = X + SKIP + BIAS, X + STEP[:, None, None], TOKENS + BIAS
CASES = [
    (norm("GroupNorm", X, activation=1), [in_torch(functional.silu, normalised(X))]),
    (norm("GroupNorm", first(X), channels_last=0), [first(normalised(X))]),
    (norm("SkipGroupNorm", X, SKIP, BIAS, outputs=2), [normalised(SUM), SUM]),
    (norm("SkipGroupNorm", X, STEP), [normalised(STEPPED)]),
    (norm("SkipGroupNorm", X, STEP[:, None, None]), [normalised(STEPPED)]),
    (
        fused("NhwcConv", X, KERNEL, BIAS, group=2, pads=[1, 0, 1, 0], strides=[1, 2], kernel_shape=[3, 2]),
        [last(in_torch(functional.conv2d, first(X), first(KERNEL), BIAS, (1, 2), (1, 0), groups=2))],
    ),
    (fused("BiasAdd", TOKENS, BIAS, -TOKENS / 2), [TOKENS / 2 + BIAS]),
    (fused("BiasSplitGelu", TOKENS, BIAS), [GATED[..., :4] * in_torch(functional.gelu, GATED[..., 4:])]),
    (
        fused("GemmFastGelu", TOKENS, WEIGHTS, BIAS),
        [in_torch(functional.gelu, TOKENS @ WEIGHTS + BIAS, approximate="tanh")],
    ),
]


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize(("node", "expected"), CASES, ids=label)
def test_agrees_with_pytorch(run, node, expected):
    assert_same(run(node.model, node.inputs), expected)


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize("looks_ahead", [False, True])
def test_the_position_bias_is_t5s(run, looks_ahead):
    lengths = np.int64(140), np.int64(150)
    node = fused("RelativePositionBias", TABLE, *lengths, max_distance=128, is_bidirectional=looks_ahead)
    assert_same(run(node.model, node.inputs), [position_bias(looks_ahead)])
