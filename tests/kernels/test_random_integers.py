"""A quick share of the chains of integer arithmetic."""

import numpy as np
import pytest

from random_integers import wrong_chains
from support.cases import Builder

pytestmark = pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)


@pytest.mark.parametrize("seed", range(6))
def test_chains(devices, target, seed):
    assert wrong_chains(devices, target, seed) == []


def test_a_remainder_that_is_scaled(run):
    """NVIDIA's own division gave every second element its neighbour's value here."""
    b, x = Builder(), np.arange(3000, dtype=np.int32)
    rest = b.Cast(b.Mod(b.Cast(b.input(x), to=13), np.array(57, np.uint64)), to=7)
    case = b.case(b.Add(b.Mul(rest, np.array(-3)), np.array(-50)))
    np.testing.assert_array_equal(run(case.model, case.inputs)[0], x % 57 * -3 - 50)
