"""Puts one TenonPart in the place of each claim's nodes."""

import json
from collections.abc import Iterable
from typing import Any

from tensorflow.core.framework.graph_pb2 import GraphDef

from .nodes import Flow, Node, Ref
from .partition import Claim, is_inline
from .reports import PartReport


def _constants(flow: Flow, claim: Claim) -> list[Node]:
    sources = dict.fromkeys(flow.nodes[ref.node] for node in claim.nodes for ref in node.inputs)
    return list(filter(is_inline, sources))


def _describe(flow: Flow, claim: Claim, number: int) -> bytes:
    """What `Description` reads."""
    places = {ref: place for place, ref in enumerate(claim.outputs)}
    inputs = [
        {
            "name": str(ref),
            "dtype": flow.layout(ref).dtype,
            "is_weight": flow.nodes[ref.node].op in {"ReadVariableOp", "Const"},
            "assigned_from": places[claim.assigned[ref]] if ref in claim.assigned else None,
        }
        for ref in claim.inputs
    ]
    constants = [
        {
            "name": str(Ref(node.name)),
            "dtype": layout.dtype,
            "shape": layout.shape,
            "hex": node.constant.tobytes().hex(),
        }
        for node in _constants(flow, claim)
        for layout in node.outputs
        if node.constant is not None
    ]
    operations = [
        {
            "name": node.name,
            "op": node.op,
            "inputs": list(map(str, node.inputs)),
            "dtypes": [layout.dtype for layout in node.outputs],
            "attributes": node.attributes,
        }
        for node in claim.nodes
    ]
    whole = {"inputs": inputs, "constants": constants, "operations": operations}
    return json.dumps(whole | {"outputs": list(map(str, claim.outputs)), "number": number}).encode()


def _add(graph: GraphDef, node: Node, inputs: Iterable[object], controls: Iterable[str] = ()) -> Any:
    added = graph.node.add()
    added.CopyFrom(node.proto)
    added.input[:] = [*map(str, inputs), *(f"^{name}" for name in dict.fromkeys(controls))]
    return added


def _original(flow: Flow, claim: Claim) -> bytes:
    """The claim's nodes alone, for `Original`."""
    graph = GraphDef(versions=flow.graph.versions)
    fed = {ref: f"tenon_input_{place}" for place, ref in enumerate(claim.inputs)}
    for ref, name in fed.items():
        graph.node.add(name=name, op="Placeholder").attr["dtype"].type = flow.layout(ref).type
    for node in _constants(flow, claim) + claim.nodes:
        added = _add(graph, node, (fed.get(ref, ref) for ref in node.inputs))
        added.device = ""
        for name in {"_class", "_output_shapes"} & set(added.attr):
            del added.attr[name]
    for place, ref in enumerate(claim.outputs):
        output = graph.node.add(name=f"tenon_output_{place}", op="Identity", input=[str(ref)])
        output.attr["T"].type = flow.layout(ref).type
    return bytes(graph.SerializeToString())


def rewrite(flow: Flow, claims: list[Claim], parts: list[PartReport]) -> GraphDef:
    names = [f"tenon/part_{part.number}" for part in parts]
    owners = {node.name: name for claim, name in zip(claims, names, strict=True) for node in claim.nodes}
    moved = {ref: Ref(owners[ref.node], place) for claim in claims for place, ref in enumerate(claim.outputs)}

    def controls(nodes: list[Node], part: str | None = None) -> list[str]:
        """A part can't wait for a constant that waits for it, so it takes over what its constants wait for."""
        found: dict[str, None] = {}
        seen: set[str] = set()
        stack = [name for node in nodes for name in node.controls]
        while stack:
            if (name := stack.pop()) not in seen:
                seen.add(name)
                if part and flow.nodes[name].op == "Const":
                    stack += flow.nodes[name].controls
                else:
                    found[owners.get(name, name)] = None
        return [name for name in found if name != part]

    graph = GraphDef(versions=flow.graph.versions, library=flow.graph.library)
    for node in flow:
        if node.name not in owners:
            _add(graph, node, (moved.get(ref, ref) for ref in node.inputs), controls([node]))
        elif node.name in flow.preserved:  # a function's results are _Retval nodes, so only the name is needed
            graph.node.add(name=node.name, op="NoOp", device=node.proto.device, input=[f"^{owners[node.name]}"])
    for claim, name, part in zip(claims, names, parts, strict=True):
        edges = [str(moved.get(ref, ref)) for ref in claim.inputs]
        edges += [f"^{each}" for each in controls(claim.nodes + _constants(flow, claim), name)]
        added = graph.node.add(name=name, op="TenonPart", device=claim.nodes[0].proto.device, input=edges)
        for attribute, refs in (("input_types", claim.inputs), ("output_types", claim.outputs)):
            added.attr[attribute].list.SetInParent()
            added.attr[attribute].list.type.extend(flow.layout(ref).type for ref in refs)
        added.attr["description"].s = _describe(flow, claim, part.number)
        added.attr["original"].s = _original(flow, claim)
    return graph
