"""A frame interpolator of the usual kind, with seeded weights: it refines a flow from coarse to fine, and each level
reads both frames as the last one warped them. A frame's sides must be multiples of 16.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


def warp(frame: Tensor, flow: Tensor) -> Tensor:
    """The flow is in pixels. It stays in fp32, since fp16 can't tell a large frame's pixels apart."""
    height, width = frame.shape[2:]
    across = torch.linspace(-1, 1, width, device=flow.device)[None, None, :] + flow[:, 0].float() * (2 / (width - 1))
    down = torch.linspace(-1, 1, height, device=flow.device)[None, :, None] + flow[:, 1].float() * (2 / (height - 1))
    grid = torch.stack([across, down], -1)
    return functional.grid_sample(frame.float(), grid, padding_mode="border", align_corners=True).to(frame.dtype)


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, 3, stride, 1)
    nn.init.kaiming_normal_(layer.weight, 0.25)
    return nn.Sequential(layer, nn.PReLU(outputs))


class Level(nn.Module):
    """Gives changes to the two flows, and to the share of each frame."""

    def __init__(self, inputs: int, width: int, shrink: int) -> None:
        super().__init__()
        self.shrink = shrink
        self.down = nn.Sequential(convolution(inputs, width // 2, 2), convolution(width // 2, width, 2))
        self.body = nn.Sequential(*(convolution(width, width) for _ in range(8)))
        self.up = nn.ConvTranspose2d(width, 5, 4, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(functional.interpolate(x, scale_factor=1 / self.shrink, mode="bilinear"))
        return functional.interpolate(self.up(self.body(x) + x), scale_factor=2.0 * self.shrink, mode="bilinear")


class Interpolator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.coarsest = Level(6, 192, 4)
        self.finer = nn.ModuleList([Level(17, 128, 2), Level(17, 96, 1)])

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        state = self.coarsest(torch.cat([first, second], 1))
        for level in self.finer:
            state = state + level(
                torch.cat([first, second, warp(first, state[:, :2]), warp(second, state[:, 2:4]), state], 1)
            )
        share = torch.sigmoid(state[:, 4:])
        return warp(first, state[:, :2]) * share + warp(second, state[:, 2:4]) * (1 - share)
