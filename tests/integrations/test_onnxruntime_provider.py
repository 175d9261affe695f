"""The plug-in in a stock ONNX Runtime, against that runtime's own CPU provider."""

import concurrent.futures
import json
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import BUILD, ROOT
from support.nodes import Node, assert_same, floats, integers, label, model_of, noise, on_onnx_runtime

PLUGIN = BUILD / "libtenon_onnxruntime.so"
TENON = "TenonExecutionProvider"
VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
INSIDE = "Tenon" if VERSION >= (1, 26) else "MatMul"
TAKES_BRANCHES = pytest.mark.skipif(VERSION < (1, 27), reason="this runtime can't hand over a whole branch")
make_node = helper.make_node


@pytest.fixture(scope="module")
def offered(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENON_VALIDATE", "1")
        patch.setenv("TENON_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        onnxruntime.register_execution_provider_library("tenon", str(PLUGIN))
        yield [device for device in onnxruntime.get_ep_devices() if device.ep_name == TENON]


@pytest.fixture
def session_of(offered, tmp_path):
    def create(model, entries=(), initializers=(), **settings):
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        for entry in entries:
            options.add_session_config_entry(*entry)
        for initializer in initializers:
            options.add_initializer(*initializer)
        options.add_provider_for_devices(offered, {"units": "gpu"} | settings)
        source = model if isinstance(model, Path) else model.SerializeToString()
        return onnxruntime.InferenceSession(source, options, enable_fallback=False)

    return create


def steps(session):
    """What the session has run, sorted: "Tenon" for each of its parts, and the operator of any other node."""
    events = json.loads(Path(session.end_profiling()).read_text())
    nodes = {e["name"]: e["args"] for e in events if e["cat"] == "Node" and "provider" in e["args"]}
    return sorted("Tenon" if node["provider"] == TENON else node["op_name"] for node in nodes.values())


def check(session_of, model, inputs, expected_steps):
    session = session_of(model)
    for _ in range(2):
        assert_same(session.run(None, inputs), on_onnx_runtime(model, inputs))
    assert steps(session) == expected_steps


def test_a_model_with_open_sizes_from_many_threads(session_of):
    path = ROOT / "examples" / "in_frame" / "edges.onnx"
    session, reference = session_of(path), onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    feeds = [{"image": noise(1, 1, 6 + i % 2, 8, seed=i)} for i in range(6)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for ours, feed in zip(pool.map(lambda feed: session.run(None, feed), feeds), feeds, strict=True):
            assert_same(ours, reference.run(None, feed))
    assert steps(session) == ["Tenon"]


@pytest.mark.parametrize(
    "node",
    [
        Node("Conv", 13, noise(1, 2, 6, 6), noise(3, 2, 3, 3).tolist(), auto_pad="SAME_UPPER", strides=[2, 1]),
        Node("LeakyRelu", 16, noise(5), alpha=0.3),
        Node("Clip", 13, noise(5), None, np.float32(1)),
        Node("Add", 14, np.array(2, np.float32), noise(0, 3)),
        Node("ConstantOfShape", 20, np.array([2, 3]), value=numpy_helper.from_array(np.array([7], np.int32))),
        Node("RNN", 14, noise(2, 1, 2), noise(2, 3, 2), noise(2, 3, 3), hidden_size=3, direction="bidirectional",
             activations=["LeakyRelu", "LeakyRelu"], activation_alpha=[0.1, 0.4], outputs=[1]),
        Node("NonZero", 13, floats(0, 3, 0, 4)),
        Node("Softmax", 11, noise(2, 3, 4), axis=1),
        Node("com.microsoft.Gelu", 21, noise(7)),
    ],
    ids=lambda node: label(node)[:16],
)  # fmt: skip
def test_attributes_and_operands_of_every_kind(session_of, node):
    check(session_of, node.model, node.inputs, ["Tenon"])


def test_sizes_that_follow_the_data_from_run_to_run(session_of):
    session = session_of(Node("NonZero", 13, floats(0, 0, 0)).model)
    for x in (floats(0, 3, 0), floats(1, 0, 2), floats(0, 0, 0)):
        assert session.run(None, {"x0": x})[0].tolist() == [np.flatnonzero(x).tolist()]


def test_an_operator_that_tenon_lacks_splits_the_model(session_of):
    inputs = {"x": noise(3, 3)}
    nodes = [
        make_node("MatMul", ["x", "w"], ["a"]),
        make_node("Inverse", ["a"], ["b"], domain="com.microsoft"),
        make_node("Tanh", ["x"], ["beside"]),
        make_node("MatMul", ["b", "w"], ["c"]),
        make_node("Sum", ["c", "a", "beside"], ["y"]),
    ]
    check(
        session_of,
        model_of(nodes, inputs, ["y", "a"], {"w": noise(3, 3, seed=1)}),
        inputs,
        ["Inverse", "Tenon", "Tenon"],
    )


def test_nodes_on_strings_stay_with_onnx_runtime(session_of):
    inputs = {"x": integers(0, 9, 4, dtype=np.int32)}
    nodes = [
        make_node("Neg", ["x"], ["a"]),
        make_node("Cast", ["a"], ["text"], to=TensorProto.STRING),
        make_node("StringConcat", ["text", "zero"], ["longer"]),
        make_node("Cast", ["longer"], ["y"], to=TensorProto.FLOAT),
    ]
    model = model_of(nodes, inputs, ["y"], {"zero": np.array(["0"], object)})
    check(session_of, model, inputs, ["Cast", "Cast", "StringConcat", "Tenon"])


def test_an_operator_that_the_options_exclude(session_of):
    inputs = {"x": noise(4)}
    model = model_of([make_node("Sin", ["x"], ["a"]), make_node("Sinh", ["a"], ["y"])], inputs, ["y"])
    session = session_of(model, exclude="Cos,Sinh")
    assert_same(session.run(None, inputs), [np.sinh(np.sin(inputs["x"]))])
    assert steps(session) == ["Sinh", "Tenon"]


def test_a_use_that_tenon_refuses_stays_with_onnx_runtime(session_of):
    node = Node("Conv", 13, noise(1, 1, *[2] * 7), noise(1, 1, *[2] * 7))
    check(session_of, node.model, node.inputs, ["Conv"])


def branch(name, *nodes):
    return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, [3, 3])])


@pytest.mark.parametrize(
    ("inner", "expected"),
    [
        pytest.param(make_node("Relu", ["p"], ["then"]), ["Tenon"], marks=TAKES_BRANCHES),
        (make_node("Inverse", ["p"], ["then"], domain="com.microsoft"), ["If", "Inverse", INSIDE, "Tenon"]),
    ],
    ids=["whole", "inside"],
)
def test_a_branch_is_taken_whole_or_from_the_inside(session_of, inner, expected):
    inputs = {"x": noise(3, 3), "c": np.array([True])}
    branches = {
        "then_branch": branch("then", make_node("MatMul", ["a", "w"], ["p"]), inner),
        "else_branch": branch("else", make_node("Neg", ["a"], ["else"])),
    }
    nodes = [make_node("Sin", ["x"], ["a"]), make_node("If", ["c"], ["y"], **branches)]
    model = model_of(nodes, inputs, ["y"], {"w": noise(3, 3, seed=1)})
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    check(session_of, model, inputs, expected)


def test_an_excluded_operator_within_a_branch(session_of):
    inputs = {"x": noise(3, 3), "c": np.array([True])}
    branches = {
        "then_branch": branch("then", make_node("Cos", ["x"], ["then"])),
        "else_branch": branch("else", make_node("Neg", ["x"], ["else"])),
    }
    session = session_of(model_of([make_node("If", ["c"], ["y"], **branches)], inputs, ["y"]), exclude="Cos")
    assert_same(session.run(None, inputs), [np.cos(inputs["x"])])
    assert steps(session) == ["Cos", "If"]


def test_a_part_whose_results_nothing_uses(session_of):
    inputs = {"x": noise(3, 3)}
    nodes = [make_node("Inverse", ["x"], ["y"], domain="com.microsoft"), make_node("Neg", ["y"], ["unused"])]
    check(session_of, model_of(nodes, inputs, ["y"]), inputs, ["Inverse", "Tenon"])


def test_a_model_with_a_function_of_its_own(session_of):
    inputs = {"x": noise(4)}
    model = model_of([make_node("F", ["x"], ["a"], domain="local"), make_node("Cos", ["a"], ["y"])], inputs, ["y"])
    body = [make_node("Sin", ["in"], ["out"])]
    model.functions.append(helper.make_function("local", "F", ["in"], ["out"], body, [helper.make_opsetid("", 21)]))
    check(session_of, model, inputs, ["Tenon"])


def test_an_initializer_that_a_run_replaces(session_of):
    inputs = {"x": noise(4), "w": noise(4, seed=1)}
    model = model_of([make_node("Mul", ["x", "w"], ["y"])], inputs, ["y"], {"w": noise(4, seed=2)})
    check(session_of, model, inputs, ["Tenon"])
    check(session_of, model, {"x": inputs["x"]}, ["Tenon"])


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g {graph}')


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("<float[2] w = {1, 2}> { y = Mul(x, w) }", ["Tenon"]),
        pytest.param(
            """<float[2] w = {1, 2}> { y = If(c) <then_branch = t () => (float[2] a) { a = Mul(x, w) },
                                                  else_branch = e () => (float[2] b) { b = Neg(x) }> }""",
            ["Tenon"],
            marks=TAKES_BRANCHES,
        ),
        (
            """{ y = If(c) <then_branch = t () => (float[2] a) <float[2] w = {1, 2}> { a = Mul(x, w) },
                            else_branch = e () => (float[2] b) { b = Neg(x) }> }""",
            ["If", INSIDE.replace("MatMul", "Mul")],
        ),
    ],
    ids=["plain", "read by a branch", "of a branch"],
)
def test_an_initializer_that_the_session_replaces(session_of, graph, expected):
    model, inputs = parsed(f"(float[2] x, bool c) => (float[2] y) {graph}"), {"x": floats(1, 10), "c": np.array(True)}
    for w in (floats(5, 6), floats(1, 2)):
        session = session_of(model, initializers=[("w", value := onnxruntime.OrtValue.ortvalue_from_numpy(w))])
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            for outputs in pool.map(session.run, [None] * 4, [inputs] * 4):
                assert_same(outputs, [inputs["x"] * value.numpy()])
        assert steps(session) == expected


def chosen(then, name="y"):
    return f"""{name} = If(c) <then_branch = t () => (float[2] a) {then},
        else_branch = e () => (float[2] b) {{ b = Neg(x) }}>"""


def repeated(initializers, nodes):
    return f"""y = Loop(trips, "", x) <body = l (int64 i, bool on, float[2] s) => (bool again, float[2] next)
        {initializers} {{ again = Identity(on) {nodes} }}>"""


BODIES = {
    "scalar": (chosen("<float w = {2}> { a = Mul(x, w) }"), np.float32(5)),
    "Constant": (chosen("{ w = Constant<value = float {2}>() a = Mul(x, w) }"), np.float32(5)),
    "indices": (repeated("<int64[2] w = {0, 1}>", "next = Gather(s, w)"), np.int64([1, 1])),
    "flags": (repeated("<bool[2] w = {1, 0}>", "n = Neg(s) next = Where(w, s, n)"), np.array([False, True])),
    "nested": (repeated("", chosen("<float w = {2}> { a = Mul(s, w) }", "next")), np.float32(5)),
    "of the loop around": (repeated("<float w = {2}>", chosen("{ a = Mul(s, w) }", "next")), np.float32(5)),
    "Scan": (
        "y = Scan(x) <num_scan_inputs = 1, body = s (float a) => (float b) <float w = {2}> { b = Mul(a, w) }>",
        np.float32(5),
    ),
}


def with_body(name):
    model = parsed(f"(float[2] x, bool c) => (float[2] y) <int64 trips = {{3}}> {{ {BODIES[name][0]} }}")
    return model, {"x": floats(1, 10), "c": np.array(True)}


@pytest.mark.parametrize("name", BODIES)
def test_the_session_replaces_a_small_initializer_of_a_body(session_of, name):
    (model, inputs), options = with_body(name), onnxruntime.SessionOptions()
    options.add_initializer("w", value := onnxruntime.OrtValue.ortvalue_from_numpy(np.array(BODIES[name][1])))
    reference = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    expected, session = reference.run(None, inputs), session_of(model, initializers=[("w", value)])
    assert (expected[0] != on_onnx_runtime(model, inputs)[0]).any()
    assert_same(session.run(None, inputs), expected)
    assert "Tenon" in steps(session) or VERSION < (1, 26)


@TAKES_BRANCHES
def test_frozen_bodies_are_taken_whole(session_of):
    model, inputs = with_body("nested")
    session = session_of(model, frozen="1")
    assert_same(session.run(None, inputs), on_onnx_runtime(model, inputs))
    assert steps(session) == ["Tenon"]


def test_one_value_as_both_input_and_output(session_of):
    session = session_of(parsed("(float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }"))
    start, binding = floats([1, 1], [0, 1]), session.io_binding()
    state = onnxruntime.OrtValue.ortvalue_from_numpy(start.copy())
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert_same([state.numpy()], [np.linalg.matrix_power(start, 8)])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Mul(s, s)",
        "y = Mul(x, s)",
        "y = Clip(x, s)",
        "y = Pad(x, pads, s)",
        "n = Cast<to = 7>(s) y = CumSum(x, n)",
        "y = Range(s, ten, s)",
        "a = Neg(s) b = Erf(a) y = Add(b, s)",
    ],
)
def test_a_scalar_that_is_fed_with_an_axis(session_of, nodes):
    model = parsed(
        f"(float[2, 3] x, float s) => (y) <int64[4] pads = {{1, 0, 0, 1}}, float ten = {{10}}> {{ {nodes} }}"
    )
    session = session_of(model, exclude="Erf")
    for s in (floats(1), np.array(1, np.float32), floats(1)):
        inputs = {"x": noise(2, 3), "s": s}
        assert_same(session.run(None, inputs), on_onnx_runtime(model, inputs))
    assert "Tenon" in steps(session)


def test_value_info_that_is_out_of_date(session_of):
    model = parsed("(float[n, 3] x) => (float[n, 3] y) <float[1, 3] a> { a = Erf(x) y = Sin(a) }")
    session, inputs = session_of(model, exclude="Erf"), {"x": noise(4, 3)}
    assert_same(session.run(None, inputs), on_onnx_runtime(model, inputs))


def test_fp16_is_an_option(session_of):
    inputs = {"x": floats([1 + 2**-12] * 16)}
    model = model_of([make_node("MatMul", ["x", "w"], ["y"])], inputs, ["y"], {"w": np.eye(16, dtype="f4") / 3})
    exact, rounded = (session_of(model, precision=name).run(None, inputs)[0] for name in ("model", "fp16"))
    np.testing.assert_allclose(exact, inputs["x"] / 3, rtol=1e-6)
    assert 1e-5 < abs(rounded - exact).max() < 1e-3


def test_errors_come_back_as_exceptions(session_of):
    node = Node("Gather", 13, [1.0, 2.0], np.array([5], np.int32))
    with pytest.raises(Exception, match=r'Tenon: layer "n".*out of range'):
        session_of(node.model).run(None, node.inputs)
    with pytest.raises(Exception, match="Tenon: it writes no EPContext model"):
        session_of(node.model, [("ep.context_enable", "1")])
    for option in ("units", "precision", "device"):
        with pytest.raises(Exception, match=f'option "{option}" is "fast"'):
            session_of(node.model, **{option: "fast"})
