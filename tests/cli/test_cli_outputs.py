"""The command replaces no file that it reads, leaves no output of an earlier run, and removes nothing else."""

import os
import shutil

import numpy as np
import onnx
import pytest

from support import BUILD
from support.command import ON_CPU, assert_refused, parse_model, save_array, save_model, tenon


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def work(tmp_path):
    made = parse_model("(float[1, 4] x) => (float[1, 4] y) { y = MatMul(x, w) }", w=np.eye(4, dtype=np.float32))
    onnx.save(made, tmp_path / "m.onnx", save_as_external_data=True, location="net.bin", size_threshold=0)
    for name in ("x.npy", "samples/a.npy", "nested/a/x.npy", "out/output_0.npy", "items/a", "items/out/a/output_0.npy"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with open(tmp_path / name, "wb") as file:
            np.save(file, np.float32([[1, 2, 3, 4]]))
    (tmp_path / "labels.txt").write_text("a\nb\nc\nd\n")
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/output_0.npy").symlink_to("../labels.txt")
    (tmp_path / "soft").symlink_to("net.bin")
    (tmp_path / "hard").hardlink_to(tmp_path / "m.onnx")
    tenon("compile", "m.onnx", "--portable", "-o", "m.tenon", cwd=tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("compile m.onnx --glsl --portable -o net.glsl", "net.bin"),
        ("compile m.onnx -o net.bin", "net.bin"),
        ("compile m.onnx -o soft", "net.bin"),
        ("compile m.onnx -o hard", "m.onnx"),
        ("compile m.onnx -o new/../m.onnx", "m.onnx"),
        ("compile m.onnx -i x.npy -o x.npy", "x.npy"),
        ("compile m.onnx --precision fp16 --samples samples -o samples/a.npy", "a.npy"),
        ("compile m.tenon -o m.tenon", "m.tenon"),
        ("compile m.tenon --glsl --portable -o m.tenon", "m.tenon"),
        ("explain m.onnx --html m.onnx", "m.onnx"),
        ("explain m.onnx --html net.bin", "net.bin"),
        ("explain m.onnx -i x=x.npy --html ./x.npy", "x.npy"),
        ("bench m.onnx --trace m.onnx", "m.onnx"),
        ("quantize m.onnx --samples samples -o net.bin", "net.bin"),
        ("quantize m.onnx --samples samples -o samples/a.npy", "a.npy"),
        ("quantize m.onnx --samples nested -o nested/a/x.npy", "x.npy"),
        ("run m.onnx -i out/output_0.npy -o out", "output_0.npy"),
        ("run m.onnx -i x.npy --labels labels.txt -o linked", "labels.txt"),
        ("run m.onnx -i items -o items/out", "output_0.npy"),
    ],
)
def test_no_output_replaces_a_file_that_is_read(work, line, read):
    before = contents(work)
    assert_refused([*line.split(), *ON_CPU], f"{read}, which this command reads", cwd=work)
    assert contents(work) == before


def test_no_output_replaces_the_plugin(work):
    plugin = shutil.copy(BUILD / "libtest_plugin.so", work)
    assert_refused(["explain", work / "m.onnx", "--plugin", plugin, "--html", plugin], "which this command reads")


def test_no_output_replaces_another(work):
    (work / "f.bin").symlink_to("./f.glsl")
    assert_refused(["compile", "m.onnx", "--glsl", "--portable", "-o", "f.glsl"], "are one file", cwd=work)
    assert not (work / "f.glsl").exists()


def run(folder, outputs, source="x.npy", **options):
    declared = ", ".join(f"float[1] y{i}" for i in range(outputs))
    body = " ".join(f"y{i} = Neg(x)" for i in range(outputs))
    save_model(folder / "m.onnx", f"(float[1] x) => ({declared}) {{ {body} }}")
    save_array(folder / "x.npy", [1])
    return tenon("run", "m.onnx", "-i", source, "-o", "out", *ON_CPU, cwd=folder, **options)


def test_the_outputs_of_an_earlier_model_go_and_nothing_else(tmp_path):
    out = tmp_path / "out"
    run(tmp_path, 12)
    (out / "output_3.npy").unlink()
    save_array(out / "output_4.npy", [7])
    copies = ["output_12.npy", "output_01.npy", "output_2_old.npy", "output_2.npy.bak", "notes.txt"]
    for name in copies:
        shutil.copy2(out / "output_2.npy", out / name)
    said = run(tmp_path, 2, "out/output_5.npy").stderr
    assert sorted(os.listdir(out)) == sorted([*copies, *(f"output_{i}.npy" for i in (0, 1, 4, 5))])
    assert [i for i in range(13) if f"output_{i}.npy is not from this run" in said] == [4, 5, 12]


def test_a_result_that_was_kept_under_the_next_number_stays(tmp_path):
    run(tmp_path, 1)
    shutil.copy(tmp_path / "out/output_0.npy", tmp_path / "out/output_1.npy")
    run(tmp_path, 1)
    assert (tmp_path / "out/output_1.npy").exists()


def test_a_folders_files_keep_no_earlier_outputs(tmp_path):
    (tmp_path / "items").mkdir()
    for name in ("a.npy", "b.npy"):
        save_array(tmp_path / "items" / name, [1])
    run(tmp_path, 3, "items")
    (tmp_path / "items/b.npy").write_text("damaged")
    run(tmp_path, 1, "items", status=2)
    assert list(contents(tmp_path / "out")) == [tmp_path / "out/a.npy/output_0.npy"]
