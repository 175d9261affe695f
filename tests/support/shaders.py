"""Runs networks inside an application's own shaders, through tools/run_shader.c."""

import itertools

import numpy as np
import onnx

import tenon
from support import BUILD
from support.command import TENON, parse_model, run_program

FORMS = {"cooperative": "#define NET_COOPERATIVE", "compute": "", "fragment": ""}
WORKGROUP = 128


def matrix_unit():
    """(M, N, K, subgroup size) of the best device, or None."""
    with tenon.Device() as device:
        info = device.info
    return (*info.matrix_shape, info.subgroup_size) if "matrix" in info.units else None


def perceptron(widths, seed=0):
    """Dense layers, with ReLU between them and a sigmoid at the end."""
    random, weights, lines, x = np.random.default_rng(seed), {}, [], "x"
    for i, shape in enumerate(itertools.pairwise(widths)):
        weights[f"w{i}"] = (random.standard_normal(shape) * (2 / shape[0]) ** 0.5).astype(np.float32)
        weights[f"b{i}"] = (random.standard_normal(shape[1]) / 4).astype(np.float32)
        last = i == len(widths) - 2
        lines.append(f"d{i} = Gemm({x}, w{i}, b{i}) " + (f"y = Sigmoid(d{i})" if last else f"h{i} = Relu(d{i})"))
        x = f"h{i}"
    return parse_model(f"(float[n, {widths[0]}] x) => (float[n, {widths[-1]}] y) {{ {' '.join(lines)} }}", **weights)


def run_shader(folder, stage, source, weights, inputs, floats, size, *, subgroup=0, repeats=1, validate=True):
    """Gives the output's floats, and the median time in milliseconds."""
    (folder / "shader").write_text(f"#version 460\n{source}")
    np.asarray(inputs, np.float32).tofile(folder / "input")
    files = [folder / "shader", weights, folder / "input", folder / "output"]
    layers = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"} if validate else {}
    done = run_program(BUILD / "run_shader", stage, *files, floats * 4, *size, subgroup, repeats, environment=layers)
    assert len(done.stdout.split()) == 1, done.stdout + done.stderr
    assert "Validation" not in done.stderr, done.stderr
    return np.fromfile(folder / "output", np.float32), float(done.stdout)


def write_function(folder, model, unit, *flags):
    onnx.save(model, folder / "net.onnx")
    target = ["--matrix-shape", "{}x{}x{},{}".format(*unit)] if unit else ["--portable"]
    command = [TENON, "compile", folder / "net.onnx", "--glsl", "-o", folder / "net.glsl", "--name", "net"]
    run_program(*command, *target, *flags)


def shade(folder, form, unit, body, inputs, size, vectors=1, **options):
    """`body` has `pixel`, calls NET, and fills `result`. Gives (pixels, 4 * vectors) floats, and the time."""
    width, height = size
    pixels, is_fragment = width * height, form == "fragment"
    if is_fragment:
        head = "layout(location = 0) out vec4 colour;"
        start, end = f"uint pixel = uint(gl_FragCoord.y) * {width} + uint(gl_FragCoord.x);", "colour = result[0];"
    else:
        head = f"layout(local_size_x = {WORKGROUP}) in;\nlayout(binding = 2) buffer Out {{ vec4 outputs[]; }};"
        start = f"uint pixel = min(gl_GlobalInvocationID.x, {pixels - 1});"
        end = (
            f"if (pixel == gl_GlobalInvocationID.x) for (int i = 0; i < {vectors}; i++)"
            f" outputs[pixel * {vectors} + i] = result[i];"
        )
    source = f"""{head}
layout(binding = 1) readonly buffer In {{ float inputs[]; }};
#define NET_BINDING 0
#define NET {"net_cooperative" if form == "cooperative" else "net"}
{FORMS[form]}
{(folder / "net.glsl").read_text()}
void main() {{
  {start}
  vec4 result[{vectors}];
  {body}
  {end}
}}
"""
    stage, size = ("frag", size) if is_fragment else ("comp", (-(-pixels // WORKGROUP), 1))
    subgroup = unit[3] if form == "cooperative" else 0
    floats, ms = run_shader(
        folder, stage, source, folder / "net.bin", inputs, pixels * vectors * 4, size, subgroup=subgroup, **options
    )
    return floats.reshape(pixels, -1), ms
