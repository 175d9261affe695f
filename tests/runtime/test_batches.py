"""Any count of items through fixed batches: by the API, and by `tenon run` over a folder."""

import itertools
import json
import random
import re

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from support import ROOT
from support.built import shared_device
from support.command import ON_CPU, ON_GPU, assert_refused, parse_model, save_array, save_model, tenon
from support.nodes import integers, noise, on_onnx_runtime
from tenon import Error, Graph, Model, Preprocessing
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
    with pytest.raises(Error, match="not a row for each item"):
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


ROWS = np.float32([[1, 2, 3, 4], [10, 20, 30, 400], [-5, 0.5, 7, 1]])
COUNT = "s = Shape<end = 1>(x) c = Cast<to = 1>(s)"
PLACES = "s = Shape<end = 1>(x) e = Squeeze(s) r = Range(zero, e, one) p = Unsqueeze(r, ones)"
WEIGHTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "trips": np.int64(70),
    "zeros": np.int64([0]),
    "ones": np.int64([1]),
    "back": np.int64([-1]),
    "far": np.int64([-99]),
    "flat": np.int64([-1]),
    "rows": np.int64([-1, 4]),
    "columns": np.int64([4, -1]),
    "steps": np.int64([-1, 1, 4]),
    "items": np.int64([-1, 4, 1]),
    "four": np.int64(4),
    "picks": np.int64([[3, 0, 1]]),
    "limit": np.float32(100),
    "w": noise(4, 4, scale=0.3),
    "lstm_w": noise(1, 16, 4, scale=0.1),
    "lstm_r": noise(1, 16, 4, scale=0.3, seed=1),
    "rnn_w": noise(1, 4, 1, scale=0.1),
    "rnn_r": noise(1, 4, 4, scale=0.3),
}


def loop_of(step):
    body = f"b (int64 i, bool go, float[n, 4] a) => (bool on, float[n, 4] z) {{ on = Identity(go) {step} }}"
    return f"y = Loop<body = {body}>(trips, , x)"


def branch_on(value):
    sides = "then_branch = t () => (float[n, 4] a) { a = Neg(x) }, else_branch = e () => (float[n, 4] b) { b = Abs(x) }"
    return f"m = ReduceMax<keepdims = 0>({value}) c = Less(m, limit) y = If<{sides}>(c)"


MEETING = {
    "largest": "m = ReduceMax(x) y = Div(x, m)",
    "mean": "m = ReduceMean<axes = [0]>(x) y = Sub(x, m)",
    "dynamic quantisation": "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
    "time first": "t = Reshape(x, steps) h = LSTM<hidden_size = 4>(t, lstm_w, lstm_r) y = Reshape(h, rows)",
    "softmax": "y = Softmax<axis = 0>(x)",
    "running sum": "y = CumSum(x, zero)",
    "reversed": "y = Slice(x, back, far, zeros, back)",
    "attention": "t = Transpose(x) a = MatMul(x, t) y = MatMul(a, x)",
    "reshaped": "t = Reshape(x, columns) y = Transpose(t)",
    "flat softmax": "t = Reshape(x, flat) s = Softmax(t) y = Reshape(s, rows)",
    "count": f"{COUNT} y = Div(x, c)",
    "place": f"{PLACES} f = Cast<to = 1>(p) y = Add(x, f)",
    "wrong offsets": f"{PLACES} i = Add(p, picks) t = Reshape(x, flat) y = Gather(t, i)",
    "a place too far": f"{PLACES} b = ArgMax<axis = 1>(x) o = Mul(p, four) j = Sub(o, one) i = Add(b, j)"
    "t = Reshape(x, flat) y = Gather(t, i)",
    "branch": branch_on("x"),
    "loop": loop_of("m = ReduceMax(a) z = Div(a, m)"),
}
APART = {
    "softmax": "y = Softmax<axis = 1>(x)",
    "items last": "t = Transpose(x) m = MatMul(w, t) s = Softmax<axis = 0>(m) y = Transpose(s)",
    "flat map": "t = Reshape(x, flat) s = Tanh(t) y = Reshape(s, rows)",
    "recurrent": "u = Reshape(x, items) t = Transpose<perm = [1, 0, 2]>(u)"
    "all, h = RNN<hidden_size = 4>(t, rnn_w, rnn_r) y = Squeeze(h, zeros)",
    "twins": "n = Neg(x) t = Concat<axis = 0>(x, n) m = MatMul(t, w) a, b = Split(m) y = Max(a, b)",
    "offsets": f"{PLACES} o = Mul(p, four) i = Add(o, picks) t = Reshape(x, flat) y = Gather(t, i)",
    "assignment": f"{PLACES} z = Mul(p, zero) i = Concat<axis = 1>(p, z) m = ReduceMax<axes = [1], keepdims = 0>(x)"
    "y = ScatterND(x, i, m)",
    "pooled": f"{PLACES} b = ArgMax<axis = 1>(x) o = Mul(p, four) i = Add(b, o) t = Reshape(x, flat) y = Gather(t, i)",
    "pooled by tuples": f"{PLACES} b = ArgMax<axis = 1>(x) i = Concat<axis = 1>(p, b) t = Reshape(x, items)"
    "y = GatherND(t, i)",
    "best two": "k = Add(ones, ones) v, i = TopK(x, k) y = GatherElements<axis = 1>(x, i)",
    "loop": loop_of("m = MatMul(a, w) z = Tanh(m)"),
}


def rows_model(body, batch="n"):
    used = {name: value for name, value in WEIGHTS.items() if re.search(rf"\b{name}\b", body)}
    return parse_model(f"(float[{batch}, 4] x) => (float[{batch}, ?] y) {{ {body} }}", **used)


def each_alone(body):
    return np.concatenate([on_onnx_runtime(rows_model(body), {"x": row[None]})[0] for row in ROWS])


def folder_of_rows(folder):
    (folder / "in").mkdir()
    for i, row in enumerate(ROWS):
        save_array(folder / f"in/{i}.npy", row[None])
    return folder / "in"


@pytest.mark.parametrize(
    ("body", "batch"),
    [*((body, 1) for body in MEETING.values()), *((body, 4) for body in APART.values())],
    ids=[*MEETING, *(f"{name}, apart" for name in APART)],
)
def test_items_share_a_batch_only_where_they_do_not_meet(tmp_path, cpu_device, body, batch):
    model, expected = rows_model(body), each_alone(body)
    for options in ({"just_in_time": True}, {"dims": {"n": 4}}, {"dims": {"n": [1, 2, 4]}}):
        pipeline = cpu_device.compile(model, **options)
        np.testing.assert_allclose(pipeline.run_batches([ROWS])[0], expected, rtol=1e-4, atol=1e-6)
    assert lib.tn_pipeline_batch_size(pipeline, 3) == batch

    onnx.save(model, tmp_path / "m.onnx")
    done = tenon("run", tmp_path / "m.onnx", "-i", folder_of_rows(tmp_path), "-o", tmp_path / "out", *ON_CPU)
    found = np.concatenate([np.load(tmp_path / f"out/{i}.npy/output_0.npy") for i in range(len(ROWS))])
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    assert ("in 3 batches" if batch == 1 else "in 1 batch,") in done.stderr
    assert ("one at a time: in a batch of 3: layer" in done.stderr) == (batch == 1)


@pytest.mark.parametrize("name", sorted(MEETING.keys() - {"count"}))
def test_a_fixed_batch_whose_items_meet_is_never_filled(tmp_path, cpu_device, name):
    model = rows_model(MEETING[name], 4)
    pipeline = cpu_device.compile(model)
    assert lib.tn_pipeline_batch_size(pipeline, 3) == 0
    with pytest.raises(Error, match=r"can't run alone.* in a batch of 4: layer"):
        pipeline.run_batches([ROWS])
    onnx.save(model, tmp_path / "m.onnx")
    assert_refused(["run", tmp_path / "m.onnx", "-i", folder_of_rows(tmp_path), *ON_CPU], "layer", "a whole batch")


@pytest.mark.parametrize("name", APART)
def test_a_fixed_batch_whose_items_are_apart_is_filled(cpu_device, name):
    (found,) = cpu_device.compile(rows_model(APART[name], 2)).run_batches([ROWS])
    np.testing.assert_allclose(found, each_alone(APART[name]), rtol=1e-4, atol=1e-6)


def test_an_input_that_is_as_long_as_the_batch_by_chance_is_shared(cpu_device):
    for size in (3, "c"):
        model = parse_model(f"(float[n, 3] x, float[{size}] k) => (float[n, 3] y) {{ y = Mul(x, k) }}")
        x, k = noise(3, 3), noise(3, seed=1)
        np.testing.assert_array_equal(cpu_device.compile(model, just_in_time=True).run_batches([x, k])[0], x * k)


def test_a_branch_that_all_items_take_is_batched(cpu_device):
    model = parse_model(f"(float[n, 4] x, float k) => (float[n, 4] y) {{ {branch_on('k')} }}", limit=WEIGHTS["limit"])
    pipeline = cpu_device.compile(model, dims={"n": 2})
    assert lib.tn_pipeline_batch_size(pipeline, 3) == 2
    np.testing.assert_array_equal(pipeline.run_batches([ROWS, 1])[0], -ROWS)


class Classifier(torch.nn.Module):
    """Windows, attention with a mask, a class token and a recurrent layer, as exporters spell them."""

    def __init__(self):
        super().__init__()
        self.conv, self.token = torch.nn.Conv2d(3, 8, 3, 2), torch.nn.Parameter(torch.randn(1, 1, 8))
        self.attention, self.lstm = torch.nn.MultiheadAttention(8, 2), torch.nn.LSTM(8, 6)

    def forward(self, x):
        x = torch.nn.functional.interpolate(torch.max_pool2d(self.conv(x), 2), scale_factor=1.5)
        x[:, :2] = x[:, :2].sigmoid()
        x = torch.cat([self.token.expand(x.shape[0], 1, 8), x.flatten(2).transpose(1, 2)], 1).transpose(0, 1)
        return self.lstm(self.attention(x, x, x, key_padding_mask=x[..., 0].T)[0])[0][-1]


@pytest.mark.filterwarnings("ignore")
def test_an_exported_model_is_batched_behind_its_preprocessing(tmp_path, cpu_device):
    torch.manual_seed(0)
    model, pixels = Classifier().eval(), integers(0, 256, 5, 17, 17, 3, dtype=np.uint8)
    x = torch.tensor(pixels).permute(0, 3, 1, 2) / 255
    torch.onnx.export(model, (x,), tmp_path / "m.onnx", input_names=["x"], dynamic_axes={"x": {0: "n"}}, dynamo=False)
    steps = Preprocessing(source=(17, 17), scale=1 / 255)
    pipeline = cpu_device.compile(Model(tmp_path / "m.onnx").with_preprocessing(steps), dims={"n": [1, 4]})
    assert lib.tn_pipeline_batch_size(pipeline, 5) == 4
    np.testing.assert_allclose(pipeline.run_batches([pixels])[0], model(x).detach(), atol=1e-5)


def random_chain(seed):
    """Steps along any axis of a batch of cubes, among transposes and reshapes that move the batch about."""
    choose, g = random.Random(seed).choice, Graph(shared_device("cpu"))
    x = g.input("x", ("n", 2, 2), np.float32)
    for _ in range(4):
        axis = choose(range(3))
        x = choose(
            [
                lambda x, axis: x.transpose(*choose(list(itertools.permutations(range(3))))),
                lambda x, axis: x.reshape(*np.roll([-1, 2, 2], axis).tolist()),
                lambda x, axis: x - x.mean(axis, keepdims=True) / 2,
                lambda x, axis: x * x[(slice(None),) * axis + (slice(None, None, -1),)],
                lambda x, axis: x + x[(slice(None),) * axis + (slice(0, 1),)],
            ]
        )(x, axis)
    g.output("y", x.reshape(-1, 4))
    return g.compile()


def test_random_chains_give_each_item_its_own_result():
    proved = 0
    for seed in range(150):
        pipeline = random_chain(seed)
        for count in (2, 4):
            x = noise(count, 2, 2, seed=seed)
            expected = np.concatenate([pipeline(item[None]) for item in x])
            np.testing.assert_allclose(pipeline.run_batches([x])[0], expected, rtol=1e-5, atol=1e-5, err_msg=str(seed))
        proved += lib.tn_pipeline_batch_size(pipeline, 4) == 4
    assert 15 < proved < 135
