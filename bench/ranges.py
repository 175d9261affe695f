"""Times a model with ranges in fp16: what a new size costs a frame, and its pass beside one compiled for that size.

The model has one input. The exit status is 1 if an aim is missed, or if the two passes' outputs differ.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import tenon
from tenon._library import check, lib

FRAME_MS, TIMES_EXACT, MOST_DIFFERENCE = 0.5, 1.15, 0.02
RANDOM = np.random.default_rng(0)

Ranges = dict[str, tuple[int, int, int]]


def parse_range(text: str) -> tuple[str, tuple[int, int, int]]:
    name, sizes = text.rsplit("=", 1)
    low, high, *step = map(int, sizes.replace("..", ":").split(":"))
    return name, (low, high, step[0] if step else 1)


def random_shape(port: tenon.Port, ranges: Ranges) -> tuple[int, ...]:
    sizes = {name: int(RANDOM.choice(range(low, high + 1, step))) for name, (low, high, step) in ranges.items()}
    return tuple(sizes[dim] if isinstance(dim, str) else dim or 0 for dim in port.shape or ())


def random_input(port: tenon.Port, shape: tuple[int, ...]) -> NDArray[np.generic]:
    is_ids = np.issubdtype(port.dtype, np.integer)
    return (RANDOM.integers(0, 1000, shape) if is_ids else RANDOM.random(shape, np.float32)).astype(port.dtype)


def time_preparing(pipeline: tenon.Pipeline, shapes: list[tuple[int, ...]]) -> list[float]:
    port = pipeline.inputs[0]
    whole = tenon.Tensor.empty(tuple(np.max(shapes, axis=0)), port.dtype or np.float32, pipeline.device)
    arguments, times = pipeline.bind([whole]), []
    before = pipeline.device.counters
    for shape in shapes:
        arguments[port.name] = whole.view(shape)
        start = time.perf_counter()
        check(lib.tn_arguments_prepare(arguments))
        times.append(1e3 * (time.perf_counter() - start))
    for name in ("shaders_compiled", "plans_compiled", "submits", "memory_bytes"):
        if pipeline.device.counters[name] != before[name]:
            sys.exit(f"preparing changed the counter {name}")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("ranges", nargs="+", type=parse_range, metavar="NAME=LOW..HIGH[:STEP]")
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--passes", type=int, default=6, help="how many sizes are compiled for, the lowest among them")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--steps", action="store_true", help="list both passes' steps")
    args = parser.parse_args()
    device, model, ranges = tenon.Device(), tenon.Model(args.model), dict(args.ranges)
    port = model.inputs[0]
    start = time.perf_counter()
    ranged = model.compile(device, units="gpu,matrix", precision="fp16", ranges=ranges, just_in_time=False)
    shaders = device.counters["shaders_compiled"] + device.counters["shaders_from_disk"]
    print(
        f"{device.info.name}: {ranged.profile_count} plans and {shaders} shaders in {time.perf_counter() - start:.2f} s"
    )
    lowest = random_shape(port, {name: (low, low, 1) for name, (low, _, _) in ranges.items()})
    shapes = [lowest] + [random_shape(port, ranges) for _ in range(args.frames - 1)]
    preparing = time_preparing(ranged, shapes)
    print(f"Preparing: {np.median(preparing):.3f} ms in the middle, {max(preparing):.3f} at most")
    meets_aims = True
    for shape in shapes[: args.passes]:
        exact = model.compile(device, units="gpu,matrix", precision="fp16", shapes={port.name: shape})
        inputs = [random_input(port, shape)]
        found, expected = (pipeline.run(inputs)[0] for pipeline in (ranged, exact))
        difference = float(np.abs(found - expected).max() / np.abs(expected).max())
        plans = [each.explain(inputs, timed_runs=args.runs, time_steps=args.steps) for each in (ranged, exact)]
        own_ms, exact_ms = (plan.gpu_ms or 0 for plan in plans)
        encode_ms = (plans[0].encode_us or 0) / 1e3
        print(
            f"{shape}: {own_ms:.3f} ms, and {exact_ms:.3f} compiled for it, so {own_ms / exact_ms:.2f} times;", end=""
        )
        print(f" encoding {encode_ms:.3f} ms; the outputs differ by {difference:.0e}", flush=True)
        for plan in plans if args.steps else ():
            print(*(f"  {step.ms or 0:8.4f} {step.kernel}" for step in plan.steps), "", sep="\n")
        meets_aims &= own_ms <= TIMES_EXACT * exact_ms and difference <= MOST_DIFFERENCE
        meets_aims &= float(np.median(preparing)) + encode_ms <= FRAME_MS
    sys.exit(not meets_aims)


if __name__ == "__main__":
    main()
