"""The user's own shaders, alone and in sequences, against NumPy."""

import struct

import numpy as np
import pytest

from support.command import run_example, run_program
from support.nodes import noise
from support.targets import PLAIN
from tenon import ArgumentError, Kernel, Sequence, Tensor, UnsupportedError

AXPY = """#version 450
layout(local_size_x_id = 1) in;
layout(constant_id = 0) const float bias = 0;
layout(push_constant) uniform Push { float a; };
layout(binding = 0) buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < y.length()) y[i] += a * x[i] + bias;
}
"""

MATMUL = """#version 450
layout(local_size_x = 4, local_size_y = 4) in;
layout(set = 1, binding = 0) writeonly buffer C { float c[]; };
layout(binding = 7) readonly buffer B { float b[]; };
layout(binding = 3) readonly buffer A { float a[]; };
layout(binding = 9) uniform Sizes { uint m, n, k; };
void main() {
  uvec2 at = gl_GlobalInvocationID.xy;
  if (at.x >= n || at.y >= m) return;
  float sum = 0;
  for (uint i = 0; i < k; i++) sum += a[at.y * k + i] * b[i * n + at.x];
  c[at.y * n + at.x] = sum;
}
"""


def shader(declarations, body="", size="local_size_x = 1"):
    return f"#version 450\n{declarations}\nlayout({size}) in;\nvoid main() {{ {body} }}\n"


@pytest.fixture(params=[(), PLAIN], ids=["pushed", "sets"])
def gpu(devices, request):
    return devices.get(hide=request.param)


def refused(words, error=ArgumentError):
    return pytest.raises(error, match=words)


def to_spirv(source, folder, *flags):
    (folder / "s.comp").write_text(source)
    run_program("glslang", "--quiet", "-V", *flags, "s.comp", "-o", "s.spv", cwd=folder)
    return (folder / "s.spv").read_bytes()


def test_bindings_go_by_set_and_number(gpu):
    a, b = noise(9, 5), noise(5, 14)
    c = Tensor(np.full((9, 14), np.nan, np.float32), gpu)
    Kernel(MATMUL, gpu)(Tensor(a, gpu), Tensor(b, gpu), Tensor(np.array([9, 14, 5], np.uint32), gpu), c)
    np.testing.assert_allclose(c.numpy(), a @ b, atol=1e-4)


@pytest.mark.parametrize("flags", [(), ("--target-env", "vulkan1.2", "-e", "go", "--source-entrypoint", "main")])
def test_spirv(device, tmp_path, flags):
    x, y = noise(100), Tensor(noise(100, seed=1), device)
    Kernel(to_spirv(AXPY, tmp_path, *flags), device, constants={0: 0.5, 1: 16})(
        Tensor(x, device), y, push=struct.pack("f", 3)
    )
    np.testing.assert_allclose(y.numpy(), noise(100, seed=1) + 3 * x + 0.5, atol=1e-5)


def test_given_counts_of_workgroups(device):
    x, y = Tensor(np.ones(20, np.float32), device), Tensor(np.zeros(20, np.float32), device)
    Kernel(AXPY, device, constants={1: 4})(x, y, push=struct.pack("f", 1), groups=(3, 0, 0))
    assert y.numpy().tolist() == [1] * 12 + [0] * 8


def test_constants_take_the_declared_types(device):
    source = shader(
        """layout(constant_id = 0) const bool flag = false; layout(constant_id = 1) const int low = 0;
        layout(constant_id = 2) const uint high = 0; layout(constant_id = 3) const double fine = 0;
        layout(constant_id = 4) const int kept = 7; layout(binding = 0) buffer Y { double y[]; };""",
        "y[0] = double(flag); y[1] = low; y[2] = high; y[3] = fine; y[4] = kept;",
    )
    y = Tensor(np.zeros(5), device)
    Kernel(source, device, constants={0: 1, 1: -(2**31), 2: 2**32 - 1, 3: 0.1})(y, groups=(1, 1, 1))
    assert y.numpy().tolist() == [1, -(2**31), 2**32 - 1, 0.1, 7]
    for constants, words in [({0: 2}, "bool"), ({1: 0.5}, "an int32"), ({2: -1}, "a uint32"), ({5: 1}, "no such")]:
        with refused(words):
            Kernel(source, device, constants=constants)


def test_a_random_sequence_does_what_numpy_does_in_order(gpu):
    """The validation layer sees every binding here, so it would report a missing barrier."""
    rng = np.random.default_rng(6)
    kernel, sequence = Kernel(AXPY, gpu, constants={1: 8}), Sequence(gpu)
    held = [noise(37, seed=i) for i in range(4)]
    hosts = [noise(37, seed=i) for i in range(4, 7)]
    tensors, expected = [Tensor(x.copy(), gpu) for x in held], [x.copy() for x in hosts]
    steps = [(rng.integers(5), *rng.permutation(4)[:2], rng.integers(3), rng.uniform(-1, 1)) for _ in range(60)]
    for kind, i, j, h, a in steps:
        if kind == 0:
            sequence.upload(tensors[i], hosts[h])
        elif kind == 1:
            sequence.download(hosts[h], tensors[i])
        elif kind == 2:
            sequence.copy(tensors[i], tensors[j])
        else:
            sequence.dispatch(kernel, tensors[j], tensors[i], push=struct.pack("f", a))
    for _ in range(3):
        hosts[0][:] = expected[0][:] = noise(37, seed=rng.integers(99))
        sequence.evaluate()
        for kind, i, j, h, a in steps:
            if kind == 1:
                expected[h] = held[i].copy()
            else:
                held[i] = {0: expected[h], 2: held[j]}.get(kind, held[i] + np.float32(a) * held[j]).copy()
        np.testing.assert_allclose([*hosts, *(t.numpy() for t in tensors)], [*expected, *held], rtol=1e-4, atol=1e-4)


def test_glsl_that_does_not_compile_gives_the_line(device):
    with refused(r"(?s)line 9: .*a \* z\[i\].*'z' : undeclared identifier"):
        Kernel(AXPY.replace("a * x[i]", "a * z[i]"), device)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (shader("layout(binding = 2) uniform sampler2D s;"), "binding 2 is an image"),
        (shader("layout(binding = 1) buffer B { float b[]; } all[2];"), "binding 1 is an array"),
        (shader("", size="local_size_x = 16, local_size_y = 16"), "256 invocations in a workgroup"),
        (shader("layout(constant_id = 0) const int n = 50; shared vec4 s[n * 30];"), "24000 bytes of shared memory"),
        (shader("layout(push_constant) uniform P { mat4 m[99]; };"), "6336 bytes of push constants"),
        (shader("layout(binding = 0) buffer B { double b; };", "b *= b;"), "shaderFloat64"),
    ],
)
def test_what_the_device_lacks_is_refused(bare_device, source, words):
    with refused(words, UnsupportedError):
        Kernel(source, bare_device)


def test_spirv_that_is_cut_short_or_of_another_kind_is_refused(device, cpu_device, tmp_path):
    spirv = to_spirv(AXPY, tmp_path)
    for length in range(1, len(spirv), 3):
        with refused("SPIR-V"):
            Kernel(spirv[:length], device)
    with refused("not SPIR-V"):
        Kernel(AXPY.encode()[:64], device)
    with refused("version 1.6", UnsupportedError):
        Kernel(to_spirv(AXPY, tmp_path, "--target-env", "vulkan1.3"), device)
    with refused("not a compute shader"):
        Kernel(to_spirv("#version 450\nvoid main() {}", tmp_path, "-S", "frag"), device)
    with refused("the cpu device", UnsupportedError):
        Kernel(spirv, cpu_device)


def test_a_wrong_dispatch_is_refused_at_the_call(device, weak_device):
    kernel, x, push = Kernel(AXPY, device, constants={1: 1}), Tensor(noise(2), device), struct.pack("f", 1)
    with refused("2 bindings, and 1 tensors"):
        kernel(x, push=push)
    for wrong in (b"", struct.pack("d", 1)):
        with refused(f"push constants take 4 bytes, and {len(wrong)} were given"):
            kernel(x, x, push=wrong)
    with refused("tensor 1: the tensor belongs to another device"):
        kernel(x, Tensor(noise(2), weak_device), push=push)
    with refused("buffer 0: its tensor is empty"):
        kernel(Tensor(noise(0), device), x, push=push)
    with refused("workgroups along y"):
        kernel(x, x, push=push, groups=(1, 2**32 - 1, 1))
    with refused("its block takes 12 bytes, and its tensor has 8"):
        Kernel(MATMUL, device)(x, x, x, x)
    with refused(r"operation 0 \(tn_sequence_dispatch\): the kernel belongs to another device"):
        Sequence(weak_device).dispatch(kernel, x, x, push=push)


def test_push_constants_may_have_the_padding_of_a_c_struct(device):
    declarations = "layout(push_constant) uniform P { double a; float b; }; layout(binding = 0) buffer Y { double y; };"
    kernel, y = Kernel(shader(declarations, "y += a + b;"), device), Tensor(np.zeros(1), device)
    kernel(y, push=struct.pack("df", 1, 2))
    kernel(y, push=struct.pack("df4x", 4, 8))
    assert y.numpy() == 15


def test_the_example():
    assert run_example("kernel").stdout == "210 420 630\n"
