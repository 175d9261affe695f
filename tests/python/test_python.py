"""The Python package: running models, arrays, errors, threads, kernels, streams and the ONNX back end."""

import concurrent.futures
import gc
import os
import re
import signal
import struct
import sys
import threading
import time

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import tenon
import tenon.backend
from support import ROOT
from support.built import normal, shared_device
from support.command import parse_model, run_program
from tenon._library import choices, ffi, lib


def affine_model():
    """y = x @ w + b, and its rows' sums."""
    ports = "(float[n, 3] x, float[2] b) => (float[n, 2] y, float[n, 1] sums)"
    return parse_model(f"{ports} {{ y = Gemm(x, w, b) sums = ReduceSum(y, axes) }}", w=normal(3, 2), axes=np.array([1]))


def affine(x, b):
    return x @ normal(3, 2) + b


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.fixture
def model(g):
    return tenon.load(affine_model(), g.device)


def test_the_headers_are_read_as_the_compiler_reads_them():
    structs = {name: kind for name in ffi.list_types()[1] if (kind := ffi.typeof(f"struct {name}")).fields}
    claims = [f"sizeof({name}) == {ffi.sizeof(kind)}" for name, kind in structs.items()]
    claims += [f"offsetof({name}, {key}) == {at.offset}" for name, kind in structs.items() for key, at in kind.fields]
    claims += [f"TN_EDGE_{name.upper()} == {value}" for name, value in choices("tn_edge").items()]
    source = f'#include "{ROOT / "python/declarations.h"}"\n'
    source += "".join(f'_Static_assert({claim}, "");\n' for claim in claims)
    run_program(os.environ.get("CC", "cc"), "-fsyntax-only", "-I", ROOT / "include", "-xc", "-", input=source)
    used = {name for path in (ROOT / "python").rglob("*.py") for name in re.findall(r"lib\.(tn_\w+)", path.read_text())}
    assert all(callable(getattr(lib, name)) for name in used)


def test_a_model_is_called_on_arrays_in_any_form(model):
    assert model.inputs[0] == tenon.Port("x", np.dtype("f4"), ("n", 3))
    b, wide = normal(2), normal(4, 6)
    unaligned = np.frombuffer(b"." + wide[:, :3].tobytes(), np.float32, offset=1).reshape(4, 3)
    forms = [wide[:, :3].copy(), wide[:, 3:].copy(), wide[:, ::2], wide[:3, :4].T, wide[:, :3].astype(">f4"), unaligned]
    for x in [*forms, normal(0, 3), normal(7, 3)] * 2:
        y, sums = model(x, b)
        assert_close(y, affine(x, b))
        assert_close(sums, affine(x, b).sum(1, keepdims=True))
    assert_close(model(b=[1, 2], x=[[1, 0, 0]])[0], normal(3, 2)[:1] + np.float32([1, 2]))


def test_outputs_outlive_everything_and_may_be_given(model):
    x, b = normal(4, 3), normal(2)
    first, second = model(x, b)[0], model(-x, b)[0]
    for rows in (4, 5):  # a shape that has been run, and one that has not
        out = [np.empty((rows, 2), np.float32), np.empty((rows, 1), np.float32)]
        assert model.run({"x": normal(rows, 3), "b": b}, out=out)[0] is out[0]
        assert_close(out[0], affine(normal(rows, 3), b))
    with pytest.raises(tenon.ArgumentError, match=r"the outputs are float32 \(4, 2\)"):
        model.run([x, b], out=out)
    model.close()
    gc.collect()
    assert_close([first, second], [affine(x, b), affine(-x, b)])
    with pytest.raises(tenon.ArgumentError):
        model(x, b)


def test_only_the_profiles_run_if_nothing_is_compiled_just_in_time(model):
    pipeline = model.model.compile(
        model.device, profiles=[{"dims": {"n": 2}}, {"shapes": {"x": (5, 3)}}], just_in_time=False
    )
    for rows in (2, 5):
        assert_close(pipeline(normal(rows, 3), [0, 1])[0], affine(normal(rows, 3), [0, 1]))
    with pytest.raises(tenon.ArgumentError):
        pipeline(normal(3, 3), [0, 1])


def test_sizes_that_depend_on_data_are_not_remembered(host):
    host.output("y", host.operator("NonZero", host.input("x", (3,))))
    pipeline = host.compile()
    assert [pipeline(np.float32(x)).tolist() for x in ([1, 0, 1], [0, 1, 0], [1, 1, 1])] == [
        [[0, 2]],
        [[1]],
        [[0, 1, 2]],
    ]


def test_dlpack_tensors(host):
    import torch

    host.output("y", host.input("x", (2, 3), ml_dtypes.bfloat16).astype(np.float32) + host.input("z", (3,)))
    x = torch.arange(6.0).reshape(3, 2).T
    assert_close(host.compile()(x.bfloat16(), x[1]), x + x[1])


def test_failures_are_the_exceptions_that_fit(model, tmp_path):
    with pytest.raises(OSError, match=r"missing\.onnx"):
        tenon.load(tmp_path / "missing.onnx", units="cpu")
    with pytest.raises(tenon.ModelError):
        tenon.load(b"not a model", units="cpu")
    with pytest.raises(ValueError, match="takes float32, which can't hold element 0"):
        model(np.full((1, 3), 1e300), normal(2))
    with pytest.raises(ValueError, match="takes 'x', 'b', but was given 1 in order, 'c'"):
        model(normal(1, 3), c=normal(2))
    with pytest.raises(ValueError, match="'tpu' is not one of cpu, gpu"):
        model.model.compile(units="tpu")
    with pytest.raises(TypeError, match="'precison' is not an option"):
        model.model.compile(precison="fp16")
    with pytest.raises(ValueError, match="out of range"):
        tenon.Device(index=2**32)


def test_placement_is_steered_and_explained():
    g = tenon.Graph(shared_device("all"))
    g.output("y", tenon.softmax((g.input("x", (4, 3)) @ normal(3, 2)).named("product")).named("last"))
    pipeline = g.compile(pins={"product": "gpu", "last": "cpu"}, placement="estimate")
    assert {layer: step.unit for step in pipeline.explain().steps for layer in step.layers}.items() >= {
        ("product", "gpu"),
        ("last", "cpu"),
    }
    assert_close(pipeline(normal(4, 3)).sum(1), 1)


def test_many_threads_run_one_pipeline(model):
    inputs = [normal(2, 3, seed=seed) for seed in range(64)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: model(x, normal(2))[0], inputs))
    assert_close(outputs, affine(np.stack(inputs), normal(2)))


@pytest.fixture
def ctrl_c():
    """A process that was started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_stops_a_run_which_has_released_the_gil(g):
    x = g.input("x", (2,))
    g.output("y", tenon.while_loop(lambda y: y.min() > 0, lambda y: y + 1, x))
    pipeline = g.compile()
    for _ in range(2):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            pipeline.run([[1, 1]], timeout=60)
        assert time.monotonic() - start < 30
    assert pipeline([0, 1]).tolist() == [0, 1]


def test_passes_on_tensors_wait_for_events(model):
    device, x, b = model.device, normal(4, 3), normal(2)
    arguments = model.bind({"x": tenon.Tensor(x, device), "b": tenon.Tensor(b, device)})
    done = tenon.Event(device)
    with pytest.raises(TimeoutError):
        done.wait(1, timeout=0.01)
    arguments.submit(signal=(done, 1))
    done.wait(1)
    arguments.check_fault()
    assert_close(arguments.outputs[0], affine(x, b))


def test_a_stream_ends_its_runs_in_order(model):
    stream, go, ended = tenon.Stream(model.device), tenon.Event(model.device), []
    futures = [stream.run(model, [normal(2, 3, seed=i), [0, 1]], wait=(go, 1)) for i in range(4)]
    for future in futures:
        future.add_done_callback(ended.append)
    assert not ended
    go.signal(1)
    stream.wait()
    assert ended == futures
    assert_close([future.result()[0] for future in futures], [affine(normal(2, 3, seed=i), [0, 1]) for i in range(4)])


def test_a_stream_fills_arrays_that_are_given(model):
    stream, x, out = tenon.Stream(model.device), normal(4, 3), [np.empty((4, n), np.float32) for n in (2, 1)]
    assert stream.run(model, [x, [0, 1]], out=out).result()[0] is out[0]
    assert_close(out[0], affine(x, [0, 1]))
    with pytest.raises(tenon.ArgumentError, match=r"the outputs are float32 \(3, 2\)"):
        stream.run(model, [x[:3], [0, 1]], out=out).result()


def test_a_streams_failure_is_its_futures(g):
    g.output("y", g.constant([1, 2])[g.input("i", (), np.int64)])
    with pytest.raises(tenon.ArgumentError):
        tenon.Stream(g.device).run(g.compile(), [5]).result()


SCALE = """#version 450
layout(local_size_x = 8) in;
layout(constant_id = 0) const float shift = 0;
layout(push_constant) uniform P { float scale; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
void main() { uint i = gl_GlobalInvocationID.x; if (i < y.length()) y[i] = x[i] * scale + shift; }
"""


@pytest.fixture(scope="module")
def kernel():
    return tenon.Kernel(SCALE, shared_device("gpu"), constants={0: 1})


def test_kernels_alone_and_in_a_sequence(kernel):
    data, result, seen = normal(10), np.empty(10, np.float32), []
    x, y = tenon.Tensor(data, kernel.device), tenon.Tensor.empty((10,), device=kernel.device)
    kernel(x, y, push=np.float32(3))
    assert_close(y, 3 * data + 1)
    sequence = tenon.Sequence(kernel.device).upload(x, data).dispatch(kernel, x, y, push=struct.pack("f", 2))
    sequence.call(lambda: seen.append(y.numpy())).dispatch(kernel, y, x, groups=[2], push=np.float32(-1)).download(
        result, x
    )
    sequence.evaluate()
    assert_close([result, seen[0]], [-2 * data, 2 * data + 1])
    data += 1
    tenon.Stream(kernel.device).evaluate(sequence).result()
    assert_close(result, -2 * data)
    with pytest.raises(ZeroDivisionError):
        sequence.clear().call(lambda: 1 / 0).evaluate()
    with pytest.raises(tenon.ArgumentError, match="undeclared"):
        tenon.Kernel(SCALE.replace("x[i] *", "z *"), kernel.device)


def test_a_kernel_as_a_node_and_as_an_operator(kernel):
    def take_scale(use):
        use.push = np.float32(use.attributes["scale"])

    g = tenon.Graph(kernel.device)
    x = g.input("x", ("n",))
    assert_close(g.evaluate(tenon.KernelNode(kernel, push=np.float32(2))(-x), {x: normal(9)}), 1 - 2 * normal(9))
    with pytest.raises(tenon.Error, match="KeyError"):
        tenon.KernelNode(kernel, adapt=take_scale)(x)

    model = tenon.Model(parse_model("(float[9] x) => (float[9] y) { y = my.Scale<scale = 5.0>(x) }"))
    model.define_operator("my.Scale", tenon.KernelNode(kernel, adapt=take_scale))
    assert_close(model.compile(kernel.device)(normal(9)), 5 * normal(9) + 1)


def test_it_is_an_onnx_back_end():
    x, b = normal(4, 3), normal(2)
    assert tenon.backend.is_compatible(affine_model())
    assert not tenon.backend.supports_device("TPU")
    assert_close(tenon.backend.prepare(affine_model(), "CPU").run([x, b])["y"], affine(x, b))
    node = helper.make_node("Pad", ["x", "pads", "", "axes"], ["y"], mode="edge")
    (y,) = tenon.backend.run_node(node, [x, np.array([1, 0]), np.array([1])], "CPU")
    assert_close(y, np.pad(x, [(0, 0), (1, 0)], "edge"))


def test_the_back_end_takes_and_gives_sequences():
    model = parse_model("(seq(float[]) s, float[2] x) => (seq(float[]) t) { t = SequenceInsert(s, x) }")
    assert tenon.backend.is_compatible(model)
    prepared = tenon.backend.prepare(model, "CPU")
    for items in ([], [normal(3), normal(1)]):
        np.testing.assert_equal(prepared.run([items, normal(2)]).t, [*items, normal(2)])


def test_the_command_runs_as_a_module():
    done = run_program(sys.executable, "-m", "tenon", "--version", cwd=ROOT / "python")
    assert tenon.__version__ in done.stdout
