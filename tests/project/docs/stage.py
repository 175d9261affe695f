"""A folder that looks like a built checkout, with a small stand-in for each file that the pages name."""

import json

import numpy as np
import onnx
from PIL import Image

from support import ROOT, decoders
from support.clips import ffmpeg
from support.command import TENON, parse_model


def weights(*shape):
    return np.random.default_rng(shape).normal(0, 0.3, shape).astype(np.float32)


def classifier():
    return parse_model(
        """(float[batch, 3, 224, 224] image) => (float[batch, 10] scores) {
            a = Conv<strides = [56, 56]>(image, w)
            b = Flatten(a)
            scores = Gemm(b, v)
        }""",
        w=weights(2, 3, 1, 1),
        v=weights(32, 10),
    )


def dense():
    return parse_model(
        "(float[4, 8] x) => (float[4, 3] y) { h = MatMul(x, w) r = Relu(h) y = MatMul(r, v) }",
        w=weights(8, 16),
        v=weights(16, 3),
    )


def named_layers():
    model = parse_model(
        "(float[4, 8] x) => (float[4, 3] y) { h = Gemm(x, w) r = Relu(h) s = Gemm(r, v) y = Softmax(s) }",
        w=weights(8, 16),
        v=weights(16, 3),
    )
    for node, name in zip(model.graph.node, ["h1", "relu", "/head/Gemm", "softmax"], strict=True):
        node.name = name
    return model


def denoiser():
    graph = "(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    return parse_model(graph, w=weights(3, 3, 3, 3))


def upscaler():
    graph = "(float[1, 3, H, W] x) => (float[1, 3, h, w] y) { y = Resize(x, , s) }"
    return parse_model(graph, s=np.float32([1, 1, 2, 2]))


def interpolator():
    return parse_model("(float[1, 3, H, W] a, float[1, 3, H, W] b) => (float[1, 3, H, W] y) { y = Mean(a, b) }")


def texture():
    return parse_model("(float[N, 8] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=weights(8, 3))


def detector():
    return parse_model(
        "(seq(float[4, 8]) images) => (float[N, 8] boxes) { boxes = ConcatFromSequence<axis = 0>(images) }"
    )


def recurrent():
    graph = "(float[1, 8] x, float[1, 8] h) => (float[1, 8] y, float[1, 8] hn) { hn = Add(x, h) y = Sigmoid(hn) }"
    return parse_model(graph)


MODELS = {
    "recurrent": recurrent,
    "resnet50": classifier,
    "model": named_layers,
    "dense": dense,
    "encoder": classifier,
    "backbone": dense,
    "denoiser": denoiser,
    "upscaler": upscaler,
    "interpolator": interpolator,
    "texture": texture,
    "detector": detector,
}


def set_stage(folder):
    for name in ["demo", "examples", "include"]:
        (folder / name).symlink_to(ROOT / name)
    (folder / "build").symlink_to(TENON.parent)
    (folder / "libmine.so").symlink_to(TENON.parent / "libtest_plugin.so")
    for name, make in MODELS.items():
        onnx.save(make(), folder / f"{name}.onnx")
    for name in ["deck", "radeon"]:
        (folder / f"{name}.json").write_text(
            json.dumps({"name": name, "capabilities": {"writes_formatless_images": True}})
        )
    (folder / "labels.txt").write_text("".join(f"class {i}\n" for i in range(10)))

    decoders.save_folder(folder / "SmolLM2-135M-Instruct")
    (folder / "photos").mkdir()
    (folder / "frames").mkdir()
    photo = Image.open(ROOT / "demo/cat.png").convert("RGB").resize((60, 40))
    for name in ["cat.jpg", "8k.png", "photos/0.png", "photos/1.jpg"]:
        photo.save(folder / name)
    for name in ["x.npy", "frames/0.npy", "frames/1.npy"]:
        np.save(folder / name, weights(4, 8))
    ffmpeg("-f lavfi -i testsrc2=s=32x24:d=0.2 -f lavfi -i sine=d=0.2 -c:v ffv1 -c:a flac in.mkv", folder)
