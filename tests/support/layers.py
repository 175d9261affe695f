"""Layers as exporters write them, with weights that keep values near 1. Each takes a Builder first."""

import math

import numpy as np

LOWEST = np.finfo(np.float32).min


def conv(b, x, outputs, window=3, *, bias=True, **attributes):
    """A number stands for the same on each axis. Padding keeps the size unless it is given."""
    spatial = x.ndim - 2
    window = [window] * spatial if isinstance(window, int) else list(window)
    for name, count in (("strides", spatial), ("dilations", spatial), ("pads", 2 * spatial)):
        if isinstance(attributes.get(name), int):
            attributes[name] = [attributes[name]] * count
    if "auto_pad" not in attributes:
        dilations = attributes.get("dilations", [1] * spatial)
        attributes.setdefault("pads", [w // 2 * d for w, d in zip(window, dilations, strict=True)] * 2)
    inputs = x.shape[1] // attributes.get("group", 1)
    weights = b.weight(outputs, inputs, *window, scale=(inputs * math.prod(window)) ** -0.5)
    return b.Conv(x, weights, *[b.weight(outputs)] * bias, **attributes)


def conv_transpose(b, x, outputs, window, **attributes):
    weights = b.weight(x.shape[1], outputs // attributes.get("group", 1), *window, scale=x.shape[1] ** -0.5)
    return b.ConvTranspose(x, weights, b.weight(outputs), **attributes)


def linear(b, x, outputs):
    return b.Add(b.MatMul(x, b.weight(x.shape[-1], outputs, scale=x.shape[-1] ** -0.5)), b.weight(outputs))


def batch_norm(b, x):
    channels = x.shape[1]
    variance = b.rng.uniform(0.5, 2, channels).astype(np.float32)
    return b.BatchNormalization(x, b.weight(channels), b.weight(channels), b.weight(channels), variance)


def layer_norm(b, x, axis=-1):
    return b.LayerNormalization(x, b.weight(*x.shape[axis:]), b.weight(*x.shape[axis:]), axis=axis)


def spelled_norm(b, x, axes=(-1,), centre=True):
    if centre:
        x = b.Sub(x, b.ReduceMean(x, list(axes)))
    return b.Div(x, b.Sqrt(b.Add(b.ReduceMean(b.Pow(x, 2.0), list(axes)), 1e-5)))


def spelled_softmax(b, x, axis):
    powers = b.Exp(b.Sub(x, b.ReduceMax(x, [axis])))
    return b.Div(powers, b.ReduceSum(powers, [axis]))


def gelu(b, x):
    return b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, math.sqrt(2))), 1.0)), 0.5)


def upsample(b, x, mode="nearest"):
    return b.Resize(x, None, [1.0, 1.0] + [2.0] * (x.ndim - 2), mode=mode)


def attention_mask(b, kind, batch, queries, keys):
    """Every query keeps at least one key, but not always the first."""
    if kind == "causal":
        return b.constant(np.triu(np.full((queries, keys), -np.inf, np.float32), 1))
    if kind == "bias":
        return b.data(batch, 1, queries, keys)
    kept = np.arange(keys) < b.rng.integers(1, keys + 1, (batch, 1, 1, 1))
    if kind == "left":
        return b.input(np.where(kept[..., ::-1], 0, -np.inf).astype(np.float32))
    return b.Mul(b.Sub(1.0, b.Cast(b.input(kept.astype(np.int64)), to=1)), LOWEST)


MASKS = (None, "causal", "bias", "left", "padding")


def attention(b, q, k, v, mask=None):
    """On [batch, heads, length, width], with one of MASKS."""
    scores = b.Mul(b.MatMul(q, b.Transpose(k, perm=[0, 1, 3, 2])), q.shape[-1] ** -0.5)
    if mask:
        scores = b.Add(scores, attention_mask(b, mask, q.shape[0], q.shape[2], k.shape[2]))
    return b.MatMul(b.Softmax(scores), v)


def self_attention(b, x, heads, width, mask=None):
    batch, length, _ = x.shape
    split = [b.Reshape(linear(b, x, heads * width), [batch, length, heads, width]) for _ in "qkv"]
    y = attention(b, *(b.Transpose(part, perm=[0, 2, 1, 3]) for part in split), mask)
    return b.Reshape(b.Transpose(y, perm=[0, 2, 1, 3]), [batch, length, heads * width])
