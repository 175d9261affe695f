"""Runs this folder's scripts in the environment that has TensorFlow, which the tests' own lacks."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
PYTHON = Path(os.environ.get("TENON_TENSORFLOW_PYTHON") or Path(sys.prefix).parent / "tensorflow/bin/python")
MOST_SECONDS = 1800
CHECKOUT = [ROOT / "python", ROOT / "build/site-packages"]


def python(*arguments, options="", path=CHECKOUT, **variables):
    environment = os.environ | {"TENON_TENSORFLOW": options, "PYTHONPATH": os.pathsep.join(map(str, path))}
    environment |= {"TF_CPP_MIN_LOG_LEVEL": "1"} | variables
    done = subprocess.run([PYTHON, *arguments], env=environment, capture_output=True, text=True, timeout=MOST_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def results_of(script, *names, **settings):
    """What each of the script's cases gave, by its name. Without names, that is all of its quick ones."""
    with tempfile.TemporaryDirectory() as folder:
        python(HERE / f"{script}.py", path := Path(folder, "results"), *names, **settings)
        return pickle.loads(path.read_bytes())


def distance(found, expected):
    """The largest difference between two lists of arrays, as a share of the largest element."""
    pairs = [(np.asarray(x, float), np.asarray(y, float)) for x, y in zip(found, expected, strict=True)]
    assert all(x.shape == y.shape for x, y in pairs)
    return np.max([abs(x - y).max() for x, y in pairs]) / max(abs(y).max() for _, y in pairs)


def train_three_ways(*names, options="units=gpu"):
    """With Tenon, and with TensorFlow alone, with oneDNN and without."""
    alone = [results_of("training", *names, options="off", TF_ENABLE_ONEDNN_OPTS=flag) for flag in "10"]
    return results_of("training", *names, options=options), *alone
