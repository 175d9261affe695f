"""Where the models come from: the hub or a seed, and then one of PyTorch's exporters."""

import dataclasses
import shutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

from .compare import Array

Forward = Callable[..., Sequence[Tensor]]


@dataclasses.dataclass(frozen=True)
class Architecture:
    repository: str
    class_name: str
    # Where the published configuration differs from the class's default.
    settings: Callable[[], dict[str, Any]] = dict


@dataclasses.dataclass(frozen=True)
class Input:
    example: Array
    open_axes: dict[int, str] = dataclasses.field(default_factory=dict)


class Wrapper(nn.Module):
    """Gives a model a flat list of inputs and of outputs."""

    def __init__(self, model: nn.Module, forward: Forward) -> None:
        super().__init__()
        self.model, self._forward = model, forward

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._forward(self.model, *inputs))


@dataclasses.dataclass(frozen=True)
class Source:
    folder: Path
    seeded: bool
    exporter: str

    def download(self, repository: str, name: str) -> Path:
        return Path(huggingface_hub.hf_hub_download(repository, name))

    def tokenize(self, repository: str, sentences: list[str]) -> tuple[Array, Array]:
        """Gives padded token ids, and their mask."""
        if self.seeded:
            lengths = np.array([len(sentence.split()) + 2 for sentence in sentences])
            mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
            return np.random.default_rng(0).integers(1000, 20000, mask.shape) * mask, mask
        tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
        tokens = tokenizer(sentences, padding=len(sentences) > 1, return_tensors="np")
        return tokens["input_ids"].astype(np.int64), tokens["attention_mask"].astype(np.int64)

    def export(self, name: str, architecture: Architecture, forward: Forward, inputs: dict[str, Input]) -> Path:
        return self._cached(name, lambda path: self._export(Wrapper(self._build(architecture), forward), inputs, path))

    def export_module(self, name: str, module: nn.Module, inputs: dict[str, Input]) -> Path:
        """For a network that has only seeded weights."""
        return dataclasses.replace(self, seeded=True)._cached(name, lambda path: self._export(module, inputs, path))

    def quantize(self, name: str, model: Path) -> Path:
        return self._cached(name, lambda path: quantize_dynamic(model, path))

    def _cached(self, name: str, write: Callable[[Path], None]) -> Path:
        folder = self.folder / f"{name}-{'seeded' if self.seeded else 'trained'}-{self.exporter}"
        if not folder.exists():
            draft = folder.with_name(f"{folder.name}.partial")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            write(draft / "model.onnx")
            draft.rename(folder)
        return folder / "model.onnx"

    def _build(self, architecture: Architecture) -> nn.Module:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model_class = getattr(transformers, architecture.class_name)
        torch.manual_seed(0)
        model: nn.Module
        if self.seeded:
            model = model_class(model_class.config_class(**architecture.settings()))
        else:
            model = model_class.from_pretrained(architecture.repository)
        return model

    def _export(self, module: nn.Module, inputs: dict[str, Input], path: Path) -> None:
        examples = tuple(torch.from_numpy(port.example) for port in inputs.values())
        options: dict[str, Any]
        if self.exporter == "dynamo":
            shapes = tuple(dict.fromkeys(port.open_axes, torch.export.Dim.DYNAMIC) for port in inputs.values())
            options = {"dynamo": True, "dynamic_shapes": (shapes,) if any(shapes) else None}
        else:
            options = {"dynamo": False, "dynamic_axes": {name: port.open_axes for name, port in inputs.items()}}
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(module.eval(), examples, path, input_names=list(inputs), verbose=False, **options)
