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
from typing import Any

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
SETTINGS: dict[str, dict[str, Any]] = {
    "as it comes": {},
    "frozen, with guards on inputs only": {"frozen": True, "guard_filter_fn": torch.compiler.keep_tensor_guards_unsafe},
}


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


def call_ms(model: nn.Module, x: Tensor, compiler: Any, options: dict[str, Any] | None) -> tuple[float, Tensor]:
    torch.compiler.reset()
    compiled = torch.compile(model, backend=compiler, fullgraph=True, options=options)
    y = compiled(x)
    times_within(1, 3, lambda: compiled(x))  # as long as `tenon bench` gives the clocks to rise
    return 1e3 * statistics.median(times_within(0.3, 3, lambda: compiled(x))), y


def measure(name: str, model: nn.Module, x: Tensor, flags: argparse.Namespace) -> bool:
    own = own_wall_ms(model, x, flags)
    print(f"{name}: Tenon's own wall_ms is {own:.3f}, so the aim is under {ALLOWED_FACTOR * own + ALLOWED_MS:.3f}")
    expected, errors = model(x), []
    for setting, extra in SETTINGS.items():
        ms, y = call_ms(model, x, backend, {"precision": flags.precision, "units": flags.units} | extra)
        errors.append(float((y - expected).abs().max() / expected.abs().max()))
        print(f"{name}: {ms:.3f} ms through torch.compile {setting}, with an error of {errors[-1]:.1e}")
    idle, _ = call_ms(model, x, lambda *_: lambda *_: [expected], None)
    print(f"{name}: {idle:.3f} ms through torch.compile as it comes, to a back end that does nothing")
    return all(error <= LARGEST_ERROR[flags.precision] for error in errors)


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
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", FallbackWarning)
    results = [measure(name, *cases[name](), flags) for name in flags.cases or cases]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
