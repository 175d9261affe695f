"""Sequences and optionals as a model's inputs and outputs, in the C API and on the command line."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from conformance.values import ABSENT, ValueRun
from support.command import ON_CPU, assert_refused, parse_model, tenon, tenon_json
from tenon import Error, Model

A, B = np.array([1, 2], np.float32), np.array([3, 4, 5], np.float32)
MODEL = parse_model("""(seq(float[n]) parts, optional(float[1]) shift)
        => (seq(float[n]) moved, optional(float[1]) same) {
    has = OptionalHasElement(shift)
    by = If(has) <then_branch = a () => (float[1] p) { p = OptionalGetElement(shift) },
                  else_branch = b () => (float[1] p) { p = Constant<value = float[1] {100}>() }>
    moved = SequenceMap(parts) <body = c (float[n] x) => (float[n] y) { y = Add(x, by) }>
    same = Identity(shift)
}""")


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize(("parts", "shift"), [([A, B], A[:1]), ([B], None), ([], None)])
def test_values_pass_in_a_submitted_run(devices, target, parts, shift):
    run = ValueRun(devices.of(target), MODEL, [parts, shift], **target.options)
    moved, same = run.outputs
    assert [y.tolist() for y in moved] == [(x + (100 if shift is None else 1)).tolist() for x in parts]
    assert same == shift
    assert not run.needs_host


def test_bindings_have_the_names_of_their_places(cpu_device):
    graph = Model(MODEL)
    view = graph.with_lengths({"parts": 2})
    graph.close()
    with cpu_device.compile(view, dims={"n": 4}) as pipeline:
        assert [port.name for port in pipeline.inputs] == ["parts[0]", "parts[1]", "shift"]
        assert [port.name for port in pipeline.outputs] == ["moved", "same", "moved[0]", "moved[1]", "same[0]"]


@pytest.mark.parametrize(
    ("lengths", "words"),
    [
        ({}, '"parts" is a sequence, and was given no length'),
        ({"parts": ABSENT}, '"parts" is not optional'),
        ({"parts": 2**40}, "from 0 to 65536"),
        ({"parts": 1, "shift": 2}, '"shift" can\'t have the length 2'),
        ({"other": 1}, 'no input "other"'),
    ],
)
def test_bad_lengths_are_refused(lengths, words):
    with pytest.raises(Error, match=words):
        Model(MODEL).with_lengths(lengths)


def test_a_compile_asks_for_the_length(cpu_device):
    with pytest.raises(Error, match=r'"parts" is a sequence.*tn_graph_with_lengths'):
        cpu_device.compile(MODEL, dims={"n": 2})


@pytest.fixture
def model(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_the_command_takes_a_folder_or_a_file(model, tmp_path):
    (tmp_path / "parts").mkdir()
    np.save(tmp_path / "parts/9.npy", A)
    np.save(tmp_path / "parts/10.npy", B)
    (tmp_path / "parts.pb").write_bytes(numpy_helper.from_list([A, B]).SerializeToString())
    for source in ("parts", "parts.pb"):
        outputs = tenon_json("run", model, "-i", tmp_path / source, "-o", tmp_path / "out", *ON_CPU)["outputs"]
        values = {output["name"]: np.load(output["file"]).tolist() for output in outputs}
        assert values == {"moved": 2, "same": ABSENT, "moved[0]": [101, 102], "moved[1]": [103, 104, 105]}
    assert_refused(["run", model, "-i", model, *ON_CPU], "is not an ONNX sequence")


def test_inspect_names_the_kinds(model):
    assert [port["kind"] for port in tenon_json("inspect", model)["inputs"]] == ["sequence", "optional"]


def test_check_reads_test_data(model, tmp_path):
    for number, (parts, shift) in enumerate([([A, B], A[:1]), ([], None)]):
        data = tmp_path / f"test_data_set_{number}"
        data.mkdir()
        values = {
            "input_0": numpy_helper.from_list(parts),
            "input_1": numpy_helper.from_optional(shift),
            "output_0": numpy_helper.from_list([x + 1 for x in parts]),
            "output_1": numpy_helper.from_optional(shift),
        }
        for name, value in values.items():
            (data / f"{name}.pb").write_bytes(value.SerializeToString())
    tenon("check", tmp_path, *ON_CPU)
    for wrong in ([A + 1], [A + 1, B]):
        (tmp_path / "test_data_set_0/output_0.pb").write_bytes(numpy_helper.from_list(wrong).SerializeToString())
        assert "differs" in tenon("check", tmp_path, *ON_CPU, status=1).stdout
