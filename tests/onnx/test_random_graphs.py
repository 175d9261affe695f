"""A quick share of the random graphs, and proof that their judge can tell right from wrong."""

import numpy as np
import pytest

from support import TARGETS, layers
from support.cases import Builder, Case
from support.judge import ExtremeJudge, Judge
from support.random_graphs import random_case
from support.sweep import find_fault, shrink

DEVICE_TARGETS = [name for name in TARGETS if name != "cpu"]


def share(count, first):
    """Each graph runs on the cpu, and on one of the devices."""
    cases = [(first + i, name) for i in range(count) for name in ("cpu", DEVICE_TARGETS[i % len(DEVICE_TARGETS)])]
    return pytest.mark.parametrize(("seed", "target"), cases, indirect=["target"])


@share(36, 0)
def test_ordinary_inputs(devices, seed, target):
    assert find_fault(devices, target, Judge(random_case(seed))) is None


@share(36, 36)
def test_extreme_inputs(devices, seed, target):
    assert find_fault(devices, target, ExtremeJudge(random_case(seed), seed)) is None


def small_network():
    b = Builder()
    return b.case(b.Tanh(layers.conv(b, b.Relu(layers.conv(b, b.data(1, 8, 9, 9), 16)), 4)))


@pytest.mark.parametrize(("half", "error"), [(False, 1e-4), (True, 2e-2), (True, np.nan)])
def test_judge_sees_one_wrong_element(half, error):
    judge = Judge(small_network())
    y = judge.expected[0].copy()
    assert judge.objection([y], half) is None
    y[0, 1, 2, 3] += error
    assert "[0, 1, 2, 3]" in judge.objection([y], half)


@pytest.mark.parametrize(("is_finite", "wrong"), [(True, np.nan), (False, 0)])
def test_judge_sees_a_nan_that_spreads_or_is_lost(is_finite, wrong):
    b = Builder()
    judge = ExtremeJudge(b.case(b.Tanh(b.data(9))), 0)
    y = np.tanh(*judge.case.inputs.values())
    assert judge.objection([y], half=False) is None
    y[np.argmax(np.isfinite(y) == is_finite)] = wrong
    assert "1 of 9" in judge.objection([y], half=False)


def test_judge_allows_fp16_rounding_only_in_fp16():
    judge = Judge(small_network())
    rounded = [y.astype(np.float16).astype(np.float32) for y in judge.expected]
    assert judge.objection(rounded, half=True) is None
    assert judge.objection(rounded, half=False)


def test_a_failure_shrinks_to_its_node_and_survives_saving(tmp_path):
    case = shrink(Judge(small_network()), lambda case: any(node.op_type == "Relu" for node in case.nodes))
    assert [node.op_type for node in case.nodes] == ["Relu"]
    case.save(tmp_path, Judge(case).expected)
    (x,) = case.inputs.values()
    np.testing.assert_array_equal(Judge(Case.load(tmp_path)).expected[0], np.maximum(x, 0))
