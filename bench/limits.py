"""Times single kernels against the device's limits, and work at ten times its size. Prints a Markdown table."""

import argparse
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import processes
from processes import HERE, Record

Array = np.typing.NDArray[np.float32 | np.int64]
Workload = tuple[onnx.ModelProto, dict[str, Array]]

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
CHAIN = "a = Mul(x, x) b = Add(a, x) c = Sigmoid(b) d = Mul(c, x) e = Relu(d) y = Sub(e, c)"


def model(body: str, shape: list[int], element: str = "float", **weights: np.typing.ArrayLike) -> onnx.ModelProto:
    made = onnx.parser.parse_model(f"{HEADER} g ({element}{shape} x) => ({element}[] y) {{ {body} }}")
    made.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    return made


def network(shape: list[int]) -> onnx.ModelProto:
    """Eight 3x3 convolutions of 64 channels."""
    widths, rng = [3] + [64] * 7 + [3], np.random.default_rng(0)
    weights = {f"w{i}": rng.normal(0, 0.05, (widths[i + 1], widths[i], 3, 3)).astype(np.float32) for i in range(8)}
    layers = [f"c{i} = Conv<pads = [1, 1, 1, 1]>(x{i or ''}, w{i}) x{i + 1} = Relu(c{i})" for i in range(8)]
    return model(" ".join(layers) + " y = Identity(x8)", shape, "float", **weights)


def indexed(body: str, outputs: str, inputs: dict[str, Array], **weights: np.typing.ArrayLike) -> Workload:
    names = {"float32": "float", "int64": "int64"}
    ports = ", ".join(f"{names[x.dtype.name]}{list(x.shape)} {name}" for name, x in inputs.items())
    made = onnx.parser.parse_model(f"{HEADER} g ({ports}) => ({outputs}) {{ {body} }}")
    made.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    return made, inputs


def uniform(*shape: int) -> Array:
    return np.random.default_rng(len(shape)).random(shape, np.float32)


def sort(count: int) -> Workload:
    return indexed("y, order = TopK(x, k)", "float[] y, int64[] order", {"x": uniform(count)}, k=[count])


def unique(count: int) -> Workload:
    return indexed("y = Unique(x)", "float[] y", {"x": np.floor(uniform(count) * count)})


def scatter_add(count: int) -> Workload:
    inputs = {"x": uniform(1000), "places": (uniform(count) * 999).astype(np.int64), "updates": uniform(count)}
    return indexed('y = ScatterElements<reduction = "add">(x, places, updates)', "float[] y", inputs)


def suppression(count: int, most: int) -> Workload:
    """The boxes are as dense at any count, and about two in three stay."""
    corners = np.random.default_rng(0).random((1, count, 2), np.float32) * count**0.5 / 2
    inputs = {"boxes": np.concatenate([corners, corners + 1], 2), "scores": uniform(1, 1, count)}
    body = "y = NonMaxSuppression(boxes, scores, most, limit)"
    return indexed(body, "int64[] y", inputs, most=[most], limit=np.full(1, 0.5, np.float32))


# Each with its middle size, where the side is 4096.
GROWING: dict[str, tuple[Callable[[int], Workload], int]] = {
    "Sort": (sort, 100_000),
    "Unique": (unique, 100_000),
    "Scatter-add into 1000 places": (scatter_add, 400_000),
    "NMS of the best 100": (lambda count: suppression(count, 100), 10_000),
    "NMS of all": (lambda count: suppression(count, count), 10_000),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenon", type=Path, default=HERE.parent / "build/tenon", help="default: build/tenon")
    parser.add_argument("--side", type=int, default=4096, help="of the matmul; all else scales with it (default: 4096)")
    args = parser.parse_args()
    side: int = args.side

    def bench(made: onnx.ModelProto, *flags: str, **inputs: Array) -> Record:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(made, path := Path(folder) / "model.onnx")
            for name, x in inputs.items():
                np.save(file := Path(folder) / f"{name}.npy", x)
                flags += ("-i", f"{name}={file}")
            result = processes.run([args.tenon, "bench", path, "--units", "gpu,matrix", "--json", *flags], 240)
        if "failure" in result:
            sys.exit(result["failure"])
        return result

    def row(name: str, result: Record, figure: str) -> None:
        print(f"| {name} | {result['gpu_ms']:.3f} | {figure} |", flush=True)

    print("| Work | ms | |\n| --- | ---: | --- |")
    shape = [4 * side, 2 * side]
    copy_rate = 0.0
    for name, made, passes in [
        ("Copy", model("y = Identity(x)", shape), 2),
        ("Chain of six elementwise operators", model(CHAIN, shape), 2),
        ("Sum of each row", model("y = ReduceSum(x, axes)", shape, axes=np.array([1])), 1),
        ("Sum of each column", model("y = ReduceSum(x, axes)", shape, axes=np.array([0])), 1),
        ("Sum of all", model("y = ReduceSum(x)", shape), 1),
    ]:
        result = bench(made)
        rate = passes * 4 * math.prod(shape) / result["gpu_ms"] / 1e6
        copy_rate = copy_rate or rate
        row(f"{name}, fp32 {shape[0]}x{shape[1]}", result, f"{rate:.0f} GB/s, {rate / copy_rate:.0%} of the copy")

    weights = np.random.default_rng(0).uniform(-0.5, 0.5, (side, side)).astype(np.float16)
    result = bench(model("y = MatMul(x, w)", [side, side], "float16", w=weights))
    row(f"Matmul by weights, fp16, {side} cubed", result, f"{2 * side**3 / result['gpu_ms'] / 1e9:.0f} TFLOP/s")

    heads = [1, 16, side, 64]
    ports = ", ".join(f"float16{heads} {name}" for name in "qkv")
    header = '<ir_version: 10, opset_import: ["" : 23]>'
    result = bench(onnx.parser.parse_model(f"{header} g ({ports}) => (float16[] y) {{ y = Attention(q, k, v) }}"))
    rate = 4 * math.prod(heads) * side / result["gpu_ms"] / 1e9
    row(f"Attention, fp16, 16 heads of {side}x{side}x64", result, f"{rate:.0f} TFLOP/s")

    height, width = side // 16, side // 8
    base = bench(network([1, 3, height, width]), "--precision", "fp16")
    row(f"Eight convolutions, fp16, {width}x{height}", base, f"heap {base['heap_bytes'] / 2**20:.0f} MiB")
    for name, larger in [("pixels", [1, 3, height * 2, width * 5]), ("batch", [10, 3, height, width])]:
        result = bench(network(larger), "--precision", "fp16")
        time, heap = (result[key] / base[key] for key in ("gpu_ms", "heap_bytes"))
        row(f"The same at ten times the {name}", result, f"{time:.1f} times the time, {heap:.1f} times the heap")

    for name, (make, middle) in GROWING.items():
        before = 0.0
        for count in (max(middle * side * tenths // 40960, 1) for tenths in (1, 10, 100)):
            made, inputs = make(count)
            result = bench(made, **inputs)
            row(f"{name}, {count:,}", result, f"{result['gpu_ms'] / before:.1f} times the time" if before else "")
            before = result["gpu_ms"]
    return 0


if __name__ == "__main__":
    sys.exit(main())
