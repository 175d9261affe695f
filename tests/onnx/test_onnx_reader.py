"""How ONNX files are read: weights in each form, side files, functions and branches, and bad files."""

import io
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.parser import parse_model

from support import run_guarded
from tenon import ArgumentError, Error, LimitError, Model, ModelError, UnsupportedError

X = np.array([-1, 2], np.float32)
WEIGHTS = np.arange(300, dtype=np.float32)


def parse(text, opset=21):
    return parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>\n{text}')


def pair_model(body, rest="", opset=21):
    return parse(f"g (float[2] x) => (float[2] y) {{ {body} }} {rest}", opset)


def function(signature, body):
    return f'<domain: "my", opset_import: ["": 21, "my": 1]> {signature} {{ {body} }}\n'


def model_giving(tensor, to=None):
    """Its output is the initializer "w", cast to another type if `to` is given."""
    sparse = isinstance(tensor, onnx.SparseTensorProto)
    node = helper.make_node("Cast", ["w"], ["y"], to=to) if to else helper.make_node("Identity", ["w"], ["y"])
    graph = helper.make_graph([node], "g", [], [helper.make_empty_tensor_value_info("y")])
    (graph.sparse_initializer if sparse else graph.initializer).append(tensor)
    return helper.make_model(graph)


def refusal(device, model, error=Error):
    """Its message, without the path that Python puts before it."""
    with pytest.raises(error) as caught:
        device.compile(model)
    return str(caught.value).removeprefix(f"{model}: " if isinstance(model, Path) else "")


def operator_counts(model):
    return {use.name: use.count for use in Model(model).operators}


def assert_refused(device, model, error, *words):
    message = refusal(device, model, error)
    assert all(word in message for word in words), message


PLAIN_TYPES = "FLOAT DOUBLE FLOAT16 BFLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
SMALL_TYPES = {
    "INT4": 4, "UINT4": 4, "INT2": 2, "UINT2": 2, "FLOAT4E2M1": 4, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6,
    "FLOAT8E4M3FN": 8, "FLOAT8E4M3FNUZ": 8, "FLOAT8E5M2": 8, "FLOAT8E5M2FNUZ": 8, "FLOAT8E8M0": 8,
}  # fmt: skip


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("name", PLAIN_TYPES.split())
def test_weights_of_each_type(cpu_device, name, raw):
    element = getattr(TensorProto, name)
    values = np.arange(-150, 150).reshape(3, 100).astype(helper.tensor_dtype_to_np_dtype(element))
    tensor = helper.make_tensor("w", element, values.shape, values.tobytes() if raw else values.ravel(), raw)
    (y,) = cpu_device.run(model_giving(tensor), [])
    assert (y.dtype, y.shape, y.tobytes()) == (values.dtype, values.shape, values.tobytes())


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize(("name", "bits"), SMALL_TYPES.items())
def test_every_value_of_a_small_type_widens_exactly(cpu_device, name, bits, raw):
    codes = np.append(np.arange(2**bits), 1).astype(np.uint8)  # an odd count leaves a byte half full
    values = codes.view(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name)))
    tensor = numpy_helper.from_array(values, "w")
    if not raw:
        tensor.int32_data.extend(codes.tolist() if bits == 6 else list(tensor.raw_data))
        tensor.ClearField("raw_data")
    (y,) = cpu_device.run(model_giving(tensor, TensorProto.FLOAT), [])
    np.testing.assert_array_equal(y, values.astype(np.float32))


@pytest.mark.parametrize("shift", range(8))
def test_weights_at_any_alignment_in_a_file(cpu_device, tmp_path, shift):
    model = model_giving(numpy_helper.from_array(WEIGHTS.astype(np.float64), "w"))
    model.producer_name = "p" * shift
    onnx.save(model, tmp_path / "m.onnx")
    np.testing.assert_array_equal(cpu_device.run(tmp_path / "m.onnx", [])[0], WEIGHTS)


def sparse_model(indices):
    values, indices = numpy_helper.from_array(X, "w"), numpy_helper.from_array(np.array(indices))
    return model_giving(helper.make_sparse_tensor(values, indices, [2, 3]))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(cpu_device, indices):
    assert cpu_device.run(sparse_model(indices), [])[0].tolist() == [[0, -1, 0], [0, 0, 2]]


@pytest.mark.parametrize("indices", [[1, 6], [-1, 2], [[0, 3], [1, 2]], [1], [[0, 1, 0], [1, 2, 0]]])
def test_bad_sparse_indices(cpu_device, indices):
    assert_refused(cpu_device, sparse_model(indices), ModelError, '"w"', "sparse ind")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "8 bytes, but fp32 [3] needs 12"),
        ({"dims": [3], "float_data": [1, 2, 3, 4]}, "4 values, but fp32 [3] needs 3"),
        ({"dims": [3], "int64_data": [1, 2, 3]}, "0 values"),
        ({"dims": [-1]}, "negative"),
        ({"dims": [2**40]}, "0 values"),
    ],
)
def test_data_that_disagrees_with_its_shape(cpu_device, fields, words):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, **fields)
    assert_refused(cpu_device, model_giving(tensor), ModelError, '"w"', words)


def save_with_side_file(path, location, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[300], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model_giving(tensor).SerializeToString())
    return path


@pytest.mark.parametrize("offset", [0, 3, 4096])
def test_side_file(cpu_device, tmp_path, monkeypatch, offset):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(bytes(offset) + WEIGHTS.tobytes() + b"more")
    save_with_side_file(tmp_path / "m.onnx", "./data/w.bin", offset=offset, length=1200)
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(cpu_device.run("m.onnx", [])[0], WEIGHTS)


def test_side_file_linked_as_a_download_cache_does(cpu_device, tmp_path):
    save_with_side_file(tmp_path / "blobs/1", "m.onnx_data")
    (tmp_path / "blobs/2").write_bytes(WEIGHTS.tobytes())
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../../blobs/1")
    (snapshot / "m.onnx_data").symlink_to("../../../blobs/2")
    np.testing.assert_array_equal(cpu_device.run(snapshot / "m.onnx", [])[0], WEIGHTS)


@pytest.mark.parametrize(
    ("location", "entries", "words"),
    [
        ("missing.bin", {}, "No such file"),
        ("w.bin", {"offset": 4}, "too short"),
        ("w.bin", {"offset": 10**17}, "too short"),
        ("w.bin", {"offset": -4}, "not a count"),
        ("w.bin", {"length": 8}, "needs 1200"),
        ("../model2/w.bin", {}, "outside"),
        ("a/../../model2/w.bin", {}, "outside"),
        ("link.bin", {}, "outside"),
        ("{root}/model/w.bin", {}, "absolute"),
    ],
)
def test_bad_side_file(cpu_device, tmp_path, location, entries, words):
    location = location.format(root=tmp_path)
    path = save_with_side_file(tmp_path / "model/m.onnx", location, **entries)
    (tmp_path / "model2").mkdir()
    for folder in ("model", "model2"):
        (tmp_path / folder / "w.bin").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "model/link.bin").symlink_to("../model2/w.bin")
    message = refusal(cpu_device, path)
    assert f'side file "{location}"' in message
    assert words in message


@pytest.mark.parametrize(("start", "words"), [("version https://git-lfs", "Git LFS"), ("<!DOCTYPE html>", "HTML page")])
def test_a_side_file_from_a_failed_download(cpu_device, tmp_path, start, words):
    (tmp_path / "w.bin").write_text(start.ljust(WEIGHTS.nbytes))
    assert words in refusal(cpu_device, save_with_side_file(tmp_path / "m.onnx", "w.bin"))


def test_a_model_in_memory_has_no_side_files(cpu_device, tmp_path):
    data = save_with_side_file(tmp_path / "m.onnx", "w.bin").read_bytes()
    assert_refused(cpu_device, data, ArgumentError, '"w.bin"', "by its path")


def zip_archive():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("data.pkl", "")
    return data.getvalue()


NOT_MODELS = {
    "empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90\n",
    "HTML page": b"\n<!DOCTYPE html><html></html>",
    "PyTorch checkpoint": zip_archive(),
    "safetensors": b'\x08\0\0\0\0\0\0\0{"a": 1}',
    "not an ONNX model": b"Entry not found",
    "no graph": numpy_helper.from_array(X).SerializeToString(),
}


@pytest.mark.parametrize("words", NOT_MODELS)
def test_a_file_that_is_no_model_is_named_for_what_it_is(cpu_device, tmp_path, words):
    (tmp_path / "m.onnx").write_bytes(NOT_MODELS[words])
    assert_refused(cpu_device, tmp_path / "m.onnx", ModelError, words)


def test_a_file_cut_anywhere_is_refused(cpu_device):
    model = parse_model('<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) { y = Relu(x) }')
    data = model.SerializeToString()
    for length in range(1, len(data)):
        assert_refused(cpu_device, data[:length], ModelError, "cut off")


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("[n] y = Add(x, z)", ModelError, ['node "n" (Add)', '"z" is not defined']),
        ("y = Relu(x) [n] y = Neg(x)", ModelError, ['node "n"', '"y" is defined twice']),
        ("z = Relu(x)", ModelError, ["output 0", '"y" is not defined']),
        ("a = Add(x, y) y = Relu(a)", ModelError, ["cycle"]),
        ("[n] y = Add(x)", ModelError, ['node "n"', "input 1 is missing"]),
        ("[n] y = Relu(x, x)", ModelError, ['node "n"', "at most 1"]),
        ("[n] y = Relu<slope = 1.0>(x)", UnsupportedError, ['node "n"', '"slope"']),
        ("[n] y = Elu<alpha = 1>(x)", ModelError, ['node "n"', '"alpha" must be a float']),
        ("[n] y = Elu<alpha = 1.0, alpha = 2.0>(x)", ModelError, ['node "n"', "twice"]),
        ("[n] a, y = Relu(x)", UnsupportedError, ['node "n"', "output 1"]),
        ('[n] y = Gelu<approximate = "fast">(x)', UnsupportedError, ['node "n"', '"fast"', "none tanh"]),
        ("[n] s = Cast<to = 8>(x) y = Cast<to = 1>(s)", UnsupportedError, ['node "n"', "string"]),
        ('[n] s = Constant<value = string {"1"}>() y = Cast<to = 1>(s)', UnsupportedError, ['node "n"', "string"]),
        ("y = Cast<to = 7>(x)", ModelError, ['output "y"', "fp32", "int64"]),
        ("a = Frob(x) b = my.Twirl(a) y = Frob(b)", UnsupportedError, ["Frob", "my.Twirl"]),
    ],
)
def test_bad_graph(cpu_device, body, error, words):
    assert_refused(cpu_device, pair_model(body), error, *words)


@pytest.mark.parametrize(("opset", "words"), [(6, "Add in opset 6"), (99, "opset 99")])
def test_an_opset_that_no_lowering_serves(cpu_device, opset, words):
    assert_refused(cpu_device, pair_model("y = Add(x, x)", opset=opset), UnsupportedError, words)


@pytest.mark.parametrize("declared", ["string[2]", "seq(string[2])", "seq(seq(float[2]))", "map(int64, float[2])"])
def test_an_input_that_is_not_a_numeric_tensor(cpu_device, declared):
    model = parse(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")
    assert_refused(cpu_device, model, UnsupportedError, 'input "x"', "supported")


def test_what_is_unsupported_in_a_loop_is_named(cpu_device):
    body = "b (int64 i, bool c, float[2] v) => (bool c, float[2] w) { w = Frob(v) }"
    model = pair_model(f'y = Loop<body = {body}>("", "", x)')
    assert [use.name for use in Model(model).operators if not use.supported] == ["Frob"]
    assert_refused(cpu_device, model, UnsupportedError, "Frob")


def test_nodes_are_sorted_and_dead_ones_dropped(cpu_device):
    model = pair_model("y = Add(a, b) dead = Frob(y) b = Neg(x) a = Relu(x)")
    assert operator_counts(model) == {"Add": 1, "Neg": 1, "Relu": 1}
    assert cpu_device.run(model, [X])[0].tolist() == [1, 0]


def test_a_long_chain_in_reverse_order_loads():
    model = pair_model("v0 = Neg(x) y = Neg(v100000)")
    model.graph.node.extend(helper.make_node("Neg", [f"v{i - 1}"], [f"v{i}"], "same") for i in range(100000, 0, -1))
    assert operator_counts(model) == {"Neg": 100002}


def test_an_input_with_an_initializer_is_a_weight(cpu_device):
    model = parse("g (float[2] w, float[2] x) => (float[2] y) <float[2] w = {10, 20}> { y = Add(x, w) }")
    assert [port.name for port in Model(model).inputs] == ["x"]
    assert cpu_device.run(model, [X])[0].tolist() == [9, 22]


def test_functions_with_defaults_references_and_optional_inputs(cpu_device):
    functions = function(
        "Leak <k: float = 0.5> (x, top) => (y)", 'a = LeakyRelu<alpha: float = @k>(x) y = Clip(a, "", top)'
    )
    functions += function("Outer <j> (x) => (y, same)", "y = my.Leak<k: float = @j>(x) same = Identity(x)")
    body = """a, same = my.Outer<j = 0.25>(x)
              b = my.Outer(same)
              one = Constant<value_float = 1.0>()
              c = my.Leak<k = 2.0>(x, one)
              y = Sum(a, b, c)"""
    assert cpu_device.run(pair_model(body, functions), [X])[0].tolist() == [-0.25 - 0.5 - 2, 2 + 2 + 1]


def test_a_function_that_calls_itself(cpu_device):
    model = pair_model("y = my.F(x)", function("F (x) => (y)", "y = my.F(x)"))
    assert_refused(cpu_device, model, ModelError, "my.F", "calls itself")


def test_functions_that_double_at_each_level(cpu_device):
    levels = "".join(function(f"F{i} (x) => (y)", f"a = my.F{i + 1}(x) y = my.F{i + 1}(a)") for i in range(40))
    model = pair_model("y = my.F0(x)", levels + function("F40 (x) => (y)", "y = Neg(x)"))
    assert_refused(cpu_device, model, LimitError, "expanded_nodes", str(3 * 2**40 - 2))


def branches(then_body, else_body):
    return (
        f"<then_branch = t () => (float[2] r) {{ {then_body} }}, else_branch = e () => (float[2] r) {{ {else_body} }}>"
    )


def test_a_constant_condition_lowers_one_branch(cpu_device):
    body = f"""y = If {branches("r = Mul(x, late)", "r = Frob(x)")} (is_pair)
               size = Size(x)
               two = Constant<value_int = 2>()
               is_pair = Equal(size, two)
               late = Neg(x)"""
    assert cpu_device.run(pair_model(body), [X])[0].tolist() == [-1, -4]
    assert_refused(cpu_device, pair_model(body.replace("= 2", "= 3")), UnsupportedError, "Frob")


def test_a_condition_from_data(cpu_device):
    inner = f"r = If {branches('r = Neg(x)', 'r = Relu(x)')} (d)"
    text = f"g (bool c, bool d, float[2] x) => (float[2] y) {{ y = If {branches(inner, 'r = Abs(x)')} (c) }}"
    pipeline = cpu_device.compile(parse(text))
    for c, d, expected in [(True, True, [1, -2]), (True, False, [0, 2]), (False, True, [1, 2])]:
        assert run_guarded(pipeline, [np.array(c), np.array(d), X])[0].tolist() == expected


def test_graphs_nested_too_deep(cpu_device):
    model = pair_model("y = Relu(x)")
    graph = model.graph
    for _ in range(60):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    graph.name = "innermost"
    assert_refused(cpu_device, model, LimitError, "subgraph_depth")


def test_layer_outputs_have_unique_names(cpu_device):
    model = pair_model("[n] a = Neg(x) [n] b = Relu(a) size = Size(b) c = CastLike(size, x) y = Mul(b, c)")
    pipeline = cpu_device.compile(model, layer_outputs=True)
    assert [port.name for port in pipeline.outputs] == ["y", "n", "n#2", "y"]
    assert [y.tolist() for y in run_guarded(pipeline, [X])] == [[2, 0], [1, -2], [1, 0], [2, 0]]


def test_padding_passes_only_through_nodes_that_keep_it_apart(cpu_device):
    text = "g (float[2] x) => (int64[?, ?] y) { found = NonZero(x) y = %s(found) }"
    x = np.array([0, 5], np.float32)
    padded, count = cpu_device.run(parse(text % "Transpose"), [x], bounded_outputs=True)
    assert (padded.shape, padded[:count].tolist()) == ((2, 1), [[1]])
    (summed,) = cpu_device.run(parse(text % "ReduceMin"), [x], bounded_outputs=True)
    assert summed.tolist() == [[1]]


def test_a_damaged_byte_gives_a_model_or_a_message(cpu_device):
    body = (
        f"c = Constant<value = bool {{1}}>() a = my.F(x) y = If {branches('r = Elu<alpha = 2.0>(a)', 'r = Neg(a)')} (c)"
    )
    data = pair_model(body, function("F (x) => (y)", "y = Transpose<perm = [0]>(x)")).SerializeToString()
    errors = set()
    for place in range(len(data)):
        for flipped in (0x01, 0x10, 0x80):
            try:
                cpu_device.compile(data[:place] + bytes([data[place] ^ flipped]) + data[place + 1 :]).close()
            except Error as error:
                errors.add(type(error))
    assert {ModelError} <= errors <= {ModelError, UnsupportedError, ArgumentError, LimitError}
