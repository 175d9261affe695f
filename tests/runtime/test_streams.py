"""Asynchronous runs, against ONNX Runtime."""

import concurrent.futures

import numpy as np
import pytest
from onnx import helper

from support.nodes import Node, assert_same, floats, model_of, noise, on_onnx_runtime
from tenon import Error, Event, Stream
from tenon._library import check, lib
from tenon._run import run_desc


@pytest.fixture(params=["cpu", "gpu", "staged"])
def compile_on(devices, request):
    units = "cpu" if request.param == "cpu" else "gpu"
    device = devices.get("cpu") if units == "cpu" else devices.get(hide="mapping" if request.param == "staged" else ())
    return lambda model, **options: device.compile(model, units=units, **options)


def layer(rows):
    """Has a heap, and keeps its input's shape."""
    nodes = [
        helper.make_node("Softmax", ["x"], ["s"], axis=0),
        helper.make_node("MatMul", ["s", "w"], ["p"]),
        helper.make_node("Add", ["p", "x"], ["y"]),
    ]
    model = model_of(nodes, {"x": noise(2, 8)}, ["y"], {"w": noise(8, 8)})
    first = model.graph.input[0].type.tensor_type.shape.dim[0]
    first.Clear()
    setattr(first, "dim_param" if isinstance(rows, str) else "dim_value", rows)
    return model


def test_runs_of_changing_shapes(compile_on):
    model = layer("rows")
    pipeline = compile_on(model, dims={"rows": [3, 9000]})
    inputs = [noise([3, 9000][i % 3 == 0], 8, seed=i) for i in range(14)]
    outputs = [np.full_like(x, np.nan) for x in inputs]
    with Stream(pipeline.device) as stream:
        for x, y in zip(inputs, outputs, strict=True):
            stream.run(pipeline, [x], out=[y])
        stream.wait()
    assert_same(outputs, [on_onnx_runtime(model, {"x": x})[0] for x in inputs])


def test_a_run_reads_what_the_one_before_wrote(compile_on):
    model = layer(3)
    pipeline = compile_on(model)
    expected = noise(3, 8)
    buffers = [expected.copy(), np.zeros_like(expected)]
    with Stream(pipeline.device) as stream:
        for i in range(6):
            stream.run(pipeline, [buffers[i % 2]], out=[buffers[1 - i % 2]])
        stream.wait()
    for _ in range(6):
        (expected,) = on_onnx_runtime(model, {"x": expected})
    np.testing.assert_allclose(buffers[0], expected, rtol=1e-3, atol=1e-3)


def test_threads_share_a_pipeline_and_a_stream(compile_on):
    model = layer(3)
    pipeline = compile_on(model)
    common = Stream(pipeline.device)
    inputs = noise(4, 9, 3, 8)
    outputs = np.full_like(inputs, np.nan)

    def work(thread):
        with Stream(pipeline.device) as own:
            for i in range(0, 9, 3):
                own.run(pipeline, [inputs[thread, i]], out=[outputs[thread, i]])
                common.run(pipeline, [inputs[thread, i + 1]], out=[outputs[thread, i + 1]])
                (outputs[thread, i + 2],) = pipeline.run([inputs[thread, i + 2]])
            own.wait()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    common.wait()
    assert_same(outputs.reshape(-1, 3, 8), [on_onnx_runtime(model, {"x": x})[0] for x in inputs.reshape(-1, 3, 8)])


def test_a_size_that_depends_on_data(compile_on):
    node = Node("NonZero", 13, floats(0, 5, 0, 7))
    pipeline = compile_on(node.model)
    found = np.zeros((1, 2), np.int64)
    with Stream(pipeline.device) as stream:
        stream.run(pipeline, list(node.inputs.values()), out=[found])
        stream.wait()
    assert_same([found], node.on_onnx_runtime())


def start(stream, pipeline, inputs, outputs, **ending):
    """As a C program may: with nothing checked first, and no callback to take a failure."""
    check(lib.tn_stream_run(stream, pipeline, run_desc(inputs, rooms=outputs), ending))


def test_a_failure_reaches_whoever_waits_and_spares_the_other_runs(compile_on):
    pipeline = compile_on(Node("Gather", 13, [10.0, 20.0], np.zeros(1, np.int32)).model)
    indices, outputs = np.array([[1], [2], [0]], np.int32), np.zeros((3, 1), np.float32)
    done = Event(pipeline.device)
    with Stream(pipeline.device) as stream:
        for i in range(3):
            start(stream, pipeline, [indices[i]], [outputs[i]], signal=done, signal_value=i + 1)
        done.wait(3, 120)
        with pytest.raises(Error, match='"n"'):
            done.wait(2, 0)
        with pytest.raises(Error, match='"n"'):
            stream.wait()
        stream.wait()
    assert outputs[::2].tolist() == [[20], [10]]


def test_a_wrong_run_is_refused_at_the_call(device, weak_device):
    pipeline, x = device.compile(layer(3), units="gpu"), noise(3, 8)
    with Stream(device) as stream:
        for inputs, outputs, words in [
            ([x[:2]], [], "shape"),
            ([x.astype(np.float64)], [], "fp64"),
            ([], [], "was not given"),
            ([x], [noise(2)], "has room for 8"),
        ]:
            with pytest.raises(Error, match=words):
                start(stream, pipeline, inputs, outputs)
        stream.wait()
    with pytest.raises(Error, match="pipeline belongs to another device"):
        Stream(weak_device).run(pipeline, [x])


def test_a_run_takes_a_reused_array_as_it_was_at_the_call(compile_on):
    model = layer(3)
    pipeline = compile_on(model)
    x, gate, futures = np.empty((3, 8), np.float32), Event(pipeline.device), []
    with Stream(pipeline.device) as stream:
        for i in range(20):
            x[...] = noise(3, 8, seed=i)
            futures.append(stream.run(pipeline, [x], wait=(gate, 1)))
        gate.signal(1)
        outputs = [future.result()[0] for future in futures]
    assert_same(outputs, [on_onnx_runtime(model, {"x": noise(3, 8, seed=i)})[0] for i in range(20)])
