"""Checks that allowing more units never makes a model slower, and times the cpu unit against ONNX Runtime.

Usage: python bench/placement.py ZOO, where ZOO is a folder that zoo.py has exported. Cases that it lacks are left out.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import onnxruntime

import data
import small_models
from cases import FULL_SIZE

Record = dict[str, Any]

CPU_CASES = ["resnet50-b1", "mobilenetv2-b1", "vit-b16-b1", "minilm-s128-b1"]
MOST_SLOWDOWN = 1.1  # of all units, over the best smaller set
MOST_CPU_RATIO = 1.15  # the geometric mean, over ONNX Runtime
LARGEST_ERROR = {"fp32": 1e-4, "fp16": 1e-2}
ROUNDS = 2
ROUND_SECONDS = 0.2


def tenon(given: argparse.Namespace, *words: object) -> Record:
    command = [given.tenon, *map(str, words), "--threads", str(given.threads), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr + done.stdout)
    return dict(json.loads(done.stdout))


def check_placement(given: argparse.Namespace, models: dict[str, Path]) -> bool:
    # The large models' shaders are compiled side by side first. Nothing is timed then.
    large = [path for name, path in models.items() if name not in small_models.MODELS]
    flags = ["--precision", given.precision]
    with ThreadPoolExecutor(max(given.threads // 2, 1)) as pool:
        list(pool.map(lambda path: tenon(given, "explain", path, *flags, "--placement", "estimate"), large))
    table = tenon(given, "bench", "--matrix", *models.values(), *flags)
    print(f"{table['device']} ({table['kind']}), {given.threads} threads, {given.precision}; ms from host to host")
    print(f"{'':18}{'cpu':>10}{'cpu,gpu':>10}{'all':>10}{'ratio':>7}{'error':>9}  layers with all")
    holds = True
    for name, path in models.items():
        cells = {cell["allowed"]: cell for cell in table["cells"] if cell["model"] == str(path)}
        everything = cells.pop("all")
        ratio = everything["wall_ms"] / min(cell["wall_ms"] for cell in cells.values())
        error = float("inf") if everything["error"] is None else everything["error"]
        is_met = ratio <= MOST_SLOWDOWN and error <= LARGEST_ERROR[given.precision]
        holds &= is_met
        times = [f"{cells[units]['wall_ms']:10.4f}" if units in cells else " " * 10 for units in ("cpu", "cpu,gpu")]
        shares = ", ".join(f"{unit} {share['layers']:.0%}" for unit, share in everything["shares"].items())
        figures = f"{''.join(times)}{everything['wall_ms']:10.4f}{ratio:7.2f}{error:9.1e}"
        print(f"{name:18}{figures}  {shares}{'' if is_met else '  MISSED'}")
    return holds


def time_peer(folder: Path, threads: int) -> float:
    """The session ends here, and its threads with it, so they take nothing from Tenon's."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: data.read(folder, "input_0")}
    session.run(None, feed)
    times: list[float] = []
    while len(times) < 3 or sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def check_cpu(given: argparse.Namespace, folders: dict[str, Path]) -> bool:
    listed = subprocess.run([given.tenon, "devices", "--json"], capture_output=True, check=True).stdout
    library = json.loads(listed)["cpu_library"] or "portable kernels"
    print(f"\nThe cpu unit ({library}) and ONNX Runtime {onnxruntime.__version__}, {given.threads} threads; ms")
    print(f"{'':18}{'Tenon':>10}{'peer':>10}{'ratio':>7}")
    ratios = []
    for name, folder in folders.items():
        tenon(given, "check", folder, "--units", "cpu", "--outputs-only")
        bench = ["bench", folder / "model.onnx", "-i", folder / "test_data_set_0/input_0.pb", "--units", "cpu"]
        rounds = [(tenon(given, *bench)["wall_ms"], time_peer(folder, given.threads)) for _ in range(ROUNDS)]
        own, peer = map(min, zip(*rounds, strict=True))
        ratios.append(own / peer)
        print(f"{name:18}{own:10.2f}{peer:10.2f}{ratios[-1]:7.2f}", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"{'geometric mean':38}{mean:7.2f}{'' if mean <= MOST_CPU_RATIO else '  MISSED'}")
    return mean <= MOST_CPU_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--tenon", default=str(Path(__file__).parent.parent / "build/tenon"))
    parser.add_argument("--cases", default=",".join(FULL_SIZE), help="of the zoo, between commas")
    parser.add_argument("--only", choices=["placement", "cpu"])
    parser.add_argument("--precision", choices=LARGEST_ERROR, default="fp32", help="for placement")
    parser.add_argument("--threads", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    given = parser.parse_args()
    folders = {name: given.zoo / name for name in given.cases.split(",") if (given.zoo / name / "model.onnx").exists()}
    holds = True
    with tempfile.TemporaryDirectory() as scratch:
        models = {name: small_models.export(name, Path(scratch)) for name in small_models.MODELS}
        if given.only != "cpu":
            holds &= check_placement(given, models | {name: folder / "model.onnx" for name, folder in folders.items()})
    cpu_folders = {name: folder for name, folder in folders.items() if name in CPU_CASES}
    if given.only != "placement" and cpu_folders:
        holds &= check_cpu(given, cpu_folders)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
