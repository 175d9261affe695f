"""Turns the order of a variable's reads and writes into values, so that an optimiser's step can be one pass.

A step reads a variable, writes it, and reads it again. Here the second read becomes the value that was written. The
first read and the last write stay with TensorFlow, which owns the variable.
"""

import collections

from tensorflow.core.framework.node_def_pb2 import NodeDef

from .nodes import Flow, Node, Ref

UPDATES = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}
WRITES = {"AssignVariableOp", *UPDATES}
READS = {"ReadVariableOp", "ResourceGather", "VariableShape"}


def _calls_python(flow: Flow) -> bool:
    """That can write any variable unseen."""
    ops = {node.op for function in flow.graph.library.function for node in function.node_def}
    return any("PyFunc" in op for op in ops | {node.op for node in flow})


def _uses(flow: Flow) -> dict[str, list[Node]]:
    """In order, for each variable that is only read and written, and in no loop or branch."""
    uses = collections.defaultdict(list)
    for node in flow:
        for ref in node.inputs:
            if flow.nodes[ref.node].op == "_Arg" and flow.layout(ref).dtype == "resource":
                uses[ref.node].append(node)
    return {
        variable: nodes
        for variable, nodes in uses.items()
        if all(node.op in READS | WRITES and not node.scope for node in nodes)
        and len({node.proto.device for node in nodes}) == 1
    }


def _variables_behind(flow: Flow, bits: dict[str, int]) -> dict[str, int]:
    """For each node, the bits of the variables that it is computed from."""
    behind = collections.defaultdict(int, bits)
    for node in flow:
        for ref in node.inputs:
            behind[node.name] |= behind[ref.node]
    return behind


def _as_assignment(flow: Flow, update: Node, value: Ref) -> None:
    handle, change = update.inputs
    layout = flow.layout(change)
    total = Node(NodeDef(name=f"{update.name}/tenon_total", device=update.proto.device), [], [], [layout])
    total.become(UPDATES[update.op], [value, change], T=layout.type)
    flow.nodes[total.name] = total
    update.become("AssignVariableOp", [handle, Ref(total.name)], dtype=layout.type)


def _forward(flow: Flow, uses: list[Node], is_computed_from_it: dict[Node, bool]) -> dict[Ref, Ref]:
    """Gives the variable's first value, with its last if that is known."""
    own = {node.name for node in uses}
    first: Ref | None = None
    value: Ref | None = None
    pending: list[Node] = []  # the last write, and the reads since, which the next write must follow
    # TensorFlow drops an edge that others imply, so a read that no longer follows a write follows all that it did.
    followed: list[str] = []
    last_read = None
    for node in uses:
        followed += [name for name in [*node.controls, *(ref.node for ref in node.inputs[1:])] if name not in own]
        if node.op == "ReadVariableOp" and value:
            node.become("Identity", [value], T=node.outputs[0].type)
            node.controls = [*followed, *([last_read] if last_read else [])]
            followed, last_read = [], node.name
            continue
        if node.op in READS:
            node.controls += [each.name for each in pending if each.op in WRITES]
            pending.append(node)
            value = Ref(node.name) if node.op == "ReadVariableOp" else value
            first = first or value
            continue
        # An update is atomic. That is of use to a count that threads share, but not to what was computed from a read.
        if node.op in UPDATES and value and is_computed_from_it[node]:
            layouts = flow.layout(value), flow.layout(node.inputs[1])
            if layouts[0] == layouts[1] and layouts[0].is_fixed:
                _as_assignment(flow, node, value)
        node.controls += [each.name for each in pending]
        if node.op == "AssignVariableOp" and [each.op for each in pending] == ["AssignVariableOp"]:
            pending[0].become("NoOp", [])  # nothing reads what it wrote
        value = node.inputs[1] if node.op == "AssignVariableOp" else None
        pending = [node]
    return {first: value} if first and value and value != first else {}


def restore_sums(flow: Flow) -> None:
    """Where the host's memory is short, Grappler has made each AddN a temporary variable, which would split a pass."""
    for node in flow:
        if node.op != "DestroyTemporaryVariable" or node.inputs[0].node != f"{node.name}/tmp_var_initializer":
            continue
        start = flow.nodes[node.inputs[0].node]
        additions = [flow.nodes[name] for name in node.controls if name.startswith(f"{node.name}/tmp_var_accum_")]
        if len(additions) < 2 or any(each.op != "AssignAdd" for each in additions):
            continue
        node.become("AddN", [each.inputs[1] for each in additions], T=node.outputs[0].type)
        node.proto.attr["N"].i = len(additions)
        node.controls = [name for name in node.controls if flow.nodes[name] not in additions]
        for each in [start, *additions, *(flow.nodes[ref.node] for ref in start.inputs)]:
            each.become("NoOp", [])
            each.controls = []


def forward_variables(flow: Flow) -> dict[Ref, Ref]:
    """Gives the reads of the variables that the graph assigns, each with what it assigns last."""
    if _calls_python(flow):
        return {}
    uses = _uses(flow)
    bits = {variable: 1 << i for i, variable in enumerate(uses)}
    behind = _variables_behind(flow, bits)
    assigned: dict[Ref, Ref] = {}
    for variable, nodes in uses.items():
        updates = {node: bool(behind[node.inputs[1].node] & bits[variable]) for node in nodes if node.op in UPDATES}
        assigned |= _forward(flow, nodes, updates)
    # The way from a write to the function's end may have led through a read.
    writes = [node.name for nodes in uses.values() for node in nodes if node.op in WRITES]
    followed = {each for node in flow for each in flow.before(node)}
    if end := next((node for node in flow if node not in followed and node.op in {"NoOp", "_Retval"}), None):
        end.controls += writes
    flow.sort()
    return assigned
