"""The benchmark models. All but one have seeded weights, so that any machine can rebuild them offline.

Usage: python zoo.py OUT_DIR CASE ... writes OUT_DIR/CASE/ in the ONNX test-data layout: model.onnx, and in
test_data_set_0/ an input and PyTorch's fp32 result.
"""

import shutil
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import onnx
import torch
import torchvision
import transformers
from torch import Tensor, nn

import diffusion
import trained
from cases import CASES, TRAINED

sys.path.append(str(Path(__file__).resolve().parents[1] / "scripts"))
from real_models.interpolator import Interpolator


def conv_relu(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU()]
    return nn.Sequential(*layers)


class Upscaler(nn.Module):
    """A compact 2x video upscaler: 18 3x3 convolutions, 64 channels, a pixel shuffle."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before in [3] + [64] * 16:
            layers += [nn.Conv2d(before, 64, 3, padding=1), nn.PReLU(64)]
        self.body = nn.Sequential(*layers, nn.Conv2d(64, 12, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + nn.functional.interpolate(x, scale_factor=2.0)


class Denoiser(nn.Module):
    """A render denoiser: a four-level U-Net over colour, albedo and normal planes."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([conv_relu(9, 32, 32), conv_relu(32, 48), conv_relu(48, 64), conv_relu(64, 80)])
        self.middle = conv_relu(80, 96, 96)
        self.up = nn.ModuleList(
            [conv_relu(160, 112, 112), conv_relu(160, 96, 96), conv_relu(128, 64, 64), conv_relu(73, 64, 32)]
        )
        self.last = nn.Conv2d(32, 3, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(x)
            x = nn.functional.max_pool2d(block(x), 2)
        x = self.middle(x)
        for block in self.up:
            x = block(torch.cat([nn.functional.interpolate(x, scale_factor=2.0), skips.pop()], 1))
        return self.last(x)


class TextEncoder(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        config = transformers.BertConfig(hidden_size=width, num_hidden_layers=layers, intermediate_size=4 * width)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, ids: Tensor) -> Tensor:
        return self.bert(input_ids=ids).last_hidden_state


class Called(nn.Module):
    """Gives a model one input and one output."""

    def __init__(self, model: nn.Module, call: Callable[[nn.Module, Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x: Tensor) -> Tensor:
        return self.call(self.model, x)


def whisper_encoder(layers: int = 6, frames: int = 3000) -> nn.Module:
    """Whisper-base's sizes."""
    sizes = {"d_model": 512, "encoder_attention_heads": 8, "encoder_ffn_dim": 2048}
    config = transformers.WhisperConfig(encoder_layers=layers, max_source_positions=frames // 2, **sizes)
    encoder = transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
    return Called(encoder, lambda model, x: model(x).last_hidden_state)


def llama_prompt(layers: int = 30) -> nn.Module:
    """SmolLM2-135M's sizes. It gives the scores of the next token."""
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(vocab_size=49152, num_hidden_layers=layers, use_cache=False, **sizes)
    return Called(transformers.LlamaForCausalLM(config), lambda model, ids: model(ids, logits_to_keep=1).logits)


def depth(layers: int = 12) -> nn.Module:
    """Depth Anything's small form. Its last ReLU is left out, since it would hide half of a seeded result."""
    config = transformers.DepthAnythingConfig()
    backbone = config.backbone_config.to_dict() | {"num_hidden_layers": layers, "out_features": None}
    config.backbone_config = transformers.Dinov2Config(
        **backbone | {"out_indices": list(range(layers - 3, layers + 1))}
    )
    estimator = transformers.DepthAnythingForDepthEstimation(config)
    estimator.head.activation2 = nn.Identity()
    return Called(estimator, lambda model, x: model(x).predicted_depth)


def detector(make: Callable[..., nn.Module]) -> nn.Module:
    """Each anchor's scores and box, ahead of suppression."""

    def call(model: Any, x: Tensor) -> Tensor:
        return torch.cat(list(model.head(list(model.backbone(x).values())).values()), -1)

    return Called(make(weights_backbone=None), call)


def deeplab() -> nn.Module:
    network = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)
    return Called(network, lambda model, x: model(x)["out"])


def segformer() -> nn.Module:
    network = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=150))
    return Called(network, lambda model, x: model(x).logits)


def wav2vec2() -> nn.Module:
    return Called(transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config()), lambda model, x: model(x[0]).logits)


def gpt2_prompt() -> nn.Module:
    network = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
    return Called(network, lambda model, ids: model(ids, logits_to_keep=1).logits)


MODELS: dict[str, Callable[[], nn.Module]] = {
    "resnet50": torchvision.models.resnet50,
    "mobilenetv2": torchvision.models.mobilenet_v2,
    "vit-b16": torchvision.models.vit_b_16,
    "minilm": lambda: TextEncoder(384, 6),
    "bert": lambda: TextEncoder(768, 12),
    "upscaler": Upscaler,
    "denoiser": Denoiser,
    "interpolator": lambda: Called(Interpolator(), lambda model, x: model(x[:, :3], x[:, 3:])),
    "unet": diffusion.UNet,
    "lstm": lambda: Called(nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True), lambda model, x: model(x)[0]),
    "whisper": whisper_encoder,
    "llama": llama_prompt,
    "decoder": diffusion.ImageDecoder,
    "depth": depth,
    "mobilenetv3": torchvision.models.mobilenet_v3_large,
    "efficientnet": torchvision.models.efficientnet_b0,
    "regnet": torchvision.models.regnet_y_1_6gf,
    "densenet": torchvision.models.densenet121,
    "convnext": lambda: torchvision.models.convnext_tiny(layer_scale=0.5),
    "swin": torchvision.models.swin_t,
    "ssdlite": lambda: detector(torchvision.models.detection.ssdlite320_mobilenet_v3_large),
    "retinanet": lambda: detector(torchvision.models.detection.retinanet_resnet50_fpn),
    "deeplab": deeplab,
    "segformer": segformer,
    "wav2vec2": wav2vec2,
    "gpt2": gpt2_prompt,
    "whisper-96-frames": lambda: whisper_encoder(frames=96),
    "unet-2-levels": lambda: diffusion.UNet((320, 640)),
    "decoder-1-block": lambda: diffusion.ImageDecoder(1),
    "whisper-2-layers": lambda: whisper_encoder(2),
    "llama-2-layers": lambda: llama_prompt(2),
    "depth-4-layers": lambda: depth(4),
}


def build(case: str) -> tuple[nn.Module, Tensor]:
    """Returns the model and an input. Weights keep activations near 1, so a wrong layer shows in the output."""
    if case in TRAINED:
        return trained.build()
    name, shape = CASES[case]
    torch.manual_seed(0)
    model = MODELS[name]()
    x = torch.randint(0, 30000, shape) if len(shape) == 2 else torch.rand(shape)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=0.02)
        elif isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.5, 0.9)
            nn.init.normal_(layer.bias, std=0.1)
    return model.eval(), x


def export_model(model: nn.Module, x: Tensor, path: Path | str, *, dynamo: bool = True) -> None:
    torch.onnx.export(model, (x,), path, input_names=["input"], dynamo=dynamo, external_data=False, verbose=False)


@torch.no_grad()
def export(case: str, folder: Path) -> None:
    """The folder appears whole or not at all. The result comes from the CPU, where fp32 is never TF32."""
    model, x = build(case)
    partial = folder.with_name(f".{folder.name}.partial")
    data = partial / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(onnx.numpy_helper.from_array(x.numpy(), "input"), data / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(model(x).numpy()), data / "output_0.pb")
    if case in TRAINED:
        shutil.copyfile(trained.MODEL, partial / "model.onnx")
    else:
        export_model(model, x, partial / "model.onnx")
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)


if __name__ == "__main__":
    for case_name in sys.argv[2:]:
        export(case_name, Path(sys.argv[1]) / case_name)
