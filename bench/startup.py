"""Times start-up in fp16: ResNet-50 from file to first result, cold and warm, and MiniLM's compiles over lengths.

Each measurement is a process of its own, and prints a line of JSON. Times leave out creating the device.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import cast

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "python"))
from tenon import Device, Model  # noqa: E402

UNITS = "gpu,matrix"


def export_minilm(path: Path) -> None:
    """The zoo's MiniLM, with an open length and a mask."""
    import torch

    import zoo

    class Masked(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = zoo.build("minilm-s128-b1")[0].bert

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state

    example = tuple(torch.ones(1, 20, dtype=torch.int64) for _ in range(2))
    length = {1: torch.export.Dim("length", max=512)}
    partial = path.with_suffix(".partial")
    torch.onnx.export(
        Masked().eval(), example, partial, dynamic_shapes=(length, length), external_data=False, verbose=False
    )
    partial.rename(path)


def first_result(device: Device, model: Path) -> dict[str, float]:
    start = time.perf_counter()
    graph = Model(model)
    loaded = time.perf_counter()
    pipeline = graph.compile(device, units=UNITS, precision="fp16", just_in_time=False)
    compiled = time.perf_counter()
    pipeline.run([np.ones(cast(list[int], port.shape), port.dtype) for port in pipeline.inputs])
    end = time.perf_counter()
    return {"total_s": end - start, "load_s": loaded - start, "compile_s": compiled - loaded, "run_s": end - compiled}


def sweep(device: Device, model: Path, longest: int) -> dict[str, float]:
    """A length's compile time is its first run less its second, so it includes what a driver puts off."""
    pipeline = Model(model).compile(device, units=UNITS, precision="fp16")
    costs = []
    for length in random.Random(0).sample(range(1, longest + 1), longest):
        inputs = [np.ones((1, length), port.dtype) for port in pipeline.inputs]
        marks = [time.perf_counter()]
        for _ in range(2):
            pipeline.run(inputs)
            marks.append(time.perf_counter())
        costs.append((marks[1] - marks[0]) - (marks[2] - marks[1]))
    return {"total_s": sum(costs), "median_s": float(np.median(costs)), "largest_s": max(costs)}


def measure(name: str, model: Path, longest: int) -> None:
    with Device() as device:
        times = sweep(device, model, longest) if name == "sweep" else first_result(device, model)
        counts = {key: device.counters[f"shaders_{key}"] for key in ("compiled", "from_disk")}
        row = {"case": name, "device": device.info.name} | {key: round(value, 3) for key, value in times.items()}
        print(json.dumps(row | counts), flush=True)


def measure_apart(names: list[str], model: Path, longest: int) -> None:
    """They share caches that start empty: Tenon's, and the driver's own."""
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(["TENON_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR"], folder)
        for name in names:
            command = [sys.executable, __file__, "--longest", str(longest), "--measure", name, str(model)]
            subprocess.run(command, env=os.environ | caches, check=True)


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", choices=["start", "sweep"], help="default: both")
    add("--zoo", type=Path, default=cache / "tenon/zoo", help="where exports are kept (default: %(default)s)")
    add("--case", default="resnet50-b1", help="the zoo's case to start (default: %(default)s)")
    add("--longest", type=int, default=256, help="the sweep takes each length up to this (default: %(default)s)")
    add("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure(args.measure[0], Path(args.measure[1]), args.longest)
        return
    args.zoo.mkdir(parents=True, exist_ok=True)
    if args.only != "sweep":
        model = args.zoo / args.case / "model.onnx"
        if not model.exists():
            subprocess.run([sys.executable, HERE / "zoo.py", args.zoo, args.case], check=True)
        measure_apart(["cold", "warm", "warm"], model, args.longest)
    if args.only != "start":
        model = args.zoo / "minilm-open-length.onnx"
        if not model.exists():
            export_minilm(model)
        measure_apart(["sweep"], model, args.longest)


if __name__ == "__main__":
    main()
