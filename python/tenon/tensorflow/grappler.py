"""The graph optimiser, as TensorFlow's Grappler calls it."""

import ctypes
import re
from pathlib import Path

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.grappler.costs.op_performance_data_pb2 import OpInfo

from . import reports
from .arithmetic_count import PRODUCTS
from .nodes import HOST, Flow, Layout, layout_of
from .options import Options
from .partition import claim
from .rewrite import rewrite

# Such an operation may wait for another with no edge between them, so parts around it could wait for each other.
WAITS = re.compile(r"Queue|Stage|Unstage|Barrier|Mutex|Collective|Accumulator|^_?(Host)?(Send|Recv)$")


class Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("length", ctypes.c_size_t), ("data_deallocator", ctypes.c_void_p))


class Item:
    """What Grappler knows of a graph."""

    def __init__(self, address: int, library: Path) -> None:
        self.item = ctypes.c_void_p(address)
        self.tf = ctypes.PyDLL(str(library))
        for name in ("TF_NewStatus", "TF_NewGraphProperties", "TF_NewBufferFromString"):
            getattr(self.tf, name).restype = ctypes.c_void_p
        self.tf.TF_NewBuffer.restype = ctypes.POINTER(Buffer)
        self.tf.TF_Message.restype = ctypes.c_char_p

    def _call(self, function: str, *arguments: object) -> None:
        status = ctypes.c_void_p(self.tf.TF_NewStatus())
        getattr(self.tf, function)(*arguments, status)
        code, message = self.tf.TF_GetCode(status), self.tf.TF_Message(status)
        self.tf.TF_DeleteStatus(status)
        if code:
            raise RuntimeError(f"{function}: {message.decode(errors='replace')}")

    def preserved(self) -> set[str]:
        count, size = ctypes.c_int(), ctypes.c_size_t()
        self._call("TF_GetNodesToPreserveListSize", self.item, ctypes.byref(count), ctypes.byref(size))
        names, lengths = (ctypes.c_void_p * count.value)(), (ctypes.c_size_t * count.value)()
        storage = ctypes.create_string_buffer(size.value)
        self._call("TF_GetNodesToPreserveList", self.item, names, lengths, count, storage, size)
        return {ctypes.string_at(name, length).decode() for name, length in zip(names, lengths, strict=True)}

    def layouts(self, graph: GraphDef) -> dict[str, list[Layout]]:
        """Of each node's outputs."""
        properties = ctypes.c_void_p(self.tf.TF_NewGraphProperties(self.item))
        try:
            self._call("TF_InferStatically", properties, True, False, False, False)
            return {node.name: self._outputs(properties, node.name.encode()) for node in graph.node}
        finally:
            self.tf.TF_DeleteGraphProperties(properties)

    def _outputs(self, properties: ctypes.c_void_p, name: bytes) -> list[Layout]:
        count = ctypes.c_int()
        self._call("TF_GetOutputPropertiesListSize", properties, name, ctypes.byref(count))
        buffers = (ctypes.POINTER(Buffer) * count.value)(*(self.tf.TF_NewBuffer() for _ in range(count.value)))
        try:
            self._call("TF_GetOutputPropertiesList", properties, name, buffers, count)
            messages = [ctypes.string_at(each.contents.data, each.contents.length) for each in buffers]
        finally:
            for each in buffers:
                self.tf.TF_DeleteBuffer(each)
        return [layout_of(OpInfo.TensorProperties.FromString(message)) for message in messages]

    def buffer_of(self, data: bytes) -> int:
        return int(self.tf.TF_NewBufferFromString(data, ctypes.c_size_t(len(data))))


def _is_about_to_run(graph: GraphDef) -> bool:
    """Converters, such as TensorFlow Lite's, call Grappler too. Only a function that runs here has been placed."""
    is_placed = all(node.device.startswith("/job:localhost/") for node in graph.node)
    return is_placed and any(node.op in {"_Arg", "_Retval"} for node in graph.node)


def optimize(serialized: bytes, item_address: int, library: Path, options: Options) -> int:
    """The address of a TF_Buffer with the new graph, or 0."""
    graph = GraphDef.FromString(serialized)
    ops = {node.op for node in graph.node if HOST in node.device}
    if "TenonPart" in ops or ops.isdisjoint(PRODUCTS) or not _is_about_to_run(graph):
        return 0
    item = Item(item_address, library)
    flow = Flow(graph, item.layouts(graph), item.preserved())
    waiting = next(filter(WAITS.search, sorted(ops)), None)
    parts, report = claim(flow, options, waiting and f"the graph has {waiting}, which waits for other work")
    if parts or not reports.graphs or not _is_repeat(report, reports.graphs[-1]):
        reports.graphs.append(report)
    return item.buffer_of(rewrite(flow, parts, report.parts).SerializeToString()) if parts else 0


def _is_repeat(report: reports.GraphReport, last: reports.GraphReport) -> bool:
    """Grappler shows each graph twice."""

    def products(report: reports.GraphReport) -> set[tuple[str, str, int]]:
        return {(reason, op, ops[op]) for reason, ops in report.left.items() for op in ops.keys() & PRODUCTS.keys()}

    return not last.parts and products(report) == products(last)
