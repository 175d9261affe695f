"""Decides whether a case's outputs are right.

ONNX Runtime gives the expected values. Integers and bools must equal them. For floats, the tolerance is what
rounding can do to this very graph: ONNX Runtime runs it again with noise of the size of one rounding added to every
value, and an output may be off by a few times the most that it moved. Where a result differs from ONNX Runtime's,
onnx.reference has the last word.
"""

import dataclasses
import functools
import warnings

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from .cases import Case
from .nodes import open_session

# Relative error of one node. In fp32 it allows for the order of a sum, and for Vulkan's few ULP in exp, log and /.
FP32_ERROR = 2.0**-21
FP16_ERROR = 2.0**-11
FP16_TINY = 2.0**-25  # half the gap between subnormals
MARGIN = 4
FEW_TRIALS, MANY_TRIALS = 2, 16
MASK_SIZE = 5e3  # anything larger is a mask, whose exact value doesn't matter


def _sizes(x):
    size = np.abs(x.astype(np.float64))
    return np.where(size < MASK_SIZE, size, 0)


def _typical(x):
    return float(np.sqrt(np.mean(_sizes(x) ** 2))) if x.size and x.dtype.kind == "f" else 0.0


def _is_rounded(x):
    """What fp16 holds exactly needs no noise, and must have none: it may be compared or used as an index."""
    with np.errstate(over="ignore"):
        return x.dtype == np.float32 and not np.array_equal(x, x.astype(np.float16), equal_nan=True)


def _distance(a, b):
    if a.dtype.kind != "f":
        return np.where(a == b, 0.0, np.inf)
    with np.errstate(invalid="ignore"):
        distance = np.abs(a.astype(np.float64) - b)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(distance), np.inf, distance))


def _difference(name, actual, expected, tolerance):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{name} is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    distance = _distance(actual, expected)
    if not (distance > tolerance).any():
        return None
    worst = np.unravel_index(distance.argmax(), distance.shape)
    return (
        f"{name}{[int(i) for i in worst]} of {list(actual.shape)} is {actual[worst]}, not {expected[worst]}; "
        f"{(distance > tolerance).sum()} of {actual.size} are off by more than {tolerance:.2g}"
    )


class Judge:
    def __init__(self, case):
        self.case = case
        everything = dataclasses.replace(case, outputs=case.results)
        results = open_session(everything.model).run(None, case.inputs)
        self.values = case.inputs | case.constants | dict(zip(case.results, results, strict=True))
        self.expected = [self.values[name] for name in case.outputs]
        self.overruled = False  # onnx.reference sided with a result against ONNX Runtime
        self._rng = np.random.default_rng(0)
        self._moves = {False: [], True: []}

    def objection(self, outputs, half):
        """What is wrong with these outputs, or None. `half` says that tensors were stored in fp16."""
        if not self._compare(outputs, self.expected, half, FEW_TRIALS):
            return None
        objection = self._compare(outputs, self.expected, half, MANY_TRIALS)
        if objection and self.by_reference and not self._compare(outputs, self.by_reference, half, MANY_TRIALS):
            self.overruled = True
            return None
        return objection

    def _compare(self, outputs, expected, half, trials):
        rows = zip(self.case.outputs, outputs, expected, self._tolerances(half, trials), strict=True)
        return next(filter(None, (_difference(*row) for row in rows)), None)

    @functools.cached_property
    def by_reference(self):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return [np.asarray(y) for y in ReferenceEvaluator(self.case.model).run(None, self.case.inputs)]
        except Exception:  # it has gaps too, and then ONNX Runtime stands
            return None

    def _tolerances(self, half, trials):
        moves = self._moves[half]
        moves.extend(self._trial(half) for _ in range(trials - len(moves)))
        tolerances = []
        for y, move in zip(self.expected, np.max(moves[:trials], axis=0), strict=True):
            last_rounding = (FP16_ERROR if half or y.dtype == np.float16 else FP32_ERROR) * _sizes(y).max(initial=0)
            tolerances.append(MARGIN * max(move, last_rounding) if y.dtype.kind == "f" else 0)
        return tolerances

    @functools.cached_property
    def _noise_floors(self):
        """For each value that takes noise, the size of the terms that it may be the small sum of."""
        floors = {name: 0.0 for name, x in (self.case.inputs | self.case.constants).items() if _is_rounded(x)}
        for node in self.case.nodes:
            for name in filter(lambda name: name and _is_rounded(self.values[name]), node.output):
                floors[name] = max(_typical(self.values[other]) for other in [name, *node.input] if other)
        return floors

    @functools.cached_property
    def _noisy_session(self):
        def noisy(name):
            return f"{name}.noisy" if name in self._noise_floors else name

        def add_noise(names):
            return [helper.make_node("Add", [n, f"{n}.noise"], [noisy(n)]) for n in names if n in self._noise_floors]

        case = self.case
        nodes = add_noise(case.inputs | case.constants)
        for node in case.nodes:
            nodes.append(helper.make_node(node.op_type, map(noisy, node.input), node.output))
            nodes[-1].attribute.extend(node.attribute)
            nodes += add_noise(node.output)
        inputs = case.inputs | {f"{name}.noise": self.values[name] for name in self._noise_floors}
        return open_session(Case(nodes, inputs, case.constants, list(map(noisy, case.outputs)), case.opset).model)

    def _trial(self, half):
        """How far each output moves under one draw of noise."""
        inputs = dict(self.case.inputs)
        for name, floor in self._noise_floors.items():
            sizes = _sizes(self.values[name])
            bound = FP32_ERROR * (sizes + floor) + half * (FP16_ERROR * sizes + FP16_TINY * (sizes > 0))
            # Equal elements round alike, so a part of the noise is common to the tensor.
            draw = self._rng.uniform(-1, 1, sizes.shape) + self._rng.uniform(-0.25, 0.25) * np.sign(self.values[name])
            inputs[f"{name}.noise"] = np.asarray(np.nan_to_num(bound * draw), np.float32)
        moves = map(_distance, self._noisy_session.run(None, inputs), self.expected)
        return [move[np.isfinite(move)].max(initial=0) for move in moves]


class ExtremeJudge:
    """For inputs with NaN, infinities, and huge or tiny numbers, which no model of rounding covers.

    An element is judged where ONNX Runtime and onnx.reference agree on it: the standard leaves the others open.
    """

    EXTREMES = ([np.nan], [np.inf, -np.inf], [1e15, -1e12], [1e-30, -0.0])

    def __init__(self, case, seed):
        for turn in range(len(self.EXTREMES)):
            rng, inputs = np.random.default_rng(seed), {name: x.copy() for name, x in case.inputs.items()}
            for x in inputs.values():
                if x.dtype == np.float32 and x.size > 1:
                    x.flat[rng.integers(x.size, size=2)] = rng.choice(
                        self.EXTREMES[(seed + turn) % len(self.EXTREMES)], 2
                    )
            self._judge = Judge(dataclasses.replace(case, inputs=inputs))
            self.case, self.values = self._judge.case, self._judge.values
            if not any(map(self._is_undefined, case.nodes)):
                break

    def _is_undefined(self, node):
        """A cast of a number that the integers don't hold."""
        if node.op_type != "Cast":
            return False
        x, y = self.values[node.input[0]], self.values[node.output[0]]
        return x.dtype.kind == "f" and y.dtype.kind in "iu" and not (np.trunc(x) == y).all()

    def objection(self, outputs, half):
        expected, second = self._judge.expected, self._judge.by_reference or self._judge.expected
        for name, actual, y, other in zip(self.case.outputs, outputs, expected, second, strict=True):
            finite = np.abs(y[np.isfinite(y)].astype(np.float64))
            share = (5e-2 if half else 1e-2) * (y.dtype.kind == "f")
            tolerance = share * (
                np.nan_to_num(np.abs(y.astype(np.float64)), posinf=0) + np.median(finite if finite.size else 0) + 1e-2
            )
            is_wrong = (_distance(y, other) <= tolerance) & (_distance(actual, y) > tolerance)
            if is_wrong.any():
                return f"{name} is {actual[is_wrong][0]}, not {y[is_wrong][0]}; {is_wrong.sum()} of {y.size} are off"
        return None
