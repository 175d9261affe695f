"""Runs the node tests that ship in the onnx package, and says how many pass.

The exit status is 1 if Tenon gave a wrong answer, failed in a way that is no refusal, or crashed.
"""

import argparse
import collections
import functools
import json
import os
import pathlib
import re
import sys

import onnx

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[2] / "python"))
sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1]))

from conformance.engines import PEER, OnnxRuntime, Tenon
from conformance.page import update_page
from conformance.suite import load_cases
from conformance.workers import StartError, run_cases

FAULTS = ("wrong", "failed", "crashed")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tests/conformance", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="only tests whose name has this regular expression")
    parser.add_argument(
        "--units", action="append", metavar="LIST",
        help=f"cpu, gpu, gpu,matrix, or {PEER} for the peer; repeat it for several runs (default: cpu, then gpu)",
    )  # fmt: skip
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8), help="worker processes")
    parser.add_argument("--device", type=int, default=0, help="the device's number")
    parser.add_argument("--validate", action="store_true", help="run under Vulkan's validation layer")
    parser.add_argument("--timeout", type=float, default=120, help="seconds that one test may take")
    parser.add_argument("--json", type=pathlib.Path, metavar="FILE", help="write every result there")
    parser.add_argument("--page", type=pathlib.Path, metavar="FILE", help="rewrite the results in docs/operators.md")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    if arguments.page and arguments.filter:
        parser.error("--page needs the whole suite, so it takes no filter")
    return arguments


def run_on(units, cases, arguments):
    def show(case, result):
        if result["outcome"] != "passed" and units != PEER:
            print(f"{units}: {case.name}: {result['outcome']}: {result['detail']}", file=sys.stderr)

    tenon = functools.partial(Tenon, units, index=arguments.device, validate=arguments.validate)
    device, results = run_cases(
        OnnxRuntime if units == PEER else tenon, cases, jobs=arguments.jobs, timeout=arguments.timeout, on_result=show
    )
    counts = collections.Counter(result["outcome"] for result in results.values())
    others = "".join(f", {count} {outcome}" for outcome, count in sorted(counts.items()) if outcome != "passed")
    print(
        f"{units} ({device}): {counts['passed']} of {len(cases)} passed ({counts['passed'] / len(cases):.1%}){others}"
    )
    return {"device": device, "counts": dict(counts), "results": results}


def main():
    arguments = parse_arguments()
    chosen = [case for case in load_cases() if re.search(arguments.filter, case.name)]
    cases = [case for case in chosen if not case.reason_left_out()]
    if not cases:
        print(f"conformance: no test that counts has a name like {arguments.filter!r}", file=sys.stderr)
        return 2
    try:
        runs = {units: run_on(units, cases, arguments) for units in arguments.units or ["cpu", "gpu"]}
    except StartError as error:
        print(f"conformance: {error}", file=sys.stderr)
        return 3
    report = {
        "onnx": onnx.__version__,
        "left_out": dict(collections.Counter(filter(None, (case.reason_left_out() for case in chosen)))),
        "operators": {case.name: case.operator for case in cases},
        "opsets": {case.name: case.opset for case in cases},
        "runs": runs,
    }
    if arguments.json:
        arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    if arguments.page:
        update_page(arguments.page, report)
    return int(any(run["counts"].get(fault) for units, run in runs.items() if units != PEER for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
