"""Networks and products inside an application's own compute and fragment shaders."""

import numpy as np
import pytest

from support.command import assert_refused, parse_model, save_model, tenon_json
from support.nodes import on_onnx_runtime
from support.shaders import FORMS, matrix_unit, perceptron, run_shader, shade, write_function

SIZE = (19, 11)  # no multiple of a workgroup
PIXELS = SIZE[0] * SIZE[1]
UNIT = matrix_unit()
OWN_FORMS = [form for form in FORMS if UNIT or form != "cooperative"]


def normal(*shape, seed=1):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def check(folder, model, inputs, form, *flags):
    """Each input has a row for each pixel."""
    expected = [y.reshape(PIXELS, -1) for y in on_onnx_runtime(model, inputs)]
    given = [x.reshape(PIXELS, -1) for x in inputs.values()]
    write_function(folder, model, UNIT, *flags)
    reads = [f"x{i}[{k}]" for i, x in enumerate(given) for k in range(x.shape[1])]
    writes = [f"y{i}[{k}]" for i, y in enumerate(expected) for k in range(y.shape[1])]
    arrays = {f"{side}{i}": t.shape[1] for side, all in {"x": given, "y": expected}.items() for i, t in enumerate(all)}
    body = "".join(f"float {name}[{count}];" for name, count in arrays.items())
    body += "".join(f"{x} = inputs[pixel * {len(reads)} + {at}];" for at, x in enumerate(reads))
    body += f"NET({', '.join(arrays)});"
    body += "".join(f"result[{at // 4}][{at % 4}] = {y};" for at, y in enumerate(writes))
    got, _ = shade(folder, form, UNIT, body, np.hstack(given), SIZE, -(-len(writes) // 4))
    reference = np.hstack(expected)
    tolerance = 1e-2 if form == "cooperative" else 1e-4
    np.testing.assert_allclose(got[:, : len(writes)], reference, rtol=0, atol=tolerance * abs(reference).max())


@pytest.mark.parametrize("form", OWN_FORMS)
def test_a_perceptron_agrees_with_onnx_runtime(tmp_path, form):
    check(tmp_path, perceptron([9, 20, 17, 3]), {"x": normal(PIXELS, 9)}, form)


@pytest.mark.parametrize("form", [form for form in OWN_FORMS if form in ("compute", "cooperative")])
def test_an_encoding_a_skip_and_two_outputs(tmp_path, form):
    graph = """(float[n, 2] uv, float[n, 3] code) => (float[n, 5] y, float[n, 1] z) {
        angles = MatMul(uv, bands) s = Sin(angles) c = Cos(angles) all = Concat<axis = 1>(s, c, code)
        d = Gemm<transB = 1, alpha = 0.5>(all, w0) n = LayerNormalization(d, gain, bias) e = Erf(n) g = Mul(n, e)
        skip = Add(g, d) l = LeakyRelu<alpha = 0.2>(skip) scores = MatMul(l, w1) y = Softmax(scores)
        t = Tanh(scores) p = Pow(t, three) soft = Softplus(p) z = ReduceMean<axes = [1]>(soft) }"""
    weights = {"bands": normal(2, 4) * 20, "w0": normal(10, 11) / 3, "gain": normal(10), "bias": normal(10, seed=2)}
    model = parse_model(graph, w1=normal(10, 5) / 4, three=np.array(3, np.float32), **weights)
    check(tmp_path, model, {"uv": normal(PIXELS, 2), "code": normal(PIXELS, 3)}, form)


PATCHES = """(float[n, 2, h, w] x) => (float[n, 3, a, b] y) {
    c = Conv<pads = [1, 1, 1, 1], group = 2>(x, w0) r = Relu(c)
    p = MaxPool<kernel_shape = [2, 2]>(r) y = Conv(p, w1) }"""
PATCH_WEIGHTS = {"w0": normal(4, 1, 3, 3), "w1": normal(3, 4, 2, 2)}


def test_convolutions_on_a_patch(tmp_path):
    model = parse_model(PATCHES, **PATCH_WEIGHTS)
    check(tmp_path, model, {"x": normal(PIXELS, 2, 3, 3)}, "fragment", "--dim", "h=3", "--dim", "w=3")


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ("(float[1, 2, h, w] x) => (float[1, 4, h, w] y) { y = Conv<pads = [1, 1, 1, 1], group = 2>(x, w0) }",
         ["y_layer", "neighbours"]),
        ("(float[1, 2, h, w] x) => (float[1, 2, 1, 1] y) { y = GlobalAveragePool(x) }", ["y_layer", "mixes"]),
        ("(float[n, 4] x) => (float[n, 1] y) { i = ArgMax<axis = 1>(x) y = Cast<to = 1>(i) }", ["i_layer", "int64"]),
        ("(float[n, 4] x) => (float[n, 4] y) { y = Acosh(x) }", ["y_layer", "acosh"]),
        ("(float[512, 512] x) => (float[512, 512] y) { y = Relu(x) }", ['"x"', "one pixel"]),
    ],
)  # fmt: skip
def test_what_has_no_such_form_is_refused_by_name(tmp_path, graph, words):
    model = save_model(tmp_path / "m.onnx", graph, **PATCH_WEIGHTS)
    assert_refused(["compile", model, "--glsl", "--portable", "-o", tmp_path / "m.glsl"], *words)
    assert list(tmp_path.iterdir()) == [model]


def test_names_stay_text_and_the_report_is_true(tmp_path):
    model = perceptron([4, 8, 2])
    model.graph.input[0].name = model.graph.node[0].input[0] = "x\n#error escaped\\"
    write_function(tmp_path, model, None)
    assert "\n#error escaped" not in (tmp_path / "net.glsl").read_text()
    command = ["compile", tmp_path / "net.onnx", "--glsl", "-o", tmp_path / "net.glsl", "--portable"]
    report = tenon_json(*command)
    assert (report["multiply_adds"], report["weight_bytes"]) == (48, (tmp_path / "net.bin").stat().st_size)
    assert_refused([*command, "--name", "a b"], "a b")
    assert_refused([*command, "--matrix-shape", "16x16x4"], "16 x 16 x 4")


@pytest.mark.parametrize("unit", [None, UNIT] if UNIT else [None])
def test_the_matmul_header_gives_two_products_in_one_shader(tmp_path, unit):
    rows, columns, depth = 37, 50, 41
    a, b = normal(rows, depth), normal(depth, columns)
    b.tofile(tmp_path / "b")
    names = ["MATRIX_M", "MATRIX_N", "MATRIX_K", "SUBGROUP_SIZE"]
    source = "".join(f"#define TN_{name} {size}\n" for name, size in zip(names, unit or (), strict=False))
    source += """#extension GL_GOOGLE_include_directive : require
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer B { float b[]; };
layout(binding = 1) readonly buffer A { float a[]; };
layout(binding = 2) buffer C { float c[]; };
"""
    for at, (name, left, store) in enumerate([("plain", "", "sum"), ("fused", "abs", "max(sum, 0.0)")]):
        source += f"""#define TN_MATMUL {name}
#define TN_TILE_ROWS 16
#define TN_TILE_COLUMNS 48
#define TN_LEFT(row, k) {left}(a[(row) * {depth} + (k)])
#define TN_RIGHT(k, column) b[(k) * {columns} + (column)]
#define TN_STORE(row, column, sum) c[({at * rows} + row) * {columns} + column] = {store}
#include <tenon/matmul.glsl>
"""
    call = f"(gl_WorkGroupID.xy * uvec2(16, 48), {rows}, {columns}, {depth});"
    source += f"void main() {{ plain{call} fused{call} }}"
    subgroup = unit[3] if unit else 0
    got, _ = run_shader(tmp_path, "comp", source, tmp_path / "b", a, 2 * rows * columns, (3, 2), subgroup=subgroup)
    if unit:
        a, b = (x.astype(np.float16).astype(np.float32) for x in (a, b))
    np.testing.assert_allclose(got.reshape(-1, columns), np.vstack([a @ b, np.maximum(abs(a) @ b, 0)]), atol=1e-3)
