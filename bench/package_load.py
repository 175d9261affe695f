"""Times loading a model in fp16 from a package and from ONNX, each in a new process whose caches are all empty.

Times leave out creating the device. The package's result must be the one that the ONNX file gives.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

TENON = Path(__file__).resolve().parents[1] / "build" / "tenon"
GOAL_S = 0.25
CACHES = ["TENON_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR"]
OPTIONS = ["--units", "gpu,matrix", "--precision", "fp16"]


def tenon(*arguments: str | Path) -> Any:
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | dict.fromkeys(CACHES, empty)
        return json.loads(subprocess.check_output([TENON, *arguments, "--json"], env=environment))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX file with one float input of a fixed shape")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        package, image = folder / "model.tenon", folder / "input.npy"
        written = tenon("compile", args.model, "-o", package, *OPTIONS)
        shape = tenon("inspect", package)["inputs"][0]["shape"]
        np.save(image, np.random.default_rng(0).random(shape, np.float32))
        cold = tenon("run", args.model, "-i", image, "-o", folder / "onnx", *OPTIONS)
        tenon("run", package, "--trusted", "-i", image, "-o", folder / "package")
        same = np.array_equal(*(np.load(folder / side / "output_0.npy") for side in ("onnx", "package")))
        runs = [tenon("bench", package, "--trusted", "--runs", "1") for _ in range(args.repeats)]
    load, compile_, first = (
        statistics.median(run[key] for run in runs) / 1e3 for key in ("load_ms", "compile_ms", "first_run_ms")
    )
    print(json.dumps(written["package"]))
    print(f"from ONNX:      {cold['compile_ms'] / 1e3:.3f} s to compile")
    print(f"from a package: {load + compile_:.3f} s ({load:.3f} to open and check); the goal is {GOAL_S} s")
    print(f"first run:      {first:.3f} s more; the results are {'equal' if same else 'DIFFERENT'}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
