"""Compiles the benchmark's models with Mesa's drivers for GPUs that are absent, and prints their registers and spills.

The drivers run on Mesa's no-op shims, under the validation layer. They compile for real, and execute nothing.
The exit status is 1 if a model failed to compile, or if no driver is installed.
"""

import argparse
import os
import platform
import sys
from pathlib import Path
from typing import NamedTuple

import processes
from cases import CASES, FULL_SIZE, OTHER_KINDS
from processes import HERE, Record
from report import markdown_table
from seeded_llama import Llama, write_onnx


class Gpu(NamedTuple):
    driver: str
    shim: str
    settings: dict[str, str]


GPUS = {
    "rdna3": Gpu("radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi31"}),
    "rdna4": Gpu("radeon", "amdgpu", {"AMDGPU_GPU_ID": "gfx1201"}),
    "steam-deck": Gpu("radeon", "amdgpu", {"AMDGPU_GPU_ID": "vangogh"}),
    "battlemage": Gpu("intel", "intel", {"INTEL_STUB_GPU_PLATFORM": "bmg"}),
    "iris-xe": Gpu("intel", "intel", {"INTEL_STUB_GPU_PLATFORM": "tgl"}),
    "adreno-750": Gpu("freedreno", "freedreno", {"FD_GPU_ID": "750"}),
    "nvk-turing": Gpu("nouveau", "nouveau", {"NOUVEAU_CHIPSET": "162"}),
    # The probe of the lanes can't run, so this gives the layout that NVIDIA publishes, and that NVK's source has.
    "nvk-turing-lanes": Gpu("nouveau", "nouveau", {"NOUVEAU_CHIPSET": "162", "TENON_LANES": "46"}),
    "apple-m1": Gpu("asahi", "asahi", {}),
}
# Two layers of the generation benchmark's Llama, after 511 tokens: its weights' bits, and its new tokens.
DECODERS = {"token-fp16": (16, 1), "token-4-bits": (4, 1), "prompt-4-bits": (4, 128)}
USUAL = [*FULL_SIZE, *OTHER_KINDS, *DECODERS]
HEADINGS = ["GPU", "Case", "Steps", "On `matrix`", "Most registers", "Steps that spill", "Most spills"]


def parse_arguments() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"or an .onnx file of fixed shapes (default: {', '.join(USUAL)})")
    add("--gpu", action="append", choices=GPUS, help="may be repeated (default: all that are installed)")
    add(
        "--root",
        type=Path,
        default=Path("/"),
        help="where Debian's packages are unpacked (default: they are installed)",
    )
    add("--precision", default="fp16", help="default: %(default)s")
    add("--zoo", type=Path, default=cache / "tenon/zoo", help="where exports are kept (default: %(default)s)")
    add("--tenon", type=Path, default=HERE.parent / "build/tenon", help="the command (default: build/tenon)")
    add("--timeout", type=float, default=1800, help="seconds for one compile (default: %(default)s)")
    args = parser.parse_args()
    if unknown := [case for case in args.cases if case not in {*CASES, *DECODERS} and not Path(case).is_file()]:
        parser.error(f"{unknown[0]} is neither a case nor a file")
    return args


def launcher(root: Path, gpu: Gpu) -> tuple[list[str | Path], dict[str, str]] | None:
    """What goes before a command, and its environment. Packages of another suite need that suite's own loader."""
    libraries = root.resolve() / f"usr/lib/{platform.machine()}-linux-gnu"
    shim = libraries / f"lib{gpu.shim}_noop_drm_shim.so"
    manifests = list(root.resolve().glob(f"usr/share/vulkan/icd.d/{gpu.driver}_icd*.json"))
    if not shim.exists() or not manifests:
        return None
    loader = next(libraries.glob("ld-linux*.so.?"), None) or sys.exit(f"{root} lacks the package libc6")
    settings = {
        "VK_DRIVER_FILES": ":".join(map(str, manifests)),
        "MESA_SHADER_CACHE_DISABLE": "true",
        "TENON_VALIDATE": "1",
    }
    return [loader, "--library-path", libraries, "--preload", shim], os.environ | settings | gpu.settings


def model_of(case: str, args: argparse.Namespace) -> list[str | Path]:
    """Its file, and the flags that fix its shapes."""
    if case in DECODERS:
        bits, new = DECODERS[case]
        folder = args.zoo / f"llama-2-layers-{bits}-bits"
        if not (folder / "model.onnx").exists():
            write_onnx(folder, Llama(layers=2, words=32000), bits)
        return [
            folder / "model.onnx",
            *(f"--dim={size}" for size in ("batch=1", f"new={new}", "past=511", f"all={511 + new}")),
        ]
    model: Path = args.zoo / case / "model.onnx" if case in CASES else Path(case)
    if not model.exists() and (
        failed := processes.run([sys.executable, HERE / "zoo.py", args.zoo, case], args.timeout)
    ):
        sys.exit(f"{case} could not be exported: {failed['failure']}")
    return [model]


def summary(steps: list[Record]) -> list[str]:
    registers, spills = ([step[key] for step in steps if step[key] is not None] for key in ("registers", "spills"))
    figures = [len(steps), sum(step["unit"] == "matrix" for step in steps), max(registers, default="")]
    return [*map(str, figures), *([str(sum(map(bool, spills))), str(max(spills))] if spills else ["", ""])]


def main() -> int:
    args = parse_arguments()
    rows, failures = [], 0
    for name in args.gpu or GPUS:
        if not (launch := launcher(args.root, GPUS[name])):
            print(f"{name}: its driver or its shim is not installed", file=sys.stderr)
            failures += bool(args.gpu)
            continue
        for case in args.cases or USUAL:
            flags = ["--json", "--units", "gpu,matrix", "--placement", "estimate", "--precision", args.precision]
            plan = processes.run(
                [*launch[0], args.tenon, "explain", *model_of(case, args), *flags], args.timeout, launch[1]
            )
            print(f"{name}, {case}: {plan.get('failure', 'compiled')}", file=sys.stderr)
            failures += "failure" in plan
            rows.append([name, case, *(["failed", "", "", "", ""] if "failure" in plan else summary(plan["steps"]))])
    print(markdown_table([HEADINGS, *rows]))
    return int(failures > 0 or not rows)


if __name__ == "__main__":
    sys.exit(main())
