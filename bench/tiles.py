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
STIFFNESS, FOLDS = 0.001, 3
SOFTNESS, ERROR_SHARE, TURNS = 0.03, 0.3, 60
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


def slopes_of_loss(timings: Timings, estimates: Array) -> Array:
    """Against the logarithm of each estimate. The loss is the regret of a soft choice, and a little of the error."""
    products, logs = timings.products, np.log(estimates)

    def shares(weights: Array) -> Array:
        return weights / np.bincount(products, weights)[products]

    def mean(values: Array, weights: Array) -> Array:
        return np.bincount(products, values * weights)[products]

    chances = shares(np.exp((logs[timings.choices(estimates)][products] - logs) / SOFTNESS))
    regrets = np.log(timings.times / timings.best[products])
    weights, errors = shares(np.exp(-2 * regrets)), logs - np.log(timings.times)
    errors -= 0.75 * mean(errors, weights)  # the order within a product counts most
    of_choice: Array = chances * (mean(regrets, chances) - regrets) / SOFTNESS
    of_error: Array = weights * errors / np.hypot(errors, 0.1)
    return of_choice + ERROR_SHARE * of_error


def fit(formula: Formula, timings: Timings, used: Array, forms: Sequence[int]) -> Array:
    """Adam, on the logarithms of the costs that are not 0."""
    is_free = (formula.costs > 0) & np.isin(np.arange(len(FORMS)), forms)[:, None]
    rows = [timings.demands[:, 0] == form for form in range(len(FORMS))]
    demands = [timings.demands[each] for each in rows]

    def costs_of(x: Array) -> Array:
        costs = formula.costs.copy()
        costs[is_free] *= np.exp(x)
        return costs

    x, mean, square = np.zeros((3, is_free.sum()))
    for turn in range(1, TURNS):
        slopes = slopes_of_loss(timings, formula(timings.demands, costs_of(x))) * used[timings.products] / used.sum()
        gradient = STIFFNESS * x
        for i, (form, step) in enumerate(zip(np.nonzero(is_free)[0], 0.04 * np.eye(len(x)), strict=True)):
            above, below = (formula(demands[form], costs_of(x + side * step)) for side in (1, -1))
            gradient[i] += slopes[rows[form]] @ np.log(above / below) / 0.08
        mean, square = 0.8 * mean + 0.2 * gradient, 0.95 * square + 0.05 * gradient**2
        x = x - 0.08 * (1 - turn / TURNS) * mean / (np.sqrt(square / (1 - 0.95**turn)) + 2e-4)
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
