"""The user's own shaders as nodes of a graph, and as ONNX operators."""

import struct

import numpy as np
import pytest
from onnx import helper

from support import run_guarded
from support.nodes import assert_same, model_of, noise, on_onnx_runtime
from support.targets import PLAIN
from tenon import Error, Kernel, KernelNode, Model, Stream, UnsupportedError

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


def push_alpha(use):
    use.push = np.float32(use.attributes["alpha"])


def refuse(_):
    raise ValueError("alpha must be positive")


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


@pytest.mark.parametrize(("hide", "precision", "tolerance"), [((), "model", 1e-4), (PLAIN, "fp16", 2e-2)])
def test_an_operator_between_convolutions(devices, hide, precision, tolerance):
    graph = Model(between_convolutions(custom))
    assert [use.name for use in graph.operators if not use.supported] == ["com.example.ScaledTanh"]
    with Kernel(SCALED_TANH, devices.get()) as kernel:
        graph.define_operator("com.example.ScaledTanh", KernelNode(kernel, adapt=push_alpha))
    pipeline = devices.get(hide=hide).compile(graph, units="gpu", precision=precision, dims={"batch": [1, 2]})
    for x in (IMAGE, IMAGE[1:]):
        (expected,) = on_onnx_runtime(between_convolutions(spelled_out), {"x": x})
        streamed = Stream(pipeline.device).run(pipeline, [x]).result()
        for y in (*streamed, *run_guarded(pipeline, [x]), *pipeline.run([x])):
            np.testing.assert_allclose(y, expected, atol=tolerance)


def test_outputs_of_their_own_types_and_shapes(device):
    x = noise(6, 9)
    graph = Model(model_of([helper.make_node("Rows", ["x"], ["s", "p"], domain="my")], {"x": x}, ["s", "p"]))
    outputs = [([None], None), ([None], np.int32)]
    graph.define_operator("my.Rows", KernelNode(Kernel(ROW_STATISTICS, device), outputs))
    assert_same(device.run(graph, [x]), [x.sum(1), (x > 0).sum(1, np.int32)])


def test_a_kernel_takes_the_place_of_tenons_own_operator(device):
    graph = Model(model_of([helper.make_node("Relu", ["x"], ["y"])], {"x": IMAGE}, ["y"]))
    graph.define_operator("Relu", KernelNode(Kernel(SCALED_TANH, device), push=struct.pack("f", 3)))
    assert_same(device.run(graph, [IMAGE], units="gpu"), [3 * np.tanh(IMAGE)])
    with pytest.raises(UnsupportedError, match="Relu"):
        device.run(graph, [IMAGE], units="cpu")


def test_wrong_definitions_are_refused(device):
    kernel, graph = Kernel(SCALED_TANH, device), Model(between_convolutions(custom))
    for name, outputs, words in [
        ("ScaledTanh", 1, 'operator "ScaledTanh"'),
        ("com.example.ScaledTanh", 1, "push constants take 4 bytes, and 0"),
        ("com.example.ScaledTanh", 2, "never writes binding 0"),
        ("com.example.ScaledTanh", 3, "too few"),
    ]:
        with pytest.raises(Error, match=words):
            graph.define_operator(name, KernelNode(kernel, [(None, None)] * outputs))
    with pytest.raises(Error, match="writes binding 1, which is an input"):
        graph.define_operator("Mul", KernelNode(Kernel(ROW_STATISTICS, device)))
    graph.define_operator("com.example.ScaledTanh", KernelNode(kernel, adapt=refuse))
    with pytest.raises(Error, match=r'"b".*alpha must be positive'):
        device.run(graph, [IMAGE], units="gpu")
    graph = Model(between_convolutions(spelled_out))
    graph.define_operator("Mul", KernelNode(kernel, push=struct.pack("f", 3)))
    with pytest.raises(Error, match="2 bindings, and the node has 2 inputs and 1 outputs"):
        device.run(graph, [IMAGE], units="gpu")
