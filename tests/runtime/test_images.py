"""Vulkan images as inputs and outputs, against ONNX Runtime and NumPy."""

import numpy as np
import pytest
from onnx.helper import make_node as node

import tenon
from support.images import (
    CHANNELS_LAST,
    FORMATS,
    INTEGER_FORMATS,
    SAMPLED,
    SRGB_MODEL,
    STORAGE,
    Image,
    Rig,
    from_srgb,
    to_srgb,
)
from support.nodes import model_of, noise, on_onnx_runtime

BOTH = {"x": 0, "y": 0}


@pytest.fixture(scope="module")
def rig():
    with Rig() as rig:
        yield rig


def planes(colours, channels):
    return np.ascontiguousarray(colours[..., :channels].transpose(0, 3, 1, 2), np.float32)


def assert_holds(stored, format_, colours, tolerance=2e-5):
    # Vulkan lets a store round either way, and an sRGB fetch be half a step off.
    step = 1.01 if format_.white > 1 else np.finfo(format_.dtype).eps * np.abs(colours).max()
    np.testing.assert_allclose(stored, format_.encode(colours), rtol=0, atol=step + tolerance * format_.white)


def stretch(shape, dtype=np.float32):
    """y = 1.5 x - 0.25, which leaves the range of a normalised format at both ends."""
    nodes = [node("Mul", ["x", "a"], ["m"]), node("Sub", ["m", "b"], ["y"])]
    return model_of(
        nodes, {"x": np.zeros(shape, dtype)}, ["y"], {"a": np.array(1.5, dtype), "b": np.array(0.25, dtype)}
    )


def identity(shape, dtype):
    return model_of([node("Identity", ["x"], ["y"])], {"x": np.zeros(shape, dtype)}, ["y"])


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_read_as_a_shader_would(rig, name):
    channels = len(FORMATS[name].order)
    x, y = Image(rig, name, 1, 5, 7), Image(rig, "rgba32f", 1, 5, 7, STORAGE)
    rig.encode(rig.compile(stretch((1, channels, 5, 7)), BOTH), x=x, y=y)
    assert_holds(y.read(), y.format, x.colours * 1.5 - 0.25, 7e-3 if x.format.srgb else 2e-5)


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "depth32"])
def test_a_format_is_written_with_opaque_alpha(rig, name):
    channels = min(len(FORMATS[name].order), 3)
    x, y = Image(rig, "rgba32f", 1, 5, 7), Image(rig, name, 1, 5, 7, STORAGE)
    rig.encode(rig.compile(stretch((1, channels, 5, 7)), BOTH), x=x, y=y)
    assert_holds(y.read(), y.format, x.colours[..., :channels] * 1.5 - 0.25)


@pytest.mark.parametrize("name", ["rgba16f", "bgra8_srgb"])
def test_a_model_can_work_on_srgb_values(rig, name):
    x, y = Image(rig, "rgba32f", 1, 5, 7), Image(rig, name, 1, 5, 7, STORAGE)
    rig.encode(rig.compile(stretch((1, 3, 5, 7)), {"x": SRGB_MODEL, "y": SRGB_MODEL}), x=x, y=y)
    assert_holds(y.read(), y.format, from_srgb(to_srgb(x.colours[..., :3]) * 1.5 - 0.25))


def test_uint8_pixels_pass_exactly(rig):
    x, y = Image(rig, "bgra8", 2, 3, 40), Image(rig, "rgba8", 2, 3, 40, STORAGE)
    rig.encode(rig.compile(identity((2, 3, 40, 4), np.uint8), dict.fromkeys("xy", CHANNELS_LAST)), x=x, y=y)
    np.testing.assert_array_equal(y.read(), x.start[..., [2, 1, 0, 3]])


@pytest.mark.parametrize("name", INTEGER_FORMATS)
def test_plain_integers_are_read_exactly_and_clamped_when_stored(rig, name):
    stored = np.iinfo(INTEGER_FORMATS[name].dtype)
    dtype, channels = np.int32 if stored.min else np.uint32, len(INTEGER_FORMATS[name].order)
    x, y = Image(rig, name, 2, 5, 7), Image(rig, name, 2, 5, 7, STORAGE)
    nodes = [node("Mul", ["x", "a"], ["m"]), node("Sub", ["m", "b"], ["y"])]
    numbers = {"a": np.array(4, dtype), "b": np.array(stored.max * 2 // 3 * bool(stored.min) + 1, dtype)}
    model = model_of(nodes, {"x": np.zeros((2, channels, 5, 7), dtype)}, ["y"], numbers)
    rig.encode(rig.compile(model, BOTH), x=x, y=y)
    expected = x.start.astype(dtype) * numbers["a"] - numbers["b"]
    np.testing.assert_array_equal(y.read(), expected.clip(stored.min, stored.max))


def test_negative_integers_come_back_with_their_sign(rig):
    x, y = Image(rig, "rg16_sint", 1, 5, 7), Image(rig, "rg16_sint", 1, 5, 7, SAMPLED | STORAGE)
    z = Image(rig, "rgba32_sint", 1, 5, 7, STORAGE)
    model = model_of(
        [node("Mul", ["x", "a"], ["y"])], {"x": np.zeros((1, 2, 5, 7), np.int32)}, ["y"], {"a": np.array(-2, np.int32)}
    )
    pipeline = rig.compile(model, BOTH)
    rig.encode(pipeline, x=x, y=y)
    rig.encode(pipeline, x=y, y=z)
    expected = np.maximum(x.start.astype(np.int32) * -2, -32768) * -2
    np.testing.assert_array_equal(z.read(), np.concatenate([expected, np.broadcast_to([0, 1], expected.shape)], -1))


def test_classes_go_to_an_integer_image(rig):
    x, y = Image(rig, "rgba32f", 1, 5, 7), Image(rig, "r32_uint", 1, 5, 7, STORAGE)
    nodes = [node("ArgMax", ["x"], ["best"], axis=1), node("Cast", ["best"], ["y"], to=12)]
    rig.encode(rig.compile(model_of(nodes, {"x": np.zeros((1, 4, 5, 7), np.float32)}, ["y"]), BOTH), x=x, y=y)
    np.testing.assert_array_equal(y.read(), x.start.argmax(-1, keepdims=True))


@pytest.mark.parametrize(
    ("dtype", "name", "message"),
    [
        (np.float32, "rgba32_uint", "takes a float or normalised format, and the image has a UINT one"),
        (np.uint32, "rgba32f", "takes a UINT format, and the image has a float or normalised one"),
        (np.int32, "rgba32_uint", "takes a SINT format, and the image has a UINT one"),
    ],
)
def test_a_format_must_hold_the_bindings_kind_of_number(rig, dtype, name, message):
    pipeline = rig.compile(identity((1, 4, 5, 7), dtype), BOTH)
    for port, usage in (("x", SAMPLED), ("y", STORAGE)):
        with pytest.raises(tenon.ArgumentError, match=f'"{port}".*{message}'):
            rig.encode(pipeline, **{port: Image(rig, name, 1, 5, 7, usage)})


def test_a_region_of_a_level_and_of_some_layers_is_all_that_is_touched(rig):
    x = Image(rig, "rgba32f", 3, 9, 12, region=((4, 1), (7, 5)), mip_level=1, first_layer=1, layer_count=2)
    y = Image(rig, "rgba32f", 4, 8, 9, STORAGE, region=((2, 3), (0, 0)), first_layer=2, layer_count=2)
    rig.encode(rig.compile(stretch((2, 4, 5, 7)), BOTH), x=x, y=y)
    expected = y.start.copy()
    expected[2:, 3:, 2:] = x.start[1:, 1:6, 4:11] * 1.5 - 0.25
    np.testing.assert_allclose(y.read(), expected, rtol=0, atol=1e-6)


def test_two_regions_of_one_image_may_be_input_and_output_unless_they_meet(rig):
    pipeline = rig.compile(stretch((1, 4, 5, 7)), BOTH)
    x = Image(rig, "rgba32f", 1, 5, 14, SAMPLED | STORAGE, region=((0, 0), (7, 5)))
    rig.encode(pipeline, x=x, y=Image(rig, "rgba32f", 1, 5, 14, SAMPLED | STORAGE, x, region=((7, 0), (7, 5))))
    np.testing.assert_allclose(x.read()[:, :, 7:], x.start[:, :, :7] * 1.5 - 0.25, atol=1e-6)
    with pytest.raises(tenon.Error, match='output "y" overlaps input "x"'):
        rig.encode(pipeline, x=x, y=Image(rig, "rgba32f", 1, 5, 14, SAMPLED | STORAGE, x, region=((6, 0), (7, 5))))


def conv(x, name, **attributes):
    return node("Conv", [x, f"{name}_w", f"{name}_b"], [name], **{"pads": [1] * 4} | attributes)


def weights(name, outputs, inputs, side=3):
    return {f"{name}_w": noise(outputs, inputs, side, side, scale=0.15), f"{name}_b": noise(outputs, scale=0.1)}


def shuffler(factor, channels, mode):
    nodes = [
        conv("x", "c"),
        node("DepthToSpace", ["c"], ["d"], blocksize=factor, mode=mode),
        node("Resize", ["x", "", "scales"], ["r"], mode="nearest"),
        node("Add", ["d", "r"], ["y"]),
    ]
    constants = weights("c", channels * factor**2, channels) | {"scales": np.float32([1, 1, factor, factor])}
    return channels, nodes, constants


def to_last_axis(x):
    return node("Transpose", [x], ["t"], perm=[0, 2, 3, 1])


# The input's channels, the nodes and the constants.
NETWORKS = {
    "two convolutions": (
        3, [conv("x", "c"), node("Relu", ["c"], ["r"]), conv("r", "y")], weights("c", 8, 3) | weights("y", 3, 8)
    ),
    "strided": (3, [conv("x", "y", strides=[2, 2])], weights("y", 4, 3)),
    "pixel shuffle": shuffler(2, 3, "CRD"),
    "pixel shuffle by 3": shuffler(3, 3, "CRD"),
    "depth to space": shuffler(2, 3, "DCR"),
    "grey pixel shuffle": shuffler(2, 1, "CRD"),
    "rgba pixel shuffle by 3": shuffler(3, 4, "CRD"),
    "transposed": (
        3, [node("ConvTranspose", ["x", "y_w", "y_b"], ["y"], strides=[2, 2], pads=[1] * 4)], weights("y", 3, 3, 4)
    ),
    "depthwise": (3, [conv("x", "y", group=3)], weights("y", 3, 1)),
    "pool": (2, [node("MaxPool", ["x"], ["y"], kernel_shape=[2, 2])], {}),
    "per pixel": (4, [to_last_axis("x"), node("MatMul", ["t", "w"], ["y"])], {"w": noise(4, 3, scale=0.3)}),
    "softmax": (3, [node("Softmax", ["x"], ["y"], axis=1)], {}),
}  # fmt: skip
ON_MATRICES = ["two convolutions", "strided", "pixel shuffle", "pixel shuffle by 3"]


@pytest.mark.parametrize(
    ("name", "precision", "size"),
    [(name, "model", (13, 18)) for name in NETWORKS]
    + [(name, "fp16", (13, 18)) for name in ON_MATRICES]
    + [(name, "model", (5, 6)) for name in ["pixel shuffle", "per pixel"]],
)
def test_a_network_reads_and_writes_images_in_its_own_kernels(rig, name, precision, size):
    channels, nodes, constants = NETWORKS[name]
    x = Image(rig, "rgba8", 1, *size)
    inputs = {"x": planes(x.colours, channels)}
    model = model_of(nodes, inputs, ["y"], constants)
    (expected,) = on_onnx_runtime(model, inputs)
    if name != "per pixel":
        expected = expected.transpose(0, 2, 3, 1)
    y = Image(rig, "rgba32f", *expected.shape[:3], STORAGE)
    pipeline = rig.compile(model, BOTH, precision=precision)
    rig.encode(pipeline, x=x, y=y)
    assert_holds(y.read(), y.format, expected, 4e-3 if precision == "fp16" else 2e-5)
    # A softmax spreads a row over threads, so a map gathers its texels.
    anchors = sum(n.op_type in {"Conv", "ConvTranspose", "MaxPool", "MatMul", "Softmax"} for n in nodes)
    verdicts = precision == "fp16"
    assert pipeline.explain().dispatches == anchors + (name == "softmax") + verdicts


def test_images_and_tensors_mix_in_one_kernel(rig):
    """A tap's channel is known only at run time here, and lies past a texel's four in the other inputs."""
    images = {"a": Image(rig, "rgba16f", 1, 6, 9), "b": Image(rig, "depth32", 1, 6, 9)}
    inputs = {"a": planes(images["a"].colours, 3), "b": planes(images["b"].colours, 1), "c": noise(1, 2, 6, 9)}
    model = model_of(
        [node("Concat", ["a", "b", "c"], ["x"], axis=1), conv("x", "y")], inputs, ["y"], weights("y", 5, 6)
    )
    (expected,) = on_onnx_runtime(model, inputs)
    y = tenon.Tensor(np.zeros_like(expected), rig)
    rig.encode(rig.compile(model, {"a": 0, "b": 0}), **images, c=tenon.Tensor(inputs["c"], rig), y=y)
    np.testing.assert_allclose(y.numpy(), expected, atol=2e-5)


DOUBLE = """#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
void main() { uint i = gl_GlobalInvocationID.x; if (i < y.length()) y[i] = 2 * x[i]; }
"""


def doubled_by_a_kernel(rig, x):
    return tenon.KernelNode(tenon.Kernel(DOUBLE, rig))(x)


@pytest.mark.parametrize(
    ("build", "factor"),
    [
        (doubled_by_a_kernel, 2),
        (lambda _, x: tenon.cond(x.sum() > 0, lambda: x, lambda: x * 5), 1),
        (lambda _, x: tenon.cond(x.sum() < 0, lambda: x, lambda: x * 5), 5),
        (lambda _, x: tenon.while_loop(lambda s: s.sum() < x.sum() * 2.5, lambda s: s + x, x, bound=6), 3),
        (lambda _, x: x.graph.variable("v", np.zeros((1, 3, 5, 7), np.float32)).assign(x), 1),
    ],
    ids=["kernel", "then", "else", "loop", "variable"],
)
def test_images_pass_through_blocks_variables_and_kernels(rig, build, factor):
    g = tenon.Graph()
    g.output("y", build(rig, g.input("x", (1, 3, 5, 7))))
    x, y = Image(rig, "rgba8", 1, 5, 7), Image(rig, "rgba32f", 1, 5, 7, STORAGE)
    rig.encode(rig.compile(g, BOTH), x=x, y=y)
    assert_holds(y.read(), y.format, x.colours[..., :3] * factor)


def test_an_image_gives_open_dimensions_their_sizes(rig):
    model = stretch((1, 3, 1, 1))
    for axis, name in [(0, "n"), (2, "h"), (3, "w")]:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    pipeline = rig.compile(model, BOTH, just_in_time=True)
    y = Image(rig, "rgba32f", 2, 9, 9, STORAGE)
    for size in [(1, 5, 7), (2, 9, 3), (1, 2, 2)]:
        x = Image(rig, "rgba8", *size)
        rig.encode(pipeline, x=x, y=y)
        assert_holds(y.read()[: size[0], : size[1], : size[2]], y.format, x.colours[..., :3] * 1.5 - 0.25)
    with pytest.raises(tenon.Error, match=r'output "y": it is 10x2x1 .* region is 9x9x2'):
        rig.encode(pipeline, x=Image(rig, "rgba8", 1, 2, 10), y=y)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"format": 39}, "VkFormat 39"),
        ({"image": 0}, "has no `image`"),
        ({"usage": 16}, "lacks VK_IMAGE_USAGE_SAMPLED_BIT, nor an output, as its usage lacks VK_IMAGE_USAGE_STORAGE"),
        ({"format": 43, "usage": STORAGE}, "lack VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT"),
        ({"extent": (0, 5)}, "`extent` is 0x5"),
        ({"region": ((3, 0), (5, 5))}, r"a region of 5x5 at \(3, 0\) is not within"),
        ({"region": ((-1, 0), (0, 0))}, "is not within"),
        ({"mip_level": 3}, "no mip level 3"),
        ({"first_layer": 1}, "not within the image's 1 `array_layers`"),
        ({"read_layout": 2}, "VkImageLayout 2"),
    ],
)
def test_a_wrong_description_is_refused(rig, fields, words):
    image = Image(rig, "rgba8", 1, 5, 7)
    for name, value in fields.items():
        setattr(image.desc, name, value)
    with pytest.raises(tenon.Error, match=words):
        image.wrap()


def test_an_image_that_does_not_fit_its_binding_is_refused_when_it_is_set(rig):
    model = stretch((1, 3, 5, 7))
    pipeline, good = rig.compile(model, BOTH), Image(rig, "rgba8", 1, 5, 7)
    with Rig() as other:
        for name, value, words in [
            ("x", Image(rig, "rgba8", 1, 5, 8), r'input "x": it is 7x5x1 .* region is 8x5x1'),
            ("x", Image(rig, "rgba8", 2, 5, 7), "region is 7x5x2"),
            ("x", Image(rig, "rg16f", 1, 5, 7), "3 channels, and the image's format has 2"),
            ("x", Image(rig, "rgba8", 1, 5, 7, STORAGE), "lacks VK_IMAGE_USAGE_SAMPLED_BIT"),
            ("y", good, 'output "y": .* lacks VK_IMAGE_USAGE_STORAGE_BIT'),
            ("x", Image(other, "rgba8", 1, 5, 7), "another device"),
            ("x", tenon.Tensor(noise(1, 3, 5, 7), rig), "Use tn_arguments_set_image"),
        ]:
            with pytest.raises(tenon.Error, match=words):
                rig.encode(pipeline, **{name: value})
    with pytest.raises(tenon.Error, match="compiled as a tensor"):
        rig.encode(rig.compile(model, {"y": 0}), x=good)
    with pytest.raises(tenon.Error, match="not in host memory"):
        pipeline.run([noise(1, 3, 5, 7)])


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (stretch((1, 3, 5, 7)), {"images": {"z": 0}}, 'no input or output "z"'),
        (stretch((1, 3, 5, 7)), {"images": {"x": 64}}, "no tn_image_flag"),
        (stretch((1, 3, 5, 7)), {"images": BOTH, "units": "cpu"}, "needs the gpu unit"),
        (stretch((1, 5, 6, 7)), {"images": BOTH}, r'"x" can\'t be an image: its shape is \[1, 5, 6, 7\]'),
        (stretch((5, 7)), {"images": {"y": 0}}, '"y" can\'t be an image'),
        (identity((1, 3, 5, 7), np.int64), {"images": BOTH}, "it is int64"),
        (identity((1, 3, 5, 7), np.int32), {"images": {"x": SRGB_MODEL}}, "no sRGB curve"),
    ],
)
def test_a_binding_that_cannot_be_an_image_fails_the_compile(rig, model, options, words):
    with pytest.raises(tenon.Error, match=words):
        rig.compile(model, **options)


@pytest.mark.parametrize(("kind", "attributes"), [("Concat", {"axis": 3}), ("Sum", {})])
def test_a_layer_takes_more_images_than_a_kernel(rig, kind, attributes):
    images = {f"x{i}": Image(rig, "r32f", 1, 3, 2 + i * (kind == "Concat")) for i in range(15)}
    inputs = {name: planes(image.colours, 1) for name, image in images.items()}
    model = model_of([node(kind, list(images), ["y"], **attributes)], inputs, ["y"])
    (expected,) = on_onnx_runtime(model, inputs)
    y = Image(rig, "r32f", 1, *expected.shape[2:], STORAGE)
    rig.encode(rig.compile(model, dict.fromkeys([*images, "y"], 0)), y=y, **images)
    assert_holds(y.read(), y.format, expected.transpose(0, 2, 3, 1))
