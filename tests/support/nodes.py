"""Models of one node, and the outside runtimes that say what they should give."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator


def noise(*shape, dtype=np.float32, scale=3, seed=0):
    return (np.random.default_rng([*shape, seed]).standard_normal(shape) * scale).astype(dtype)


def integers(low, high, *shape, dtype=np.int64, seed=0):
    return np.random.default_rng([*shape, seed]).integers(low, high, shape).astype(dtype)


def floats(*values):
    return np.array(values, np.float32)


def model_of(nodes, inputs, outputs, constants=None, opset=21):
    """`inputs` and `constants` map names to arrays. The outputs' types are left for the runtime to find."""
    graph = helper.make_graph(
        nodes,
        "g",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in (constants or {}).items()],
    )
    others = [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in nodes} - {""})]
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset), *others], ir_version=10)


def open_session(model, optimise=False):
    """ONNX Runtime on one thread. By default, it computes each node as it is written."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    # Without this, its 8-bit products saturate at 16 bits on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def on_onnx_runtime(model, inputs, optimise=True):
    return open_session(model, optimise).run(None, inputs)


def _constant(operand):
    x = np.array(operand)
    return x.astype(np.float32) if x.dtype == np.float64 and isinstance(operand, list) else x


class Node:
    """A model of one node. An array is fed as an input, a list or a NumPy scalar is an initializer, and None is left
    out. `kind` may start with a domain. `outputs` is their number, or the indices of those that are wanted.
    """

    def __init__(self, kind, opset, /, *operands, outputs=1, **attributes):
        domain, _, operator = kind.rpartition(".")
        names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
        given = {name: x for name, x in zip(names, operands, strict=True) if name}
        self.inputs = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
        constants = {name: _constant(x) for name, x in given.items() if name not in self.inputs}
        wanted = range(outputs) if isinstance(outputs, int) else outputs
        results = [f"y{i}" if i in wanted else "" for i in range(max(wanted) + 1)]
        node = helper.make_node(operator, names, results, "n", domain=domain, **attributes)
        self.model = model_of([node], self.inputs, filter(None, results), constants, opset)
        self.label = "-".join(map(str, [operator, opset, *attributes.values()])).replace(" ", "")

    def on(self, device):
        return device.run(self.model, self.inputs)

    def on_onnx_runtime(self):
        return on_onnx_runtime(self.model, self.inputs)

    def on_reference(self):
        return ReferenceEvaluator(self.model).run(None, self.inputs)


def label(value):
    return value.label if isinstance(value, Node) else ""


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def halves(*shape, seed=0):
    """Noise in fp32 that fp16 holds exactly."""
    return noise(*shape, scale=1, seed=seed).astype(np.float16).astype(np.float32)
