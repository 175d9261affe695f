"""A model with its inputs: how to build one, cut it down, and keep it on disk."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .nodes import model_of, open_session

OPSET = 23


@dataclasses.dataclass
class Case:
    nodes: list[onnx.NodeProto]
    inputs: dict[str, np.ndarray]
    constants: dict[str, np.ndarray]
    outputs: list[str]
    opset: int = OPSET

    @functools.cached_property
    def model(self):
        return model_of(self.nodes, self.inputs, self.outputs, self.constants, self.opset)

    @property
    def results(self):
        return [name for node in self.nodes for name in node.output if name]

    def part(self, outputs, given=None):
        """Only what `outputs` need, with the values in `given` turned into inputs."""
        inputs = self.inputs | (given or {})
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if any(name in needed and name not in inputs for name in node.output):
                nodes.insert(0, node)
                needed.update(node.input)
                needed.difference_update(node.output)
        inputs, constants = ({k: x for k, x in kind.items() if k in needed} for kind in (inputs, self.constants))
        return Case(nodes, inputs, constants, list(outputs), self.opset)

    def save(self, folder, expected):
        """In the layout of ONNX's test data, which `tenon check` reads."""
        data = Path(folder) / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        for stale in data.glob("*.pb"):
            stale.unlink()
        onnx.save(onnx.shape_inference.infer_shapes(self.model), data.parent / "model.onnx")
        for kind, named in (("input", self.inputs.items()), ("output", zip(self.outputs, expected, strict=True))):
            for index, (name, x) in enumerate(named):
                onnx.save_tensor(numpy_helper.from_array(x, name), data / f"{kind}_{index}.pb")

    @classmethod
    def load(cls, folder):
        model = onnx.load(Path(folder) / "model.onnx")
        graph = model.graph
        tensors = [onnx.load_tensor(Path(folder) / f"test_data_set_0/input_{i}.pb") for i in range(len(graph.input))]
        inputs, constants = ({t.name: numpy_helper.to_array(t) for t in kind} for kind in (tensors, graph.initializer))
        return cls(list(graph.node), inputs, constants, [o.name for o in graph.output], model.opset_import[0].version)


@dataclasses.dataclass(eq=False)
class Value:
    name: str
    array: np.ndarray
    is_exact: bool = False  # the same in every precision, so that comparing or rounding it can't flip

    def __getattr__(self, name):
        return getattr(self.array, name)


class RefusedError(Exception):
    """ONNX Runtime can't compute this node."""


class Builder:
    """`b.Relu(x)` adds a node and computes it at once, so that its shape and values are known.

    An operand that is not a Value becomes a constant; Python's floats are fp32.
    """

    def __init__(self, seed=0, opset=OPSET):
        self.rng = np.random.default_rng(seed)
        self.whole = Case([], {}, {}, [], opset)

    def normal(self, shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape, np.float32) * np.float32(scale))

    def input(self, array):
        return self._add(self.whole.inputs, "x", array)

    def constant(self, array):
        return self._add(self.whole.constants, "c", array)

    def data(self, *shape):
        return self.input(self.normal(shape))

    def weight(self, *shape, scale=1.0):
        return self.constant(self.normal(shape, scale))

    def case(self, *outputs):
        return self.whole.part([value.name for value in outputs])

    def node(self, kind, *operands, results=1, **attributes):
        operands = [x if x is None or isinstance(x, Value) else self.constant(x) for x in operands]
        first = len(self.whole.results)
        names = [f"{kind.lower()}{first + i}" for i in range(results)]
        node = helper.make_node(kind, [x.name if x else "" for x in operands], names, names[0], **attributes)
        alone = Case([node], {x.name: x.array for x in operands if x}, {}, names, self.whole.opset)
        try:
            arrays = open_session(alone.model).run(None, alone.inputs)
        except Exception as error:  # its errors have no common base
            raise RefusedError(str(error)) from None
        self.whole.nodes.append(node)
        values = [Value(name, array) for name, array in zip(names, arrays, strict=True)]
        return values if results > 1 else values[0]

    def __getattr__(self, kind):
        if not kind[0].isupper():
            raise AttributeError(kind)
        return functools.partial(self.node, kind)

    @staticmethod
    def _add(table, prefix, given):
        array = np.array(given, order="C")
        if array.dtype == np.float64 and not isinstance(given, np.ndarray):
            array = array.astype(np.float32)
        name = f"{prefix}{len(table)}"
        table[name] = array
        return Value(name, array)
