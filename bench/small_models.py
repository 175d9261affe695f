"""Three models that are too small to be worth a trip to a GPU, with seeded weights."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

# Each has its graph in ONNX's text syntax, and the shapes of its weights.
MODELS: dict[str, tuple[str, dict[str, tuple[int, ...]]]] = {
    "text-classifier": (
        """(int64[1, 32] ids) => (float[1, 4] scores) {
            words = Gather(table, ids)
            mean = ReduceMean<axes = [1], keepdims = 0>(words)
            hidden = Gemm(mean, w1, b1)
            active = Relu(hidden)
            logits = Gemm(active, w2, b2)
            scores = Softmax(logits)
        }""",
        {"table": (8000, 64), "w1": (64, 64), "b1": (64,), "w2": (64, 4), "b2": (4,)},
    ),
    "lstm": (
        """(float[24, 1, 32] x) => (float[1, 1, 8] y) {
            states, last = LSTM<hidden_size = 64>(x, w, r, b)
            y = MatMul(last, head)
        }""",
        {"w": (1, 256, 32), "r": (1, 256, 64), "b": (1, 512), "head": (64, 8)},
    ),
    "perceptron": (
        """(float[1, 64] x) => (float[1, 10] y) {
            h1 = Gemm(x, w1, b1)
            a1 = Relu(h1)
            h2 = Gemm(a1, w2, b2)
            a2 = Relu(h2)
            y = Gemm(a2, w3, b3)
        }""",
        {"w1": (64, 128), "b1": (128,), "w2": (128, 128), "b2": (128,), "w3": (128, 10), "b3": (10,)},
    ),
}


def export(name: str, folder: Path) -> Path:
    graph, shapes = MODELS[name]
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graph}')
    for node in model.graph.node:
        node.name = node.output[0]
    random = np.random.default_rng(0)
    for weight, shape in shapes.items():
        values = random.standard_normal(shape, np.float32) / 8
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, weight))
    path = folder / f"{name}.onnx"
    onnx.save(model, path)
    return path
