"""Ten times the nodes costs about ten times as much, and gives the right answer on a stack of 256 KiB."""

import json
import sys

import numpy as np
import pytest

from support import BUILD, ROOT
from support.command import run_program, save_model

PROGRAM = BUILD / "bench/growth"
# A busy machine can slow one size twice as much as the other. A quadratic pass is a hundred times slower.
MOST_TIME_GROWTH = 30


def run_growth(tmp_path, *arguments):
    command = [sys.executable, ROOT / "bench/growth.py", "--program", PROGRAM, *arguments]
    run_program(*command, environment={"TENON_CACHE_DIR": str(tmp_path), "TENON_VALIDATE": "0"}, timeout=900)


@pytest.mark.parametrize(
    ("units", "kinds"),
    [("cpu", "constants taps shuffled ports wide_if scales"), ("gpu", "maps ifs"), ("all", "segments")],
)
def test_time_and_memory_are_near_linear(units, kinds, tmp_path):
    sizes = ["--nodes", "1000,10000", "--repeats", "2", "--most-time-growth", str(MOST_TIME_GROWTH)]
    run_growth(tmp_path, *kinds.split(), "--units", units, *sizes)


def test_a_deep_chain_in_nested_branches_fits_a_small_stack(tmp_path):
    run_growth(tmp_path, "nested", "--units", "cpu,gpu", "--nodes", "20000", "--repeats", "1")


def test_equal_products_share_their_description(tmp_path):
    """oneDNN's takes 450 KB. The script's small graph would hide that, by filling oneDNN's cache first."""
    body = " ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(2000))
    graph = f"(float[12,16] x0) => (float[12,16] x2000) {{ {body} }}"
    model = save_model(tmp_path / "model.onnx", graph, w=np.eye(16, dtype=np.float32))
    done = run_program(PROGRAM, "scales:2", model, tmp_path / "y", "cpu")
    assert json.loads(done.stdout)["bytes"] < 300e6
    np.testing.assert_array_equal(np.fromfile(tmp_path / "y", np.float32), np.arange(12 * 16) % 7)
