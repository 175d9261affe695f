"""Writes the examples' two tiny models beside their programs."""

from pathlib import Path

import numpy as np
import onnx

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'


def matmul() -> onnx.ModelProto:
    return onnx.parser.parse_model(
        HEADER + "matmul (float[m, k] a, float[k, n] b) => (float[m, n] c) { c = MatMul(a, b) }"
    )


def edges() -> onnx.ModelProto:
    """Blurs a grey image, and gives the strength of its Sobel gradient."""
    model = onnx.parser.parse_model(
        HEADER
        + """edges (float[1, 1, height, width] image) => (float[1, 1, height, width] edges) {
            blurred = Conv<pads = [1, 1, 1, 1]>(image, blur)
            gradient = Conv<pads = [1, 1, 1, 1]>(blurred, sobel)
            edges = ReduceL2<axes = [1]>(gradient)
        }"""
    )
    smooth, slope = np.array([1, 2, 1]) / 4, np.array([-1, 0, 1])
    weights = {"blur": [[np.outer(smooth, smooth)]], "sobel": [[np.outer(smooth, slope)], [np.outer(slope, smooth)]]}
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(values, np.float32), name))
    return model


if __name__ == "__main__":
    folder = Path(__file__).parent
    onnx.save(matmul(), folder / "matmul" / "matmul.onnx")
    onnx.save(edges(), folder / "in_frame" / "edges.onnx")
