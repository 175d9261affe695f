"""Bad input gets one message that names the cause, and exit status 2."""

import numpy as np
import onnx
import pytest

from support.command import ON_CPU, ON_GPU, assert_refused, parse_model, save_array, save_model, tenon

MODEL_COMMANDS = ["inspect", "run", "check", "bench", "explain"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model("m.onnx", "(float[batch, 3] x) => (float[batch, 3] y) { y = Add(x, w) }", w=np.ones(3, np.float32))
    save_model("open.onnx", "(float[?, 3] x) => (float[?, 3] y) { y = Neg(x) }")
    save_array("x.npy", np.ones((2, 3)))
    save_array("wide.npy", np.ones((2, 4)))
    save_array("flat.npy", np.ones(3))
    save_array("long.npy", np.ones(4))
    save_array("ints.npy", np.full((2, 3), 2**24 + 1), np.int64)
    (tmp_path / "empty").mkdir()


@pytest.mark.parametrize("command", MODEL_COMMANDS)
def test_missing_model(command):
    assert_refused([command, "absent.onnx"], "absent.onnx", "No such file")


@pytest.mark.parametrize("command", MODEL_COMMANDS)
def test_model_that_is_cut_off(command, tmp_path):
    whole = (tmp_path / "m.onnx").read_bytes()
    (tmp_path / "half.onnx").write_bytes(whole[: len(whole) // 2])
    assert_refused([command, "half.onnx"], "half.onnx", "cut off")


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "empty"),
        (b"Some notes on the model.\n", "ONNX"),
        (b"<!DOCTYPE html><html>404</html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "LFS"),
    ],
)
def test_model_that_is_not_onnx(tmp_path, content, word):
    (tmp_path / "other.onnx").write_bytes(content)
    assert_refused(["inspect", "other.onnx"], "other.onnx", word)


@pytest.mark.parametrize("command", MODEL_COMMANDS)
def test_all_unsupported_operators_are_named_at_once(command):
    save_model("odd.onnx", "(float[3] x) => (float[3] y) { a = my.First(x) b = Relu(a) y = Second(b) }")
    (line,) = tenon(command, "odd.onnx", status=2).stderr.splitlines()
    assert "First" in line
    assert "Second" in line
    assert "Relu" not in line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", ["--help"]),
        ("compute m.onnx", ['"compute"', "run"]),
        ("run", ["needs a model"]),
        ("run m.onnx other.onnx", ["other.onnx"]),
        ("run m.onnx --fast", ["--fast", "run --help"]),
        ("inspect m.onnx --top 5", ["--top"]),
        ("run m.onnx --json=yes", ["--json", "no value"]),
        ("run m.onnx -i", ["-i", "needs a value"]),
        ("run m.onnx", ['input "x"', "-i x=FILE"]),
        ("run m.onnx -i absent.npy", ["absent.npy", "No such file"]),
        ("run m.onnx -i empty", ["empty", "folder"]),
        ("run m.onnx -i /dev/zero", ["/dev/zero", "device"]),
        ("run m.onnx -i image=x.npy", ['"image"', '"x"']),
        ("run m.onnx -i x=x.npy x=x.npy", ['"x"', "two files"]),
        ("run m.onnx -i x.npy flat.npy", ["flat.npy", "1 input"]),
        ("run m.onnx -i wide.npy", ["wide.npy", "2x4", '"x"', "batch x 3"]),
        ("run m.onnx -i long.npy", ["long.npy", "shape 4", "batch x 3"]),
        ("run m.onnx -i ints.npy", ["ints.npy", "int64", "fp32"]),
        ("run m.onnx -i x.npy --dim batch=1,4", ["x.npy", "2x3", "batch"]),
        ("run m.onnx -i x.npy --shape x=5x3", ["2x3", "5x3"]),
        ("run m.onnx -i x.npy --units cpu -o x.npy", ["x.npy", "not a folder"]),
        ("run m.onnx -i x.npy --mean 0.5", ["--mean", "images"]),
        ("run m.onnx -i x.npy --device 99", ["99"]),
        ("bench m.onnx", ['"x"', '"batch"', "--dim batch="]),
        ("explain open.onnx", ['"x"', "--shape x="]),
        ("bench m.onnx --dim seq=4", ['"seq"']),
        ("bench m.onnx --dim batch=1 --dim batch=2", ['"batch"', "twice"]),
        ("bench m.onnx --shape y=1x3", ['"y"', '"x"']),
        ("bench m.onnx --shape x=1x4", ["1x4", "batch x 3"]),
        ("bench m.onnx --dim batch=1 --units cpu --profile", ["GPU"]),
        ("explain m.onnx --dim batch=1 --units cpu --keep-fp32 nothing", ["nothing"]),
        ("explain m.onnx --dim batch=9223372036854775807 --units cpu", ["m.onnx"]),
        ("check empty", ["empty", "model.onnx"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_usage(arguments, words):
    assert_refused(arguments.split(), *words)


@pytest.mark.parametrize(
    ("flag", "values"),
    [
        ("--units", ["tpu", "cpu,", ""]),
        ("--precision", ["fp64", "int4"]),
        ("--dim", ["batch", "batch=", "batch=-1", "batch=1,", "batch=1.5", "batch=99999999999999999999"]),
        ("--shape", ["1x3", "x=1x", "x=1xn", "x=" + "1x" * 16 + "1"]),
        ("--device", ["-1", "gpu", "4294967296"]),
        ("--top", ["0", "5x"]),
        ("--resize", ["0", "4x0", "1x2x3"]),
        ("--mean", ["nan", "1,,2", "1,2,3,4,5"]),
        ("--std", ["0", "1,-1,1"]),
        ("--preset", ["coco"]),
    ],
)
def test_malformed_values(flag, values):
    for value in values:
        assert_refused(["run", "m.onnx", flag, value], flag, value)


@pytest.mark.parametrize("units", [ON_CPU, ON_GPU])
def test_an_index_out_of_range_names_the_layer_and_writes_nothing(tmp_path, units):
    save_model("pick.onnx", "(int64[1] i) => (float[1] y) { y = Gather(w, i) }", w=np.ones(3, np.float32))
    assert_refused(["run", "pick.onnx", "-i", save_array("i.npy", [3], np.int64), "-o", "out", *units], "y_layer")
    assert not (tmp_path / "out").exists()


def test_test_data_that_lacks_a_file(tmp_path):
    (tmp_path / "m.onnx").rename(tmp_path / "empty/model.onnx")
    assert_refused(["check", "empty"], "test_data_set_0")
    (tmp_path / "empty/test_data_set_0").mkdir()
    assert_refused(["check", "empty"], "test_data_set_0", "input_")


@pytest.mark.parametrize("command", MODEL_COMMANDS)
@pytest.mark.parametrize(
    ("graph", "opset", "words"),
    [
        ("(float[3] x) => (float[3] y) { y = Relu(x) }", 99, "opset 99"),
        ("(float[3] x) => (float[3] y) { y = Gelu(x) }", 17, "another opset"),
        ("(string[3] x) => (string[3] y) { y = Identity(x) }", 17, 'input "x" is a tensor of the type string'),
        ("(float[3] x) => (map(int64, float[3]) y) { y = Identity(x) }", 17, 'output "y" is a map'),
    ],
)
def test_the_cause_of_a_refusal_is_named(command, graph, opset, words):
    model = parse_model(graph)
    model.opset_import[0].version = opset
    onnx.save(model, "odd.onnx")
    assert words in tenon(command, "odd.onnx", status=2).stderr


def test_a_branch_that_is_not_taken_may_hold_anything():
    graph = """(float[3] x) => (float[3] y) {
        y = If<then_branch = t () => (float[3] a) { a = Neg(x) },
               else_branch = e () => (float[3] b) { b = my.Odd(x) }>(always)
    }"""
    save_model("if.onnx", graph, always=np.array(True))
    assert "-1, -1, -1" in tenon("run", "if.onnx", "-i", "flat.npy", *ON_CPU).stdout
    assert "in a branch: my.Odd" in tenon("inspect", "if.onnx", status=2).stderr
