"""Compares Tenon with ONNX Runtime on real models, from their unedited exports.

    python -m scripts.real_models [MODEL ...] [--units gpu,matrix] [--precision fp16] [--seeded]

It needs torch, onnxscript, transformers, timm and onnxruntime. Trained weights come from the Hugging Face hub;
with --seeded, the same architectures are built from their configurations and only Kokoro is downloaded. Exports are
kept for the next run. An error is the largest difference in an output, over that output's largest value.
"""

import argparse
import math
import os
import sys
import time
from pathlib import Path

from .cases import CASES
from .compare import BOUNDS, Comparison, Device, TenonError
from .source import Source


def parse_arguments() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenon" / "real-models"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--units", default="all", help="cpu, gpu, gpu,matrix or all")
    parser.add_argument("--precision", default="model", choices=[*BOUNDS, "both"], help="both is model and fp16")
    parser.add_argument("--exporter", default="dynamo", choices=["dynamo", "torchscript"])
    parser.add_argument("--seeded", action="store_true", help="use seeded weights, and download only Kokoro")
    parser.add_argument("--folder", type=Path, default=cache, help="where exports are kept")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in CASES]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(CASES)}")
    return arguments


def check(name: str, source: Source, comparison: Comparison) -> bool:
    start = time.monotonic()
    try:
        CASES[name](source, comparison)
    except TenonError as error:
        comparison.error = math.inf
        comparison.notes.append(str(error))
    error_text = f"error {comparison.error:.1e} (bound {comparison.bound:.0e})"
    if comparison.precision == "fp16":
        error_text += f", {comparison.error_without_samples:.1e} without samples"
    columns = f"{name:16} {comparison.precision:5} {'ok' if comparison.passed else 'FAILED':6} {error_text}"
    print(columns, f"{time.monotonic() - start:4.0f} s", "; ".join(comparison.notes), flush=True)
    return comparison.passed


def main() -> int:
    arguments = parse_arguments()
    source = Source(arguments.folder, arguments.seeded, arguments.exporter)
    # With no cache folder, nothing is known from an earlier run.
    with Device(units=None if arguments.units == "all" else arguments.units, cache_dir="") as device:
        weights = "seeded" if source.seeded else "trained"
        print(f"{device.info.name}, units {arguments.units}, {weights} weights, {source.exporter} exporter", flush=True)
        results = [
            check(name, source, Comparison(device, arguments.units, precision))
            for name in arguments.models or CASES
            for precision in (["model", "fp16"] if arguments.precision == "both" else [arguments.precision])
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
