"""Ten times the nodes costs about ten times as much, and gives the right answer on a stack of 256 KiB."""

import os
import subprocess
import sys

import pytest

from cli_support import ROOT, TENON

# A busy machine can slow one size twice as much as the other. A quadratic pass is a hundred times slower.
MOST_TIME_GROWTH = 30


def run_growth(tmp_path, *arguments):
    command = [sys.executable, ROOT / "bench/growth.py", "--program", TENON.parent / "bench/growth", *arguments]
    environment = os.environ | {"TENON_CACHE_DIR": str(tmp_path), "TENON_VALIDATE": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("units", "kinds"),
    [("cpu", "constants taps shuffled ports wide_if scales"), ("gpu", "maps ifs"), ("all", "segments")],
)
def test_time_and_memory_are_near_linear(units, kinds, tmp_path):
    sizes = ["--nodes", "1000,10000", "--repeats", "2", "--most-time-growth", str(MOST_TIME_GROWTH)]
    run_growth(tmp_path, *kinds.split(), "--units", units, *sizes)


def test_a_deep_chain_in_nested_branches_fits_a_small_stack(tmp_path):
    run_growth(tmp_path, "nested", "--units", "cpu,gpu", "--nodes", "20000", "--repeats", "1")
