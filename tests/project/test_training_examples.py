"""The examples train and neural_texture, and the code in the page on training."""

import importlib.util
import re
from pathlib import Path

import numpy as np
from PIL import Image

from support import ROOT
from support.command import run_example


def test_train_reads_digits_that_it_has_not_seen(tmp_path):
    digits = Path(importlib.util.find_spec("sklearn").origin).parent / "datasets" / "data" / "digits.csv.gz"
    result = run_example("train", digits, tmp_path / "guesses.png")
    assert float(re.search(r"held out: +([\d.]+)% of 360", result.stdout)[1]) >= 97
    assert Image.open(tmp_path / "guesses.png").height == 180


def test_train_refuses_another_file():
    result = run_example("train", ROOT / "README.md", status=1)
    assert "is not 64 pixels" in result.stderr


def test_neural_texture_learns_a_photograph(tmp_path):
    original = Image.open(ROOT / "demo" / "cat.png").resize((48, 32))
    original.save(tmp_path / "small.png")
    run_example("neural_texture", tmp_path / "small.png", tmp_path / "learned.png", "60")
    first, _, last, wanted = np.split(np.asarray(Image.open(tmp_path / "learned.png"), float), 4, axis=1)
    np.testing.assert_array_equal(wanted, original)
    assert np.mean((last - wanted) ** 2) < min(np.mean((first - wanted) ** 2) / 10, wanted.var((0, 1)).mean() / 4)


def test_the_python_in_the_page_learns():
    page = (ROOT / "docs" / "training.md").read_text()
    exec(page.split("```python\n")[1].split("```")[0], names := {})
    assert names["step"](names["points"], names["labels"]) < 0.1
