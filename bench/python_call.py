"""Times what the Python package adds to a call of tn_run, on models so small that the call is all there is."""

import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

import tenon
from tenon._library import ffi, raw
from tenon._run import run_desc

CALLS, ROUNDS = 100, 500


def microseconds(*functions: Callable[[], object]) -> list[float]:
    """The best of many rounds, in which they take turns."""
    rounds = [[timeit.timeit(function, number=CALLS) for function in functions] for _ in range(ROUNDS)]
    return [min(times) / CALLS * 1e6 for times in zip(*rounds, strict=True)]


def measure(input_count: int, output_count: int) -> None:
    g = tenon.Graph(tenon.default_device("cpu"))
    inputs = [g.input(f"x{i}", ("n", 4)) for i in range(input_count)]
    for i in range(output_count):
        g.output(f"y{i}", sum(inputs[1:], inputs[0]) + i)
    pipeline, arrays = g.compile(), [np.ones((2, 4), np.float32) for _ in inputs]
    outputs = pipeline.run(arrays)
    assert (outputs[-1] == input_count + output_count - 1).all()
    pointer, desc, null = pipeline._handle, run_desc(arrays, rooms=outputs), ffi.NULL
    whole, bare, crossing = microseconds(
        lambda: pipeline(*arrays), lambda: raw.tn_run(pointer, desc, null), lambda: raw.tn_device_counter(null, 0)
    )
    in_c = bare - crossing
    print(f"{input_count} in, {output_count} out: {in_c:.1f} us in C, and Python adds {whole - in_c:.1f} us")


if __name__ == "__main__":
    measure(1, 1)
    measure(3, 2)
