"""Models from a few lines of ONNX's text format."""

import numpy as np
from onnx import parser

from .nodes import model_of, on_onnx_runtime


class Text:
    """An array is fed as an input; anything else, or an array in `constants`, is an initializer. A Python float is
    fp32. The outputs are the values whose names start with y.
    """

    def __init__(self, text, constants=None, **operands):
        nodes = parser.parse_graph(f"g () => () {{ {text} }}").node
        self.inputs = {name: x for name, x in operands.items() if isinstance(x, np.ndarray)}
        small = {
            name: np.array(x, np.float32 if type(x) is float else None)
            for name, x in operands.items()
            if name not in self.inputs
        }
        outputs = [name for node in nodes for name in node.output if name.startswith("y")]
        self.model = model_of(nodes, self.inputs, outputs, small | (constants or {}))

    def on_onnx_runtime(self):
        return on_onnx_runtime(self.model, self.inputs, optimise=False)
