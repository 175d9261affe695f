"""Exports Keras and TensorFlow models as docs/frameworks.md says to, and compares Tenon's results with theirs.

Usage: python scripts/check_keras.py [FLAG ...], in a Python that has tensorflow and tf2onnx. The flags go to
`tenon run`. TensorFlow is too heavy for the test suite.
"""

import importlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

keras, tf, tf2onnx = (importlib.import_module(name) for name in ("keras", "tensorflow", "tf2onnx"))

TENON = Path(__file__).resolve().parent.parent / "build" / "tenon"
LARGEST_ERROR = 1e-4  # as a share of the largest result

Export = tuple[Any, Any]  # an input, and the framework's result


def export_keras(model: Any, x: Any, path: Path) -> Export:
    y = model(x)  # Keras exports only a model that has been called
    model.export(str(path), format="onnx", verbose=False)
    return x, y


def convolutional(path: Path) -> Export:
    layers = keras.layers
    x = images = keras.Input((32, 32, 3))
    x = layers.ReLU(6.0)(layers.BatchNormalization()(layers.Conv2D(16, 3, strides=2, padding="same")(x)))
    x = layers.MaxPooling2D()(x + layers.SeparableConv2D(16, 3, padding="same", activation="swish")(x))
    x = layers.Conv2DTranspose(8, 3, strides=2, padding="same")(x)
    scores = layers.Dense(10)(layers.GlobalAveragePooling2D()(x))
    return export_keras(keras.Model(images, scores), np.random.rand(2, 32, 32, 3).astype("float32"), path)


def attention(path: Path) -> Export:
    layers = keras.layers
    ids = keras.Input((12,), dtype="int32")
    x = layers.Embedding(50, 32)(ids)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 8)(x, x))
    x = layers.Dense(32)(layers.Dense(64, activation="relu")(x))
    return export_keras(keras.Model(ids, x), np.random.randint(50, size=(3, 12), dtype="int32"), path)


def recurrent(path: Path) -> Export:
    model = keras.Sequential([keras.Input((9, 4)), keras.layers.LSTM(16), keras.layers.Dense(3)])
    return export_keras(model, np.random.rand(2, 9, 4).astype("float32"), path)


def plain_function(path: Path) -> Export:
    weights = tf.Variable(np.random.rand(6, 5).astype("float32"))
    function = tf.function(lambda x: tf.nn.softmax(tf.tanh(x) @ weights))
    tf2onnx.convert.from_function(function, [tf.TensorSpec((None, 6))], output_path=str(path))
    x = np.random.rand(4, 6).astype("float32")
    return x, function(x)


def agrees(export: Callable[[Path], Export], folder: Path) -> bool:
    x, expected = (np.asarray(array) for array in export(folder / "model.onnx"))
    np.save(folder / "x.npy", x)
    command = [str(TENON), "run", "model.onnx", "-i", "x.npy", "-o", ".", *sys.argv[1:]]
    if subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL).returncode:
        return False
    error = abs(np.load(folder / "output_0.npy") - expected).max() / abs(expected).max()
    print(f"{export.__name__}: an error of {error:.1e}")
    return bool(error <= LARGEST_ERROR)


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        results = [agrees(case, Path(scratch)) for case in (convolutional, attention, recurrent, plain_function)]
    sys.exit(0 if all(results) else 1)
