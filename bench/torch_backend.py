"""Times a call through torch.compile(backend="tenon"), beside `tenon bench` on the same model's ONNX export.

Usage: python bench/torch_backend.py [resnet18] [distilbert] [--precision fp16] [--units LIST]

Both are medians from host memory to host memory. The models have seeded weights.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import torchvision
import transformers
from torch import Tensor, nn

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "python"))

from peer import times_within  # noqa: E402
from tenon.torch import FallbackWarning, backend  # noqa: E402

ALLOWED_FACTOR, ALLOWED_MS = 1.15, 0.1
LARGEST_ERROR = {"model": 1e-4, "fp16": 1e-2}  # as a share of the largest result


class DistilBert(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.bert = transformers.DistilBertModel(transformers.DistilBertConfig())

    def forward(self, ids: Tensor) -> Tensor:
        return self.bert(input_ids=ids).last_hidden_state


def own_wall_ms(model: nn.Module, x: Tensor, flags: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        torch.onnx.export(model, (x,), path, dynamo=False)  # the older exporter is the quicker
        options = ["--precision", "fp16" if flags.precision == "fp16" else "fp32", "--units", flags.units, "--json"]
        report = subprocess.run([ROOT / "build" / "tenon", "bench", path, *options], check=True, stdout=subprocess.PIPE)
    return float(json.loads(report.stdout)["wall_ms"])


def measure(name: str, model: nn.Module, x: Tensor, flags: argparse.Namespace) -> bool:
    options = {"precision": flags.precision, "units": flags.units}
    compiled = torch.compile(model, backend=backend, fullgraph=True, options=options)
    with torch.no_grad():
        expected = model(x)
        error = float((compiled(x) - expected).abs().max() / expected.abs().max())
        own = own_wall_ms(model, x, flags)
        times_within(1, 3, lambda: compiled(x))  # as long as `tenon bench` gives the clocks to rise
        ours = 1e3 * statistics.median(times_within(0.3, 3, lambda: compiled(x)))
    print(
        f"{name}: {ours:.3f} ms through torch.compile, with an error of {error:.1e}; "
        f"Tenon's own wall_ms is {own:.3f}, so the aim is under {ALLOWED_FACTOR * own + ALLOWED_MS:.3f}"
    )
    return error <= LARGEST_ERROR[flags.precision]


def main() -> None:
    cases = {
        "resnet18": lambda: (torchvision.models.resnet18().eval(), torch.rand(1, 3, 224, 224)),
        "distilbert": lambda: (DistilBert().eval(), torch.randint(30000, (1, 128))),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*cases, []])
    parser.add_argument("--precision", choices=LARGEST_ERROR, default="fp16")
    parser.add_argument("--units", default="gpu,matrix")
    flags = parser.parse_args()
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", FallbackWarning)
    results = [measure(name, *cases[name](), flags) for name in flags.cases or cases]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
