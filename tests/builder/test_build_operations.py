"""The builder's operations, against NumPy, SciPy and ONNX Runtime."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, special

import tenon
from support.built import check, fed, normal, shared_device
from support.nodes import Node

EDGES = {
    "zero": "constant",
    "constant": "constant",
    "clamp": "edge",
    "reflect": "reflect",
    "symmetric": "symmetric",
    "periodic": "wrap",
}
REDUCTIONS = {"sum": np.sum, "mean": np.mean, "min": np.min, "max": np.max, "product": np.prod}


def by_onnxruntime(kind, *arrays, **attributes):
    return Node(kind, 19, *arrays, **attributes).on_onnx_runtime()[0]


def test_functions_of_one_operand(host):
    a = np.linspace(0.1, 0.9, 7, dtype=np.float32)
    x, feeds = fed(host, a)
    names = "sign floor ceil round sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh"
    check(host, feeds, *[(getattr(tenon, name)(x), getattr(np, name)(a)) for name in names.split()])
    check(
        host,
        feeds,
        (tenon.acosh(x + 1), np.acosh(a + 1)),
        (tenon.erf(x), special.erf(a)),
        (tenon.sigmoid(x), special.expit(a)),
        (tenon.relu(x - 0.5), np.maximum(a - 0.5, 0)),
        (tenon.gelu(x), a * special.ndtr(a)),
        (tenon.is_nan(tenon.sqrt(x - 0.4)), a < 0.4),
        (tenon.is_inf(1 / tenon.floor(2 * x)), a < 0.5),
    )


EXPRESSIONS = "a+b a-b 2-a a*b a//b a%b 7%b 7//b a**2 -a abs(a) a@a.T"
EXPRESSIONS += " a<b a<=b a>b a>=b a==b a!=b a&b a|b a^b ~a a<<2 a>>1"


@pytest.mark.parametrize("expression", EXPRESSIONS.split())
def test_operators_are_numpys(host, expression):
    a, b = np.array([[-7, 0, 5], [3, -3, 8]]), np.array([3, -3, 5])
    x, y, feeds = fed(host, a, b)
    check(host, feeds, (eval(expression, {"a": x, "b": y}), eval(expression)))


def test_floats_divide_and_broadcast(g):
    a, b = normal(2, 1, 3) * 5, normal(4, 1, seed=1)
    x, y, feeds = fed(g, a, b)
    check(
        g,
        feeds,
        (x / y + 1 / x, a / b + 1 / a),
        (x % 2 + x // -1.5, a % 2 + a // -1.5),
        (b * x, b * a),
        (tenon.where(x > y, tenon.clip(x, -1, 2), 0), np.where(a > b, a.clip(-1, 2), 0)),
        (x.astype(np.int32), a.astype(np.int32)),
    )


@pytest.mark.parametrize(
    "numbers",
    [np.int8([-128, -100, -3, 1, 7, 127]), np.float32([0, -0.0, 0.1, 1, -2.5, np.inf, -np.inf, np.nan])],
    ids=["int8", "fp32"],
)
def test_floor_division_at_the_ends_of_a_type(g, numbers):
    x, y, feeds = fed(g, numbers[:, None], numbers)
    with np.errstate(all="ignore"):
        check(g, feeds, (x // y, numbers[:, None] // numbers), (x % y, numbers[:, None] % numbers))


def test_indexing_is_numpys(host):
    a = normal(4, 5, 6)
    x, feeds = fed(host, a)
    s = np.s_
    keys = [1, -1, s[1:3], s[::-1], s[3:0:-2], s[9:], s[-9:2, 1], s[..., 2], s[None, 1, ..., None, ::2], s[:, [4, 0]]]
    keys += [s[1, None, 2], s[..., 1, 2, None], s[:: 10**30], s[-1:-99:-1]]
    check(host, feeds, *[(x[key], a[key]) for key in keys])


def test_views_and_reductions(g):
    a = normal(2, 3, 4)
    x, feeds = fed(g, a)
    check(
        g,
        feeds,
        (x.reshape(-1, 4).T.flip(0), a.reshape(-1, 4).T[::-1]),
        (x.transpose(2, 0, -2).flatten(1).unsqueeze(0).squeeze(0), a.transpose(2, 0, 1).reshape(4, 6)),
        (tenon.concat([x, x[:, :1].broadcast_to((2, 2, 4))], 1), np.concatenate([a, a[:, [0, 0]]], 1)),
        (tenon.positions(x, 1) + x.size(-1), np.indices(a.shape)[1] + 4),
        (x.sum() + x.mean((0, 2), keepdims=True), a.sum() + a.mean((0, 2), keepdims=True)),
        (x.min(0) * x.max(-3) + x.prod(0), a.min(0) * a.max(0) + a.prod(0)),
        (x.argmax(1) - x.argmin(1), a.argmax(1) - a.argmin(1)),
        (x[0, 0] @ x[1].T + x[1] @ x[0, 1], a[0, 0] @ a[1].T + a[1] @ a[0, 1]),
    )


def padded(a, pads, edge):
    return np.pad(a, pads, EDGES[edge], **({"constant_values": 1.5} if edge == "constant" else {}))


@pytest.mark.parametrize("edge", EDGES)
def test_a_pad_may_be_wider_than_its_axis_and_may_crop(host, edge):
    a = normal(3)
    x, feeds = fed(host, a)
    check(
        host,
        feeds,
        (tenon.pad(x, 0, 8, 1, edge, 1.5), padded(a, (8, 1), edge)),
        (tenon.pad(x, 0, -2, 5, edge, 1.5), padded(a, (0, 5), edge)[2:]),
    )


def stencil_by_numpy(a, w, reduction, edge, stride, dilation, padding, offset):
    margin, lead = 12, a.ndim - w.ndim
    wide = padded(a, [(0, 0)] * lead + [(margin, margin)] * w.ndim, edge)
    spans = [
        slice(margin - p + o, margin + n + q + o) for (p, q), o, n in zip(padding, offset, a.shape[lead:], strict=True)
    ]
    reach = [(k - 1) * d + 1 for k, d in zip(w.shape, dilation, strict=True)]
    windows = sliding_window_view(wide[..., *spans], reach, range(lead, a.ndim))
    windows = windows[..., *(slice(None, None, step) for step in [*stride, *dilation])]
    return REDUCTIONS[reduction](windows * w, tuple(range(-w.ndim, 0)))


@pytest.mark.parametrize("window", [(2, 3), (5, 4)], ids=["shifted", "unfolded"])
def test_every_reduction_and_edge_of_a_stencil(g, window):
    a, b = 1 + normal(2, 7, 6) / 4, 1 + normal(*window, seed=1) / 4
    x, w, feeds = fed(g, a, b)
    moves = {"stride": (2, 1), "dilation": (1, 2), "padding": [(2, 3), (1, 2)], "offset": (-1, 3)}
    cases = itertools.product(REDUCTIONS, EDGES)
    if g.device.info.kind != "cpu":  # each once, since every case is a shader
        cases = zip(itertools.cycle(REDUCTIONS), EDGES)
    pairs = [
        (tenon.stencil(x, w, reduction=r, edge=e, constant=1.5, **moves), stencil_by_numpy(a, b, r, e, **moves))
        for r, e in cases
    ]
    check(g, feeds, *pairs)


def test_a_stencil_in_four_dimensions_is_scipys_correlation(g):
    a, w = normal(3, 4, 3, 5), normal(3, 3, 1, 3, seed=1)
    x, feeds = fed(g, a)
    check(g, feeds, (tenon.stencil(x, w, padding="same", edge="symmetric"), ndimage.correlate(a, w, mode="reflect")))


def test_a_mean_of_bytes_does_not_wrap(host):
    x, feeds = fed(host, np.uint8([200, 250, 240]))
    check(host, feeds, (tenon.stencil(x, [1, 1], reduction="mean"), [225, 245]))


@pytest.mark.parametrize("size", [5, 19])
def test_local_response_normalisation_is_one_dispatch(size):
    g, a = tenon.Graph(shared_device("gpu")), normal(1, 24, 32, 32)
    x, _ = fed(g, a)
    g.output("y", x / (2 + 0.5 * tenon.stencil(x * x, np.ones((size, 1, 1)), reduction="mean", padding="same")) ** 0.75)
    pipeline = g.compile()
    assert pipeline.explain().dispatches == 1
    expected = by_onnxruntime("LRN", a, size=size, alpha=0.5, beta=0.75, bias=2.0)
    np.testing.assert_allclose(pipeline(a), expected, rtol=1e-4, atol=1e-6)


def test_convolutions_and_pools(g):
    a, w, v, bias = normal(1, 4, 7, 6), normal(6, 2, 3, 2, seed=1), normal(4, 3, 3, 3, seed=2), normal(6, seed=3)
    x, feeds = fed(g, a)
    check(
        g,
        feeds,
        (
            tenon.conv(x, w, bias, stride=2, padding="same", groups=2),
            by_onnxruntime("Conv", a, w, bias, strides=[2, 2], auto_pad="SAME_UPPER", group=2),
        ),
        (
            tenon.conv_transpose(x, v, stride=2, padding="same"),
            by_onnxruntime("ConvTranspose", a, v, strides=[2, 2], auto_pad="SAME_UPPER"),
        ),
        (tenon.max_pool(x, 2), by_onnxruntime("MaxPool", a, kernel_shape=[2, 2], strides=[2, 2])),
        (
            tenon.average_pool(x, (3, 2), stride=1, padding=[1, (0, 1)]),
            by_onnxruntime("AveragePool", a, kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
        ),
    )


def test_normalisations(host):
    a, scale, bias, mean, variance = (
        normal(2, 3, 3),
        normal(3, seed=1),
        normal(3, seed=2),
        normal(3),
        1 + normal(3) ** 2,
    )
    x, feeds = fed(host, a)
    vectors = scale, bias, mean, variance
    check(
        host,
        feeds,
        (tenon.softmax(x, 1), special.softmax(a, 1)),
        (tenon.log_softmax(x), special.log_softmax(a, -1)),
        (tenon.layer_norm(x, scale, bias), by_onnxruntime("LayerNormalization", a, scale, bias)),
        (tenon.normalize(x, (0, 2), center=False, epsilon=1), a / np.sqrt((a * a).mean((0, 2), keepdims=True) + 1)),
        (tenon.batch_norm(x, *vectors), by_onnxruntime("BatchNormalization", a, *vectors)),
    )


def test_attention_with_masks(g):
    a, b, c = normal(2, 4, 8), normal(2, 4, 8, seed=1), normal(2, 4, 3, seed=2)
    sees = np.array([False, True, False, True])
    q, k, v, feeds = fed(g, a, b, c)
    scores = a @ b.swapaxes(1, 2)
    causal = np.zeros_like(c)  # the first query sees no key
    causal[:, 1:] = special.softmax(np.where(sees & np.tri(4, dtype=bool), scores / 8**0.5, -np.inf)[:, 1:], -1) @ c
    check(
        g,
        feeds,
        (tenon.attention(q, k, v, scale=0), c.mean(1, keepdims=True).repeat(4, 1)),
        (tenon.attention(q, k, v, sees, causal=True), causal),
        (tenon.attention(q, k, v, normal(4, 4), scale=0.1), special.softmax(0.1 * scores + normal(4, 4), -1) @ c),
    )


def test_gather_scatter_and_embedding(g):
    a, updates = normal(2, 3, 4, 2), normal(2, 3, 2, seed=1)
    places = np.array([[[0, 1], [2, -1], [0, 1]], [[1, 0], [-3, 3], [2, 2]]])
    x, at, feeds = fed(g, a, places)
    index = np.arange(2)[:, None], places[..., 0], places[..., 1]
    summed, largest, replaced = a.copy(), a.copy(), a.copy()
    np.add.at(summed, index, updates)
    np.maximum.at(largest, index, updates)
    replaced[1, 0] = updates[0, 0]
    check(
        g,
        feeds,
        (tenon.gather(x, at, batch_rank=1), a[index]),
        (tenon.scatter(x, at, updates, 1, "sum"), summed),
        (tenon.scatter(x, at, updates, 1, "max"), largest),
        (tenon.scatter(x, at[1, :1], np.broadcast_to(updates[0, 0], (1, 4, 2))), replaced),
        (tenon.embedding(x[0, 0], at), a[0, 0][places]),
    )
    with pytest.raises(tenon.ArgumentError, match="gather_"):
        g.evaluate(tenon.gather(x, at + 3, batch_rank=1), feeds)


def test_random_numbers(g):
    like = g.full((4000,), 0)
    draws = [tenon.random_uniform(like, 2, 4), tenon.random_uniform(like, 2, 4), tenon.random_normal(like, 1, 3)]
    first, second, gaussian = g.evaluate(draws, seed=7)
    assert 2 <= first.min() < 2.01 < 3.99 < first.max() <= 4
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06
    np.testing.assert_allclose([gaussian.mean(), gaussian.std()], [1, 3], atol=0.15)
    assert np.array_equal(g.evaluate(draws, seed=7)[0], first)
    assert not np.array_equal(g.evaluate(draws)[0], first)


def test_any_operator(host):
    a = normal(3, 5)
    x, feeds = fed(host, a)
    top, places = host.operator("TopK", x, [2], outputs=2, largest=False)
    filled = host.operator("ConstantOfShape", host.operator("Shape", x), value=np.int32([7]))
    check(
        host,
        feeds,
        (top, np.sort(a)[:, :2]),
        (places, np.argsort(a)[:, :2]),
        (filled, np.full((3, 5), 7)),
        (host.operator("Clip", x, None, 0.5), np.minimum(a, 0.5)),
        (host.operator("Einsum", x, x, equation="ij,kj->ik"), a @ a.T),
    )
    found = host.operator("NonZero", x > 0)
    assert found.shape is None
    np.testing.assert_array_equal(host.evaluate(found * 2, feeds), np.array(np.nonzero(a > 0)) * 2)


@pytest.mark.parametrize("units", ["cpu", "gpu"])
def test_one_operator_is_compiled_once_for_each_signature(units):
    device, a, w = shared_device(units), normal(1, 2, 5, 5), normal(3, 2, 3, 3)
    before = device.counters["plans_compiled"]
    for x, stride in [(a, 1), (-a, 1), (a, 2), (2 * a, 1)]:
        y = tenon.run_operator("Conv", x, w, device=device, strides=[stride, stride])
        np.testing.assert_allclose(y, by_onnxruntime("Conv", x, w, strides=[stride, stride]), atol=1e-5)
    on_device = tenon.run_operator("Conv", tenon.Tensor(2 * a, device), w, strides=[1, 1])
    np.testing.assert_array_equal(on_device.numpy(), y)
    assert device.counters["plans_compiled"] == before + 2
    assert tenon.run_operator("Reshape", on_device, [-1, 9]).shape == (3, 9)
    with pytest.raises(tenon.UnsupportedError, match="Frobnicate"):
        tenon.run_operator("Frobnicate", on_device)
    with pytest.raises(tenon.ArgumentError, match=r"\[1, 2, 5, 5\] with \[3, 2, 3, 3\]"):
        tenon.run_operator("Add", a, w, device=device)


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int8, np.int16, np.int32, np.uint32, np.int64])
def test_sums_of_integers_widen_and_their_means_are_floats(g, dtype):
    top = 1 if dtype == np.bool_ else min(np.iinfo(dtype).max, 2**32)
    array = np.random.default_rng(0).integers(top // 2, top, (40, 2), endpoint=True).astype(dtype)
    x = g.input("x", ("n", 2), dtype)
    total, columns, product, mean = g.evaluate([x.sum(), x.sum(0), x.prod(1), x.mean(0)], {x: array})
    for given, wanted in ((total, array.sum()), (columns, array.sum(0)), (product, array.prod(1))):
        np.testing.assert_array_equal(given, wanted, strict=True)
    np.testing.assert_allclose(mean, array.mean(0).astype(np.float32), rtol=1e-6, strict=True)


def test_a_sum_widens_where_only_a_run_can_tell_the_type(g):
    x = g.input("x", ("n",), np.uint8)
    assert g.evaluate(g.operator("Compress", x, x > 1).sum(), {x: [200, 1, 200]}) == 400
