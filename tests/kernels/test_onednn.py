"""Where oneDNN's own rules differ from Tenon's promises, and the state that it shares with an application."""

import ctypes
import os
import platform

import numpy as np
import pytest

from support import CheckedDevice, run_guarded
from support.nodes import Node, integers, noise

FE_INVALID = 1


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("dtype", "low", "zero"), [(np.uint8, 200, None), (np.uint8, 200, 3), (np.int8, -128, 121)])
@pytest.mark.parametrize("kind", ["ConvInteger", "MatMulInteger"])
def test_int32_sums_past_24_bits_are_exact(has_onednn, threads, kind, dtype, low, zero):
    shapes = {"ConvInteger": ((1, 256, 4, 4), (16, 256, 3, 3)), "MatMulInteger": ((8, 2304), (2304, 16))}[kind]
    x, w = integers(low, low + 56, *shapes[0], dtype=dtype), integers(50, 64, *shapes[1], dtype=np.int8)
    w[1] *= -1
    pads = {"pads": [1, 1, 1, 1]} if kind == "ConvInteger" else {}
    node = Node(kind, 21, x, list(w), *([] if zero is None else [dtype(zero)]), **pads)
    (expected,) = node.on_reference()
    assert (expected.astype(np.float32).astype(np.int32) != expected).any()
    with CheckedDevice(units="cpu", threads=threads) as device, device.compile(node.model) as pipeline:
        np.testing.assert_array_equal(run_guarded(pipeline, [x])[0], expected, strict=True)
        if has_onednn and platform.machine() == "x86_64" and (kind, dtype) == ("ConvInteger", np.uint8):
            assert any("oneDNN" in step.kernel for step in pipeline.explain().steps)


def test_a_product_leaves_the_threads_state_as_it_was(has_onednn):
    node = Node("MatMul", 21, noise(16, 32), noise(32, 16).tolist())
    c, count = ctypes.CDLL(None), ctypes.c_int(7)
    onednn = ctypes.CDLL(os.environ.get("TENON_ONEDNN", "libdnnl.so.3")) if has_onednn else None
    with CheckedDevice(units="cpu", threads=1) as device:
        if onednn:
            onednn.dnnl_threadpool_interop_set_max_concurrency(count)
        with device.compile(node.model) as pipeline:
            c.feraiseexcept(FE_INVALID)
            pipeline.run(list(node.inputs.values()))
            assert c.fetestexcept(FE_INVALID)
    if onednn:
        onednn.dnnl_threadpool_interop_get_max_concurrency(ctypes.byref(count))
    assert count.value == 7
