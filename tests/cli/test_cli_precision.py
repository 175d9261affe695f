"""--precision, over a package's own."""

from support import ROOT
from support.command import ON_CPU, assert_refused, tenon, tenon_json

MODEL = (ROOT / "examples/matmul/matmul.onnx", "--dim", "m=2", "--dim", "k=2", "--dim", "n=2")


def test_the_models_own_precision_overrides_a_packages(tmp_path):
    package = tmp_path / "half.tenon"
    tenon("compile", *MODEL, "--portable", "--precision", "fp16", "-o", package)
    assert tenon_json("explain", package, *ON_CPU)["precision"] == "fp16"
    assert tenon_json("explain", package, *ON_CPU, "--precision", "model")["precision"] == "model"


def test_it_is_no_row_of_the_matrix():
    assert_refused(["bench", "--matrix", *MODEL, "--precision", "model"], "--matrix", "fp32")
