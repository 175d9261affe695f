"""ONNX branches and loops in an application's command buffer, with conditional rendering and without it."""

import numpy as np
import pytest

from support.images import Rig
from tenon import Tensor
from test_onnx_control import LIMITS, NESTED_IF, NO, YES, X, assert_same, counted, halving, on_onnx_runtime

# A model, the compile's options, and the inputs of each frame.
CASES = {
    "if": (NESTED_IF, {}, [(X, YES), (-X, YES), (X, NO)]),
    "constant count": (counted(7, "rows"), {}, [(X, X / 2)]),
    "given count": (counted(None), {"loop_bound": 9}, [(X, X / 2, 7), (X, X / 2, 0), (X, X / 2, 9)]),
    "stopped by data": (halving(12), {}, [(X, limit) for limit in LIMITS]),
}


@pytest.fixture(scope="module", params=[None, "conditional"], ids=["conditional", "indirect"])
def rig(request):
    with Rig(request.param) as application:
        yield application


@pytest.mark.parametrize("case", CASES)
def test_frames(rig, case):
    model, options, frames = CASES[case]
    names = [port.name for port in [*model.graph.input, *model.graph.output]]
    with rig.compile(model, units="gpu", **options) as pipeline:
        assert pipeline.explain().host_waits == 0
        for inputs in frames:
            expected = on_onnx_runtime(model, inputs)
            outputs = [np.full_like(y, np.nan) for y in expected]
            tensors = [Tensor(np.asarray(x), rig) for x in [*inputs, *outputs]]
            rig.encode(pipeline, **dict(zip(names, tensors, strict=True)))
            assert_same([tensor.numpy() for tensor in tensors[len(inputs) :]], expected)
