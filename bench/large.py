"""Runs models of over 2 GiB, and tensors of over 4 GiB, through the command, and checks the answers.

    python bench/large.py [CASE..] [--units cpu]

The files that it makes are sparse: zeros, but for rows at both ends and on each side of the 32-bit limits. It needs
9 GiB of memory, and 5 GiB in the folder for temporary files.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

import processes

Array = NDArray[Any]
Check = Callable[[list[Array]], None]
WIDTH = 65536
FLOAT_ROWS, BYTE_ROWS = 16500, 66000  # 4.03 GiB each
FLOAT_MARKS = [0, 8191, 8192, 16383, 16384, FLOAT_ROWS - 1]
BYTE_MARKS = [0, 32767, 32768, 65535, 65536, BYTE_ROWS - 1]
WEIGHT_ROWS, WEIGHT_MARKS = 3072, [0, 1000, 3071]  # 0.75 GiB
rng = np.random.default_rng(0)
assert_equal = np.testing.assert_array_equal


def small_integers(*shape: int, dtype: type = np.float32) -> Array:
    return rng.integers(1, 9, shape).astype(dtype)


def write_rows(path: Path, offset: int, count: int, marks: list[int], rows: Array) -> None:
    """Ends the file with `count` rows from `offset` on."""
    path.touch()
    with path.open("r+b") as file:
        for mark, row in zip(marks, rows, strict=True):
            file.seek(offset + mark * row.nbytes)
            file.write(row.tobytes())
        file.truncate(offset + count * rows[0].nbytes)


def save_input(folder: Path, count: int, marks: list[int], rows: Array) -> None:
    path = folder / "x.npy"
    with path.open("wb") as file:
        header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (count, WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
    write_rows(path, path.stat().st_size, count, marks, rows)


def save_model(folder: Path, graph: str, *stored: onnx.TensorProto, **weights: Array) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> g {graph}')
    model.graph.initializer.extend([*stored, *(onnx.numpy_helper.from_array(v, name) for name, v in weights.items())])
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def side_weight(folder: Path, name: str, offset: int, count: int, marks: list[int], rows: Array) -> onnx.TensorProto:
    write_rows(folder / "weights", offset, count, marks, rows)
    tensor = onnx.TensorProto(name=name, data_type=onnx.TensorProto.FLOAT, dims=[count, WIDTH])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "weights", "offset": offset, "length": count * rows[0].nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def assert_rows(y: Array, marks: list[int], rows: Array, others: float) -> None:
    assert_equal(y[marks], rows)
    rest = np.delete(np.stack([y.min(axis=1), y.max(axis=1)]), marks, axis=1)
    assert_equal(rest, others)


def side_files(folder: Path) -> Check:
    """Three products, with 2.25 GiB of weights in a side file of 6.75 GiB."""
    x, rows = small_integers(4, WEIGHT_ROWS), small_integers(3, len(WEIGHT_MARKS), WIDTH)
    np.save(folder / "x.npy", x)
    stored = [side_weight(folder, f"w{i}", 3 * i << 30, WEIGHT_ROWS, WEIGHT_MARKS, rows[i]) for i in range(3)]
    body = "a = MatMul(x, w0) b = MatMul(x, w1) c = MatMul(x, w2) y = Sum(a, b, c)"
    save_model(folder, f"(float[4,{WEIGHT_ROWS}] x) => (float[4,{WIDTH}] y) {{ {body} }}", *stored)
    return lambda outputs: assert_equal(outputs[0], x[:, WEIGHT_MARKS] @ rows.sum(axis=0))


def save_lookup(folder: Path, marks: list[int], *stored: onnx.TensorProto) -> None:
    np.save(folder / "x.npy", np.array(marks, np.int64))
    save_model(folder, f"(int64[{len(marks)}] x) => (float[{len(marks)},{WIDTH}] y) {{ y = Gather(w, x) }}", *stored)


def field_head(number: int, length: int) -> bytes:
    head = [number << 3 | 2]
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length])


def one_file(folder: Path) -> Check:
    """A table of 4 GiB inside the .onnx file, which protobuf's own libraries can neither write nor read."""
    rows = small_integers(len(FLOAT_MARKS), WIDTH)
    save_lookup(folder, FLOAT_MARKS)
    path, data_bytes = folder / "model.onnx", FLOAT_ROWS * rows[0].nbytes
    model = onnx.load(path)
    tensor = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[FLOAT_ROWS, WIDTH])
    head = tensor.SerializeToString() + field_head(9, data_bytes)  # raw_data
    head = model.graph.SerializeToString() + field_head(5, len(head) + data_bytes) + head  # initializer
    model.ClearField("graph")
    head = model.SerializeToString() + field_head(7, len(head) + data_bytes) + head  # graph
    path.write_bytes(head)
    write_rows(path, len(head), FLOAT_ROWS, FLOAT_MARKS, rows)
    return lambda outputs: assert_equal(outputs[0], rows)


def table(folder: Path) -> Check:
    """A table of 4 GiB in a side file."""
    rows = small_integers(len(FLOAT_MARKS), WIDTH)
    save_lookup(folder, FLOAT_MARKS, side_weight(folder, "w", 0, FLOAT_ROWS, FLOAT_MARKS, rows))
    return lambda outputs: assert_equal(outputs[0], rows)


def floats(folder: Path) -> Check:
    """A map from one .npy file of 4 GiB to another, and sums and a product of its input."""
    rows, w = small_integers(len(FLOAT_MARKS), WIDTH), small_integers(WIDTH, 8)
    save_input(folder, FLOAT_ROWS, FLOAT_MARKS, rows)
    whole = f"float[{FLOAT_ROWS},{WIDTH}]"
    outputs = f"{whole} y, float[1,{WIDTH}] down, float[{FLOAT_ROWS},1] across, float[{FLOAT_ROWS},8] product"
    body = "y = Add(x, one) down = ReduceSum(x, first) across = ReduceSum(x, last) product = MatMul(x, w)"
    constants = {"one": np.ones((), np.float32), "first": np.array([0]), "last": np.array([1]), "w": w}
    save_model(folder, f"({whole} x) => ({outputs}) {{ {body} }}", **constants)

    def check(outputs: list[Array]) -> None:
        assert_rows(outputs[0], FLOAT_MARKS, rows + 1, 1)
        assert_equal(outputs[1][0], rows.sum(axis=0))
        assert_rows(outputs[2], FLOAT_MARKS, rows.sum(axis=1, keepdims=True), 0)
        assert_rows(outputs[3], FLOAT_MARKS, rows @ w, 0)

    return check


def octets(folder: Path) -> Check:
    """Over 2^32 elements, in and out: a map, a maximum, and a slice of a transpose."""
    rows = small_integers(len(BYTE_MARKS), WIDTH, dtype=np.uint8)
    save_input(folder, BYTE_ROWS, BYTE_MARKS, rows)
    whole = f"uint8[{BYTE_ROWS},{WIDTH}]"
    outputs = f"{whole} y, uint8[{BYTE_ROWS},1] most, uint8[2,{BYTE_ROWS}] columns"
    body = "y = Add(x, one) most = ReduceMax(x, last) turned = Transpose(x) columns = Slice(turned, start, end)"
    constants = {"last": np.array([1]), "start": np.array([-2]), "end": np.array([WIDTH])}
    save_model(folder, f"({whole} x) => ({outputs}) {{ {body} }}", one=np.ones((), np.uint8), **constants)

    def check(outputs: list[Array]) -> None:
        assert_rows(outputs[0], BYTE_MARKS, rows + 1, 1)
        assert_rows(outputs[1], BYTE_MARKS, rows.max(axis=1, keepdims=True), 0)
        assert_rows(outputs[2].T, BYTE_MARKS, rows[:, -2:], 0)

    return check


def search(folder: Path) -> Check:
    """An index of over 2^32: the place of the largest element, and the element at that place."""
    rows = small_integers(len(BYTE_MARKS), WIDTH, dtype=np.uint8)
    rows[-1, 7] = 200
    save_input(folder, BYTE_ROWS, BYTE_MARKS, rows)
    body = "line = Reshape(x, flat) place = ArgMax(line) found = Gather(line, place)"
    graph = f"(uint8[{BYTE_ROWS},{WIDTH}] x) => (int64[1] place, uint8[1] found) {{ {body} }}"
    save_model(folder, graph, flat=np.array([-1]))
    return lambda outputs: assert_equal([y.item() for y in outputs], [(BYTE_ROWS - 1) * WIDTH + 7, 200])


def scores(folder: Path) -> Check:
    """A product of 4 GiB and its softmax, both in the heap."""
    x, w = small_integers(FLOAT_ROWS, 4) / 8, small_integers(4, WIDTH) / 8
    np.save(folder / "x.npy", x)
    body = "product = MatMul(x, w) weights = Softmax(product) y = Gather(weights, marks)"
    graph = f"(float[{FLOAT_ROWS},4] x) => (float[{len(FLOAT_MARKS)},{WIDTH}] y) {{ {body} }}"
    save_model(folder, graph, w=w, marks=np.array(FLOAT_MARKS))
    powers = np.exp(x[FLOAT_MARKS].astype(np.float64) @ w)
    return lambda outputs: np.testing.assert_allclose(outputs[0], powers / powers.sum(axis=1, keepdims=True), 1e-4)


def image(folder: Path) -> Check:
    """A convolution along the rows of an image of 4 GiB."""
    rows, w = small_integers(len(FLOAT_MARKS), WIDTH), small_integers(1, 1, 1, 3)
    save_input(folder, FLOAT_ROWS, FLOAT_MARKS, rows)
    body = "image = Unsqueeze(x, axes) filtered = Conv(image, w) y = Gather<axis = 2>(filtered, marks)"
    graph = f"(float[{FLOAT_ROWS},{WIDTH}] x) => (float[1,1,{len(FLOAT_MARKS)},{WIDTH - 2}] y) {{ {body} }}"
    save_model(folder, graph, w=w, axes=np.array([0, 1]), marks=np.array(FLOAT_MARKS))
    windows = np.lib.stride_tricks.sliding_window_view(rows, 3, axis=1)
    return lambda outputs: assert_equal(outputs[0][0, 0], windows @ w.ravel())


CASES = {case.__name__: case for case in (side_files, one_file, table, floats, octets, search, scores, image)}


def verdict(case: str, folder: Path, options: argparse.Namespace) -> str:
    check = CASES[case](folder)
    command = [options.tenon, "run", folder / "model.onnx", "-i", folder / "x.npy", "-o", folder / "out", "--json"]
    report = processes.run([*command, "--units", options.units], options.timeout)
    if "failure" in report:
        return f"FAILED: {report['failure']}"
    try:
        check([np.load(output["file"], mmap_mode="r") for output in report["outputs"]])
    except AssertionError as difference:
        return f"WRONG: {' '.join(str(difference).split())[:300]}"
    return f"right, on {json.dumps(report['units'])}; ran in {report['wall_ms'] / 1e3:.1f} s"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--units", default="cpu")
    parser.add_argument("--timeout", type=float, default=600, help="in seconds, for one case")
    parser.add_argument("--tenon", type=Path, default=Path(__file__).parent.parent / "build/tenon")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    failures = 0
    for case in options.cases or CASES:
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="tenon-large-") as folder:
            said = verdict(case, Path(folder), options)
        print(f"{case}: {said} ({time.monotonic() - start:.0f} s in all)", flush=True)
        failures += not said.startswith("right")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
