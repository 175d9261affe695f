"""How each way to run answers a fault of fp16, and where what was learnt is kept."""

import concurrent.futures
import logging
import shlex

import numpy as np
import onnx
import pytest

import tenon
from support.command import ON_GPU, assert_refused, save_array, tenon_json
from support.command import tenon as command
from support.half import HALF, assert_on_matrix, assert_right, count_split, error_of, load
from support.nodes import noise
from support.text import Text

WEIGHTS = {f"w{i}": noise(32, 32, scale=0.25, seed=i) for i in range(12)}
X = noise(16, 32, scale=1)
FLAGS = (*ON_GPU, "--precision", "fp16")


def named(case):
    for node in case.model.graph.node:
        node.name = node.output[0]
    return case


def chain(x, first=0, end=4):
    return " ".join(
        f"p{i} = MatMul({f'a{i - 1}' if i > first else x}, w{i}) a{i} = Abs(p{i})" for i in range(first, end)
    )


def overflowing(x=X):
    """Only the layers from `big` to the normalisation are too large."""
    text = f"{chain('x', 0, 2)} big = MatMul(a1, up) n = LayerNormalization(big, ones) {chain('n', 2, 4)} y = Neg(a3)"
    return named(Text(text, WEIGHTS | {"up": WEIGHTS["w5"] * 4e4, "ones": np.ones(32, np.float32)}, x=x))


def growing():
    return named(Text(f"{chain('x', 0, 12)} y = Neg(a11)", WEIGHTS, x=X * 1e9))


def test_a_run_widens_only_what_failed_and_says_so_once(forgetful, caplog):
    case = overflowing()
    pipeline = load(case, forgetful)
    with caplog.at_level(logging.WARNING, "tenon"):
        assert_right(pipeline, case)
        assert_right(pipeline, case)
    assert [(each.layer, each.need, each.reach) for each in pipeline.widenings] == [("big", "large", 0)]
    assert ['"big"' in record.message and "too large" in record.message for record in caplog.records] == [True]
    assert count_split(pipeline, case.inputs) == 1


def test_a_model_whose_every_layer_fails_takes_few_repairs(forgetful):
    case = growing()
    pipeline = load(case, forgetful, just_in_time=False)
    assert_right(pipeline, case)
    assert len(pipeline.widenings) <= 9


@pytest.mark.parametrize("make", [overflowing, growing])
def test_a_pass_reports_the_layer_and_one_call_repairs_it(forgetful, make):
    case = make()
    pipeline = load(case, forgetful, just_in_time=False)
    arguments = pipeline.bind([tenon.Tensor(case.inputs["x"], forgetful)])
    arguments.submit()
    with pytest.raises(tenon.RangeError, match=r'layer "(big|p0)" \(MatMul\).*too large'):
        forgetful.wait()
    pipeline.repair()
    for _ in range(2):
        arguments.submit()
        forgetful.wait()
        arguments.check_fault()
    assert error_of(arguments.outputs[0].numpy(), case.on_onnx_runtime()[0]) <= 1e-2


def test_a_fault_leaves_no_mark_for_the_next_pass(forgetful):
    pipeline = load(overflowing(), forgetful)
    arguments = pipeline.bind([tenon.Tensor(X, forgetful)])
    arguments.submit()
    with pytest.raises(tenon.RangeError):
        forgetful.wait()
    arguments["x"] = tenon.Tensor(X / 1000, forgetful)
    arguments.submit()
    forgetful.wait()
    arguments.check_fault()


def test_a_table_keeps_its_heap_and_its_plan_when_a_run_learns(forgetful):
    case, small = overflowing(), overflowing(X / 1000)
    pipeline = load(case, forgetful, just_in_time=False)
    heap = pipeline.bind([tenon.Tensor(X, forgetful)]).heap
    assert_right(pipeline, case)
    arguments = pipeline.bind([tenon.Tensor(small.inputs["x"], forgetful)], heap=heap)
    arguments.submit()
    forgetful.wait()
    arguments.check_fault()
    assert error_of(arguments.outputs[0].numpy(), small.on_onnx_runtime()[0]) <= 1e-2
    pipeline.repair()
    assert len(pipeline.widenings) == 1


def test_a_sequence_reports_the_layer_too(forgetful):
    arguments = load(overflowing(), forgetful).bind([tenon.Tensor(X, forgetful)])
    sequence = tenon.Sequence(forgetful)
    sequence.run(arguments)
    with pytest.raises(tenon.RangeError, match='layer "big"'):
        sequence.evaluate()


def test_a_bad_index_is_still_named_by_a_step_that_watches(forgetful):
    text = "h = MatMul(x, w0) g = Gather(h, i) r = Tanh(g) y = MatMul(r, w1)"
    case = named(Text(text, WEIGHTS, x=X, i=np.array([3, 99])))
    with pytest.raises(tenon.ArgumentError, match=r'layer "g".*out of range'):
        load(case, forgetful).run(case.inputs)


def test_a_run_that_assigns_variables_is_not_repeated(forgetful):
    graph = tenon.Graph(forgetful)
    count, x = graph.variable("count", np.float32(0)), graph.input("x", X.shape)
    graph.output("y", x @ graph.constant(WEIGHTS["w0"]))
    graph.output("runs", count.assign(count + 1))
    pipeline = graph.compile(**HALF)
    with pytest.raises(tenon.RangeError, match="too small"):
        pipeline(X * 1e-9)
    y, runs = pipeline(X * 1e-9)
    assert (error_of(y, (X * 1e-9) @ WEIGHTS["w0"]) <= 1e-2, runs) == (True, 2)
    with pytest.raises(tenon.UnsupportedError, match="assigns variables"):
        graph.compile(**HALF, samples=[[X]])


def test_streams_and_threads_get_right_numbers(forgetful):
    cases = [overflowing(X * size) for size in (1e-3, 1, 2, 1e-3, 1e6, 3)]
    pipeline, other = load(cases[0], forgetful), load(cases[0], forgetful)
    with tenon.Stream(forgetful) as stream, concurrent.futures.ThreadPoolExecutor(3) as threads:
        futures = [stream.run(pipeline, case.inputs) for case in cases]
        futures += [threads.submit(other.run, case.inputs) for case in cases]
        for future, case in zip(futures, cases * 2, strict=True):
            assert error_of(future.result()[0], case.on_onnx_runtime()[0]) <= 1e-2


def test_the_cache_folder_remembers_for_that_model_alone(tmp_path):
    case, other = overflowing(), overflowing()
    up = next(tensor for tensor in other.model.graph.initializer if tensor.name == "up")
    up.CopyFrom(onnx.numpy_helper.from_array(WEIGHTS["w5"], "up"))
    with tenon.Device(cache_dir=tmp_path) as device:
        assert_right(load(case, device), case)
    with tenon.Device(cache_dir=tmp_path) as device:
        assert [each.layer for each in load(case, device).widenings] == ["big"]
        assert load(other, device).widenings == []


def passes_without_fault(pipeline, x):
    arguments = pipeline.bind([tenon.Tensor(x, pipeline.device)])
    arguments.submit()
    pipeline.device.wait()
    arguments.check_fault()
    return arguments.outputs[0].numpy()


@pytest.mark.parametrize("trusted", [False, True])
def test_a_package_keeps_what_samples_or_a_pipeline_have_shown(forgetful, tmp_path, trusted):
    case = overflowing()
    model, taught = tenon.Model(case.model), load(case, forgetful)
    taught.run(case.inputs)
    for options in ({"samples": [[X]]}, {"widenings": taught.widenings}):
        model.save_package(tmp_path / "m.tenon", forgetful, **HALF, **options)
        pipeline = tenon.load(tmp_path / "m.tenon", forgetful, trusted=trusted, cache_capacity=3)
        assert error_of(passes_without_fault(pipeline, X), case.on_onnx_runtime()[0]) <= 1e-2


def sensitive(x=X):
    """One pair of layers adds a large offset to small values, and takes it off again."""
    constants = WEIGHTS | {"lift": np.full(32, 400, np.float32), "same": np.eye(32, dtype=np.float32)}
    text = f"""{chain("x", 0, 4)} p = MatMul(a3, w8) lifted = Add(p, lift) moved = MatMul(lifted, same)
        back = Sub(moved, lift) {chain("back", 4, 8)} y = Neg(a7)"""
    return named(Text(text, constants, x=x / 8))


def test_samples_find_the_few_layers_that_need_digits(forgetful):
    case, unseen = sensitive(), sensitive(noise(16, 32, scale=1, seed=1))
    assert error_of(load(case, forgetful).run(case.inputs)[0], case.on_onnx_runtime()[0]) > 2e-2
    pipeline = load(case, forgetful, samples=[case.inputs], tolerance=1e-2)
    assert_right(pipeline, case)
    assert_right(pipeline, unseen)
    assert_on_matrix(pipeline, case.inputs)
    assert count_split(pipeline, case.inputs) <= 2


def test_samples_that_meet_the_tolerance_widen_nothing(forgetful):
    case = overflowing(X / 1000)
    assert load(case, forgetful, samples=[case.inputs], tolerance=1e-2).widenings == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tolerance": 0.1}, "needs samples"),
        ({"samples": [[X]], "tolerance": -1.0}, "tolerance is -1"),
        ({"samples": [[X]], "tolerance": float("nan")}, "tolerance is"),
        ({"samples": [[X], [X[:3]]]}, r"sample 1.*shape"),
        ({"widenings": [tenon.Widening("big", "much")]}, "not one of"),
    ],
)
def test_bad_options_are_refused(forgetful, options, words):
    with pytest.raises(tenon.ArgumentError, match=words):
        load(overflowing(), forgetful, **options)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", "")

    def save(case):
        (tmp_path / "samples").mkdir()
        onnx.save(case.model, tmp_path / "m.onnx")
        save_array(tmp_path / "samples/x.npy", case.inputs["x"])
        return tmp_path / "m.onnx", tmp_path / "samples"

    return save


def test_the_command_gives_right_numbers_and_a_note(files, tmp_path):
    case = overflowing()
    model, samples = files(case)
    done = command("run", model, *FLAGS, "-i", samples / "x.npy", "-o", tmp_path / "out")
    assert 'layer "big" (MatMul): its result is too large for fp16' in done.stderr
    assert error_of(np.load(tmp_path / "out/output_0.npy"), case.on_onnx_runtime()[0]) <= 1e-2


def test_the_command_takes_samples_and_check_finds_what_helps(files, tmp_path):
    model, samples = files(sensitive())
    check = ("check", model, *FLAGS, "-i", samples / "x.npy")
    advice = command(*check, status=1).stdout
    assert "--samples DIR" in advice
    assert tenon_json(*check, *shlex.split(advice.splitlines()[-1]))["passed"]
    command("compile", model, *FLAGS, "--samples", samples, "-o", tmp_path / "m.tenon")
    assert tenon_json("check", tmp_path / "m.tenon", "-i", samples / "x.npy")["passed"]
    assert_refused(["run", model, "--samples", samples, "-i", samples / "x.npy"], "--precision fp16")
    assert_refused(["explain", model, *FLAGS, "--tolerance", "0.1"], "--samples")
