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
    "resnet50-b1": (56, 51, 56 * 56 * (256 + 256 + 64)),  # a block's shortcut, last input and result
    "mobilenetv2-b1": (54, 53, 96 * (112 * 112 + 56 * 56)),  # around the first strided depthwise layer
    "vit-b16-b1": (88, 87, 197 * (3072 + 768 + 768)),  # the residual, and around the second dense layer
    "minilm-s128-b1": (43, 42, 128 * (1536 + 384 + 384)),
    "upscaler-540p": (18, 17, 540 * 960 * (64 + 64)),
    "denoiser-1080p": (20, 19, 1088 * 1920 * (64 + 32)),
    "resnet50-b32": (56, 51, 32 * 56 * 56 * (256 + 256 + 64)),
    "bert-s128-b32": (85, 84, 32 * 128 * (3072 + 768 + 768)),
}


@pytest.mark.parametrize("case", PLANS)
def test_the_plan_has_not_grown(case, tmp_path):
    model = tmp_path / "model.onnx"
    python = os.environ.get("TENON_TORCH_PYTHON", sys.executable)
    export = "import sys, zoo; zoo.export_model(*zoo.build(sys.argv[1]), sys.argv[2])"
    subprocess.run([python, "-c", export, case, model], cwd=ROOT / "bench", check=True)
    explain = [TENON, "explain", model, "--units", "gpu,matrix", "--precision", "fp16", "--json"]
    plan = json.loads(subprocess.run(explain, capture_output=True, check=True).stdout)
    model.unlink()

    dispatches, barriers, live_elements = PLANS[case]
    assert plan["dispatches"] <= dispatches + 1  # the verdict of the watches
    assert plan["barriers"] <= barriers
    assert plan["host_waits"] == 0
    assert plan["heap_bytes"] <= 1.15 * 2 * live_elements
    products = [step for step in plan["steps"] if step["kernel"].startswith(("conv", "matmul", "attention"))]
    assert {step["unit"] for step in products} == {"matrix"}
