"""A case's files, and how an output is judged against them."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]


def read(folder: Path, name: str) -> Array:
    """Returns "input_0" or "output_0" of an exported case."""
    return onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / f"{name}.pb")).copy()


def relative_error(found: Array, expected: Array) -> float:
    """The largest error over the largest expected value, as `tenon check` gives it."""
    return float(np.abs(found.astype(np.float32).reshape(expected.shape) - expected).max() / np.abs(expected).max())
