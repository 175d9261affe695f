"""Tensors, kernels, sequences and streams in ctypes."""

import ctypes
from ctypes import POINTER, c_char_p, c_double, c_int, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np

from support import abi
from support.abi import Handle, Shape, check

FOREVER = 120 * 10**9

Specialisation = abi.struct(id=c_uint32, value=c_double)
kernel_desc = abi.description(
    glsl=c_char_p, spirv=c_char_p, spirv_bytes=c_size_t, constants=POINTER(Specialisation), constant_count=c_size_t,
    name=c_char_p,
)  # fmt: skip
dispatch_desc = abi.description(
    kernel=c_void_p, tensors=POINTER(c_void_p), tensor_count=c_size_t, groups=c_uint32 * 3, push=c_char_p,
    push_bytes=c_size_t,
)  # fmt: skip
NodeTensor = abi.struct(type=c_int, shape=Shape)
Attribute = abi.struct(name=c_char_p, kind=c_int, items=c_void_p, count=c_size_t)
NodeUse = abi.struct(
    inputs=POINTER(NodeTensor), input_count=c_size_t, attributes=POINTER(Attribute), attribute_count=c_size_t,
    output_count=c_size_t, push_bytes=c_size_t, outputs=POINTER(NodeTensor), groups=c_uint32 * 3, push=c_void_p,
)  # fmt: skip
NodeFunction = ctypes.CFUNCTYPE(c_void_p, c_void_p, POINTER(NodeUse))
node_desc = abi.description(
    kernel=c_void_p, outputs=POINTER(NodeTensor), output_count=c_size_t, groups=c_uint32 * 3, push=c_char_p,
    push_bytes=c_size_t, adapt=NodeFunction, user=c_void_p,
)  # fmt: skip
async_desc = abi.description(
    wait=c_void_p, wait_value=c_uint64, signal=c_void_p, signal_value=c_uint64, on_done=c_void_p, user=c_void_p
)
HostBuffer = abi.struct(data=c_void_p, bytes=c_size_t)


def address(array):
    return c_void_p(array.ctypes.data)


class Tensor(Handle):
    def __init__(self, device, content):
        self.like = content
        desc = abi.tensor_desc(type=abi.TYPES[content.dtype], shape=Shape.of(content.shape), data=address(content))
        super().__init__("tensor", "tn_tensor_create", device, desc)

    def read(self):
        content = np.empty_like(self.like)
        check("tn_tensor_read", self, None, address(content), content.nbytes)
        return content


class Kernel(Handle):
    """`code` is GLSL as text, or SPIR-V as bytes. `constants` maps ids to values."""

    def __init__(self, device, code, constants=None):
        values = abi.array(Specialisation, [Specialisation(*item) for item in (constants or {}).items()])
        source = {"glsl": code.encode()} if isinstance(code, str) else {"spirv": code, "spirv_bytes": len(code)}
        desc = kernel_desc(constants=values, constant_count=len(values), **source)
        super().__init__("kernel", "tn_kernel_create", device, desc)

    def desc(self, tensors, push=b"", groups=(0, 0, 0)):
        handles = abi.array(c_void_p, [tensor._as_parameter_ for tensor in tensors])
        return dispatch_desc(
            kernel=self._as_parameter_, tensors=handles, tensor_count=len(handles), groups=groups, push=push,
            push_bytes=len(push),
        )  # fmt: skip

    def __call__(self, *tensors, **options):
        check("tn_dispatch", self.desc(tensors, **options))


class Sequence(Handle):
    def __init__(self, device):
        super().__init__("sequence", "tn_sequence_create", device)

    def record(self, operation, *arguments):
        abi.call(f"tn_sequence_{operation}", self, *arguments)
        check("tn_sequence_check", self)

    def evaluate(self):
        check("tn_sequence_evaluate", self)


class Stream(Handle):
    def __init__(self, device):
        super().__init__("stream", "tn_stream_create", device)

    def run(self, pipeline, inputs, outputs, **ending):
        tensors = abi.array(
            abi.HostTensor, [abi.HostTensor(None, abi.TYPES[x.dtype], Shape.of(x.shape), address(x)) for x in inputs]
        )
        rooms = abi.array(HostBuffer, [HostBuffer(address(y), y.nbytes) for y in outputs])
        desc = abi.run_desc(
            inputs=tensors, input_count=len(tensors), outputs=ctypes.addressof(rooms), output_count=len(rooms)
        )
        check("tn_stream_run", self, pipeline, desc, async_desc(**ending))

    def wait(self):
        check("tn_stream_wait", self, FOREVER)
