"""tenon.ray's workers, with stand-ins for Ray, for nvidia-smi and for a node's GPUs."""

import dataclasses
import importlib
import sys
import types

import numpy as np
import pytest

import tenon
from support.command import parse_model

UUIDS = ["5a1e0000-0000-4000-8000-00000000000a", "5a2e0000-0000-4000-8000-00000000000b"]
ROWS = np.float32([[1, 2, 3, 4], [10, 20, 30, 400], [4, 3, 2, 1]])


@pytest.fixture
def stage(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", types.SimpleNamespace(ObjectRef=type("Ref", (), {}), get_gpu_ids=list))
    yield importlib.import_module("tenon.ray")
    del sys.modules["tenon.ray"], tenon.ray


def predictor(stage, axes, batch):
    graph = f"(float[{batch}, 4] x) => (float[{batch}, 4] y) {{ m = ReduceMax<axes = {axes}>(x) y = Div(x, m) }}"
    return stage.Predictor(parse_model(graph).SerializeToString(), units="cpu")


@pytest.mark.parametrize(("axes", "batch", "runs"), [([1], "n", 1), ([1], 2, 2), ([0, 1], "n", 3), ([0, 1], 1, 3)])
def test_each_row_gets_its_own_result(stage, monkeypatch, axes, batch, runs):
    worker, batches = predictor(stage, axes, batch), []
    run = worker.pipeline.run
    monkeypatch.setattr(worker.pipeline, "run", lambda arrays: batches.append(arrays) or run(arrays))
    np.testing.assert_allclose(worker({"x": ROWS})["y"], ROWS / ROWS.max(1, keepdims=True), rtol=1e-6)
    assert len(batches) == runs


def test_rows_that_would_meet_are_refused(stage):
    with pytest.raises(tenon.UnsupportedError, match=r"m_layer.* may mix"):
        predictor(stage, [0, 1], 2)({"x": ROWS})
    with pytest.raises(tenon.ArgumentError, match=r"has the shape \[4\]"):
        predictor(stage, [1], "n")({"x": ROWS[0]})


@pytest.fixture
def assign(stage, monkeypatch, tmp_path):
    """assign(id, kinds) gives the index of the device that a worker opens, where Vulkan has devices of these kinds."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(stage, "Device", lambda index: index)
    cpu = tenon.devices()[-1]

    def run(given, kinds, nvidia=()):
        known = [dataclasses.replace(cpu, index=i + 1, kind=kind, uuid=UUIDS[i]) for i, kind in enumerate(kinds)]
        monkeypatch.setattr(stage, "devices", lambda: [*known, cpu])
        monkeypatch.setattr(stage.ray, "get_gpu_ids", lambda: [given])
        if nvidia:
            cases = "".join(f"--id={i}) echo GPU-{uuid};; " for i, uuid in enumerate(nvidia))
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncase $1 in {cases}*) echo No devices; exit 6;; esac\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
        return stage._assigned_device()

    return run


@pytest.mark.parametrize(
    ("given", "index"), [(0, 2), ("1", 1), (f"GPU-{UUIDS[1]}", 2), ("GPU-5A1E", 1), (f"MIG-{UUIDS[0]}", 1)]
)
def test_a_gpu_is_found_by_its_uuid(assign, given, index):
    assert assign(given, ["discrete", "discrete"], UUIDS[::-1]) == index


def test_a_lone_gpu_needs_no_uuid(assign):
    assert assign(0, ["integrated", "software"]) == 1


@pytest.mark.parametrize(
    ("given", "kinds", "nvidia", "words"),
    [
        (0, ["software"], (), "only one GPU"),
        (0, ["software"], UUIDS[1:], UUIDS[1]),
        (0, ["integrated"], UUIDS[1:], UUIDS[1]),
        (1, ["discrete", "software"], (), "only one GPU"),
        (0, ["discrete", "discrete"], (), "only one GPU"),
        ("GPU-5a", ["discrete", "discrete"], (), "GPU-5a"),
        (2, ["discrete"], UUIDS, "No devices"),
    ],
)
def test_no_other_device_stands_in(assign, given, kinds, nvidia, words):
    with pytest.raises(tenon.UnsupportedError, match=words):
        assign(given, kinds, nvidia)


def test_a_real_device_is_opened_by_its_uuid(stage, monkeypatch):
    first = tenon.devices()[0]
    assert int(first.uuid.replace("-", ""), 16)
    monkeypatch.setattr(stage.ray, "get_gpu_ids", lambda: [f"GPU-{first.uuid}"])
    with stage._assigned_device() as device:
        assert (device.info.name, device.info.uuid) == (first.name, first.uuid)
