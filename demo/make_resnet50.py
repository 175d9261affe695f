"""Fetches the trained weights of microsoft/resnet-50 and writes the network as ONNX, with no need for PyTorch.

Usage: python make_resnet50.py DIR writes DIR/resnet50.onnx and DIR/labels.txt.
"""

import json
import sys
from pathlib import Path
from typing import Any

import huggingface_hub
import onnx
import safetensors.numpy
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

REPOSITORY = "microsoft/resnet-50"


class Network:
    """Each node's result is named after the node."""

    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def add(self, operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name], name=name, **attributes))
        return name

    def conv_norm(self, name: str, x: str, stride: int = 1) -> str:
        weight = f"{name}.convolution.weight"
        padding = self.weights[weight].shape[-1] // 2
        x = self.add("Conv", f"{name}.convolution", x, weight, strides=[stride] * 2, pads=[padding] * 4)
        statistics = [f"{name}.normalization.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return self.add("BatchNormalization", f"{name}.normalization", x, *statistics)

    def conv_norm_relu(self, name: str, x: str, stride: int = 1) -> str:
        return self.add("Relu", f"{name}.relu", self.conv_norm(name, x, stride))

    def bottleneck(self, name: str, x: str, stride: int) -> str:
        y = self.conv_norm_relu(f"{name}.layer.0", x)
        y = self.conv_norm_relu(f"{name}.layer.1", y, stride)
        y = self.conv_norm(f"{name}.layer.2", y)
        if f"{name}.shortcut.convolution.weight" in self.weights:
            x = self.conv_norm(f"{name}.shortcut", x, stride)
        return self.add("Relu", f"{name}.relu", self.add("Add", f"{name}.add", y, x))


def build(weights: dict[str, NDArray[Any]], depths: list[int]) -> onnx.ModelProto:
    net = Network(weights)
    x = net.conv_norm_relu("resnet.embedder.embedder", "image", stride=2)
    x = net.add("MaxPool", "resnet.embedder.pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            x = net.bottleneck(f"resnet.encoder.stages.{stage}.layers.{block}", x, stride)
    x = net.add("Flatten", "features", net.add("GlobalAveragePool", "resnet.pool", x))
    net.add("Gemm", "logits", x, "classifier.1.weight", "classifier.1.bias", transB=1)
    graph = helper.make_graph(
        net.nodes,
        "resnet50",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(weights["classifier.1.bias"])])],
        [numpy_helper.from_array(weights[name], name) for node in net.nodes for name in node.input if name in weights],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)], doc_string=REPOSITORY)


def fetch(name: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(REPOSITORY, name))
    except Exception as error:  # the hub's client raises those of its HTTP library too
        sys.exit(f"Can't fetch {name} of {REPOSITORY} from the model hub ({type(error).__name__}).")


def main(folder: Path) -> None:
    config = json.loads(fetch("config.json").read_text(encoding="utf-8"))
    model = build(safetensors.numpy.load_file(fetch("model.safetensors")), config["depths"])
    names = config["id2label"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "labels.txt").write_text("".join(f"{names[str(i)]}\n" for i in range(len(names))), encoding="utf-8")
    draft = folder / "resnet50.partial"
    draft.write_bytes(model.SerializeToString())
    draft.replace(folder / "resnet50.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
