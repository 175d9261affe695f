"""A run repeats bit for bit, even where many threads add to one element."""

import numpy as np
import pytest
from onnx import helper

from support.cases import Case

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


CASES = {
    "ReduceSum": ({"x": noise(70000)}, {}),
    "MatMul": ({"x": noise(2, 4096), "w": noise(4096, 3)}, {}),
    "ScatterElements": ({"x": noise(4), "i": RANDOM.integers(0, 4, 2000), "u": noise(2000)}, {"reduction": "add"}),
    "ScatterND": ({"x": noise(4), "i": RANDOM.integers(0, 4, (2000, 1)), "u": noise(2000)}, {"reduction": "add"}),
    "Attention": ({"q": noise(1, 1, 2, 8), "k": noise(1, 1, 300, 8), "v": noise(1, 1, 300, 8)}, {}),
}


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize("operator", CASES)
def test_runs_give_the_same_bits(run, operator):
    inputs, attributes = CASES[operator]
    case = Case([helper.make_node(operator, list(inputs), ["y"], **attributes)], inputs, {}, ["y"], opset=23)
    results = [run(case.model, case.inputs)[0] for _ in range(5)]
    assert np.isfinite(results[0]).all()
    assert results[0].any()
    assert len({result.tobytes() for result in results}) == 1
