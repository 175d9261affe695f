"""ONNX branches and loops in an application's command buffer, with conditional rendering and without it."""

import numpy as np
import pytest

from support import Hide, abi
from support.images import Rig
from test_onnx_control import LIMITS, NESTED_IF, NO, YES, X, assert_same, counted, halving, on_onnx_runtime

# A model, the compile's options, and the inputs of each frame.
CASES = {
    "if": (NESTED_IF, {}, [(X, YES), (-X, YES), (X, NO)]),
    "constant count": (counted(7, "rows"), {}, [(X, X / 2)]),
    "given count": (counted(None), {"loop_bound": 9}, [(X, X / 2, 7), (X, X / 2, 0), (X, X / 2, 9)]),
    "stopped by data": (halving(12), {}, [(X, limit) for limit in LIMITS]),
}


@pytest.fixture(scope="module", params=[0, Hide.CONDITIONAL], ids=["conditional", "indirect"])
def rig(request):
    with Rig(request.param) as application:
        yield application


@pytest.mark.parametrize("case", CASES)
def test_frames(rig, case):
    model, options, frames = CASES[case]
    names = [port.name for port in [*model.graph.input, *model.graph.output]]
    with rig.compile(model, units="gpu", **options) as pipeline:
        assert pipeline.plan().host_waits == 0
        for inputs in frames:
            expected = on_onnx_runtime(model, inputs)
            outputs = [np.full_like(y, np.nan) for y in expected]
            tensors = [rig.tensor(np.asarray(x)) for x in [*inputs, *outputs]]
            rig.encode(pipeline, **dict(zip(names, tensors, strict=True)))
            for y, tensor in zip(outputs, tensors[len(inputs) :], strict=True):
                abi.check("tn_tensor_read", tensor, None, y.ctypes.data, y.nbytes)
            assert_same(outputs, expected)
