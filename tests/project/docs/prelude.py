"""Runs a page's Python, which comes as JSON on standard input, with the names that it takes for granted."""

import json
import sys

import numpy as np

import tenon


def with_onnxruntime():
    import onnxruntime

    return {"onnxruntime": onnxruntime}


def with_a_head():
    g = tenon.Graph()
    head = g.variable("head", np.zeros((3, 2), np.float32))
    return {"g": g, "head": head, "images": g.input("images", (4, 8)), "labels": g.input("labels", (4,), np.int32)}


BY_SECTION = {"onnx-runtime": with_onnxruntime, "fine-tuning-an-onnx-model": with_a_head}

if __name__ == "__main__":
    names = {"tenon": tenon}
    for page, line, section, code in json.load(sys.stdin):
        names |= BY_SECTION.get(section, dict)()
        exec(compile("\n" * (line - 1) + code, page, "exec"), names)
