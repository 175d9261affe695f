"""Any count of items through fixed batches: by the API, and by `tenon run` over a folder."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

from support import ROOT
from support.command import ON_CPU, ON_GPU, assert_refused, parse_model, save_array, save_model, tenon
from support.nodes import noise, on_onnx_runtime
from tenon import Error
from tenon._library import lib

SCALED = "(float[n, 3] x, float[3] k, int64[n, 1] i) => (float[n, 3] y, float[n, 1] z)"
SCALED += "{ y = Mul(x, k) z = GatherElements<axis = 1>(x, i) }"


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
def test_every_count_of_items_gives_its_own_results(devices, target):
    pipeline = devices.compile(target, parse_model(SCALED), dims={"n": [4, 2]})
    assert [lib.tn_pipeline_batch_size(pipeline, left) for left in range(6)] == [0, 2, 2, 4, 4, 4]
    for count in [1, 3, 4, 9, 11]:
        x, k, i = noise(count, 3), noise(3), np.arange(count)[:, None] % 3
        y, z = pipeline.run_batches({"x": x, "k": k, "i": i})
        np.testing.assert_array_equal(y, x * k, strict=True)
        np.testing.assert_array_equal(z, np.take_along_axis(x, i, 1), strict=True)


def test_a_failure_names_its_items(cpu_device):
    pipeline = cpu_device.compile(parse_model(SCALED), dims={"n": 4})
    with pytest.raises(Error, match=r"items 4 to 5: .*out of range"):
        pipeline.run_batches({"x": noise(6, 3), "k": noise(3), "i": np.int64([[0]] * 5 + [[3]])})
    with pytest.raises(Error, match="but the model takes"):
        pipeline.run_batches({"x": noise(6, 4), "k": noise(3), "i": np.zeros((6, 1), np.int64)})


def test_an_output_that_mixes_the_items_is_refused(cpu_device):
    pipeline = cpu_device.compile(parse_model("(float[4, 3] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"))
    with pytest.raises(Error, match="does not start with the batch of 4"):
        pipeline.run_batches({"x": noise(3, 3)})


def classifier(folder, batch):
    graph = f"(float[{batch}, 3, 6, 8] x) => (float[{batch}, 5] y) {{ f = Flatten(x) y = MatMul(f, w) }}"
    return save_model(folder / "model.onnx", graph, w=noise(144, 5, scale=0.3))


@pytest.fixture
def photos(tmp_path):
    """Seven pictures of several sizes, by name, with a damaged one in their midst."""
    cat = Image.open(ROOT / "demo/cat.png").convert("RGB")
    names = ["a.png", "b 1.JPG", "c.png", "e.txt", "f.png", "sub/g.png", "ü.png"]
    (tmp_path / "photos/sub").mkdir(parents=True)
    for i, name in enumerate(names):
        part = cat.crop((40 * i, 25 * i, 50 * i + 30, 30 * i + 44))
        part.save(tmp_path / "photos" / name, "JPEG" if name.endswith("JPG") else "PNG")
    (tmp_path / "photos/d.png").write_bytes((tmp_path / "photos/a.png").read_bytes()[:200])
    (tmp_path / "photos/.DS_Store").write_bytes(b"\0")
    return [tmp_path / "photos" / name for name in names]


def scores_of(folder, photo):
    x = np.asarray(Image.open(photo).resize((8, 6), Image.Resampling.BILINEAR), np.float32) / 255
    return on_onnx_runtime(onnx.load(classifier(folder, 1)), {"x": x.transpose(2, 0, 1)[None]})[0][0]


@pytest.mark.parametrize(
    ("batch", "flags", "runs"),
    [
        ("n", ON_CPU, "1 batch,"),
        ("n", [*ON_GPU, "--batch", 3], "3 batches"),
        (4, ON_CPU, "2 batches"),
        (1, ON_CPU, "7 batches"),
    ],
)
def test_a_folder_is_run_in_batches_past_an_unreadable_file(tmp_path, photos, batch, flags, runs):
    run = ["run", classifier(tmp_path, batch), "-i", tmp_path / "photos", "--resize", "8x6", "--json", *flags]
    done = tenon(*run, status=2)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert "d.png: this PNG file is damaged" in lines.pop(3)["error"]
    assert "d.png" in done.stderr
    assert f"Ran 7 of 8 files in {runs}" in done.stderr
    assert [line["file"] for line in lines] == list(map(str, photos))
    for line, photo in zip(lines, photos, strict=True):
        expected = scores_of(tmp_path, photo)
        scores = [each["score"] for each in line["top"]]
        assert scores == pytest.approx(expected[[each["index"] for each in line["top"]]], abs=0.03)
        assert scores == pytest.approx(sorted(expected, reverse=True), abs=0.03)


def test_a_package_gives_the_batch(tmp_path, photos):
    tenon("compile", classifier(tmp_path, "n"), "--dim", "n=1,2", "-o", tmp_path / "m.tenon", *ON_CPU)
    done = tenon("run", tmp_path / "m.tenon", "-i", tmp_path / "photos", "--resize", "8x6", *ON_CPU, status=2)
    assert f"Ran {len(photos)} of 8 files in 4 batches" in done.stderr


def test_classes_as_text_and_outputs_by_file(tmp_path):
    model = save_model(tmp_path / "m.onnx", "(float[n, c] x, float k) => (float[n, c] y) { y = Mul(x, k) }")
    (tmp_path / "in").mkdir()
    rows = {"a": [1, 3], "b": [[4, 1]], "c": [1, 2, 5], "d": [np.nan, 1, 1], "e": [6, 1, 1]}
    for name, row in rows.items():
        save_array(tmp_path / "in" / name, row)
    run = ["run", model, "-i", "in", "-i", save_array(tmp_path / "k.npy", 2), *ON_CPU]
    done = tenon(*run, "--top", 1, status=2, cwd=tmp_path)
    assert [line.split()[-1] for line in done.stdout.splitlines()] == [
        "in/a.npy", "1", "in/b.npy", "0", "in/c.npy", "2", "in/e.npy", "0",
    ]  # fmt: skip
    assert 'in/d.npy: output "y" holds nan' in done.stderr
    tenon(*run, "-o", "out", cwd=tmp_path)
    for name, row in rows.items():
        found = np.load(tmp_path / f"out/{name}.npy/output_0.npy")
        np.testing.assert_array_equal(found, 2 * np.float32(row).reshape(1, -1), strict=True)


def test_a_file_whose_data_fails_the_run_spares_its_batch(tmp_path):
    graph = "(int64[n] i) => (float[n, 3] y) { y = Gather(w, i) }"
    model = save_model(tmp_path / "m.onnx", graph, w=np.eye(3, dtype=np.float32))
    (tmp_path / "in").mkdir()
    for name, index in [("a", 2), ("b", 7), ("c", 1)]:
        save_array(tmp_path / "in" / name, [index], np.int64)
    done = tenon("run", model, "-i", tmp_path / "in", "--top", 1, "--json", *ON_CPU, status=2)
    a, b, c = map(json.loads, done.stdout.splitlines())
    assert (a["top"][0]["index"], c["top"][0]["index"]) == (2, 1)
    assert "out of range" in b["error"]


def test_wrong_uses_of_a_folder(tmp_path, photos):
    run = ["run", classifier(tmp_path, 4), *ON_CPU, "--resize", "8x6", "-i"]
    (tmp_path / "empty").mkdir()
    (tmp_path / "labels").write_text("a\nb\n")
    assert_refused([*run, tmp_path / "empty"], "holds no files")
    assert_refused([*run, tmp_path / "photos", "--batch", 3], "batches of 4 only")
    assert_refused([*run, photos[0], "--batch", 4], "--batch applies to a folder")
    assert_refused([*run, tmp_path / "photos", "--labels", tmp_path / "labels"], "2 names", "5 classes")
