"""Fits the costs by which tiles of the matrix unit are ranked.

    tiles.py time MODEL.onnx INPUT.pb >> tiles.tsv      for each of many models
    tiles.py fit tiles.tsv [--forms ready,ready_halo] [--write]

Steps are timed in their pass, where weights and code are as cold as they will be. The fit builds the library's own
formula with `cc`. A product's regret is the time of the tile that ranks first over that of the fastest; `unseen` is for
costs that were fitted without it. Time again after a fit, since other tiles then come to the top.
"""

import argparse
import ctypes
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

import tenon
from data import Array

SOURCE = Path(__file__).resolve().parents[1] / "src/units/vulkan/kernels/matrix"
HEADER = re.sub(r"//.*", "", (SOURCE / "cost.h").read_text())
FORMS = [name.lower() for name in re.findall(r"FORM_(\w+)", HEADER)]
CYCLES_IN_A_MICROSECOND, DISPATCH_CYCLES = 1755, 3000
# How firmly a cost keeps its value, and how many parts the products are dealt into to try the fit.
STIFFNESS, FOLDS = 0.08, 4
LOOP = """#include "cost.c"
void all_cycles(const tile_demand *d, long count, const tile_costs *k, double *out) {
  for (long i = 0; i < count; i++) out[i] = tile_cycles(d + i, k + (int)d[i].form);
}"""


def field_count(name: str) -> int:
    body = HEADER.split(f"struct {name} {{")[1].split("}")[0]
    return body.count(",") + body.count(";")


class Formula:
    def __init__(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            command = ["cc", "-O2", "-shared", "-fPIC", f"-I{SOURCE}", "-xc", "-", "-lm", "-o", f"{folder}/cost.so"]
            subprocess.run(command, input=LOOP, text=True, check=True)
            self.library = ctypes.CDLL(f"{folder}/cost.so")
        table = ctypes.c_double * field_count("tile_costs") * len(FORMS)
        self.costs = np.array(table.in_dll(self.library, "fitted_costs"))

    def __call__(self, demands: Array, costs: Array) -> Array:
        cycles = np.empty(len(demands))
        self.library.all_cycles(demands.ctypes, ctypes.c_long(len(demands)), costs.ctypes, cycles.ctypes)
        return (cycles + DISPATCH_CYCLES) / CYCLES_IN_A_MICROSECOND


class Timings:
    """A row has a product, a tile, microseconds and the demand."""

    def __init__(self, rows: Sequence[list[str]]) -> None:
        self.rows = sorted(rows)
        self.names, self.products = np.unique([row[0] for row in self.rows], return_inverse=True)
        self.times = np.array([float(row[2]) for row in self.rows])
        self.demands = np.array([row[3:] for row in self.rows], float)
        self.best = np.minimum.reduceat(self.times, np.flatnonzero(np.diff(self.products, prepend=-1)))

    def choices(self, estimates: Array) -> Array:
        order = np.lexsort([estimates, self.products])
        return order[np.flatnonzero(np.diff(self.products, prepend=-1))]


def fit(formula: Formula, timings: Timings, used: Array, forms: Sequence[int]) -> Array:
    """Damped least squares on logarithms. The order within a product counts most, and its fast tiles."""
    is_free = (formula.costs > 0) & np.isin(np.arange(len(FORMS)), forms)[:, None]
    products = timings.products
    weights = used[products] * (timings.best[products] / timings.times) + 1e-9

    def costs_of(x: Array) -> Array:
        costs = formula.costs.copy()
        costs[is_free] *= np.exp(x)
        return costs

    def misses(x: Array) -> Array:
        errors = np.log(formula(timings.demands, costs_of(x)) / timings.times)
        errors -= 0.75 * (np.bincount(products, errors * weights**2) / np.bincount(products, weights**2))[products]
        return np.concatenate([weights * errors / (1 + (errors / 0.15) ** 2) ** 0.25, STIFFNESS * x])

    x, damping = np.zeros(is_free.sum()), 1.0
    for turn in range(40):
        if turn % 8 == 7:  # a slow tile matters too once it ranks first
            first = timings.choices(formula(timings.demands, costs_of(x)))
            weights[first] += used * np.minimum(4 * (timings.times[first] / timings.best - 1), 0.8)
            damping = 1.0
        now = misses(x)
        slopes = np.stack([(misses(x + step) - misses(x - step)) / 0.1 for step in 0.05 * np.eye(len(x))], 1)
        for _ in range(8):
            moved = x - np.linalg.solve(slopes.T @ slopes + damping * np.eye(len(x)), slopes.T @ now)
            if np.square(misses(moved)).sum() < np.square(now).sum():
                x, damping = moved, damping / 3
                break
            damping *= 4
    return costs_of(x)


def write(costs: Array) -> None:
    rows = "".join(f"    {{{', '.join(f'{cost:.3g}' for cost in row)}}},\n" for row in costs)
    path = SOURCE / "fitted_costs.h"
    path.write_text(f"{path.read_text().split(' = {')[0]} = {{\n{rows}}};\n")


def time_tiles(args: argparse.Namespace) -> None:
    x = onnx.numpy_helper.to_array(onnx.load_tensor(args.input))
    device, work = tenon.Device(), HEADER.split("struct tile_demand {")[1].split("store_work")[0]
    for variant in range(args.variants):
        with tempfile.NamedTemporaryFile("r") as log:
            os.environ.update(TENON_VARIANT=str(variant), TENON_TUNE_LOG=log.name)
            pipeline = tenon.load(args.model, device, units="gpu,matrix", precision="fp16")
            demands = {kernel: demand for _, kernel, *demand in (line.rstrip().split("\t") for line in log)}
        plan = pipeline.explain([x], timed_runs=20, time_steps=True)
        times = np.array([1000 * (step.ms or 0) for step in plan.steps])
        times -= (times.sum() - 1000 * (plan.gpu_ms or 0)) / len(times)  # what each timestamp adds
        kernels = np.array([step.kernel for step in plan.steps])
        for kernel, demand in demands.items():
            product, tile = kernel.split(", ", 1)
            # Products of the same sizes differ in their store expressions.
            name = f"{args.model.parent.name} {product} +{demand[work.count(',') + work.count(';')]}"
            print(name, tile, f"{np.median(times[kernels == kernel]):.2f}", *demand, sep="\t")


def fit_costs(args: argparse.Namespace) -> None:
    formula = Formula()
    timings = Timings([line.split("\t") for log in args.logs for line in log.read_text().splitlines()])
    forms = [FORMS.index(name) for name in args.forms.split(",")]
    folds = np.arange(len(timings.best)) % FOLDS
    costs = fit(formula, timings, folds >= 0, forms)
    unseen = np.zeros(len(folds), int)
    for fold in range(FOLDS):
        estimates = formula(timings.demands, fit(formula, timings, folds != fold, forms))
        unseen[folds == fold] = timings.choices(estimates)[folds == fold]
    choices = [timings.choices(formula(timings.demands, each)) for each in (formula.costs, costs)]
    regrets = timings.times[np.stack([*choices, unseen], 1)] / timings.best[:, None]
    has_choice = np.bincount(timings.products) > 2
    print(f"{'product':56}{'best us':>9}{'before':>8}{'after':>8}{'unseen':>8}")
    for i in np.flatnonzero(has_choice):
        print(f"{timings.names[i]:56}{timings.best[i]:9.1f}" + "".join(f"{regret:8.2f}" for regret in regrets[i]))
    print(f"{'geometric mean':65}" + "".join(f"{mean:8.3f}" for mean in np.exp(np.log(regrets[has_choice]).mean(0))))
    if args.write:
        write(costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    timing, fitting = commands.add_parser("time"), commands.add_parser("fit")
    timing.add_argument("model", type=Path)
    timing.add_argument("input", type=Path)
    timing.add_argument("--variants", type=int, default=20)
    timing.set_defaults(run=time_tiles)
    fitting.add_argument("logs", nargs="+", type=Path)
    fitting.add_argument("--forms", default=",".join(FORMS), help="those to fit (default: %(default)s)")
    fitting.add_argument("--write", action="store_true", help="replace fitted_costs.h")
    fitting.set_defaults(run=fit_costs)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
