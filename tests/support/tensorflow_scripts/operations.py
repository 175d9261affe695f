"""Each operation and its gradient, in a tf.function with open shapes and in eager calls, which Tenon never sees."""

import numpy as np
import tensorflow as tf
from tensorflow import nn

from cases import graphs_of, main

random = np.random.default_rng(0)


def floats(*shape, low=-2):
    return random.uniform(low, 2, shape).astype(np.float32)


def each(module, names):
    return lambda *inputs: [getattr(module, name)(*inputs) for name in names.split()]


def batch_norm(training, **options):
    def normalize(*inputs):
        y, *statistics = tf.compat.v1.nn.fused_batch_norm(*inputs, is_training=training, **options)
        return [y, *map(tf.stop_gradient, statistics)]

    return normalize


def uneven(y):
    """So that each element has a gradient of its own."""
    return y * tf.sin(tf.reshape(tf.cast(tf.range(tf.size(y)), y.dtype), tf.shape(y)) + 1)


def resizes(x):
    forms = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    ops = [tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor]
    return [op(images=x, size=size, **form) for op in ops for form in forms for size in ([14, 3], [1, 11])]


def weights(*shape):
    return tf.constant(floats(*shape))


X, IMAGES, INTEGERS = floats(3, 4), floats(2, 7, 6, 4), random.integers(-9, 9, (3, 4), np.int32)
EDGES = np.array([[0, 6, -0.0, 0.5], [1.5, -2.5, 30, -30], [8, -8, 1e-4, 2]], np.float32)
STATISTICS = [floats(4), floats(4), floats(4), floats(4, low=1)]
FILTER, DEPTHWISE, DENSE, BIAS = weights(3, 3, 4, 4), weights(3, 3, 4, 1), weights(4, 4), weights(4)

OPERATIONS = {
    "activations": (each(nn, "elu relu relu6 selu sigmoid softplus softsign tanh leaky_relu gelu silu softmax"), EDGES),
    "rounding": (each(tf.math, "abs ceil floor negative rint round sign square"), EDGES),
    "functions": (each(tf.math, "cos erf exp expm1 log log1p reciprocal rsqrt sin sqrt tan"), floats(3, 4, low=1.6)),
    "erfc": (lambda x: tf.math.log(tf.math.erfc(x)), np.linspace(-4, 9, 12, dtype=np.float32).reshape(3, 4)),
    "chain": (lambda x: tf.stop_gradient(tf.exp(tf.sqrt(tf.abs(x)))), X),
    "pairs": (each(tf.math, "add subtract multiply divide maximum minimum squared_difference floordiv"), X, floats(4)),
    "powers": (lambda x, y: [x**y, tf.math.xlogy(y, x), tf.math.xdivy(y, x), y % x], floats(3, 1, low=0.1), X),
    "no_nan": (each(tf.math, "divide_no_nan multiply_no_nan"), X, EDGES),
    "comparisons": (each(tf.math, "equal not_equal less less_equal greater greater_equal"), EDGES, EDGES[:1]),
    "not_finite": (lambda x: each(tf.math, "is_nan is_inf is_finite")(x / x[0]), EDGES),
    "logic": (lambda x: [(x > 0) & (x < 1), (x < 0) | (x > 1), ~tf.reduce_any(x > 1, 0), tf.reduce_all(x > -1, 1)], X),
    "integers": (lambda x: [x // -4, x % -4, x % 3, x & 5, x | 5, x ^ 5, tf.reduce_sum(x, 0)], INTEGERS),
    "casts": (lambda x: [tf.cast(x, tf.int32), tf.cast(x, tf.bool), tf.bitcast(x, tf.int32)], EDGES),
    "choices": (
        lambda x, y: [tf.where(x > 0, x, y), tf.compat.v1.where(x[:, 0] > 0, x, y), tf.add_n([x, y, x])],
        X,
        -X,
    ),
    "reductions": (lambda x: each(tf, "reduce_sum reduce_mean reduce_max reduce_min")(x, [0, -1]), floats(3, 4, 2)),
    "more_reductions": (lambda x: [tf.argmax(x, 1), tf.argmin(x, 0), tf.reduce_sum(x, []), nn.l2_loss(x)], EDGES),
    "running_sums": (lambda x: [tf.cumsum(x, 1), tf.cumsum(x, 0, exclusive=True, reverse=True)], X),
    "losses": (
        lambda x, y, labels: [
            nn.softmax_cross_entropy_with_logits(nn.softmax(y), x),
            nn.sparse_softmax_cross_entropy_with_logits(labels, x),
            nn.sigmoid_cross_entropy_with_logits(y, x),
            nn.log_softmax(x),
        ],
        X,
        floats(3, 4),
        np.array([3, 0, 1]),
    ),
    "draws": (lambda x: tf.random.stateless_uniform(tf.shape(x), [7, -3]), floats(3, 7)),
    "views": (lambda x: [tf.transpose(x), tf.squeeze(x[:, None]), tf.expand_dims(x, -1), tf.reshape(x, [2, -1])], X),
    "repeats": (lambda x: [tf.tile(x, [2, 3]), tf.broadcast_to(x, [2, 3, 4]), tf.ones_like(x), tf.reverse(x, [1])], X),
    "joins": (lambda x, y: [tf.concat([x, y, x], -1), tf.stack([x, -x], 1)], X, floats(3, 2)),
    "splits": (lambda x: [*tf.split(x, 2, 1), *tf.split(x, [1, -1], 0), *tf.unstack(x, 4, -1)], X),
    "slices": (
        lambda x: [x[1, ..., ::-2], x[:, None, -1, 1:99], x[..., -1], tf.slice(x, [0, 1, 2, 1], [1, -1, 2, 2])],
        IMAGES,
    ),
    "pads": (
        lambda x: [tf.pad(x, [[1, 2], [0, 3]], *form) for form in [(), ("REFLECT",), ("SYMMETRIC",), ("CONSTANT", 2)]],
        X,
    ),
    "gathers": (
        lambda x, ids: [tf.gather(x, ids), tf.stop_gradient(tf.gather_nd(x, ids))],
        X,
        np.array([[2, 0], [2, 1]]),
    ),
    "segments": (lambda x, ids: tf.stop_gradient(tf.math.unsorted_segment_sum(x, ids, 4)), X, np.array([2, -1, 2])),
    "one_hot": (lambda ids: [tf.one_hot(ids, 5), tf.one_hot(ids, 3, 7, -1, axis=0)], INTEGERS),
    "bands": (lambda x: [tf.linalg.band_part(x, -1, 0), tf.linalg.band_part(x, 1, 2)], X),
    "pixels": (lambda x: [nn.depth_to_space(x, 2), nn.space_to_depth(x, 2)], floats(2, 4, 6, 8)),
    "blocks": (
        lambda x: tf.batch_to_space(tf.space_to_batch(x, [2, 3], [[1, 0], [0, 3]]), [3, 2], [[0, 1], [2, 0]]),
        IMAGES,
    ),
    "resizes": (resizes, IMAGES),
    "products": (
        lambda x, y: [x @ y, tf.matmul(y, x, True, True), tf.matmul(x[None], x, adjoint_b=True)],
        X,
        floats(4, 2),
    ),
    "einsum": (
        lambda x, y: [tf.einsum("...hwc,cd->...wdh", x, y), tf.einsum("abcd,abed->ace", x, x)],
        IMAGES,
        floats(4, 2),
    ),
    "convolutions": (
        lambda x, w: [
            nn.conv2d(x, w, 2, "SAME"),
            nn.conv2d(x, w, [1, 3], "VALID"),
            nn.conv2d(x, w, 1, "SAME", dilations=2),
            nn.conv2d(x, w, 1, [[0, 0], [2, 0], [1, 3], [0, 0]]),
            nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"),
        ],
        IMAGES,
        floats(3, 2, 4, 2),
    ),
    "transposed": (lambda x, w: nn.conv2d_transpose(x, w, [2, 13, 12, 3], 2, "SAME"), IMAGES, floats(3, 3, 3, 4)),
    "volumes": (
        lambda x, w: [nn.conv3d(x, w, [1, 2, 1, 2, 1], "SAME"), *each(nn, "max_pool3d avg_pool3d")(x, 2, 2, "SAME")],
        floats(1, 4, 3, 5, 2),
        floats(2, 2, 3, 2, 3),
    ),
    "pools": (
        lambda x: [y for pad in ("SAME", "VALID") for y in each(nn, "max_pool2d avg_pool2d")(x, 3, 2, pad)],
        IMAGES,
    ),
    "tied_pool": (lambda x: nn.max_pool2d(x, 2, 2, "VALID"), IMAGES.round()),
    "bias": (nn.bias_add, IMAGES, floats(4)),
    "batch_norm": (batch_norm(False), IMAGES, *STATISTICS),
    "batch_norm_training": (batch_norm(True, exponential_avg_factor=0.25), IMAGES, *STATISTICS),
}

# Grappler fuses these only where the shapes are fixed and no gradient needs the values between.
FUSED = {
    "fused_dense": (
        lambda x: [
            f(nn.bias_add(x @ (DENSE * i), BIAS)) for i, f in enumerate([nn.relu, nn.leaky_relu, nn.gelu, nn.tanh], 1)
        ],
        X,
    ),
    "fused_convolution": (lambda x: nn.relu6(nn.bias_add(nn.conv2d(x, FILTER, 1, "SAME"), BIAS) + x), IMAGES),
    "fused_depthwise": (
        lambda x: nn.elu(nn.bias_add(nn.depthwise_conv2d(x, DEPTHWISE, [1] * 4, "SAME"), BIAS)),
        IMAGES,
    ),
    "fused_batch_norm": (
        lambda x, *rest: [nn.relu(batch_norm(False)(y, *rest)[0]) for y in (x, nn.conv2d(x, FILTER, 1, "SAME"))],
        IMAGES,
        *STATISTICS,
    ),
    "fused_scores": (lambda x, mask: tf.matmul(x, x, transpose_b=True) * 0.5 + mask, IMAGES, floats(2, 1, 6, 6)),
    "fused_gates": (lambda x: [x * tf.sigmoid(x), x * tf.tanh(nn.softplus(x))], X),
}


def case(name, function, *inputs):
    def everything(square, *inputs):
        with tf.GradientTape() as tape:
            tape.watch(sources := [x for x in inputs if x.dtype.is_floating and name not in FUSED])
            outputs = tf.nest.flatten(function(*inputs))
            terms = [uneven(y) for y in outputs if y.dtype.is_floating]
        gradients = tape.gradient(terms, sources) if terms and sources else []
        return [square @ square, *outputs, *(tf.convert_to_tensor(each) for each in gradients if each is not None)]

    def run():
        tensors = list(map(tf.constant, [np.eye(2, dtype=np.float32), *inputs]))
        signature = [tf.TensorSpec(x.shape if name in FUSED else [None] * x.ndim, x.dtype) for x in tensors]
        found, report = graphs_of(tf.function(everything, signature, autograph=False), *tensors)
        return [x.numpy() for x in found], [x.numpy() for x in everything(*tensors)], report

    run.__name__ = name
    return run


main([case(name, *row) for name, row in (OPERATIONS | FUSED).items()])
