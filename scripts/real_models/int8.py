"""Quantises an ImageNet classifier with Tenon and with ONNX Runtime, and counts how often each keeps the top class.

    python -m scripts.real_models.int8 resnet50.onnx PHOTOS WORK

PHOTOS is a folder of photographs, which are cut into seeded crops. Every third photograph calibrates, and the others
are judged. ONNX Runtime runs all three models, so that only the quantisation differs. The models stay in WORK.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime.quantization import QuantFormat, quant_pre_process, quantize_static
from PIL import Image

TENON = Path(__file__).resolve().parents[2] / "build" / "tenon"
SIDE = 224
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
MARGIN = 0.02

Array = NDArray[Any]


def crops(paths: list[Path], count: int) -> list[Array]:
    rng = np.random.default_rng(0)
    photos = [Image.open(path).convert("RGB") for path in paths]
    made = []
    for i in range(count):
        photo = photos[i % len(photos)]
        side = int(min(photo.size) * rng.uniform(0.4, 1))
        left, top = (int(rng.integers(size - side + 1)) for size in photo.size)
        crop = photo.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
        pixels = (np.asarray(crop) / 255 - MEAN) / DEVIATION
        made.append(np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32))
    return made


def open_session(model: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without this, int8 products saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def logits(model: Path, images: list[Array]) -> Array:
    session = open_session(model)
    return np.concatenate([session.run(None, {session.get_inputs()[0].name: x})[0] for x in images])


def by_tenon(model: Path, samples: list[Array], work: Path, flags: list[str]) -> Path:
    folder, result = work / "samples", work / "tenon.onnx"
    folder.mkdir(parents=True, exist_ok=True)
    for i, sample in enumerate(samples):
        np.save(folder / f"{i}.npy", sample)
    subprocess.run([TENON, "quantize", model, "--samples", folder, "-o", result, *flags], check=True)
    return result


class Reader:
    def __init__(self, feeds: Iterator[dict[str, Array]]) -> None:
        self.feeds = feeds

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def by_onnx_runtime(model: Path, samples: list[Array], work: Path) -> Path:
    """As its documentation advises: preprocessed, which folds batch normalisation, and per channel."""
    prepared, result = work / "prepared.onnx", work / "onnxruntime.onnx"
    quant_pre_process(model, prepared, skip_symbolic_shape=True)
    name = open_session(model).get_inputs()[0].name
    quantize_static(prepared, result, Reader({name: x} for x in samples), QuantFormat.QDQ, per_channel=True)
    prepared.unlink()
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "photos", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--samples", type=int, default=36, help="crops to calibrate on")
    parser.add_argument("--crops", type=int, default=300, help="crops to judge")
    arguments, flags = parser.parse_known_args()  # the rest are for `tenon quantize`
    photos = sorted(arguments.photos.iterdir())
    samples = crops(photos[::3], arguments.samples)
    images = crops([photo for i, photo in enumerate(photos) if i % 3], arguments.crops)
    models = {
        "Tenon": by_tenon(arguments.model, samples, arguments.work, flags),
        "ONNX Runtime": by_onnx_runtime(arguments.model, samples, arguments.work),
    }
    exact, shares = logits(arguments.model, images), {}
    for name, model in models.items():
        rounded = logits(model, images)
        shares[name] = float(np.mean(rounded.argmax(1) == exact.argmax(1)))
        error = np.linalg.norm(rounded - exact) / np.linalg.norm(exact - exact.mean(1, keepdims=True))
        size = model.stat().st_size / 1e6
        print(f"{name:13} {shares[name]:.1%} of {len(images)} agree; logits off by {error:.1%}; {size:.1f} MB")
    return 0 if shares["Tenon"] >= shares["ONNX Runtime"] - MARGIN else 1


if __name__ == "__main__":
    sys.exit(main())
