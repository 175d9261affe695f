"""Times a network that is 32 wide inside an application's shader, and checks it with ONNX Runtime."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
from support.shaders import FORMS, matrix_unit, perceptron, shade, write_function

GOAL_MS = 0.5
BODY = """vec2 p = vec2(pixel % {0}, pixel / {0}) / vec2({0}, {1}) * 2.0 - 1.0;
  float x[8] = float[](p.x, p.y, p.x * p.x, p.y * p.y, p.x * p.y, abs(p.x), abs(p.y), abs(p.x - p.y)), y[4];
  NET(x, y);
  result[0] = vec4(y[0], y[1], y[2], y[3]);"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=[1920, 1080], help="width and height")
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--hidden", type=int, default=3, help="layers, between 8 inputs and 4 outputs")
    args = parser.parse_args()
    width, height = args.size
    widths = [8, *[32] * args.hidden, 4]
    model, unit = perceptron(widths), matrix_unit()
    pixels = np.arange(0, width * height, 61)
    x, y = pixels % width / width * 2 - 1, pixels // width / height * 2 - 1
    features = np.stack([x, y, x * x, y * y, x * y, abs(x), abs(y), abs(x - y)], 1).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": features})
    print(f"{'-'.join(map(str, widths))} on {width} x {height} pixels; the goal is {GOAL_MS} ms at 1920 x 1080")
    all_right = True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_function(folder, model, unit)
        for form in (form for form in FORMS if unit or form != "cooperative"):
            start = time.monotonic()
            got, ms = shade(
                folder, form, unit, BODY.format(*args.size), [0], args.size, repeats=args.repeats, validate=False
            )
            error = float(abs(got[pixels] - expected).max())
            right = error < (1e-2 if form == "cooperative" else 1e-4)
            all_right &= right
            verdict = f"error {error:.1e}{'' if right else ', WRONG'}"
            print(f"{form:12} {ms:8.3f} ms   {verdict}   ({time.monotonic() - start:.1f} s in all)", flush=True)
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
