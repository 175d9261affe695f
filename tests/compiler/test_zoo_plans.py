"""What the benchmark's speed rests on and no clock is needed for: each model's steps, barriers and heap."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT
from support.command import TENON

# Dispatches, barriers, and the fp16 elements that must be alive at once, worked out from the model.
PLANS = {
    "resnet50-b1": (57, 52, 56 * 56 * (256 + 256 + 64)),  # a block's shortcut, last input and result
    "mobilenetv2-b1": (54, 53, 96 * (112 * 112 + 56 * 56)),  # around the first strided depthwise layer
    "vit-b16-b1": (65, 64, 197 * (3072 + 768 + 768)),  # the residual, and around the second dense layer
    "minilm-s128-b1": (43, 31, 128 * (1536 + 384 + 384)),
    "upscaler-540p": (19, 18, 540 * 960 * (64 + 64)),
    "denoiser-1080p": (21, 20, 1088 * 1920 * (64 + 32)),
    "resnet50-b32": (53, 52, 32 * 56 * 56 * (256 + 256 + 64)),
    "bert-s128-b32": (85, 61, 32 * 128 * (3072 + 768 + 768)),
}

# The other kinds, most with fewer of their layers. Dispatches, barriers and MiB of heap, as they are today.
OTHER_PLANS = {
    "interpolator-1080p": (45, 43, 207.2),
    "unet-short": (81, 70, 35.8),
    "lstm-s200-b1": (30, 6, 2.4),
    "whisper-short": (14, 12, 8.8),
    "llama-short": (21, 15, 2.6),
    "decoder-short": (67, 64, 320.5),
    "depth-short": (72, 50, 32.8),
}

# The newer exporter takes 20 s to trace an LSTM step by step, and then writes the same node as the older one.
EXPORT = """
import sys, zoo
for case in sys.argv[2:]:
    zoo.export_model(*zoo.build(case), f"{sys.argv[1]}/{case}.onnx", dynamo=not case.startswith("lstm"))
"""


def export(folder, *cases):
    python = os.environ.get("TENON_TORCH_PYTHON", sys.executable)
    subprocess.run([python, "-c", EXPORT, folder, *cases], cwd=ROOT / "bench", check=True)


def assert_plan_within(model, dispatches, barriers, heap_bytes):
    explain = [TENON, "explain", model, "--units", "gpu,matrix", "--precision", "fp16", "--json"]
    plan = json.loads(subprocess.run(explain, capture_output=True, check=True).stdout)
    model.unlink()
    assert plan["dispatches"] <= dispatches, model.stem
    assert plan["barriers"] <= barriers, model.stem
    assert plan["host_waits"] == 0, model.stem
    assert plan["heap_bytes"] <= 1.15 * heap_bytes, model.stem
    products = [step for step in plan["steps"] if step["kernel"].startswith(("conv", "matmul", "attention"))]
    tiled = [step for step in products if "few rows" not in step["reason"] and "recurrent cell" not in step["reason"]]
    assert {step["unit"] for step in tiled} == {"matrix"}, model.stem


@pytest.mark.parametrize("case", PLANS)
def test_the_plan_has_not_grown(case, tmp_path):
    export(tmp_path, case)
    dispatches, barriers, live_elements = PLANS[case]
    verdict_of_watches = 1
    assert_plan_within(tmp_path / f"{case}.onnx", dispatches + verdict_of_watches, barriers, 2 * live_elements)


def test_the_plans_of_other_kinds_have_not_grown(tmp_path):
    """One process exports them all, since it takes as long to start as to export one."""
    export(tmp_path, *OTHER_PLANS)
    for case, (dispatches, barriers, mebibytes) in OTHER_PLANS.items():
        assert_plan_within(tmp_path / f"{case}.onnx", dispatches, barriers, mebibytes * 2**20)
