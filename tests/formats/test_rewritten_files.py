"""What is loaded does not depend on its files, which exporters and `cp` write in place."""

import os
import resource
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from support.built import shared_device
from support.command import assert_refused, parse_model, run_program
from support.command import tenon as command

RANDOM = np.random.default_rng(0)
GRAPH = "(float[n, 64] x) => (float[n, 64] y) { p = MatMul(x, w) y = Add(p, b) }"
W, B, X = (RANDOM.integers(-4, 5, shape).astype(np.float32) for shape in ((64, 64), 64, (3, 64)))


def export(path, made, padding=0, **options):
    """`padding` moves the weights within the file, which decides whether they are aligned there."""
    made.producer_name = "x" * (1 + padding)
    onnx.save(made, path, **options)
    return path


def beside(folder, made, **options):
    return export(folder / "m.onnx", made, save_as_external_data=True, size_threshold=0, **options)


def packaged(folder, made):
    tenon.Model(made).save_package(folder / "m.tenon", shared_device("gpu"), dims={"n": 1}, fp32_layers=["y_layer"])
    return folder / "m.tenon"


FORMS = {
    **{f"inline {n}": lambda folder, made, n=n: export(folder / "m.onnx", made, n) for n in range(4)},
    "side file": lambda folder, made: beside(folder, made, location="m.bin"),
    "side files": lambda folder, made: beside(folder, made, all_tensors_to_one_file=False),
    "package": packaged,
}


@pytest.mark.parametrize("unit", ["cpu", "gpu"])
@pytest.mark.parametrize("form", FORMS)
def test_files_may_be_overwritten_once_they_are_loaded(tmp_path, form, unit):
    path, device = FORMS[form](tmp_path, parse_model(GRAPH, w=W, b=B)), shared_device(unit)
    model, pipeline = tenon.Model(path), tenon.load(path, device, trusted=True, units=unit)
    for rows, rewrite in enumerate((lambda old: bytes(len(old)), lambda old: b""), 1):
        for file in tmp_path.iterdir():
            file.write_bytes(rewrite(file.read_bytes()))
        for each in (pipeline, model.compile(device, units=unit)):
            np.testing.assert_array_equal(each(X[: rows + 1]), X[: rows + 1] @ W + B)


@pytest.mark.parametrize("padding", range(8))
def test_weights_of_any_alignment_are_read_and_stored_whole(tmp_path, cpu_device, padding):
    weights = {
        name: RANDOM.integers(0, 99, 1024 // np.dtype(name).itemsize).astype(name) for name in ("f2", "f4", "i8")
    }
    body = " ".join(f"y{name} = Identity({name})" for name in weights)
    graph = f"() => (float16[512] yf2, float[256] yf4, int64[128] yi8) {{ {body} }}"
    model = tenon.Model(export(tmp_path / "m.onnx", parse_model(graph, **weights), padding))
    model.save_package(tmp_path / "m.tenon", cpu_device)
    for pipeline in (model.compile(cpu_device), tenon.load(tmp_path / "m.tenon", cpu_device)):
        for found, wanted in zip(pipeline.run([]), weights.values(), strict=True):
            np.testing.assert_array_equal(found, wanted)


def keep_rewriting(path, contents, stop):
    """Each version is whole for a moment, and else the file is short, as during an export."""
    while not stop.is_set():
        for content in contents:
            path.write_bytes(content)
            stop.wait(0.004)


@pytest.mark.parametrize("form", ["inline 0", "side file", "checkpoint"])
def test_a_load_during_an_export_gives_one_version_or_an_error(tmp_path, cpu_device, form):
    size = 1 << 20
    g = tenon.Graph(cpu_device)
    g.output("y", g.variable("w", np.zeros(size, np.float32)))
    if form == "checkpoint":
        path = tmp_path / "m.safetensors"
        g.save_variables(path)
    else:
        made = parse_model(f"() => (float[{size}] y) {{ y = Identity(w) }}", w=np.zeros(size, np.float32))
        path = FORMS[form](tmp_path, made)
    written = tmp_path / "m.bin" if form == "side file" else path
    zeros = written.read_bytes()
    at = zeros.rindex(bytes(4 * size))
    ones = zeros[:at] + np.ones(size, np.float32).tobytes() + zeros[at + 4 * size :]

    def load():
        if form != "checkpoint":
            return tenon.load(path, cpu_device)()
        g.load_variables(path)
        return g.compile()()

    stop, loaded = threading.Event(), 0
    writer = threading.Thread(target=keep_rewriting, args=(written, (ones, zeros), stop))
    writer.start()
    try:
        for _ in range(100_000):
            try:
                y = load()
            except (tenon.FileError, tenon.ModelError):
                continue
            assert y.min() == y.max()
            if (loaded := loaded + 1) == 20:
                break
    finally:
        stop.set()
        writer.join()
    assert loaded == 20


def test_a_model_may_have_more_side_files_than_a_process_may_open(tmp_path):
    weights = {f"w{i}": np.float32([i]) for i in range(100)}
    path = beside(
        tmp_path,
        parse_model(f"() => (float[1] y) {{ y = Sum({', '.join(weights)}) }}", **weights),
        all_tensors_to_one_file=False,
    )
    few = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))}
    command("run", path, "-o", tmp_path / "out", "--units", "cpu", **few)
    assert np.load(tmp_path / "out/output_0.npy") == 4950


MEASURE = """
import re, sys, tenon
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
before = peak()
tenon.Model(sys.argv[1])
print(peak() - before)
"""


@pytest.mark.parametrize("form", ["inline 0", "inline 1", "side file"])
def test_a_load_holds_the_weights_once(tmp_path, form):
    w = np.ones(1 << 24, np.float32)
    path = FORMS[form](tmp_path, parse_model(f"() => (float[{w.size}] y) {{ y = Neg(w) }}", w=w))
    paths = {"PYTHONPATH": str(Path(tenon.__file__).parents[1])}
    assert int(run_program(sys.executable, "-c", MEASURE, path, environment=paths).stdout) < 1.3 * w.nbytes
    assert_refused(["inspect", path, "--limit", "host_bytes=60M"], 'past the limit "host_bytes"')


@pytest.mark.parametrize(("name", "words"), [("m.onnx", "a GGUF file"), ("m.tenon", "not a Tenon package")])
def test_a_large_file_of_another_kind_is_named_without_being_read(tmp_path, name, words):
    (tmp_path / name).write_bytes(b"GGUF")
    os.truncate(tmp_path / name, 1 << 37)
    assert_refused(["inspect", tmp_path / name], words)
