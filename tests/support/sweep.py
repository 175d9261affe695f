"""Runs many cases on many targets, and saves the smallest failing part of each that fails."""

import argparse
import atexit
import collections
import concurrent.futures
import faulthandler
import functools
import multiprocessing
import sys
import time
from pathlib import Path

import tenon

from . import ROOT
from .cases import Case
from .checked import GuardError, ValidationError
from .judge import Judge
from .targets import SWEEP_TARGETS, Devices

CASE_SECONDS = 600


def _is_fair_refusal(error, target, judge):
    computed = [*judge.case.inputs, *judge.case.results]
    has_wide_values = any(judge.values[name].itemsize == 8 for name in computed)
    return isinstance(error, tenon.UnsupportedError) and "int64" in target.hide and has_wide_values


def find_fault(devices, target, judge):
    """What goes wrong when the judge's case runs on the target, or None."""
    try:
        outputs = devices.run(target, judge.case.model, judge.case.inputs)
    except tenon.Error as error:
        return None if _is_fair_refusal(error, target, judge) else str(error)
    except (GuardError, ValidationError) as error:
        return str(error)
    return judge.objection(outputs, half=target.precision == "fp16")


def shrink(judge, fails):
    """Finds the first value that is wrong as the only output, then makes inputs of as much before it as it can."""
    whole = judge.case
    parts = (whole.part([name]) for name in whole.results)
    case = next(filter(fails, parts), whole)
    for name in reversed(case.results):
        if name in case.results and name not in case.outputs:
            smaller = case.part(case.outputs, {name: judge.values[name]})
            if len(smaller.nodes) < len(case.nodes) and fails(smaller):
                case = smaller
    return case


@functools.cache
def _process_devices(validate):
    devices = Devices(validate)
    atexit.register(devices.close)
    return devices


def _save(judge, name, target_name, fault, options):
    folder = options.save / f"{name}-{target_name}"
    judge.case.save(folder, judge.expected)
    kinds = " ".join(node.op_type for node in judge.case.nodes)
    return (
        f"FAIL {name} on {target_name}: {fault}\n  {kinds}\n  {sys.argv[0]} --replay {folder} --targets {target_name}"
    )


def _check(build, name, options):
    """Runs in a worker. Gives the lines to print, and what to count the case as."""
    faulthandler.dump_traceback_later(CASE_SECONDS, exit=True)
    devices = _process_devices(options.validate)
    judge = Judge(build(name))
    faults = {target: find_fault(devices, SWEEP_TARGETS[target], judge) for target in options.targets}
    failed = [target for target, fault in faults.items() if fault]
    if not failed:
        return [], "passed by onnx.reference's word" if judge.overruled else "passed"
    if options.replay:
        return [f"FAIL on {target}: {faults[target]}" for target in failed], "failed"
    target = SWEEP_TARGETS[failed[0]]
    if options.shrink:
        judge = Judge(shrink(judge, lambda case: find_fault(devices, target, Judge(case))))
    report = _save(judge, name, failed[0], find_fault(devices, target, judge) or faults[failed[0]], options)
    return [report] + [f"  also on {', '.join(failed[1:])}"] * (len(failed) > 1), "failed"


def _work_through(build, waiting, options):
    """Feeds one worker process, and replaces it when a case brings it down."""
    outcomes = collections.Counter()
    context = multiprocessing.get_context("spawn")
    name = next(waiting, None)
    while name is not None:
        with concurrent.futures.ProcessPoolExecutor(1, context) as worker:
            outcome = None
            while name is not None and outcome != "crashed":
                start = time.monotonic()
                try:
                    lines, outcome = worker.submit(_check, build, name, options).result()
                except concurrent.futures.BrokenExecutor:
                    lines = [_save(Judge(build(name)), name, ",".join(options.targets), "crashed or hung", options)]
                    outcome = "crashed"
                if lines or options.verbose:
                    print("\n".join(lines or [f"{name} {outcome} in {time.monotonic() - start:.1f} s"]), flush=True)
                outcomes[outcome] += 1
                name = next(waiting, None)
    return outcomes


def _target_names(text):
    if unknown := set(text.split(",")) - set(SWEEP_TARGETS):
        raise argparse.ArgumentTypeError(f"no target is named {', '.join(sorted(unknown))}")
    return text.split(",")


def make_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--targets", type=_target_names, default=",".join(SWEEP_TARGETS), help="default: %(default)s")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--validate", action="store_true", help="run under the validation layer")
    parser.add_argument("--save", type=Path, default=ROOT / "build" / "failures", help="folder for failing models")
    parser.add_argument("--no-shrink", dest="shrink", action="store_false", help="save failing models whole")
    parser.add_argument("--replay", metavar="FOLDER", help="run a saved model instead")
    parser.add_argument("--verbose", action="store_true", help="also list the cases that pass")
    return parser


def sweep(build, names, options):
    """`build`, a module's function, makes the Case of each name. Returns the exit status."""
    if options.replay:
        build, names = functools.partial(_load, options.replay), ["replay"]
    waiting = iter(list(names))
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as feeders:
        shares = [feeders.submit(_work_through, build, waiting, options) for _ in range(options.jobs)]
    outcomes = sum((share.result() for share in shares), collections.Counter())
    print(f"On {', '.join(options.targets)}:", ", ".join(f"{n} {what}" for what, n in outcomes.items()) or "no cases")
    return 1 if outcomes["failed"] or outcomes["crashed"] or not outcomes else 0


def _load(folder, _name):
    return Case.load(folder)
