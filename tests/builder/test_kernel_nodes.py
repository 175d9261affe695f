"""The user's own shaders as nodes of a graph, and as ONNX operators."""

import ctypes
import struct

import numpy as np
import pytest
from onnx import helper

from support import Graph, Status, TenonError, abi
from support.abi import Shape, check
from support.kernels import Kernel, NodeFunction, NodeTensor, Stream, node_desc
from support.nodes import assert_same, model_of, noise, on_onnx_runtime

SCALED_TANH = """#version 450
layout(local_size_x = 32) in;
layout(push_constant) uniform Push { float alpha; };
layout(binding = 0) buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < y.length()) y[i] = alpha * tanh(x[i]);
}
"""

ROW_STATISTICS = """#version 450
layout(local_size_x = 1) in;
layout(binding = 0) buffer X { float x[]; };
layout(binding = 1) buffer Sums { float sums[]; };
layout(binding = 2) buffer Counts { int positives[]; };
void main() {
  uint row = gl_WorkGroupID.x, width = x.length() / sums.length();
  sums[row] = 0, positives[row] = 0;
  for (uint i = row * width; i < (row + 1) * width; i++) sums[row] += x[i], positives[row] += int(x[i] > 0);
}
"""

IMAGE = noise(2, 3, 5, 7, scale=1)
PLAIN = 512 | 1024  # no push descriptors, and no mapped memory


@NodeFunction
def push_alpha(_, node):
    attribute = node.contents.attributes[0]
    ctypes.c_float.from_address(node.contents.push).value = ctypes.c_double.from_address(attribute.items).value


def define(graph, name, kernel, **fields):
    check("tn_graph_define_operator", graph, name.encode(), node_desc(kernel=kernel._as_parameter_, **fields))


def between_convolutions(scaled_tanh):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], pads=[1] * 4),
        *scaled_tanh("a", "b", 2.0),
        *scaled_tanh("a", "c", -0.5),
        helper.make_node("Mul", ["b", "c"], ["d"]),
        helper.make_node("Conv", ["d", "w"], ["y"]),
    ]
    model = model_of(nodes, {"x": IMAGE}, ["y"], {"w": noise(3, 3, 3, 3, scale=0.2)})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def custom(x, y, alpha):
    return [helper.make_node("ScaledTanh", [x], [y], y, domain="com.example", alpha=alpha)]


def spelled_out(x, y, alpha):
    return [
        helper.make_node("Constant", [], [f"{y}.alpha"], value_float=alpha),
        helper.make_node("Tanh", [x], [f"{y}.tanh"]),
        helper.make_node("Mul", [f"{y}.tanh", f"{y}.alpha"], [y]),
    ]


@pytest.mark.parametrize(("hide", "precision", "tolerance"), [(0, "model", 1e-4), (PLAIN, "fp16", 2e-2)])
def test_an_operator_between_convolutions(devices, hide, precision, tolerance):
    graph = Graph(between_convolutions(custom))
    assert graph.unsupported == ["com.example.ScaledTanh"]
    with Kernel(devices.get(), SCALED_TANH) as kernel:
        define(graph, "com.example.ScaledTanh", kernel, adapt=push_alpha)
    pipeline = devices.get(hide=hide).compile(graph, units="gpu", precision=precision, dims={"batch": [1, 2]})
    for x in (IMAGE, IMAGE[1:]):
        (expected,) = on_onnx_runtime(between_convolutions(spelled_out), {"x": x})
        streamed = np.empty_like(expected)
        with Stream(pipeline.device) as stream:
            stream.run(pipeline, [x], [streamed])
            stream.wait()
        for y in (streamed, *pipeline.run([x]), *pipeline.run([x], guarded=False)):
            np.testing.assert_allclose(y, expected, atol=tolerance)


def test_outputs_of_their_own_types_and_shapes(device):
    x = noise(6, 9)
    graph = Graph(model_of([helper.make_node("Rows", ["x"], ["s", "p"], domain="my")], {"x": x}, ["s", "p"]))
    outputs = abi.array(NodeTensor, [NodeTensor(kind, Shape.of([-1])) for kind in (0, abi.TYPES[np.dtype("i4")])])
    define(graph, "my.Rows", Kernel(device, ROW_STATISTICS), outputs=outputs, output_count=2)
    assert_same(device.run(graph, [x]), [x.sum(1), (x > 0).sum(1, np.int32)])


def test_a_kernel_takes_the_place_of_tenons_own_operator(device):
    graph = Graph(model_of([helper.make_node("Relu", ["x"], ["y"])], {"x": IMAGE}, ["y"]))
    define(graph, "Relu", Kernel(device, SCALED_TANH), push=struct.pack("f", 3), push_bytes=4)
    assert_same(device.run(graph, [IMAGE], units="gpu"), [3 * np.tanh(IMAGE)])
    with pytest.raises(TenonError, match="Relu") as caught:
        device.run(graph, [IMAGE], units="cpu")
    assert caught.value.status == Status.UNSUPPORTED


def test_wrong_definitions_are_refused(device):
    kernel, graph = Kernel(device, SCALED_TANH), Graph(between_convolutions(custom))
    for name, fields, words in [
        ("ScaledTanh", {}, 'operator "ScaledTanh"'),
        ("com.example.ScaledTanh", {}, "push constants take 4 bytes, and 0"),
        ("com.example.ScaledTanh", {"output_count": 2}, "never writes binding 0"),
        ("com.example.ScaledTanh", {"output_count": 3}, "too few"),
    ]:
        with pytest.raises(TenonError, match=words):
            define(graph, name, kernel, **fields)
    with pytest.raises(TenonError, match="writes binding 1, which is an input"):
        define(graph, "Mul", Kernel(device, ROW_STATISTICS))
    reason = ctypes.create_string_buffer(b"alpha must be positive")
    refuse = NodeFunction(lambda *_: ctypes.addressof(reason))
    define(graph, "com.example.ScaledTanh", kernel, adapt=refuse)
    with pytest.raises(TenonError, match=r'"b".*alpha must be positive'):
        device.run(graph, [IMAGE], units="gpu")
    graph = Graph(between_convolutions(spelled_out))
    define(graph, "Mul", kernel, push=struct.pack("f", 3), push_bytes=4)
    with pytest.raises(TenonError, match="2 bindings, and the node has 2 inputs and 1 outputs"):
        device.run(graph, [IMAGE], units="gpu")
