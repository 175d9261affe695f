"""Times one peer on one case. Usage: python peer.py PEER CASE CASE_DIR SCRATCH_DIR

It prepares, prints a line, and waits for one, so that many can prepare at once and still be timed in turn. Then it
prints a line of JSON for each setting. All else that is printed goes to standard error.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import data
import vulkan_peers
from data import Array

Measurement = Callable[[], tuple[float, Array]]

# Ten times what Tenon is allowed in fp16: only a wrong answer is left out.
LARGEST_ERROR = 0.1


def times_within(seconds: float, fewest: int, run: Callable[[], object]) -> list[float]:
    times: list[float] = []
    while len(times) < fewest or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def time_on_host(run: vulkan_peers.Runner) -> tuple[float, Array]:
    times_within(0.1, 1, run)
    return 1e3 * statistics.median(times_within(0.3, 3, run)), run()


def fail(error: Exception) -> tuple[float, Array]:
    raise error


def prepare(peer: str, case: str, folder: Path, scratch: Path) -> dict[str, Measurement]:
    if peer not in vulkan_peers.SETTINGS:
        import torch_peer

        return {"fp16": torch_peer.prepare(case, compiled=peer == "compiled")}
    measurements: dict[str, Measurement] = {}
    for setting, load in vulkan_peers.SETTINGS[peer](case, folder, scratch).items():
        try:
            measurements[setting] = partial(time_on_host, load())
        except Exception as error:
            measurements[setting] = partial(fail, error)
    return measurements


def measure(measurement: Measurement, expected: Array) -> dict[str, object]:
    try:
        ms, output = measurement()
        error = data.relative_error(output, expected)
    except Exception as cause:
        return {"failure": " ".join(f"{type(cause).__name__}: {cause}".split())[:300]}
    if not error <= LARGEST_ERROR:
        return {"failure": f"its output is wrong, with an error of {error:.3g}"}
    return {"ms": ms, "error": error}


def main(peer: str, case: str, folder: Path, scratch: Path) -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    expected = data.read(folder, "output_0")
    try:
        measurements = prepare(peer, case, folder, scratch)
    except Exception as error:
        measurements = {"any": partial(fail, error)}
    print("ready", file=replies, flush=True)
    if not sys.stdin.readline():
        return
    for setting, measurement in measurements.items():
        print(json.dumps({"setting": setting} | measure(measurement, expected)), file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
