"""Times exported cases in a stock ONNX Runtime with Tenon's plug-in, beside `tenon bench`.

Every node must be Tenon's, and the output must be that of the case. The exit status is 1 if one is not.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import onnxruntime

import data
import processes
import report

BUILD = Path(__file__).parents[1] / "build"


def create_session(model: Path, settings: dict[str, str]) -> Any:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == "TenonExecutionProvider"]
    options.add_provider_for_devices(devices, settings)
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)


def times_ms(session: Any, feed: dict[str, data.Array], seconds: float) -> list[float]:
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds * 1e3:
        start = time.perf_counter()
        session.run(None, feed)
        times.append((time.perf_counter() - start) * 1e3)
    return times


def measure(case: Path, build: Path, settings: dict[str, str]) -> bool:
    flags = [f"--{name}={value}" for name, value in settings.items()]
    given = case / "test_data_set_0" / "input_0.pb"
    own = processes.run([build / "tenon", "bench", case / "model.onnx", "-i", given, *flags, "--json"], 240)
    if "failure" in own:
        sys.exit(f"{case.name}: {own['failure']}")
    session = create_session(case / "model.onnx", settings)
    feed = {session.get_inputs()[0].name: data.read(case, "input_0")}
    error = data.relative_error(session.run(None, feed)[0], data.read(case, "output_0"))
    times_ms(session, feed, 0.5)
    ms = statistics.median(times_ms(session, feed, 0.5))
    print(
        f"{case.name}: every node on Tenon, error {error:.1e}; ONNX Runtime {onnxruntime.__version__} {ms:.3f} ms, "
        f"wall_ms {own['wall_ms']:.3f}, aim {1.15 * own['wall_ms'] + 0.1:.3f}"
    )
    return error <= report.BOUNDS[settings["precision"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, metavar="FOLDER", help="as zoo.py exports them")
    parser.add_argument("--build", type=Path, default=BUILD, help="has the command and the plug-in (default: build)")
    parser.add_argument("--units", default="gpu,matrix")
    parser.add_argument("--precision", default="fp16", choices=report.BOUNDS)
    args = parser.parse_args()
    onnxruntime.register_execution_provider_library("tenon", str(args.build.resolve() / "libtenon_onnxruntime.so"))
    results = [measure(case, args.build, {"units": args.units, "precision": args.precision}) for case in args.cases]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
