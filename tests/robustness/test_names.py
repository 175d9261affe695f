"""Names from a model stay text: they change nothing in results, shaders, JSON, pages, terminals or paths."""

import json
import re
import unicodedata
from html.parser import HTMLParser

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.parser import parse_model

from support.command import ON_CPU, ON_GPU, save_array, save_model, tenon, tenon_json

MISCHIEF = b"".join(
    [
        b"../../escaped/\"'`$(touch run)\\",
        b"\n*/ }\r\n#error broken\nvoid main() {} /* \\\n",
        b"</script><!--<script>alert(1)</script><img src=x onerror=alert(1)>&amp;@DATA@",
        b"%s%n%999999d{0}\t",
        b"\x1b[2J\x1b]0;title\x07\x7f\xc2\x9b31m\x9b",
        "\u2028\u202e\u2066é".encode(),
        b"\xff\xc0\x80\xed\xa0\x80\xe2\x82",
        b"\0",
    ]
)
AS_JSON = MISCHIEF.replace(b"\0", "\u2400".encode()).decode(errors="surrogateescape")
AS_JSON = re.sub("[\udc80-\udcff]", "\ufffd", AS_JSON)
# As long as the mischief, so that one can take the other's place in the serialised model.
PLAIN = "n" * len(MISCHIEF)
X = np.array([[1, -2, 3, -4]], np.float32)
WEIGHTS = np.arange(-8, 8, dtype=np.float32).reshape(4, 4) / 8
Y = np.maximum(X @ WEIGHTS, 0)


def model_bytes(prefix, body="@p = MatMul(@x, @w) @y = Relu(@p)", batch="1"):
    """Every name starts with the prefix, so they differ only after its zero byte."""
    graph = f"g (float[{batch}, 4] @x) => (float[{batch}, 4] @y) {{ {body} }}".replace("@", PLAIN)
    model = parse_model(f'<ir_version: 8, opset_import: ["": 17], producer_name: "{PLAIN}"> {graph}')
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, PLAIN + "w"))
    for i, node in enumerate(model.graph.node):
        node.name = f"{PLAIN}{i}"
    return model.SerializeToString().replace(PLAIN.encode(), prefix)


@pytest.fixture
def folder(tmp_path):
    """Deep enough that a name which became a path would land in tmp_path."""
    inner = tmp_path / "a/b"
    (inner / "samples").mkdir(parents=True)
    (inner / "odd.onnx").write_bytes(model_bytes(MISCHIEF))
    (inner / "open.onnx").write_bytes(model_bytes(MISCHIEF, batch="@batch"))
    (inner / "plain.onnx").write_bytes(model_bytes(PLAIN.encode()))
    save_array(inner / "samples/x.npy", X)
    return inner


def files_in(folder):
    return {path for path in folder.parent.parent.rglob("*") if path.is_file()}


def assert_harmless(text):
    """Decoding has already shown that it is UTF-8."""
    assert [c for c in text if c != "\n" and unicodedata.category(c) in ("Cc", "Cf", "Zl", "Zp")] == []
    assert not re.search("^(#error|void main)", text, re.M)


# The arguments, the files that they write, and whether the report has a name.
COMMANDS = [
    ("inspect open.onnx", [], True),
    ("run open.onnx -i samples/x.npy -o out --units cpu", ["out/output_0.npy"], True),
    ("run open.onnx -i samples -o out --units cpu", ["out/x.npy/output_0.npy"], True),
    ("check odd.onnx --units gpu", [], True),
    ("explain odd.onnx --units gpu --passes", [], True),
    ("explain odd.onnx --units cpu --layers --html p.html", ["p.html"], True),
    ("quantize odd.onnx --samples samples -o q.onnx --units cpu", ["q.onnx"], True),
    ("compile odd.onnx -o m.tenon --units cpu", ["m.tenon"], False),
    ("compile odd.onnx -o m.glsl --glsl --portable", ["m.glsl", "m.bin"], False),
]


@pytest.mark.parametrize(("line", "written", "has_name"), COMMANDS)
def test_reports_and_paths(folder, line, written, has_name):
    before = files_in(folder)
    as_text, as_json = tenon(*line.split(), cwd=folder), tenon(*line.split(), "--json", cwd=folder)
    for text in (as_text.stdout, as_text.stderr, as_json.stdout, as_json.stderr):
        assert_harmless(text)
    assert ("%s%n%999999d{0}\\x09\\x1b[2J" in as_text.stdout) == has_name
    assert (json.dumps(AS_JSON)[1:-1] in json.dumps(json.loads(as_json.stdout))) == has_name
    assert files_in(folder) - before == {folder / name for name in written}


def result_of(folder, model, *flags):
    tenon("run", model, "-i", "samples/x.npy", "-o", "out", *flags, cwd=folder)
    return np.load(folder / "out/output_0.npy")


def test_results(folder):
    tenon("compile", "open.onnx", "-o", "m.tenon", "--just-in-time", "--portable", cwd=folder)
    tenon("compile", "odd.onnx", "-o", "fixed.tenon", *ON_CPU, cwd=folder)
    for model, units in [("odd.onnx", ON_GPU), ("open.onnx", ON_CPU), ("m.tenon", ON_CPU), ("fixed.tenon", ON_CPU)]:
        np.testing.assert_array_equal(result_of(folder, model, *units), Y)


def test_quantising_gives_the_same_numbers(folder):
    for name in ("odd", "plain"):
        tenon("quantize", f"{name}.onnx", "--samples", "samples", "-o", f"{name}8.onnx", *ON_CPU, cwd=folder)
    np.testing.assert_array_equal(result_of(folder, "odd8.onnx", *ON_CPU), result_of(folder, "plain8.onnx", *ON_CPU))


def test_shaders_are_the_same(folder):
    def shaders(name):
        (folder / name).mkdir()
        tenon(
            "explain",
            f"{name}.onnx",
            *ON_GPU,
            cwd=folder,
            environment={"TENON_DUMP_SHADERS": name, "TENON_CACHE_DIR": ""},
        )
        return sorted(path.read_bytes() for path in (folder / name).iterdir())

    assert shaders("odd") == shaders("plain") != []


def test_a_function_for_a_shader_differs_only_in_comments(folder):
    def lines(name):
        tenon("compile", f"{name}.onnx", "--glsl", "--portable", "-o", f"{name}.glsl", cwd=folder)
        return (folder / f"{name}.glsl").read_text("ascii").splitlines()

    for odd, plain in zip(lines("odd"), lines("plain"), strict=True):
        assert odd == plain or (odd.startswith("//") and "\\" not in odd)


def test_the_page_has_the_same_elements(folder):
    class Page(HTMLParser):
        def __init__(self, name):
            super().__init__()
            self.tags = []
            tenon("explain", f"{name}.onnx", "--html", "p.html", *ON_CPU, cwd=folder)
            self.text = (folder / "p.html").read_text("utf-8")
            self.feed(self.text)

        def handle_starttag(self, tag, attributes):
            self.tags.append((tag, attributes))

    odd = Page("odd")
    assert odd.tags == Page("plain").tags
    report = re.search('id="report">(.*?)</script>', odd.text, re.S)[1]
    assert "<" not in report
    assert [layer["name"] for layer in json.loads(report)["layers"]] == [AS_JSON + "0", AS_JSON + "1"]
    assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|eval\(", odd.text)


def test_a_profile_and_its_trace(folder):
    before = files_in(folder)
    profile = tenon("bench", "odd.onnx", *ON_GPU, "--runs", 1, "--peaks", "1,1", "--trace", "t.json", cwd=folder).stdout
    assert_harmless(profile)
    assert "%s%n" in profile
    assert files_in(folder) - before == {folder / "t.json"}
    events = json.loads((folder / "t.json").read_text("utf-8"))["traceEvents"]
    assert {name for event in events for name in event["args"]["layers"]} == {AS_JSON + "0", AS_JSON + "1"}


def test_flags_can_name_them(folder):
    name = MISCHIEF.replace(b"\0", "\u2400".encode()).decode(errors="surrogateescape")
    report = tenon_json("inspect", "open.onnx", "--dim", f"{name}batch=3", cwd=folder)
    assert report["outputs"][0]["shape"] == [3, 4]
    tenon("run", "odd.onnx", "-i", f"{name}x=samples/x.npy", *ON_CPU, cwd=folder)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("@y = @Operator(@x)", "unsupported operator"),
        ("@y = Relu(@missing)", "is not defined"),
        ("@y = Relu<@attribute = 1>(@x)", "is not supported"),
        ("@y = Relu(@p) @p = Relu(@y)", "cycle"),
        ("@y = Concat<axis = 1>(@x, @w)", "Concat"),
    ],
)
def test_an_error_is_one_line(folder, body, words):
    (folder / "bad.onnx").write_bytes(model_bytes(MISCHIEF, body))
    message = tenon("explain", "bad.onnx", *ON_CPU, cwd=folder, status=2).stderr
    assert_harmless(message)
    assert message.count("\n") == 1
    assert words in message


def test_a_zero_byte_does_not_end_a_name(folder):
    for body, words in [("@y = Relu(@xZa)", "is not defined"), ("@y = ReluZa(@x)", "unsupported operator")]:
        (folder / "bad.onnx").write_bytes(model_bytes(PLAIN.encode(), body).replace(b"Za", b"\0a"))
        assert words in tenon("inspect", "bad.onnx", cwd=folder, status=2).stderr


def test_one_long_name_does_not_pad_every_row(folder):
    outputs = [f"y{i}" for i in range(200)] + ["y" * 100_000]
    graph = f"(float[1] x) => ({', '.join(outputs)}) {{ {' '.join(f'{y} = Neg(x)' for y in outputs)} }}"
    save_model(folder / "long.onnx", graph)
    assert 100_000 < len(tenon("inspect", "long.onnx", cwd=folder).stdout) < 120_000
