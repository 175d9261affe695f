"""The two halves of a latent diffusion model, with Stable Diffusion's layers and widths."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

TIME_WIDTH = 1280
TEXT_SHAPE = (1, 77, 768)


def normalised_conv(before: int, after: int) -> nn.Sequential:
    return nn.Sequential(nn.GroupNorm(32, before), nn.SiLU(), nn.Conv2d(before, after, 3, padding=1))


def doubling(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Upsample(scale_factor=2.0), nn.Conv2d(width, width, 3, padding=1))


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.first, self.second = normalised_conv(before, after), normalised_conv(after, after)
        self.shortcut = nn.Identity() if before == after else nn.Conv2d(before, after, 1)

    def forward(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        y = self.first(x)
        return self.shortcut(x) + self.second(y if shift is None else y + shift[:, :, None, None])


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, source_width: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.out = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        self.key, self.value = (nn.Linear(source_width, width, bias=False) for _ in range(2))

    def forward(self, x: Tensor, source: Tensor | None = None) -> Tensor:
        source = x if source is None else source
        parts = self.query(x), self.key(source), self.value(source)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        return self.out(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class Stage(nn.Module):
    """A residual block that knows the time, and a transformer block that reads the text."""

    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        self.residual, self.time = Residual(before, width), nn.Linear(TIME_WIDTH, width)
        self.enter = nn.Sequential(nn.GroupNorm(32, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.own, self.cross = Attention(width, 8, width), Attention(width, 8, TEXT_SHAPE[2])
        self.widen, self.narrow = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor, time: Tensor, text: Tensor) -> Tensor:
        x = self.residual(x, self.time(time))
        y = self.enter(x).flatten(2).transpose(1, 2)
        y = y + self.own(self.norms[0](y))
        y = y + self.cross(self.norms[1](y), text)
        value, gate = self.widen(self.norms[2](y)).chunk(2, -1)
        y = y + self.narrow(value * functional.gelu(gate))
        return x + self.leave(y.transpose(1, 2).reshape(x.shape))


class UNet(nn.Module):
    """One stage a level, so that it fits one ONNX file. The time and the text vary with the one input."""

    def __init__(self, widths: tuple[int, ...] = (320, 640, 1280)) -> None:
        super().__init__()
        top, levels = widths[0], list(pairwise(widths))
        self.time, self.text = nn.Parameter(torch.randn(1, TIME_WIDTH)), nn.Parameter(torch.randn(TEXT_SHAPE))
        self.first, self.last = nn.Conv2d(4, top, 3, padding=1), normalised_conv(top, 4)
        self.down = nn.ModuleList(Stage(before, width) for before, width in [(top, top), *levels[:-1]])
        self.halve = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for width in widths[:-1])
        self.middle = Stage(*levels[-1])
        self.double_size = nn.ModuleList(doubling(below) for _, below in reversed(levels))
        self.up = nn.ModuleList(Stage(below + width, width) for width, below in reversed(levels))

    def forward(self, x: Tensor) -> Tensor:
        level = x.mean((1, 2, 3))[:, None]
        time, text = functional.silu(self.time + level), self.text + level[:, None]
        x, skips = self.first(x), []
        for stage, halve in zip(self.down, self.halve, strict=True):
            skips.append(stage(x, time, text))
            x = halve(skips[-1])
        x = self.middle(x, time, text)
        for double, stage in zip(self.double_size, self.up, strict=True):
            x = stage(torch.cat([double(x), skips.pop()], 1), time, text)
        return self.last(x)


class ImageDecoder(nn.Module):
    def __init__(self, blocks: int = 3) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(4, 512, 3, padding=1), Residual(512, 512))
        self.norm, self.attention = nn.GroupNorm(32, 512), Attention(512, 1, 512)
        layers: list[nn.Module] = [Residual(512, 512)]
        for before, width in [(512, 512), (512, 512), (512, 256), (256, 128)]:
            layers += [Residual(before, width), *(Residual(width, width) for _ in range(blocks - 1)), doubling(width)]
        self.rest = nn.Sequential(*layers[:-1], normalised_conv(128, 3))

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        mixed = self.attention(self.norm(x).flatten(2).transpose(1, 2))
        return self.rest(x + mixed.transpose(1, 2).reshape(x.shape))
