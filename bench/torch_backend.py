"""Times a call through torch.compile(backend="tenon"), beside `tenon bench` on the same model's ONNX export.

Usage: python bench/torch_backend.py [resnet18] [distilbert] [--precision fp16] [--units LIST] [--watch]

Both are medians from host memory to host memory, taken by turns in several rounds, since other work on the machine
slows Python most. The models have seeded weights. --watch times only the look for changed weights, and needs no GPU.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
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
from tenon.device import default_device  # noqa: E402
from tenon.torch import FallbackWarning, backend  # noqa: E402
from tenon.torch.weights import Watch  # noqa: E402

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


def own_wall_ms(path: str, flags: argparse.Namespace) -> float:
    options = ["--precision", "fp16" if flags.precision == "fp16" else "fp32", "--units", flags.units, "--json"]
    report = subprocess.run([ROOT / "build" / "tenon", "bench", path, *options], check=True, capture_output=True)
    return float(json.loads(report.stdout)["wall_ms"])


def call_ms(compiled: Any, x: Tensor) -> float:
    times_within(0.3, 3, lambda: compiled(x))  # for the GPU's clocks to rise
    return 1e3 * statistics.median(times_within(0.2, 3, lambda: compiled(x)))


class TimedBackend:
    """Tenon's, with a clock around what it compiles."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        compiled = backend(*arguments, **options)

        def timed(*inputs: Any) -> Any:
            start = time.perf_counter()
            results = compiled(*inputs)
            self.seconds.append(time.perf_counter() - start)
            return results

        return timed

    def median_ms(self, compiled: Any, x: Tensor) -> float:
        self.seconds.clear()
        call_ms(compiled, x)
        return 1e3 * statistics.median(self.seconds)


def measure(name: str, model: nn.Module, x: Tensor, path: str, flags: argparse.Namespace) -> bool:
    torch.onnx.export(model, (x,), path, dynamo=False)  # the older exporter is the quicker
    expected, options = model(x), {"precision": flags.precision, "units": flags.units}
    torch.compiler.reset()
    ways = {
        f"torch.compile {setting}": torch.compile(model, backend=backend, fullgraph=True, options=options | extra)
        for setting, extra in SETTINGS.items()
    }
    error = max(float((way(x) - expected).abs().max() / expected.abs().max()) for way in ways.values())
    clock = TimedBackend()
    clocked = torch.compile(model, backend=clock, fullgraph=True, options=options)
    clocked(x)
    rounds = [
        [own_wall_ms(path, flags), *(call_ms(way, x) for way in ways.values()), clock.median_ms(clocked, x)]
        for _ in range(flags.rounds)
    ]
    names = ["tenon bench", *ways, "the back end alone, within torch.compile as it comes"]
    for way, times in zip(names, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {statistics.median(times):.3f} ms ({min(times):.3f} to {max(times):.3f}) through {way}")
    aim = ALLOWED_FACTOR * statistics.median(times[0] for times in rounds) + ALLOWED_MS
    print(f"{name}: the aim is under {aim:.3f} ms; the largest error is {error:.1e}")
    return error <= LARGEST_ERROR[flags.precision]


def measure_watch(name: str, model: nn.Module, memory: str) -> None:
    weights = [*model.parameters(), *model.buffers()]
    watch = Watch(weights, default_device("cpu"))
    watch.mark_current()
    ms = 1e3 * statistics.median(times_within(1, 3, lambda: watch.finds_current(weights)))
    read, total = watch.hashed_bytes / 1e6, sum(weight.nbytes for weight in weights) / 1e6
    print(f"{name}: {ms:.3f} ms to watch {memory} memory, reading {read:.1f} of {total:.1f} MB")


def main() -> None:
    cases = {
        "resnet18": lambda: (torchvision.models.resnet18().eval(), torch.rand(1, 3, 224, 224)),
        "distilbert": lambda: (DistilBert().eval(), torch.randint(30000, (1, 128))),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*cases, []])
    parser.add_argument("--precision", choices=LARGEST_ERROR, default="fp16")
    parser.add_argument("--units", default="gpu,matrix")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--watch", action="store_true")
    flags = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", FallbackWarning)
    if flags.watch:
        for name in flags.cases or cases:
            model, _ = cases[name]()
            measure_watch(name, model, "private")
            measure_watch(name, model.share_memory(), "shared")
        return
    with tempfile.TemporaryDirectory() as folder:
        results = [measure(name, *cases[name](), f"{folder}/{name}.onnx", flags) for name in flags.cases or cases]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
