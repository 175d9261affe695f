"""Exports small models with both of PyTorch's exporters, and saves PyTorch's results for test_torch_exports.py.

Usage: python torch_models.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU6())
        self.block = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.GroupNorm(4, 16), nn.SiLU())
        self.up = nn.Sequential(nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.PReLU(8))
        self.last = nn.Sequential(nn.Conv2d(24, 12, 3, padding=1, padding_mode="reflect"), nn.PixelShuffle(2))
        self.classes = nn.Linear(16, 5)
        self.stem[1].running_mean.normal_()
        self.stem[1].running_var.uniform_(0.5, 2)

    def forward(self, x):
        skip = self.stem(x)
        small = functional.max_pool2d(skip, 3, 2, 1)
        small = small + self.block(small)
        image = self.last(torch.cat([self.up(small), skip], 1))
        image = image + functional.interpolate(x, scale_factor=2.0, mode="bilinear")
        return image, self.classes(functional.adaptive_avg_pool2d(small, 1).flatten(1)).softmax(-1)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(50, 32), nn.Embedding(16, 32)
        self.norm, self.qkv, self.mix = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32)
        self.feed = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, ids):
        batch, length = ids.shape
        x = self.tokens(ids) + self.positions(torch.arange(length))
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, 4, 8).permute(2, 0, 3, 1, 4).unbind()
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).reshape(batch, length, 32))
        x = x + self.feed(x)
        return x, x[:, -1].tanh()


def export(name, model, inputs, open_axes, folder):
    """The first input is the exporters' example; the others have other sizes."""
    for dynamo in (True, False):
        path = folder / f"{name}-{'dynamo' if dynamo else 'torchscript'}"
        if dynamo:
            options = {"dynamic_shapes": (dict.fromkeys(open_axes, torch.export.Dim.DYNAMIC),), "external_data": True}
        else:
            options = {"dynamic_axes": {"input": open_axes}}
        written, other = (f"{path}-side.onnx", f"{path}-inline.onnx")[:: 1 if dynamo else -1]
        torch.onnx.export(model, (inputs[0],), written, input_names=["input"], dynamo=dynamo, **options)
        onnx.save(onnx.load(written), other, save_as_external_data=not dynamo, location=f"{path.name}.data")
    for index, x in enumerate(inputs):
        np.savez(folder / f"{name}-{index}.npz", x.numpy(), *(y.detach().numpy() for y in model(x)))


if __name__ == "__main__":
    torch.manual_seed(0)
    images = [torch.randn(2, 3, 12, 16), torch.randn(1, 3, 18, 10)]
    export("convolutional", Convolutional().eval(), images, {0: "batch", 2: "height", 3: "width"}, Path(sys.argv[1]))
    sentences = [torch.randint(50, (2, 7)), torch.randint(50, (3, 13))]
    export("transformer", Transformer().eval(), sentences, {0: "batch", 1: "length"}, Path(sys.argv[1]))
