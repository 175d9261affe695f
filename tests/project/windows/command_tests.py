"""What differs for the command on Windows. Only under_wine runs these."""

import numpy as np
import onnx
from PIL import Image

from support.command import ON_CPU, assert_refused, parse_model, save_array, save_model, tenon, tenon_json

W = np.arange(4096, dtype=np.float32).reshape(1024, 4) % 7
GRAPH = "(float[1, 1024] x) => (float[1, 4] y) { y = MatMul(x, w) }"
SAME = "(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Identity(x) }"


def on_drive(path):
    return "Z:" + str(path).replace("/", "\\")


def test_paths_have_drives_backslashes_and_any_letters(tmp_path):
    folder = tmp_path / "模型 é😀"
    folder.mkdir()
    onnx.save(parse_model(GRAPH, w=W), folder / "m.onnx", save_as_external_data=True, location="重み")
    x, package = save_array(folder / "x.npy", np.ones((1, 1024))), folder / "new/ü/m.tenon"
    tenon("compile", on_drive(folder / "m.onnx"), "-o", on_drive(package), *ON_CPU)
    tenon("run", on_drive(package), "-i", on_drive(x), "-o", on_drive(folder / "out"))
    assert np.load(folder / "out/output_0.npy").tolist() == [W.sum(0).tolist()]


def test_a_side_file_stays_in_its_folder(tmp_path):
    (tmp_path / "in").mkdir()
    model = parse_model(GRAPH, w=W)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w")
    for location, word in (("..\\w", "outside"), (on_drive(tmp_path / "w"), "absolute")):
        model.graph.initializer[0].external_data[0].value = location
        (tmp_path / "in/m.onnx").write_bytes(model.SerializeToString())
        assert_refused(["bench", tmp_path / "in/m.onnx", *ON_CPU], word)


def test_an_output_replaces_an_older_one_but_no_input(tmp_path):
    model = save_model(tmp_path / "m.onnx", GRAPH, w=W)
    assert_refused(["compile", model, "-o", on_drive(tmp_path / "M.ONNX"), *ON_CPU], "which this command reads")
    (tmp_path / "m.tenon").write_text("old")
    tenon("compile", model, "-o", tmp_path / "m.tenon", *ON_CPU)
    assert tenon_json("inspect", tmp_path / "m.tenon")["package"]["format"] == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m.tenon"]


def test_only_an_earlier_runs_outputs_are_removed(tmp_path):
    two = save_model(tmp_path / "two.onnx", "(float[2] x) => (float[2] a, float[2] b) { a = Neg(x) b = Abs(x) }")
    one = save_model(tmp_path / "one.onnx", "(float[2] x) => (float[2] a) { a = Neg(x) }")
    flags = ["-i", save_array(tmp_path / "x.npy", [1, 2]), "-o", tmp_path / "out", *ON_CPU]
    tenon("run", two, *flags)
    save_array(tmp_path / "out/output_2.npy", [3])
    tenon("run", one, *flags)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["output_0.npy", "output_2.npy"]


def test_a_folder_of_pictures_keeps_its_tree(tmp_path):
    (tmp_path / "in/é").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "in/é/a.png")
    model = save_model(tmp_path / "m.onnx", SAME)
    tenon("run", model, "-i", on_drive(tmp_path / "in") + "\\", "-o", on_drive(tmp_path / "out"), *ON_CPU)
    np.testing.assert_array_equal(Image.open(tmp_path / "out/é/a.png"), pixels)


def test_pipes_carry_bytes_as_they_are(tmp_path):
    frames = b"FRAME\n" + bytes([10, 13, 26, 10] * 4)
    clip = b"YUV4MPEG2 W4 H4 F25:1 Cmono XCOLORRANGE=FULL\n" + frames
    model = save_model(tmp_path / "m.onnx", SAME.replace("3", "1"))
    assert tenon("video", model, "-i", "-", "-o", "-", *ON_CPU, input=clip, encoding=None).stdout.endswith(
        b"\n" + frames
    )
