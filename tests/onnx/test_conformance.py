"""The node tests of the onnx package. They run in a process of their own, which forks its workers."""

import json
import pathlib
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from conformance.suite import Case, judge

TESTS = pathlib.Path(__file__).parents[1]

# Just under what passes, so that a lost operator shows.
LEAST_SHARE = 0.995


@pytest.mark.parametrize("units", ["cpu", "gpu"])
def test_node_tests(units, tmp_path):
    command = [sys.executable, TESTS / "conformance", "--units", units, "--json", tmp_path / "report.json"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["runs"][units]["counts"]["passed"] >= LEAST_SHARE * len(report["operators"]), finished.stderr


def test_a_crash_or_a_hang_costs_one_result():
    script = """
        import json, os, time, types
        from conformance.workers import run_cases

        def run(case):
            {"crash": lambda: os._exit(9), "hang": lambda: time.sleep(60)}.get(case.name, lambda: None)()
            return {"outcome": "passed"}

        cases = [types.SimpleNamespace(name=name) for name in ["first", "crash", "hang", "last"]]
        print(json.dumps(run_cases(lambda: types.SimpleNamespace(name="", run=run), cases, timeout=3)[1]))
    """
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], cwd=TESTS)
    outcomes = {name: result["outcome"] for name, result in json.loads(output).items()}
    assert outcomes == {"first": "passed", "crash": "crashed", "hang": "crashed", "last": "passed"}


@pytest.mark.parametrize(
    ("name", "got", "outcome"),
    [
        ("test_add", np.array([0, 100.05], np.float32), "passed"),
        ("test_add", np.array([1e-5, 100], np.float32), "wrong"),
        ("test_add", np.array([0, 100], np.float64), "wrong"),
        ("test_dft", np.array([1e-5, 100], np.float32), "imprecise"),
        ("test_dft", np.array([1e-3, 100], np.float32), "wrong"),
        ("test_dft", np.array([np.nan, 100], np.float32), "wrong"),
    ],
)
def test_only_a_small_miss_of_a_named_test_is_excused(name, got, outcome):
    case = Case(name, None, [([], [np.array([0, 100], np.float32)])], rtol=1e-3, atol=1e-7)
    assert judge(case, lambda inputs: [got])["outcome"] == outcome
