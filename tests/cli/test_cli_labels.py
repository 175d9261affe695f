"""Labels, as people save them, and the classes that they name."""

import csv
import io
import json

import numpy as np
import pytest

from support.command import (
    ON_CPU,
    assert_refused,
    identity_model,
    save_array,
    save_model,
    tenon,
    tenon_json,
)

NAMES = ["cat", "café au lait", 'a "dog", wild 🐕']


def classify(folder, scores, *flags):
    model = identity_model(folder, "float[n, 3]")
    return ["run", model, "-i", save_array(folder / "scores.npy", scores), *ON_CPU, *flags]


def test_softmax_is_applied_only_where_scores_are_not_probabilities(tmp_path):
    top = tenon_json(*classify(tmp_path, [[0.1, 0.7, 0.2], np.log([1, 3, 4]) + 100], "--top", 2))["top"]
    assert [(each["row"], each["index"]) for each in top] == [(0, 1), (0, 2), (1, 2), (1, 1)]
    assert [each["probability"] for each in top] == pytest.approx([0.7, 0.2, 4 / 8, 3 / 8], rel=1e-4)


@pytest.mark.parametrize(
    ("last", "scores", "expected"),
    [
        ("Sigmoid", [4, 1, -3], 1 / (1 + np.exp([-4, -1, 3]))),
        ("HardSigmoid", [4, 1, -3], [1, 0.7, 0]),
        ("Softmax", np.log([5, 3, 2]), [0.5, 0.3, 0.2]),
        ("LogSoftmax", np.log([5, 3, 2]), [0.5, 0.3, 0.2]),
        ("Identity", np.log([2.5, 1.5, 1]), [0.5, 0.3, 0.2]),
    ],
)
def test_the_last_layer_tells_probabilities_from_logits(tmp_path, last, scores, expected):
    graph = f"(float[n, 3] x) => (float[n, 3] y) {{ m = Gemm(x, w, b) y = {last}(m) }}"
    model = save_model(tmp_path / "m.onnx", graph, w=np.eye(3, dtype=np.float32), b=np.zeros(3, np.float32))
    top = tenon_json("run", model, "-i", save_array(tmp_path / "x.npy", [scores]), "--top", 3, *ON_CPU)["top"]
    assert [each["probability"] for each in top] == pytest.approx(expected, rel=1e-4)


def test_scores_that_are_not_numbers_are_not_ranked(tmp_path):
    assert_refused(classify(tmp_path, [[1, np.nan, 2]], "--top", 2), '"y"', "nan")


def table(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue().encode()


NUMBERED = [(2, NAMES[2]), (0, NAMES[0]), (1, NAMES[1])]
YOLO = "# Classes\npath: ../data\nkpt: {names: [a, [b]]}\nnames:%s\ndownload: |\n  names: no\n"
LABEL_FILES = {
    "csv": table([("id", "name"), *NUMBERED]),
    "csv with no heading": table(NUMBERED),
    "csv with another heading": table([("ClassId", "SignName"), *NUMBERED], quoting=csv.QUOTE_ALL),
    "spreadsheet": b"\xef\xbb\xbf"
    + table([("Pets", "", ""), (), ("ID", "Name", ""), *((*row, "") for row in NUMBERED), ("", "", "")], delimiter=";"),
    "tabs, names first": table([row[::-1] for row in NUMBERED], delimiter="\t"),
    "more columns": table([("count", "index", "mid", "display_name"), *((7 - i, i, "/m", n) for i, n in NUMBERED)]),
    "from 1": table([(i + 1, name) for i, name in NUMBERED]),
    "gaps": table(zip((1, 5, 9999999), NAMES, strict=True)),
    "no numbers": table([("wnid", "label"), *(("n01", name) for name in NAMES)]),
    "no quotes": "".join(f"{i}, {name}\n" for i, name in NUMBERED).encode(),
    "one row": table([NAMES]),
    "one column": "\n".join(["name", *NAMES]).encode(),
    "yolo": (YOLO % "".join(f"\n  {i}: {name} # a comment" for i, name in NUMBERED)).encode(),
    "yolo's list": (YOLO % f" {NAMES}").replace("\n", "\r\n").encode("utf-16"),
    "yaml list": "".join(f"- {name}\n" for name in NAMES).encode(),
    "yaml mapping": "".join(f"{i}: '{name}'\n" for i, name in NUMBERED).encode(),
    "lines": "\n".join(NAMES).encode(),
    "windows": "\r\n".join([*NAMES, "", " ", ""]).encode("utf-8-sig"),
    "old mac": "\r".join(NAMES).encode(),
    "utf-16": "\r\n".join(NAMES).encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + "\n".join(NAMES)).encode("utf-16-be"),
    "utf-32": "\n".join(NAMES).encode("utf-32"),
    "list": json.dumps(NAMES).encode("utf-8-sig"),
    "object": json.dumps({2: NAMES[2], 0: NAMES[0], 1: NAMES[1]}, indent=1, ensure_ascii=False).encode(),
    "keras": json.dumps({i: [f"n{i}", name] for i, name in enumerate(NAMES)}).encode(),
    "config": json.dumps(
        {"eps": 1e-5, "on": [True, None, -np.inf, np.nan, 10**30], "id2label": dict(enumerate(NAMES))}
    ).encode(),
}


@pytest.mark.parametrize("form", LABEL_FILES)
def test_labels(tmp_path, form):
    (tmp_path / "labels").write_bytes(LABEL_FILES[form])
    printed = tenon(*classify(tmp_path, [[0.5, 0.125, 0.375]], "--labels", tmp_path / "labels")).stdout
    assert printed == f" 50.00%  {NAMES[0]}\n 37.50%  {NAMES[2]}\n 12.50%  {NAMES[1]}\n"


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (b"[PAD]\n\n[CLS]\n", ["[PAD]", "", "[CLS]"]),
        (b"tench, Tinca tinca\ngoldfish\nshark, man-eater", ["tench, Tinca tinca", "goldfish", "shark, man-eater"]),
        (b"level, 1\nlevel, 2\nlevel, 3", ["level, 1", "level, 2", "level, 3"]),
        (b"name\n7\n0", ["name", "7", "0"]),
        (b"1,cat\n2,dog", ["", "cat", "dog"]),
        (b"names: [no, 007, null]", ["no", "007", "null"]),
        (b'["null", null, 7]', ["null", "", "7"]),
        (rb'["NaN", "\" NaN", NaN]', ["NaN", '" NaN', ""]),
    ],
)
def test_odd_labels(tmp_path, content, names):
    (tmp_path / "labels").write_bytes(content)
    top = tenon_json(*classify(tmp_path, [[3, 2, 1]], "--labels", tmp_path / "labels"))["top"]
    assert [each["label"] for each in top] == names


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n\n", ["no labels"]),
        (b"background\na\nb\nc\n", ["4 names", "3 classes"]),
        (b"a\0b", ["not text"]),
        ("a\ncafé\n€".encode("cp1252"), ["Save the labels as UTF-8"]),
        ("猫\n犬\n鳥".encode("shift-jis"), ["Save the labels as UTF-8"]),
        ("a\nb\nc".encode("utf-16-le"), ["Save the labels as UTF-8"]),
        ("\ufeff\ud83d\na\n\ude00".encode("utf-16-le", "surrogatepass"), ["Save the labels as UTF-8"]),
        (rb'["\ud83d", "b", "c"]', ["invalid Unicode"]),
        (b'["a",\n"b" "c"]', ["line 2", "JSON"]),
        (b'["a", "b", "c\\', ["JSON"]),
        (b"{0: 'a', 1: 'b', 2: 'c'}", ["double quotes"]),
        (b'{"1": "a", "2": "b", "3": "c"}', ['"3"', "0 to 2"]),
        (b"id,name\n0,a\n1,b\n1,c", ["lines 3 and 4", "class 1"]),
        (b"0,a\nl,b\n2,c", ["line 2", "no class number"]),
        (b'0,a\n1,"b\n2,c', ["line 2", "quote"]),
        (b"70000,a\n9,b\n80000,c", ["not those of classes", "line 2"]),
        (b"names: [a, b, c", ["YAML"]),
        (b"names: coco.names", ["not a list"]),
        (b"names:\n  0: a\n  b: c", ["line 3", "number"]),
        (b"names: [a, [b], c]", ["not a string"]),
        (b"x: " + b"[" * 100000 + b"\nnames: []", ["too much nesting"]),
        (b"PK\3\4\x14\0\0\0", ["zip archive", "as text"]),
        (b"[" * 100000, ["nesting"]),
        (rb'["a", "b\u0000c", "d"]', ["zero character"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_bad_labels(tmp_path, content, words):
    (tmp_path / "labels").write_bytes(content)
    assert_refused(classify(tmp_path, [[3, 2, 1]], "--labels", tmp_path / "labels"), *words)
