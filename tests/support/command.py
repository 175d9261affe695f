"""Runs the build's programs, and the tenon command on small models."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from support import BUILD

TENON = Path(os.environ.get("TENON_COMMAND") or BUILD / "tenon")
ON_CPU = ("--units", "cpu")
ON_GPU = ("--units", "gpu,matrix")
# For a program that makes its own instance: the loader adds the layer, which reports on the standard output.
LAYER = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation", "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true"}


def run_program(*command, status=0, environment=None, **options):
    """It must end with `status`. `environment` adds to this process's."""
    options = {"encoding": "utf-8", "timeout": 300} | options
    done = subprocess.run(list(map(str, command)), env=os.environ | (environment or {}), capture_output=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def run_example(name, *arguments, **options):
    """Under the validation layer, and never with the user's own cache."""
    environment = {"TENON_CACHE_DIR": "", "TENON_VALIDATE": "1"} | dict(os.environ)
    return run_program(BUILD / "examples" / name, *arguments, environment=environment, **options)


def tenon(*arguments, environment=None, **options):
    return run_program(TENON, *arguments, environment={"TENON_VALIDATE": "1"} | (environment or {}), **options)


def tenon_json(*arguments, **options):
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    return json.loads(tenon(*arguments, "--json", **options).stdout, parse_constant=refuse)


def assert_refused(arguments, *words, status=2, **options):
    """One line on standard error, with all of the words, and nothing else."""
    done = tenon(*arguments, status=status, **options)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    assert line.startswith("tenon: ")
    assert [word for word in words if str(word) not in line] == [], line


def parse_model(graph, opset=17, /, **weights):
    """From ONNX's text syntax. Each node is named after its result."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}, "my" : 1]> g {graph}')
    for node in model.graph.node:
        node.name = f"{node.output[0]}_layer"
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def save_model(path, graph, **weights):
    onnx.save(parse_model(graph, **weights), path)
    return path


def save_array(path, values, dtype=np.float32):
    np.save(path, np.asarray(values, dtype))
    return path


def identity_model(folder, declared):
    return save_model(folder / "identity.onnx", f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def as_read(path, declared, *flags):
    """The tensor that the command makes of a file, for an input that is declared so."""
    tenon("run", identity_model(path.parent, declared), "-i", path, "-o", path.parent / "out", *ON_CPU, *flags)
    return np.load(path.parent / "out/output_0.npy")


def assert_file_refused(path, declared, *words, flags=()):
    assert_refused(["run", identity_model(path.parent, declared), "-i", path, *ON_CPU, *flags], *words)
