"""Inputs that a pass replaces with its outputs."""

import numpy as np
import pytest

import tenon
from support.command import parse_model
from support.nodes import assert_same, noise, on_onnx_runtime

MODEL = parse_model(
    """(float[n, 8] x, float[n, 8] h, float[1, 8] last_in) => (float[n, 8] y, float[n, 8] hn, float[1, 8] last_out) {
        mixed = MatMul(h, w)
        sum = Add(mixed, x)
        hn = Tanh(sum)
        y = Sub(hn, last_in)
        last_out = ReduceMax<axes=[0]>(h)
    }""",
    w=noise(8, 8, scale=0.4),
)


def expected(chunks, h):
    last, outputs = np.zeros((1, 8), np.float32), []
    for x in chunks:
        y, h, last = on_onnx_runtime(MODEL, {"x": x, "h": h, "last_in": last})
        outputs.append(y)
    return outputs


@pytest.mark.parametrize("where", ["cpu", "gpu", "cpu beside a gpu"])
def test_states_share_a_pipeline_and_nothing_else(devices, where):
    device = devices.get("cpu") if where == "cpu" else devices.get()
    pipeline = tenon.Model(MODEL).with_state().compile(device, units=where[:3])
    assert [port.name for port in pipeline.outputs] == ["y"]
    starts = [np.zeros((1, 8), np.float32), noise(1, 8), noise(3, 8)]
    states = [tenon.State(pipeline), *(tenon.State(pipeline, {"h": h}) for h in starts[1:])]
    chunks = [[noise(*h.shape, seed=10 * i + turn) for turn in range(4)] for i, h in enumerate(starts)]
    for _ in range(2):
        outputs = [[state(own[turn]) for state, own in zip(states, chunks, strict=True)] for turn in range(4)]
        for i, state in enumerate(states):
            assert_same([row[i] for row in outputs], expected(chunks[i], starts[i]))
            state.reset()


def test_mistakes_are_named(cpu_device, tmp_path):
    model, x = tenon.Model(MODEL), tenon.Tensor(noise(1, 8), cpu_device)
    pipeline = model.with_state({"h": "hn"}).compile(cpu_device)
    with pytest.raises(ValueError, match='"h", which is state, overlaps input "x"'):
        pipeline.bind([x, x, tenon.Tensor(noise(1, 8), cpu_device)]).submit()
    with pytest.raises(tenon.UnsupportedError, match="keeps state"):
        pipeline(*[noise(1, 8)] * 3)
    with pytest.raises(ValueError, match='no output "z"'):
        model.with_state({"h": "z"})
    with pytest.raises(ValueError, match="can't replace input"):
        model.with_state({"last_in": "y"}).compile(cpu_device, dims={"n": 2})
    with pytest.raises(tenon.Error):
        model.with_state().save_package(tmp_path / "m.tenon", cpu_device)
    with pytest.raises(tenon.Error):
        model.with_state().with_preprocessing(tenon.Preprocessing("rgb"))
