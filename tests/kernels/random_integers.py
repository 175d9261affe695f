"""Compares seeded chains of integer arithmetic with NumPy. Drivers build 64-bit operations from narrower ones, and
what they get wrong shows only in some company.
"""

import argparse
import sys

import numpy as np
from onnx import helper

from support import TARGETS, Devices
from support.cases import Case

TYPES = [np.int64, np.uint64, np.int64, np.uint64, np.int32, np.uint32]
CHAINS, LENGTH = 4, 2048


def numbers(rng, dtype, count):
    """Of every width, and the type's ends."""
    limits = np.iinfo(dtype)
    drawn = rng.integers(limits.min, limits.max, count, dtype, endpoint=True)
    drawn >>= rng.integers(0, limits.bits, count).astype(dtype)
    return np.where(rng.random(count) < 0.03, rng.choice(np.array([limits.min, limits.max], dtype), count), drawn)


def truncated(x, y):
    return (x - np.fmod(x, y)) // y


RULES = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": truncated, "Mod": np.mod,
    "Min": np.minimum, "Max": np.maximum, "BitwiseAnd": np.bitwise_and, "BitwiseXor": np.bitwise_xor,
}  # fmt: skip
KINDS = [*RULES, "Div", "Mod", "Mod", "Mul", "Add", "Cast", "Cast", "Less"]


class Chains:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.case, self.values = Case([], {}, {}, []), {}

    def given(self, kind, array):
        name = f"v{len(self.values)}"
        kind[name] = self.values[name] = array
        return name

    def node(self, kind, inputs, array, **attributes):
        name = self.given({}, array)
        self.case.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def cast(self, x, dtype):
        return self.node("Cast", [x], self.values[x].astype(dtype), to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def operand(self, dtype, divides):
        is_constant = self.rng.random() < 0.7
        y = numbers(self.rng, dtype, 1 if is_constant else LENGTH)
        if is_constant and self.rng.random() < 0.6:
            y = self.rng.integers(-60, 60, 1).astype(dtype)
        if divides:
            y[(y == 0) | (y == ~dtype.type(0))] = 1
        return self.given(self.case.constants if is_constant else self.case.inputs, y)

    def step(self, x):
        kind, dtype = self.rng.choice(KINDS), self.values[x].dtype
        if kind == "Cast":
            return self.cast(x, TYPES[self.rng.integers(len(TYPES))])
        y = self.operand(dtype, kind in ("Div", "Mod"))
        a, b = self.values[x], self.values[y]
        if kind != "Less":
            return self.node(kind, [x, y], RULES[kind](a, b))
        return self.node("Where", [self.node("Less", [x, y], a < b), y, x], np.where(a < b, b, a))


def integer_case(seed):
    """The case, and its outputs."""
    chains = Chains(seed)
    for _ in range(CHAINS):
        x = chains.given(chains.case.inputs, numbers(chains.rng, TYPES[chains.rng.integers(len(TYPES))], LENGTH))
        for _ in range(chains.rng.integers(2, 7)):
            x = chains.step(x)
        chains.case.outputs.append(x)
    return chains.case, [chains.values[name] for name in chains.case.outputs]


def wrong_chains(devices, target, seed):
    """Each as its operators."""
    case, expected = integer_case(seed)
    outputs = devices.run(target, case.model, case.inputs)
    wrong = [name for name, y, e in zip(case.outputs, outputs, expected, strict=True) if not np.array_equal(y, e)]
    return [" ".join(node.op_type for node in case.part([name]).nodes) for name in wrong]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the first case; the others count up from it")
    parser.add_argument("--target", choices=TARGETS, default="gpu")
    options, failures = parser.parse_args(), 0
    with Devices() as devices:
        for seed in range(options.seed, options.seed + options.count):
            for chain in wrong_chains(devices, TARGETS[options.target], seed):
                print(f"FAIL {seed}: {chain}")
                failures += 1
    print(f"{failures} of {options.count * CHAINS} chains are wrong")
    sys.exit(failures > 0)
