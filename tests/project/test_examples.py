"""Runs the example programs under the validation layer."""

import os
import runpy

import numpy as np
import onnx
import onnxruntime

from support import BUILD, ROOT
from support.command import LAYER, run_program

EXAMPLES = ROOT / "examples"


def output_of(name, **environment):
    environment = {"TENON_CACHE_DIR": ""} | dict(os.environ) | environment
    result = run_program(BUILD / "examples" / name, cwd=ROOT, environment=environment, timeout=120)
    assert "Validation" not in result.stdout + result.stderr
    return result.stdout


def test_the_models_are_those_that_the_script_makes():
    script = runpy.run_path(str(EXAMPLES / "make_models.py"))
    assert onnx.load(EXAMPLES / "matmul" / "matmul.onnx").graph == script["matmul"]().graph
    assert onnx.load(EXAMPLES / "in_frame" / "edges.onnx").graph == script["edges"]().graph


def test_matmul():
    output = output_of("matmul", TENON_VALIDATE="1")
    assert "binding 2: c, fp32, 48 x 24, 4608 bytes" in output
    assert float(output.split()[-1]) < 1e-4


def test_in_frame_prints_the_edges_that_onnx_runtime_finds():
    shades = np.array([[" .:-=+*#%@".index(c) for c in row] for row in output_of("in_frame", **LAYER).splitlines()])
    y, x = np.mgrid[:24, :64]
    image = np.hypot((x + 0.5) / 64 - 0.5, (y + 0.5) / 24 - 0.5) < 0.35
    session = onnxruntime.InferenceSession(EXAMPLES / "in_frame" / "edges.onnx")
    exact = session.run(None, {"image": image[None, None].astype(np.float32)})[0][0, 0] * 12.5
    # The network runs in fp16, so a value on the border of two shades may fall on either side.
    low, high = (np.minimum(np.floor(exact * scale), 9) for scale in (0.998, 1.002))
    assert shades.max() == 9
    assert ((low <= shades) & (shades <= high)).all()
