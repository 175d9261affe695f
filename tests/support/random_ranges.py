#!/usr/bin/env python3
"""Gives ranges to the sizes of random graphs, compiles each once, and compares its smaller sizes with ONNX Runtime."""

import argparse
import collections
import dataclasses
import itertools
import random
import sys

import numpy as np

import tenon
from support.cases import Case
from support.checked import GuardError, ValidationError, run_guarded
from support.judge import Judge
from support.nodes import open_session
from support.random_graphs import random_case
from support.targets import SWEEP_TARGETS, Devices


@dataclasses.dataclass
class Ranged:
    """Each input's axis whose size is a key of `least` goes down to that key's value."""

    case: Case
    least: dict[int, int]

    def at(self, sizes):
        def cut(x):
            return np.array(x[tuple(slice(sizes.get(size)) for size in x.shape)], order="C")

        return dataclasses.replace(self.case, inputs={name: cut(x) for name, x in self.case.inputs.items()})

    def corners(self):
        ends = itertools.product(*((low, (low + most) // 2, most) for most, low in self.least.items()))
        return [dict(zip(self.least, sizes, strict=True)) for sizes in sorted(set(ends))]

    @property
    def model(self):
        model = dataclasses.replace(self.case).model
        for dim in (dim for port in model.graph.input for dim in port.type.tensor_type.shape.dim):
            if dim.dim_value in self.least:
                dim.dim_param = f"n{dim.dim_value}"
        return model

    def is_valid(self):
        """The cpu unit goes first, since ONNX Runtime crashes on some shapes that don't fit."""
        inputs = [self.at(sizes).inputs for sizes in self.corners()]
        try:
            model = dataclasses.replace(self, case=dataclasses.replace(self.case, outputs=self.case.results)).model
            with tenon.load(model, units="cpu", device=tenon.Device(units="cpu", threads=1)) as pipeline:
                if not all(y.size for each in inputs for y in pipeline.run(each)):
                    return False
            session = open_session(self.model)
            return all(session.run(None, each) for each in inputs)
        except Exception:  # its errors have no common base
            return False


def opened(case, size):
    """With that size taken out of the reshapes' constants, and other constants that have it as inputs."""
    constants, inputs = dict(case.constants), dict(case.inputs)
    for name in (node.input[1] for node in case.nodes if node.op_type == "Reshape"):
        dims = constants[name]
        if (dims > 0).all() and (dims % size == 0).any():
            constants[name] = np.where(np.arange(dims.size) == np.argmax(dims % size == 0), -1, dims)
    for name in {name for node in case.nodes if "Conv" not in node.op_type for name in node.input}:
        if name in constants and constants[name].dtype.kind != "i" and size in constants[name].shape:
            inputs[name] = constants.pop(name)
    return dataclasses.replace(case, inputs=dict(sorted(inputs.items())), constants=constants)


def beginnings(case):
    """The case, and ever shorter starts of it, down to half."""
    for count in range(len(case.nodes), len(case.nodes) // 2, -1):
        start = dataclasses.replace(case, nodes=case.nodes[:count])
        used = {name for node in start.nodes for name in node.input}
        yield start.part([name for name in start.results if name not in used])


def ranged_case(seed):
    """With up to two ranges, or None if the graph takes no other size."""
    draw, found = random.Random(seed), None
    whole = random_case(seed)
    sizes = sorted({size for x in whole.inputs.values() for size in x.shape if size > 2})
    for size in draw.sample(sizes, len(sizes)):
        case, least = (found.case, found.least) if found else (whole, {})
        tries = (
            Ranged(part, least | {size: draw.randint(max(size // 3, 1), size - 1)})
            for part in beginnings(opened(case, size))
        )
        has_all = (
            each for each in tries if each.least.keys() <= {n for x in each.case.inputs.values() for n in x.shape}
        )
        found = next(filter(Ranged.is_valid, has_all), found)
        if found and len(found.least) == 2:
            break
    return found


def find_fault(devices, target, ranged):
    """What goes wrong at some size, or None. Raises the error of a compile that refuses the ranges."""
    ranges = {f"n{most}": (low, most) for most, low in ranged.least.items()}
    with devices.compile(target, ranged.model, ranges=ranges) as pipeline:
        for sizes in ranged.corners():
            judge = Judge(ranged.at(sizes))
            try:
                fault = judge.objection(run_guarded(pipeline, judge.case.inputs), half=target.precision == "fp16")
            except (tenon.Error, GuardError, ValidationError) as error:
                fault = str(error)
            if fault:
                return f"at {sizes}: {fault}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the first graph; the others count up from it")
    parser.add_argument("--targets", default="gpu,matrix,lanes,weak", help="each graph takes one, by its seed")
    options = parser.parse_args()
    targets, outcomes = options.targets.split(","), collections.Counter()
    with Devices() as devices:
        for seed in range(options.seed, options.seed + options.count):
            if not (ranged := ranged_case(seed)):
                continue
            name = targets[seed % len(targets)]
            try:
                fault = find_fault(devices, SWEEP_TARGETS[name], ranged)
                outcome = "failed" if fault else "passed"
            except tenon.Error as error:
                fault, outcome = str(error), "refused"
            outcomes[outcome] += 1
            if fault:
                kinds = " ".join(node.op_type for node in ranged.case.nodes)
                print(f"{seed} {outcome} on {name}: {fault}\n  {ranged.least} {kinds}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
