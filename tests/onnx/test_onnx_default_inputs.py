"""An input that has an initializer is a weight until someone feeds it."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tenon
import tenon.backend
from support import command
from support.nodes import assert_same, floats, model_of, noise, on_onnx_runtime

X, GAIN, SHIFT = noise(2, 4), floats(2, 3, 4, 5), noise(4)
MODEL = model_of(
    [helper.make_node("Mul", ["x", "gain"], ["scaled"]), helper.make_node("Add", ["scaled", "shift"], ["y"])],
    {"gain": GAIN, "x": X, "shift": SHIFT},
    ["y"],
    {"gain": floats(1, 1, 1, 1), "shift": floats(7, 7, 7, 7)},
)
FEEDS = [{"x": X}, {"x": X, "gain": GAIN}, {"shift": SHIFT, "x": X, "gain": GAIN}]


@pytest.mark.parametrize("units", ["cpu", "gpu"])
def test_each_way_to_run_takes_them_by_name(device, units):
    pipeline = tenon.load(MODEL, device, units=units)
    assert [port.name for port in pipeline.inputs] == ["x"]
    assert pipeline.model.default_inputs == ["gain", "shift"]
    prepared = tenon.backend.prepare(MODEL, units=units)
    for feeds in [*FEEDS, FEEDS[0]]:
        arguments = pipeline.bind({name: tenon.Tensor(x, device) for name, x in feeds.items()})
        arguments.submit()
        with tenon.Stream(device) as stream:
            streamed = stream.run(pipeline, feeds).result()
        outputs = [
            *pipeline.run(feeds),
            pipeline(**feeds),
            *streamed,
            arguments.outputs[0].numpy(),
            *prepared.run(feeds),
        ]
        assert_same(outputs, on_onnx_runtime(MODEL, feeds) * 5)


def test_other_names_are_refused():
    with pytest.raises(ValueError, match="scaled"):
        tenon.backend.prepare(MODEL, "CPU").run({"x": X, "scaled": X})
    with pytest.raises(ValueError, match="twice"):
        tenon.Model(MODEL).with_inputs(["gain", "gain"])


@pytest.mark.parametrize("lengths", [False, True])
def test_a_package_keeps_them_as_inputs(cpu_device, tmp_path, lengths):
    model = tenon.Model(MODEL).with_inputs(["shift", "gain"])
    (model.with_lengths({}) if lengths else model).save_package(tmp_path / "m.tenon", cpu_device)
    assert_same(tenon.load(tmp_path / "m.tenon", cpu_device).run([X, SHIFT, GAIN]), on_onnx_runtime(MODEL, FEEDS[2]))


def test_the_command_feeds_those_that_it_is_given(tmp_path):
    onnx.save(MODEL, path := tmp_path / "model.onnx")
    (expected,) = on_onnx_runtime(MODEL, FEEDS[1])
    np.savez(tmp_path / "both.npz", **FEEDS[1])
    x, gain = command.save_array(tmp_path / "x.npy", X), command.save_array(tmp_path / "gain.npy", GAIN)
    for index, files in enumerate([[x, f"gain={gain}"], [tmp_path / "both.npz"]]):
        command.tenon("run", path, "--units", "cpu", "-o", tmp_path / str(index), "-i", *files)
        assert_same([np.load(tmp_path / str(index) / "output_0.npy")], [expected])
    (data := tmp_path / "test_data_set_0").mkdir()
    for file, name, array in [("input_0", "gain", GAIN), ("input_1", "x", X), ("output_0", "y", expected)]:
        onnx.save_tensor(numpy_helper.from_array(array, name), data / f"{file}.pb")
    assert command.tenon_json("check", tmp_path, "--units", "cpu")["passed"]
