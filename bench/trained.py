"""The trained ResNet-50 of `make demo`: its ONNX file, the same network in PyTorch, and its photograph."""

import os
import re
from pathlib import Path

import onnx
import torch
import torchvision
from PIL import Image
from torch import Tensor, nn

MODEL = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenon/demo/resnet50.onnx"
PHOTOGRAPH = Path(__file__).resolve().parents[1] / "demo/cat.png"

# From the hub's names to torchvision's.
RENAMES = [
    (r"resnet\.embedder\.embedder", "layer.0"),
    (r"resnet\.encoder\.stages\.(\d)\.layers", lambda match: f"layer{int(match[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"classifier\.1", "fc"),
]


def renamed(name: str) -> str:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    return name


def build() -> tuple[nn.Module, Tensor]:
    if not MODEL.exists():
        raise SystemExit(f"{MODEL} is missing. Run make demo first.")
    weights = {
        renamed(tensor.name): torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in onnx.load(MODEL).graph.initializer
    }
    model = torchvision.models.resnet50()
    model.load_state_dict(weights)
    prepare = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()
    return model.eval(), prepare(Image.open(PHOTOGRAPH).convert("RGB"))[None]
