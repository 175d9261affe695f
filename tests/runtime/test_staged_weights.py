"""Weights that change from memory, between passes."""

import numpy as np
import pytest

import tenon
from support.nodes import noise
from tenon._library import check, ffi, lib


def scaled(device, weights):
    g = tenon.Graph(device)
    g.output("y", g.input("x", (3, 5)) * g.variable("w", weights))
    return g


def staged(g, device, data):
    return object.__new__(tenon.Sequence)._create(
        lib.tn_variables_stage, device, g, ffi.from_buffer(data), len(data), 0
    )


@pytest.mark.parametrize(("units", "hide"), [("cpu", ()), ("all", ()), ("all", "mapping")])
def test_staging_submits_nothing_and_the_copies_set_the_weights(devices, tmp_path, units, hide):
    device, x, old, new = devices.get(units, hide), noise(3, 5), noise(5), noise(5, seed=1)
    scaled(device, new).save_variables(tmp_path / "new.safetensors")
    data, g = bytearray((tmp_path / "new.safetensors").read_bytes()), scaled(device, old)
    pipeline = g.compile()
    np.testing.assert_array_equal(pipeline(x), x * old)

    for length in (0, 5, 20, len(data) - 1):
        with pytest.raises(tenon.Error, match="checkpoint"):
            staged(g, device, memoryview(data)[:length])
    submits = device.counters["submits"]
    change = staged(g, device, data)
    assert device.counters["submits"] == submits
    data[:] = bytes(len(data))
    np.testing.assert_array_equal(pipeline(x), x * old)
    check(lib.tn_sequence_evaluate(change))
    np.testing.assert_array_equal(pipeline(x), x * new)
