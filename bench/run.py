"""Exports the zoo, checks Tenon's outputs, and times Tenon and its peers on one GPU, one timing at a time.

Writes results.json, results.md and results.svg after each result. The exit status is 1 if Tenon failed a case.
"""

import argparse
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import processes
import report
from cases import CASES, SMALL, USUAL
from processes import HERE, Peer, Record

PEERS = report.CUDA_PEERS + report.VULKAN_PEERS
CORES = len(os.sched_getaffinity(0))


def parse_arguments() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"default: {', '.join(USUAL)}")
    add("--small", action="store_true", help=f"default to cases for a software driver: {', '.join(SMALL)}")
    add("--out", type=Path, default=HERE.parent / "build/bench", help="the folder for results (default: build/bench)")
    add("--zoo", type=Path, default=cache / "tenon/zoo", help="where exports are kept (default: %(default)s)")
    add("--tenon", type=Path, default=HERE.parent / "build/tenon", help="the command (default: build/tenon)")
    add("--peers", default="graph", help=f"some of {','.join(PEERS)}, or all, or none (default: graph)")
    add("--checks", default="model,fp16", help="the precisions to check, or none (default: model,fp16)")
    add("--no-timing", action="store_true", help="only export and check")
    add("--tuned", action="store_true", help="also time Tenon with --tune")
    add("--default-precision", action="store_true", help="also time the models in fp32, with and without tensor cores")
    add("--profile", action="store_true", help="write each step's time to profiles.txt")
    add("--units", default="gpu,matrix", help="Tenon's units (default: gpu,matrix)")
    add("--jobs", type=int, default=CORES, help="processes at once, outside timings (default: one for each core)")
    add("--timeout", type=float, default=240, help="seconds for any one process (default: 240)")
    args = parser.parse_args()

    def chosen(names: list[str], known: tuple[str, ...]) -> list[str]:
        if unknown := set(names) - {*known, "all", "none"}:
            parser.error(f"{', '.join(sorted(unknown))} is not among {', '.join(known)}")
        return [name for name in known if name in names or "all" in names]

    args.cases = chosen(args.cases or list(SMALL if args.small else USUAL), tuple(CASES))
    args.peers = chosen(args.peers.split(","), PEERS)
    args.checks = chosen(args.checks.split(","), tuple(report.BOUNDS))
    if not os.access(args.tenon, os.X_OK):
        parser.error(f"{args.tenon} is missing. Run make first.")
    return args


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.cases: report.Cases = {case: {"checks": {}} for case in args.cases}
        self.results = {"units": args.units, "cases": self.cases}
        self.started = time.monotonic()
        self.lock = threading.Lock()
        self.peaks: list[str] = []

    def record(self, case: str, name: str, result: Record, is_check: bool = False) -> None:
        with self.lock:
            (self.cases[case]["checks"] if is_check else self.cases[case])[name] = result
            report.write(self.results, self.args.out)
            figures = [f"{key} {result[key]:.3f}" for key in ("gpu_ms", "wall_ms", "ms") if result.get(key)]
            figures += [f"error {report.check_error(result):.2e}"] if "outputs" in result else []
            outcome = result.get("failure") or ", ".join(figures) or "done"
            print(f"{time.monotonic() - self.started:5.0f} s  {case} {name}: {outcome}", file=sys.stderr, flush=True)

    def tenon(self, *arguments: str | Path) -> Record:
        return processes.run([self.args.tenon, *arguments, "--units", self.args.units, "--json"], self.args.timeout)

    def is_exported(self, case: str) -> bool:
        return bool((self.args.zoo / case / "model.onnx").exists())

    def export(self, case: str) -> None:
        threads = {"OMP_NUM_THREADS": str(max(2 * CORES // len(self.cases), 1) if CORES > 2 else 1)}
        command = (sys.executable, HERE / "zoo.py", self.args.zoo, case)
        self.record(case, "export", processes.run(command, self.args.timeout, os.environ | threads))

    def check(self, case: str, name: str, *flags: str) -> None:
        result = self.tenon("check", self.args.zoo / case, "--outputs-only", *flags)
        self.record(case, name, result, is_check=True)

    def export_and_check(self, case: str) -> None:
        if not self.is_exported(case):
            self.export(case)
        for precision in self.args.checks if self.is_exported(case) else []:
            self.check(case, precision, "--precision", precision)

    def time_tenon(self, case: str, column: str, *flags: str, precision: str = "fp16") -> None:
        folder = self.args.zoo / case
        model = [folder / "model.onnx", "-i", folder / "test_data_set_0/input_0.pb", "--precision", precision]
        result = self.tenon("bench", *model, *flags, *(["--profile", *self.peaks] if self.args.profile else []))
        if "peaks" in result:
            self.peaks = ["--peaks", ",".join(map(str, result["peaks"].values()))]
        self.record(case, column, result)

    def time_peers(self, pairs: list[tuple[str, str]]) -> None:
        peers = [Peer(name, case, self.args.zoo / case, self.args.timeout) for name, case in pairs]
        try:
            for peer in peers:
                peer.wait_until_ready()
            while peers:
                self.record(peers[0].case, peers[0].name, peers[0].measure())
                peers.pop(0)
        finally:
            for peer in peers:
                peer.stop()

    def run(self) -> None:
        with ThreadPoolExecutor(self.args.jobs) as pool:
            list(pool.map(self.export_and_check, self.cases))
        cases = [] if self.args.no_timing else [case for case in self.cases if self.is_exported(case)]
        for case in cases:
            self.time_tenon(case, "tenon")
        for case in cases if self.args.default_precision else []:
            self.time_tenon(case, "default", precision="model")
            self.time_tenon(case, "shader cores", precision="fp32")
        for case in cases if self.args.tuned else []:
            self.time_tenon(case, "tuned", "--tune")
        if self.args.tuned and "fp16" in self.args.checks:
            with ThreadPoolExecutor(self.args.jobs) as pool:
                list(pool.map(lambda case: self.check(case, "tuned fp16", "--precision", "fp16", "--tune"), cases))
        pairs = [(peer, case) for peer in self.args.peers for case in cases]
        for first in range(0, len(pairs), self.args.jobs):
            self.time_peers(pairs[first : first + self.args.jobs])


def main() -> int:
    args = parse_arguments()
    args.out.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(args)
    benchmark.run()
    print(report.markdown(benchmark.results), end="")
    return any(report.faults(case, args.units) for case in benchmark.cases.values())


if __name__ == "__main__":
    sys.exit(main())
