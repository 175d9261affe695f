"""The public headers in ctypes. TENON_LIBRARY overrides the path of the library."""

import ctypes
import enum
import functools
import os
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

import ml_dtypes
import numpy as np

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = Path(os.environ.get("TENON_LIBRARY", ROOT / "build" / "libtenon.so"))
MAX_RANK = 16

Status = enum.IntEnum(
    "Status", "OK ARGUMENT FILE MODEL UNSUPPORTED MEMORY DEVICE TIMEOUT LIMIT INTERRUPTED RANGE", start=0
)
Counter = enum.IntEnum(
    "Counter", "MESSAGES SHADERS_COMPILED SHADERS_FROM_DISK SPECIALISATIONS SUBMITS MEMORY_BYTES", start=0
)
Hide = enum.IntFlag(
    "Hide",
    "MATRIX SUBGROUPS FP16 INT64 FP64 LIMITS CONDITIONAL INTEGER_DOT FORMATLESS PUSH_DESCRIPTORS MAPPING TRANSFER "
    "INDEX32 BF16",
)
UNITS = {"cpu": 1, "gpu": 2, "matrix": 4}
PRECISIONS = {"model": 0, "fp32": 1, "fp16": 2, "int8": 3}
DTYPES = dict(
    enumerate(
        map(np.dtype, ["f4", "f2", ml_dtypes.bfloat16, "f8", "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]), 1
    )
)
TYPES = {dtype: code for code, dtype in DTYPES.items()}


class TenonError(Exception):
    def __init__(self, status: int, message: str):
        super().__init__(status, message)
        self.status = Status(status)
        self.message = message

    def __str__(self):
        return f"{self.status.name}: {self.message}"


class Shape(ctypes.Structure):
    _fields_ = (("rank", c_int32), ("dims", c_int64 * MAX_RANK))

    @classmethod
    def of(cls, dims):
        return cls(len(dims), tuple(dims))

    def as_tuple(self):
        return tuple(self.dims[: self.rank]) if self.rank >= 0 else None


def struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


def description(**fields):
    """A maker of a struct that starts with its own size, as TN_DESC is."""
    kind = struct(struct_size=c_size_t, **fields)
    return lambda **values: kind(struct_size=ctypes.sizeof(kind), **values)


def array(kind, items):
    items = list(items)
    return (kind * len(items))(*items)


MessageFunction = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)

DeviceInfo = struct(
    index=c_uint32, name=c_char_p, driver=c_char_p, kind=c_int, units=c_uint32, gpu_types=c_uint32,
    matrix_shape=c_uint32 * 3, subgroup_size=c_uint32, shared_bytes=c_uint32, memory_bytes=c_uint64,
)  # fmt: skip
device_desc = description(
    index=c_uint32, units=c_uint32, threads=c_uint32, hide=c_uint32, cache_dir=c_char_p, validate=c_bool,
    on_message=MessageFunction, user=c_void_p,
)  # fmt: skip
GraphInfo = struct(
    input_count=c_size_t, output_count=c_size_t, operator_count=c_size_t, opset=c_int64, producer=c_char_p,
    weight_bytes=c_uint64,
)  # fmt: skip
Port = struct(name=c_char_p, type=c_int, shape=Shape, dim_names=c_char_p * MAX_RANK)
OperatorUse = struct(name=c_char_p, count=c_size_t, supported=c_bool)
InputShape = struct(name=c_char_p, shape=Shape)
Dim = struct(name=c_char_p, values=POINTER(c_int64), value_count=c_size_t)
Profile = struct(shapes=POINTER(InputShape), shape_count=c_size_t, dims=POINTER(Dim), dim_count=c_size_t)
compile_desc = description(
    units=c_uint32, precision=c_int, shapes=POINTER(InputShape), shape_count=c_size_t, dims=POINTER(Dim),
    dim_count=c_size_t, profiles=POINTER(Profile), profile_count=c_size_t, just_in_time=c_bool,
    cache_capacity=c_uint32, fp32_layers=POINTER(c_char_p), fp32_layer_count=c_size_t, no_fusion=c_bool,
    bounded_outputs=c_bool, layer_outputs=c_bool, tune=c_bool, on_progress=c_void_p, on_trace=MessageFunction,
    user=c_void_p, loop_bound=c_int64, placement=c_int, data_home=c_int, placement_budget_ns=c_uint64, pins=c_void_p,
    pin_count=c_size_t, plugin=c_void_p, on_obstacle=c_void_p, images=c_void_p, image_count=c_size_t,
    samples=c_void_p, sample_count=c_size_t, tolerance=c_double, widenings=c_void_p, widening_count=c_size_t,
)  # fmt: skip
PipelineInfo = struct(
    input_count=c_size_t, output_count=c_size_t, profile_count=c_size_t, units=c_uint32, needs_host=c_bool
)
Binding = struct(name=c_char_p, index=c_size_t, is_output=c_bool, type=c_int, shape=Shape, layout=c_int, bytes=c_uint64)
HostTensor = struct(name=c_char_p, type=c_int, shape=Shape, data=c_void_p)
run_desc = description(
    inputs=POINTER(HostTensor), input_count=c_size_t, outputs=c_void_p, output_count=c_size_t, seed=c_uint32,
    timeout_ns=c_uint64,
)  # fmt: skip
tensor_desc = description(type=c_int, shape=Shape, data=c_void_p)
submit_desc = description(
    pipeline=c_void_p, arguments=c_void_p, heap=c_void_p, wait=c_void_p, wait_value=c_uint64, signal=c_void_p,
    signal_value=c_uint64,
)  # fmt: skip
explain_desc = description(profile=c_size_t, timed_runs=c_uint32, warmup_runs=c_uint32, time_steps=c_bool, run=c_void_p)
PlanInfo = struct(
    step_count=c_size_t, dispatches=c_size_t, barriers=c_size_t, host_waits=c_size_t, is_partial=c_bool,
    units=c_uint32, heap_bytes=c_uint64, weight_bytes=c_uint64, flops=c_uint64, gpu_ms=c_double, encode_us=c_double,
)  # fmt: skip
StepInfo = struct(
    unit=c_int, reason=c_char_p, kernel=c_char_p, layers=POINTER(c_char_p), layer_kinds=POINTER(c_char_p),
    layer_count=c_size_t, type=c_int, shape=Shape, dispatches=c_uint32, barrier=c_bool, host_wait=c_bool,
    flops=c_uint64, bytes=c_uint64, ms=c_double,
)  # fmt: skip

# Functions that are not listed return a status, or nothing.
RESULTS = {
    "tn_last_error": c_char_p,
    "tn_device_kind_name": c_char_p,
    "tn_device_get_info": POINTER(DeviceInfo),
    "tn_device_counter": c_uint64,
    "tn_graph_get_info": POINTER(GraphInfo),
    "tn_graph_input": POINTER(Port),
    "tn_graph_output": POINTER(Port),
    "tn_graph_operator": POINTER(OperatorUse),
    "tn_pipeline_get_info": POINTER(PipelineInfo),
    "tn_pipeline_binding": POINTER(Binding),
    "tn_pipeline_heap_size": c_uint64,
    "tn_arguments_binding": POINTER(Binding),
    "tn_arguments_heap_size": c_uint64,
    "tn_result_count": c_size_t,
    "tn_result_output": POINTER(HostTensor),
    "tn_plan_get_info": POINTER(PlanInfo),
    "tn_plan_step": POINTER(StepInfo),
}


@functools.cache
def _function(name):
    function = getattr(ctypes.CDLL(str(LIBRARY)), name)
    function.restype = RESULTS.get(name, c_int)
    return function


def _argument(value):
    if isinstance(value, ctypes.Structure):
        return ctypes.byref(value)
    return c_uint64(value) if isinstance(value, int) else value


def call(name, *arguments):
    """Structs go by address. A result that points to a struct gives the struct, or None."""
    result = _function(name)(*map(_argument, arguments))
    if not hasattr(type(result), "contents"):
        return result
    return result.contents if result else None


def check(name, *arguments):
    status = call(name, *arguments)
    if status != Status.OK:
        raise TenonError(status, call("tn_last_error").decode())


class Handle:
    """One reference to a `tn_<kind>`, made by a function whose last argument receives it."""

    def __init__(self, kind, maker, *arguments):
        self._as_parameter_ = c_void_p()
        self._release = _function(f"tn_{kind}_release")
        check(maker, *arguments, ctypes.byref(self._as_parameter_))

    def close(self):
        if self._as_parameter_:
            self._release(self._as_parameter_)
            self._as_parameter_.value = None

    __del__ = close

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
