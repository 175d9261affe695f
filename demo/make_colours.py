"""Makes colours.onnx and colours.txt, which the demo runs where it can't reach the model hub.

The model is not trained and knows no objects. It averages each 4x4 patch of an image, gives the patch to the
nearest of sixteen colours, and returns each colour's share of the image.

Usage: python make_colours.py DIR
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

PALETTE = {
    "black": (0, 0, 0),
    "grey": (128, 128, 128),
    "white": (255, 255, 255),
    "red": (220, 30, 30),
    "dark red": (120, 15, 10),
    "orange": (240, 140, 30),
    "brown": (150, 85, 40),
    "dark brown": (70, 40, 20),
    "tan": (210, 165, 120),
    "yellow": (240, 220, 50),
    "green": (50, 160, 60),
    "dark green": (20, 80, 30),
    "blue": (40, 70, 200),
    "sky blue": (135, 200, 235),
    "purple": (128, 50, 160),
    "pink": (250, 170, 200),
}
PATCH = 4
SHARPNESS = 200  # how firmly a patch picks its nearest colour


def build() -> onnx.ModelProto:
    colours = np.array(list(PALETTE.values()), np.float32) / 255
    # The nearest colour c to x has the largest 2 c.x - c.c, which a convolution computes.
    weight = np.tile(2 * SHARPNESS * colours[:, :, None, None] / PATCH**2, (1, 1, PATCH, PATCH))
    bias = -SHARPNESS * (colours**2).sum(axis=1)
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["image", "weight", "bias"], ["nearness"], "nearness", strides=[PATCH, PATCH]),
            helper.make_node("Softmax", ["nearness"], ["choice"], "choice", axis=1),
            helper.make_node("ReduceMean", ["choice"], ["shares"], "shares", axes=[2, 3], keepdims=0),
        ],
        "colours",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, "height", "width"])],
        [helper.make_tensor_value_info("shares", TensorProto.FLOAT, [1, len(PALETTE)])],
        [numpy_helper.from_array(weight, "weight"), numpy_helper.from_array(bias, "bias")],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


if __name__ == "__main__":
    onnx.save(build(), Path(sys.argv[1]) / "colours.onnx")
    (Path(sys.argv[1]) / "colours.txt").write_text("".join(f"{name}\n" for name in PALETTE))
