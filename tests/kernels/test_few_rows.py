"""The kernels that decode: products of few rows by weights that stay packed, and attention of few queries."""

import numpy as np
import pytest
from onnx import TensorProto, helper, parser
from scipy import special

from support import TARGETS
from support.nodes import integers, model_of, noise, on_onnx_runtime
from support.targets import Target

ON_DEVICE = {name: TARGETS[name] for name in ("gpu", "matrix", "weak")} | {"wide": Target("gpu", hide="index32")}


def assert_close(actual, expected, rounded):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= (3e-3 if rounded else 1e-5) * np.abs(expected).max()


def packed_product(x, columns, bits, block, zeros, source="x", output="y"):
    """A MatMulNBits node, its constants, and the weights that they stand for."""
    depth, seed = x.shape[-1], ord(output[0])
    blocks = depth // block
    codes = integers(0, 256, columns, blocks, block * bits // 8, dtype=np.uint8, seed=seed)
    scales = noise(columns, blocks, scale=4 / 2**bits / depth**0.5, dtype=x.dtype, seed=seed)

    def unpacked(packed):
        return (packed if bits == 8 else np.stack([packed & 15, packed >> 4], -1)).reshape(columns, -1).astype(float)

    constants, centres = {f"{output}_codes": codes, f"{output}_scales": scales}, np.full(scales.shape, 2 ** (bits - 1))
    if zeros == "packed":
        constants["zeros"] = integers(0, 256, columns, -(-blocks * bits // 8), dtype=np.uint8)
        centres = unpacked(constants["zeros"])[:, :blocks]
    if zeros == "floats":
        centres = constants["zeros"] = abs(noise(columns, blocks, dtype=x.dtype))
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    node = helper.make_node("MatMulNBits", [source, *constants], [output], domain="com.microsoft", **sizes)
    return node, constants, ((unpacked(codes) - centres.repeat(block, 1)) * scales.repeat(block, 1)).T


@pytest.mark.parametrize(
    ("target", "dtype", "rows", "columns", "depth", "bits", "block", "zeros"),
    [
        ("gpu", np.float32, 1, 203, 352, 4, 32, None),
        ("matrix", np.float16, 1, 67, 2304, 4, 128, "packed"),
        ("matrix", np.float32, 3, 203, 352, 8, 32, "floats"),
        ("gpu", np.float32, 2, 203, 352, 8, 16, "packed"),
        ("gpu", np.float32, 4, 9, 9600, 4, 32, "floats"),
        ("weak", np.float32, 4, 35, 2080, 4, 32, None),
        ("wide", np.float32, 1, 203, 352, 4, 32, "packed"),
        ("gpu", np.float32, 1, 203, 336, 4, 16, None),
        ("gpu", np.float32, 1, 40, 64, 4, 32, None),
        ("gpu", np.float32, 21, 43, 96, 4, 32, "packed"),
        ("matrix", np.float16, 21, 43, 96, 4, 32, None),
        ("matrix", np.float16, 21, 43, 160, 4, 32, "packed"),
        ("matrix", np.float32, 21, 43, 96, 8, 32, "floats"),
    ],
)
def test_weights_stay_packed(devices, target, dtype, rows, columns, depth, bits, block, zeros):
    inputs = {"x": noise(rows, 1, depth, dtype=dtype)}
    node, constants, weights = packed_product(inputs["x"], columns, bits, block, zeros)
    pipeline = devices.compile(ON_DEVICE[target], model_of([node], inputs, "y", constants))
    assert_close(pipeline.run(inputs)[0], inputs["x"] @ weights, target == "matrix")
    plan = pipeline.explain()
    assert [step.unit for step in plan.steps] == ["matrix" if target == "matrix" and rows > 4 else "gpu"]
    assert plan.weight_bytes < 1.2 * sum(x.nbytes for x in constants.values())


@pytest.mark.parametrize(
    ("element", "axis", "has_zeros"),
    [
        (TensorProto.INT4, 0, False),
        (TensorProto.UINT4, 1, True),
        (TensorProto.INT4, 0, True),
        (TensorProto.INT8, 0, True),
    ],
)
def test_dequantised_blocks_stay_packed(devices, element, axis, has_zeros):
    bits, inputs = 8 if element == TensorProto.INT8 else 4, {"x": noise(1, 256)}
    shape, blocks = ((256, 300), (8, 300)) if axis == 0 else ((300, 256), (300, 8))
    names = ["codes", "scales", *["zeros"] * has_zeros]
    nodes = [
        helper.make_node("DequantizeLinear", names, ["w"], axis=axis, block_size=32),
        helper.make_node("Gemm", ["x", "w"], ["y"], transB=axis),
    ]
    model = model_of(nodes, inputs, "y", {"scales": noise(*blocks)})
    for name, dims in (("codes", shape), ("zeros", blocks))[: 1 + has_zeros]:
        data = integers(0, 256, dims[0] * dims[1] * bits // 8, dtype=np.uint8).tobytes()
        model.graph.initializer.append(TensorProto(name=name, data_type=element, dims=dims, raw_data=data))
    (expected,) = on_onnx_runtime(model, inputs, optimise=False)
    for name, kernel in (("cpu", "packed matmul"), ("gpu", f"{bits}-bit matmul")):
        pipeline = devices.compile(TARGETS[name], model)
        assert_close(pipeline.run(inputs)[0], expected, False)
        assert any(kernel in step.kernel for step in pipeline.explain().steps)


@pytest.mark.parametrize("factor", [1e-7, 1e7])
def test_packed_weights_beyond_fp16_keep_their_digits(devices, factor):
    inputs = {"x": noise(16, 64)}
    node, constants, weights = packed_product(inputs["x"], 24, 4, 32, None)
    constants["y_scales"][5] *= factor
    (y,) = devices.run(TARGETS["matrix"], model_of([node], inputs, "y", constants), inputs)
    assert_close(y[:, 5], inputs["x"] @ weights[:, 5] * factor, True)


@pytest.mark.parametrize(
    ("target", "rows", "width", "norm", "bits"),
    [
        ("gpu", 1, 301, "LayerNormalization", None),
        ("weak", 3, 2100, "LayerNormalization", None),
        ("matrix", 1, 288, "RMSNormalization", None),
        ("matrix", 4, 288, "RMSNormalization", 4),
    ],
)
def test_a_gated_block_takes_two_steps(devices, target, rows, width, norm, bits):
    inputs, inner = {"x": noise(1, rows, width) + 2}, 256
    constants = {"gain": noise(width, scale=1)} | ({"shift": noise(width, scale=0.5)} if norm[0] == "L" else {})
    nodes = [helper.make_node(norm, ["x", *constants], ["n"])]
    between = {"gate": "sigmoid = Sigmoid(gate); swish = Mul(gate, sigmoid)", "up": "gated = Mul(swish, up)"}
    for source, output, depth, columns in (
        ("n", "gate", width, inner),
        ("n", "up", width, inner),
        ("gated", "down", inner, width),
    ):
        if bits:
            node, more, _ = packed_product(noise(depth), columns, bits, 32, None, source, output)
        else:
            node = helper.make_node("MatMul", [source, f"{output}_weights"], [output])
            more = {f"{output}_weights": noise(depth, columns, scale=depth**-0.5, seed=len(output))}
        nodes += [node, *map(parser.parse_node, between.get(output, "y = Add(down, x)").split(";"))]
        constants |= more
    model = model_of(nodes, inputs, "y", constants, 23)
    pipeline = devices.compile(ON_DEVICE[target], model)
    assert_close(pipeline.run(inputs)[0], on_onnx_runtime(model, inputs)[0], target == "matrix")
    plan = pipeline.explain()
    assert len(plan.steps) == 2
    assert plan.weight_bytes < 1.1 * sum(x.nbytes for x in constants.values())


@pytest.mark.parametrize(("widths", "steps"), [((4, 4, 4), 1), ((4, 8, 4), 2)])
def test_packed_products_of_one_operand_are_merged(devices, widths, steps):
    inputs = {"x": noise(2, 64)}
    nodes, constants, weights = zip(
        *(
            packed_product(inputs["x"], 64 if name == "q" else 16, bits, 32, None, "x", name)
            for bits, name in zip(widths, "qkv", strict=True)
        ),
        strict=True,
    )
    constants = {name: x for part in constants for name, x in part.items()}
    model = model_of([*nodes, helper.make_node("Concat", list("kvq"), ["y"], axis=1)], inputs, "y", constants)
    pipeline = devices.compile(TARGETS["gpu"], model)
    assert_close(pipeline.run(inputs)[0], inputs["x"] @ np.hstack([*weights[1:], weights[0]]), False)
    plan = pipeline.explain()
    assert sum("matmul" in step.kernel for step in plan.steps) == steps
    assert plan.weight_bytes < 1.1 * sum(x.nbytes for x in constants.values())


def test_three_packed_gates_are_interleaved(devices):
    inputs = {"x": noise(1, 256)}
    node, constants, weights = packed_product(inputs["x"], 300, 4, 32, "packed")
    lines = ["a, b, c = Split<axis=1, num_outputs=3>(y)", "d = Mul(a, b)", "z = Sub(d, c)"]
    pipeline = devices.compile(TARGETS["gpu"], model_of([node, *map(parser.parse_node, lines)], inputs, "z", constants))
    a, b, c = np.split(inputs["x"] @ weights, 3, 1)
    assert_close(pipeline.run(inputs)[0], a * b - c, False)
    assert [step.kernel[:18] for step in pipeline.explain().steps] == ["4-bit matmul 1x400"]


@pytest.mark.parametrize("element", [TensorProto.UINT8, TensorProto.UINT4, TensorProto.INT4])
def test_a_table_stays_packed(devices, element):
    inputs, packed = {"ids": np.int64([[3, -1, 200]])}, integers(0, 256, 300, 64, dtype=np.uint8)
    scales = noise(300, 4)
    node = helper.make_node(
        "GatherBlockQuantized", ["table", "ids", "scales"], ["y"], domain="com.microsoft", block_size=32
    )
    model = model_of([node], inputs, "y", {"table": packed, "scales": scales})
    if element != TensorProto.UINT8:
        model.graph.initializer[0].data_type, model.graph.initializer[0].dims[1] = element, 128
    pipeline = devices.compile(TARGETS["gpu"], model)
    assert_close(pipeline.run(inputs)[0], on_onnx_runtime(model, inputs)[0], False)
    assert pipeline.explain().weight_bytes < 1.05 * (packed.nbytes + scales.nbytes)


def attention(inputs, masking="s = Add(raw, mask)", guard="p = Identity(soft)"):
    body = f"t = Transpose<perm=[0, 1, 3, 2]>(k); raw = MatMul(q, t); {masking};"
    body += f"soft = Softmax(s); {guard}; y = MatMul(p, v)"
    constants = {"zero": np.float32(0), "lowest": np.float32(-np.inf)}
    return model_of([parser.parse_node(line) for line in body.split(";")], inputs, "y", constants)


@pytest.mark.parametrize(
    ("target", "heads", "shared", "queries", "keys", "width", "value_width", "kernels"),
    [
        ("gpu", 2, 2, 1, 250, 136, 64, 1),
        ("gpu", 70, 70, 2, 9, 16, 16, 1),
        ("gpu", 6, 1, 1, 700, 20, 35, 2),
        ("matrix", 2, 2, 7, 300, 16, 16, 2),
        ("gpu", 1, 1, 2, 290, 256, 136, 2),
        ("wide", 3, 3, 3, 2100, 8, 8, 2),
    ],
)
def test_few_queries(devices, target, heads, shared, queries, keys, width, value_width, kernels):
    inputs = {"q": noise(2, heads, queries, width, scale=2 / width**0.5), "k": noise(2, shared, keys, width, scale=1)}
    inputs |= {"v": noise(2, shared, keys, value_width, seed=1), "mask": noise(2, 1, queries, keys, scale=1)}
    inputs["mask"][0, :, 0, 5:] = -np.inf
    inputs["mask"][1, :, -1] = np.finfo(np.float32).min  # it swallows the scores, so all keys weigh the same
    pipeline = devices.compile(ON_DEVICE[target], attention(inputs))
    scores = inputs["q"] @ inputs["k"].swapaxes(2, 3) + inputs["mask"]
    assert_close(pipeline.run(inputs)[0], special.softmax(scores.astype(float), -1) @ inputs["v"], target == "matrix")
    assert [(step.dispatches, "keys in" in step.kernel) for step in pipeline.explain().steps] == [(kernels, True)]


@pytest.mark.parametrize("keys", [40, 400])
@pytest.mark.parametrize("guard", ["p = Identity(soft)", "bad = IsNaN(soft); p = Where(bad, zero, soft)"])
def test_scores_that_are_not_finite(devices, keys, guard):
    inputs = {"q": noise(1, 3, 3, 8, scale=1), "k": noise(1, 3, keys, 8, scale=1), "v": noise(1, 3, keys, 8)}
    inputs["seen"] = np.ones((1, 1, 3, keys), bool)
    inputs["seen"][..., 0, 20:] = inputs["seen"][..., 2, :] = False
    inputs["k"][0, 0, 30], inputs["k"][0, 1, 31, 0] = np.nan, np.inf * np.sign(inputs["q"][0, 1, 1, 0])
    model = attention(inputs, "s = Where(seen, raw, lowest)", guard)
    with np.errstate(invalid="ignore"):
        scores = np.where(inputs["seen"], inputs["q"] @ inputs["k"].swapaxes(2, 3), -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
    expected = (np.nan_to_num(weights) if "IsNaN" in guard else weights) @ inputs["v"]
    np.testing.assert_allclose(devices.run(TARGETS["gpu"], model, inputs)[0], expected, atol=1e-5)
