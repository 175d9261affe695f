"""Devices, graphs and pipelines, on NumPy arrays."""

import ctypes
import dataclasses
import math
import os

import numpy as np

from . import abi
from .abi import Handle, Shape, Status, TenonError, call, check

GUARD_BYTES = 256
POISON = 0xFF  # NaN in every float type
TIMEOUT_NS = 120 * 10**9


class ValidationError(AssertionError):
    """The validation layer had something to say."""


class GuardError(AssertionError):
    """A pass wrote outside its outputs and its heap."""


def _unit_bits(units):
    return 0 if units == "all" else sum(abi.UNITS[name] for name in units.split(","))


def _unit_names(bits):
    return {name for name, bit in abi.UNITS.items() if bits & bit}


def _text(chars):
    return (chars or b"").decode(errors="replace")


def _address(array):
    return ctypes.c_void_p(array.ctypes.data)


@dataclasses.dataclass
class Port:
    """An input or an output. An open dimension is -1, and what is unknown is None."""

    name: str
    dtype: np.dtype | None
    shape: tuple[int, ...] | None

    @classmethod
    def of(cls, port):
        return cls(_text(port.name), abi.DTYPES.get(port.type), port.shape.as_tuple())


@dataclasses.dataclass
class Step:
    unit: str
    reason: str
    kernel: str
    layers: list[str]
    layer_kinds: list[str]
    dtype: np.dtype | None
    shape: tuple[int, ...]
    dispatches: int
    barrier: bool
    host_wait: bool

    @classmethod
    def of(cls, step):
        (unit,) = _unit_names(step.unit)
        layers, kinds = (
            [_text(name) for name in names[: step.layer_count]] for names in (step.layers, step.layer_kinds)
        )
        return cls(
            unit, _text(step.reason), _text(step.kernel), layers, kinds, abi.DTYPES.get(step.type),
            step.shape.as_tuple(), step.dispatches, step.barrier, step.host_wait,
        )  # fmt: skip


@dataclasses.dataclass
class Plan:
    steps: list[Step]
    units: set[str]
    dispatches: int
    barriers: int
    host_waits: int
    heap_bytes: int
    weight_bytes: int


class Graph(Handle):
    """Loads a path, a serialised model, or an onnx.ModelProto."""

    def __init__(self, model):
        if isinstance(model, str | os.PathLike):
            super().__init__("graph", "tn_graph_load", os.fsencode(model))
        else:
            data = model if isinstance(model, bytes) else model.SerializeToString()
            super().__init__("graph", "tn_graph_load_memory", data, len(data))
        info = call("tn_graph_get_info", self)
        self.inputs = [Port.of(call("tn_graph_input", self, i)) for i in range(info.input_count)]
        self.outputs = [Port.of(call("tn_graph_output", self, i)) for i in range(info.output_count)]
        uses = [call("tn_graph_operator", self, i) for i in range(info.operator_count)]
        self.operators = {_text(use.name): use.count for use in uses}
        self.unsupported = [_text(use.name) for use in uses if not use.supported]


class Device(Handle):
    """With `validate`, a message from the layer raises ValidationError from the next compile, run or close."""

    def __init__(self, units="all", *, index=0, hide=0, threads=0, validate=False, cache_dir=None):
        messages = self._messages = []
        self._on_message = abi.MessageFunction(lambda _, message: messages.append(_text(message)))
        if cache_dir is None:
            cache_dir = os.environ.get("TENON_CACHE_DIR", "")  # never the user's own cache
        desc = abi.device_desc(
            index=index, units=_unit_bits(units), threads=threads, hide=hide, cache_dir=os.fsencode(cache_dir),
            on_message=self._on_message, validate=validate,
        )  # fmt: skip
        super().__init__("device", "tn_device_create", desc)
        info = call("tn_device_get_info", self)
        self.name = _text(info.name)
        self.kind = _text(call("tn_device_kind_name", info.kind))
        self.units = _unit_names(info.units)
        self.gpu_dtypes = {dtype for code, dtype in abi.DTYPES.items() if info.gpu_types >> code & 1}

    def compile(self, model, **options):
        """`model` is a Graph, or what Graph takes. The options are Pipeline's."""
        return Pipeline(self, model if isinstance(model, Graph) else Graph(model), **options)

    def run(self, model, inputs, **options):
        """Compiles for the shapes of these inputs, and runs once."""
        graph = model if isinstance(model, Graph) else Graph(model)
        shapes = {name: x.shape for name, x in _by_name(graph.inputs, inputs).items()}
        with self.compile(graph, shapes=shapes, **options) as pipeline:
            return pipeline.run(inputs)

    def counter(self, counter):
        return call("tn_device_counter", self, counter)

    def check_messages(self):
        messages = [self._messages.pop(0) for _ in range(len(self._messages))]
        if messages:
            raise ValidationError("\n".join(messages))

    def close(self):
        super().close()
        self.check_messages()


def _by_name(ports, inputs):
    if not isinstance(inputs, dict):
        inputs = {port.name: x for port, x in zip(ports, inputs, strict=True)}
    return {name: np.require(x, requirements="CA") for name, x in inputs.items()}


def _profile_fields(shapes=None, dims=None):
    shapes = [abi.InputShape(name.encode(), Shape.of(shape)) for name, shape in (shapes or {}).items()]
    sizes = {name: abi.array(ctypes.c_int64, np.ravel(values).tolist()) for name, values in (dims or {}).items()}
    dims = [abi.Dim(name.encode(), values, len(values)) for name, values in sizes.items()]
    return {
        "shapes": abi.array(abi.InputShape, shapes),
        "shape_count": len(shapes),
        "dims": abi.array(abi.Dim, dims),
        "dim_count": len(dims),
    }


class _Guarded:
    """A tensor that has poison on both sides, and inside too unless it is given `content`."""

    def __init__(self, device, name, dtype, shape, content=None):
        self.name, self.dtype, self.shape = name, np.dtype(dtype), shape
        self.start = np.full(2 * GUARD_BYTES + math.prod(shape) * self.dtype.itemsize, POISON, np.uint8)
        if content is not None:
            self.start[GUARD_BYTES:-GUARD_BYTES] = content.reshape(-1).view(np.uint8)
        elements = Shape.of([self.start.size // self.dtype.itemsize])
        desc = abi.tensor_desc(type=abi.TYPES[self.dtype], shape=elements, data=_address(self.start))
        self.whole = Handle("tensor", "tn_tensor_create", device, desc)
        self.tensor = Handle("tensor", "tn_tensor_view", self.whole, GUARD_BYTES, Shape.of(shape))

    def read(self):
        now = np.empty_like(self.start)
        check("tn_tensor_read", self.whole, None, _address(now), now.size)
        if (now[:GUARD_BYTES] != POISON).any() or (now[-GUARD_BYTES:] != POISON).any():
            raise GuardError(f"the pass wrote outside {self.name}")
        return now[GUARD_BYTES:-GUARD_BYTES].view(self.dtype).reshape(self.shape)

    def check_unchanged(self):
        if self.read().tobytes() != self.start[GUARD_BYTES:-GUARD_BYTES].tobytes():
            raise GuardError(f"the pass wrote to {self.name}")


class Pipeline(Handle):
    """`shapes` maps inputs to shapes, and `dims` maps names to one size or several. Each of `profiles` is a dict of
    those two. `trace` takes each pass's text. `flags` are other fields of tn_compile_desc, such as `no_fusion`.
    """

    def __init__(self, device, graph, *, units="all", precision="model", shapes=None, dims=None, profiles=(),
                 fp32_layers=(), trace=None, **flags):  # fmt: skip
        desc = abi.compile_desc(
            units=_unit_bits(units),
            precision=abi.PRECISIONS[precision],
            profiles=abi.array(abi.Profile, [abi.Profile(**_profile_fields(**profile)) for profile in profiles]),
            profile_count=len(profiles),
            fp32_layers=abi.array(ctypes.c_char_p, [name.encode() for name in fp32_layers]),
            fp32_layer_count=len(fp32_layers),
            on_trace=abi.MessageFunction(lambda _, text: trace(_text(text))) if trace else abi.MessageFunction(),
            **_profile_fields(shapes, dims),
        )
        for name, value in flags.items():
            getattr(desc, name)  # ctypes would take a misspelt field in silence
            setattr(desc, name, value)
        super().__init__("pipeline", "tn_compile", device, graph, desc)
        device.check_messages()
        self.device = device
        info = call("tn_pipeline_get_info", self)
        ports = [Port.of(call("tn_pipeline_binding", self, i)) for i in range(info.input_count + info.output_count)]
        self.inputs, self.outputs = ports[: info.input_count], ports[info.input_count :]
        self.units = _unit_names(info.units)
        self.profile_count = info.profile_count
        self.needs_host = info.needs_host
        self.heap_bytes = call("tn_pipeline_heap_size", self)
        self._can_submit = not self.needs_host and not flags.get("just_in_time")

    def run(self, inputs, *, seed=0, guarded=True):
        """Takes a dict, or a list in the model's order, and gives a list.

        A guarded run is submitted with its heap and outputs full of NaNs, and with guard bytes around them and the
        inputs, and again after a repair if fp16 did not serve. Other runs go through tn_run, and so do those
        whose sizes may depend on data.
        """
        inputs = _by_name(self.inputs, inputs)
        try:
            return self.submit(inputs, seed) if guarded and self._can_submit else self._run(inputs, seed)
        except TenonError as error:
            if error.status != Status.RANGE:
                raise
            check("tn_pipeline_repair", self)
            return self.submit(inputs, seed)
        finally:
            self.device.check_messages()

    def plan(self, inputs=None, *, profile=0):
        """The plan of a profile, or of a run on these inputs."""
        desc = abi.explain_desc(profile=profile)
        if inputs is not None:
            inputs = _by_name(self.inputs, inputs)
            run = self._run_desc(inputs, 0)
            desc.run = ctypes.addressof(run)
        with Handle("plan", "tn_explain", self, desc) as plan:
            info = call("tn_plan_get_info", plan)
            steps = [Step.of(call("tn_plan_step", plan, i)) for i in range(info.step_count)]
            return Plan(
                steps, _unit_names(info.units), info.dispatches, info.barriers, info.host_waits, info.heap_bytes,
                info.weight_bytes,
            )  # fmt: skip

    @staticmethod
    def _run_desc(inputs, seed):
        tensors = [
            abi.HostTensor(name.encode(), abi.TYPES[x.dtype], Shape.of(x.shape), _address(x))
            for name, x in inputs.items()
        ]
        return abi.run_desc(
            inputs=abi.array(abi.HostTensor, tensors), input_count=len(tensors), timeout_ns=TIMEOUT_NS, seed=seed
        )

    def _run(self, inputs, seed):
        outputs = []
        with Handle("result", "tn_run", self, self._run_desc(inputs, seed)) as result:
            for i in range(call("tn_result_count", result)):
                tensor = call("tn_result_output", result, i)
                outputs.append(np.empty(tensor.shape.as_tuple(), abi.DTYPES[tensor.type]))
                ctypes.memmove(_address(outputs[-1]), tensor.data, outputs[-1].nbytes)
        return outputs

    def submit(self, inputs, seed=0):
        """Runs a dict of inputs through an argument table."""
        device = self.device
        arguments = Handle("arguments", "tn_arguments_create", self)
        check("tn_arguments_set_seed", arguments, seed)
        sources = [_Guarded(device, f"input {name}", x.dtype, x.shape, x) for name, x in inputs.items()]
        for name, source in zip(inputs, sources, strict=True):
            check("tn_arguments_set", arguments, name.encode(), source.tensor)
        check("tn_arguments_prepare", arguments)
        results = []
        while binding := call("tn_arguments_binding", arguments, len(sources) + len(results)):
            port = Port.of(binding)
            results.append(_Guarded(device, f"output {port.name}", port.dtype, port.shape))
            check("tn_arguments_set_at", arguments, binding.index, results[-1].tensor)
        room = _Guarded(device, "the heap", np.uint8, (call("tn_arguments_heap_size", arguments),))
        heap = Handle("heap", "tn_heap_from_tensor", room.tensor)

        desc = abi.submit_desc(
            pipeline=self._as_parameter_, arguments=arguments._as_parameter_, heap=heap._as_parameter_
        )
        check("tn_submit", device, desc)
        check("tn_device_wait", device, TIMEOUT_NS)
        room.read()
        for source in sources:
            source.check_unchanged()
        outputs = [result.read() for result in results]
        check("tn_arguments_check_fault", arguments)
        return outputs
