"""Prints how the time and the memory to load, compile and run a graph grow with its nodes.

    python bench/growth.py [KIND..] [--nodes 1000,10000,100000] [--units cpu,gpu,all]

Each graph runs on a stack of 256 KiB, and its answer is checked. The status is 1 if one fails, or if ten times the
nodes costs more than fifteen times as much.
"""

import argparse
import dataclasses
import itertools
import math
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import growth_graphs
import processes

STACK_KIB = 256
WARM_UP_NODES = 400
MOST_GROWTH = 15


@dataclasses.dataclass
class Cost:
    seconds: float  # of the processor: to load or build, compile, explain and release
    run_seconds: float
    bytes: int


class Failure(Exception):
    pass


@dataclasses.dataclass
class Rig:
    program: Path
    folder: Path
    repeats: int
    enough_seconds: float
    timeout: float
    graphs: dict[tuple[str, int], tuple[str, growth_graphs.Array]] = dataclasses.field(default_factory=dict)

    def graph(self, kind: str, nodes: int) -> tuple[str, growth_graphs.Array]:
        if (kind, nodes) not in self.graphs:
            self.graphs[kind, nodes] = growth_graphs.make(kind, nodes, self.folder)
        return self.graphs[kind, nodes]

    def run_once(self, kind: str, nodes: int, units: str) -> Cost:
        """`units` is cpu, gpu, all or fp16, which is the gpu unit in that precision."""
        name, expected = self.graph(kind, nodes)
        results = self.folder / "results"
        options = ["gpu", "fp16"] if units == "fp16" else [units]
        options += ["op:Abs"] * (kind == "segments" and units == "all")
        small_stack = ["sh", "-c", f'ulimit -s {STACK_KIB} && exec "$@"', "sh"]
        command: list[str | Path] = [self.program, self.graph(kind, WARM_UP_NODES)[0], name, results, *options]
        record = processes.run([*small_stack, *command], self.timeout)
        if "failure" in record:
            raise Failure(record["failure"])
        # fp16 does not hold these sums.
        if units != "fp16" and not np.array_equal(np.fromfile(results, np.float32), expected):
            raise Failure("the answer is wrong")
        return Cost(record["load"] + record["compile"] + record["release"], record["run"], record["bytes"])

    def measure(self, kind: str, nodes: int, units: str) -> Cost:
        """The median of some runs. The first may also have compiled shaders, which the others find in the cache."""
        costs: list[Cost] = []
        while len(costs) < self.repeats and sum(cost.seconds for cost in costs) < self.enough_seconds:
            costs.append(self.run_once(kind, nodes, units))
        return Cost(*map(statistics.median_low, zip(*map(dataclasses.astuple, costs), strict=True)))


def growth(nodes: list[int], costs: list[float]) -> float:
    """The worst factor from one size to the next, as if that had ten times the nodes."""
    pairs = itertools.pairwise(zip(nodes, costs, strict=True))
    return max(((b / a) ** (1 / math.log10(n / m)) for (m, a), (n, b) in pairs if a), default=0)


def print_row(rig: Rig, kind: str, units: str, nodes: list[int], most_time_growth: float) -> bool:
    try:
        costs = [rig.measure(kind, count, units) for count in nodes]
    except Failure as failure:
        print(f"| {kind} | {units} | failed: {failure} |", flush=True)
        return False
    times, sizes = [cost.seconds * 1e3 for cost in costs], [cost.bytes / 2**20 for cost in costs]
    runs = [cost.run_seconds * 1e3 for cost in costs]
    cells = [
        f"{', '.join(f'{x:,.{int(x < 10)}f}' for x in row)} | {growth(nodes, row):.1f}" for row in (times, sizes, runs)
    ]
    print(f"| {kind} | {units} | {' | '.join(cells)} |", flush=True)
    return growth(nodes, times) <= most_time_growth and growth(nodes, sizes) <= MOST_GROWTH


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(growth_graphs.KINDS))
    parser.add_argument("--nodes", default="1000,10000,100000")
    parser.add_argument("--units", default="cpu,gpu,all", help="fp16 is the gpu unit in that precision, unchecked")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--enough", type=float, default=10, help="seconds of one graph, after which it is not repeated")
    parser.add_argument("--most-time-growth", type=float, default=MOST_GROWTH, help="raise it on a busy machine")
    parser.add_argument("--timeout", type=float, default=600, help="in seconds, for one run")
    parser.add_argument("--program", type=Path, default=Path(__file__).parent.parent / "build/bench/growth")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(growth_graphs.KINDS):
        parser.error(f"there is no kind {', '.join(sorted(unknown))}")
    nodes = [int(count) for count in options.nodes.split(",")]
    print(f"With {', '.join(f'{count:,}' for count in nodes)} nodes. Growth is the worst factor for ten times as many.")
    print("\n| Graph | Units | Load and compile, ms | Growth | Memory, MiB | Growth | First run, ms | Growth |")
    print("|---" * 8 + "|")
    verdicts = []
    for kind in options.kinds or growth_graphs.KINDS:
        with tempfile.TemporaryDirectory(prefix="tenon-growth-") as folder:
            rig = Rig(options.program.resolve(), Path(folder), options.repeats, options.enough, options.timeout)
            for units in options.units.split(","):
                verdicts.append(print_row(rig, kind, units, nodes, options.most_time_growth))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
