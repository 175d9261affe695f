"""Chooses the parts of a graph that become passes."""

import collections
import dataclasses
import math
import os

import numpy as np

from ..errors import Error
from . import arithmetic, layers, movement, reports  # noqa: F401 (they fill RULES)
from .arithmetic_count import MOVES, PRODUCTS
from .lowering import RULES, SHAPE_OPS
from .nodes import HOST, Flow, Node, Ref
from .options import Options, device_for
from .variables import READS, WRITES, forward_variables, restore_sums

# TensorFlow keeps float64, which GPUs compute slowly or not at all.
DTYPES = {"float32", "float16", "bfloat16", "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}
PLUMBING = MOVES | READS | WRITES

# Round figures, for whether a part is worth its copies and its compile.
CORE_OPERATIONS_A_SECOND = 1e10
MOST_USEFUL_CORES = 16
COPIED_BYTES_A_SECOND = 1e10
LEAST_GAIN_SECONDS = 1e-3


@dataclasses.dataclass
class Claim:
    nodes: list[Node]
    inputs: list[Ref]
    outputs: list[Ref]
    assigned: dict[Ref, Ref]
    """The inputs that are variables, with the outputs that are then assigned to them."""


def arithmetic_of(flow: Flow, node: Node) -> int:
    if node.op in PLUMBING | SHAPE_OPS or not node.outputs:
        return 0
    inputs = [flow.layout(ref).sizes for ref in node.inputs]
    if node.op in PRODUCTS:
        return 2 * PRODUCTS[node.op](node.attributes, inputs, node.outputs[0].sizes)
    return max([node.outputs[0].elements, *map(math.prod, inputs[:1] if "Gather" not in node.op else [])])


def _seconds_in_tensorflow(flow: Flow, nodes: list[Node]) -> float:
    cores = min(len(os.sched_getaffinity(0)), MOST_USEFUL_CORES)
    return sum(arithmetic_of(flow, node) for node in nodes) / (cores * CORE_OPERATIONS_A_SECOND)


def _obstacle(flow: Flow, node: Node, dtypes: set[str], from_shapes: set[str]) -> str | None:
    if HOST not in node.proto.device:
        return "TensorFlow has placed it on another device"
    if node.op not in RULES or (node.op == "Const" and node.constant is None):
        return "Tenon lacks it"
    if not node.outputs:
        return "its type is unknown"
    rule = RULES[node.op]
    used = {layout.dtype for layout in [*map(flow.layout, node.inputs), *node.outputs]} | set(rule.needs)
    if lacking := used - dtypes:
        return f"it takes {min(lacking)}"
    if any(node.inputs[place].node not in from_shapes for place in rule.known_places(len(node.inputs))):
        return "a size or an axis depends on data"
    return None if rule.takes(node.attributes, node.outputs[0].dtype) else "Tenon lacks this form of it"


def _obstacles(flow: Flow, dtypes: set[str]) -> dict[Node, str]:
    obstacles: dict[Node, str] = {}
    from_shapes: set[str] = set()  # the nodes that depend only on shapes and constants
    for node in flow:
        if obstacle := _obstacle(flow, node, dtypes, from_shapes):
            obstacles[node] = obstacle
        is_derived = node.op in RULES and all(ref.node in from_shapes for ref in node.inputs)
        if is_derived or node.op in SHAPE_OPS:
            from_shapes.add(node.name)
    return obstacles


def _leave_preludes(flow: Flow, left: dict[Node, str]) -> None:
    """Scalars that are ready early, such as a learning rate, are not worth a kernel. And a little arithmetic that
    TensorFlow's nodes need before a product, such as a seed's, would split the pass.
    """
    follows_product: set[Node] = set()
    for node in flow:
        if node.op in PRODUCTS or not follows_product.isdisjoint(flow.before(node)):
            follows_product.add(node)
        is_scalar = all(each.shape == () for each in [*node.outputs, *map(flow.layout, node.inputs)])
        if (is_scalar or node.op == "Const") and all(each in left for each in flow.before(node)):
            left.setdefault(node, "it is a scalar")
    leads_to_product: set[Node] = set()
    for node in reversed(flow.nodes.values()):
        if node.op in PRODUCTS or node in leads_to_product:
            leads_to_product.update(earlier := flow.before(node))
            for each in earlier if node in left else ():
                if each not in follows_product:
                    left.setdefault(each, "it only prepares for what stays")


def _groups(flow: Flow, left: dict[Node, str]) -> list[list[Node]]:
    """Any path that leaves a group rises a level, so none comes back to it."""
    levels: dict[Node, int] = {}
    groups = collections.defaultdict(list)

    def place(node: Node) -> object:
        return None if node in left else (node.scope, node.proto.device)

    for node in flow:
        rises = (levels[each] + (place(each) not in (None, place(node))) for each in flow.before(node))
        levels[node] = max(rises, default=0)
        if place(node):
            groups[levels[node], place(node)].append(node)
    return list(groups.values())


def is_inline(node: Node) -> bool:
    """Each part has its own copy of a small constant, and TensorFlow keeps one too."""
    return node.op == "Const" and node.outputs[0].dtype in DTYPES and node.constant is not None


def _claims(flow: Flow, groups: list[list[Node]], assigned: dict[Ref, Ref]) -> list[Claim]:
    claims = [Claim([node for node in group if node.op != "Const"], [], [], {}) for group in groups]
    owners = {node.name: claim for claim in claims for node in claim.nodes}
    for node in flow:
        for ref in node.inputs:
            source, user = owners.get(ref.node), owners.get(node.name)
            if source and source is not user:
                source.outputs.append(ref)
            if user and source is not user and not is_inline(flow.nodes[ref.node]):
                user.inputs.append(ref)
    for claim in claims:
        claim.inputs, claim.outputs = list(dict.fromkeys(claim.inputs)), list(dict.fromkeys(claim.outputs))
        outputs = set(claim.outputs)
        claim.assigned = {ref: assigned[ref] for ref in claim.inputs if assigned.get(ref) in outputs}
    return claims


def _is_worthwhile(flow: Flow, claim: Claim, options: Options) -> bool:
    if options.is_forced:
        return bool(claim.outputs) and any(arithmetic_of(flow, node) > 1 for node in claim.nodes)
    layouts = map(flow.layout, claim.inputs + claim.outputs)
    copies = sum(layout.elements * np.dtype(layout.dtype).itemsize for layout in layouts) / COPIED_BYTES_A_SECOND
    return bool(claim.outputs) and _seconds_in_tensorflow(flow, claim.nodes) - copies >= LEAST_GAIN_SECONDS


def _device_dtypes(flow: Flow, options: Options) -> set[str] | str:
    """Or why the whole graph stays. Vulkan is loaded only for a graph that could gain."""
    on_host = [node for node in flow if HOST in node.proto.device]
    if not options.is_forced and _seconds_in_tensorflow(flow, on_host) < LEAST_GAIN_SECONDS:
        return "it is too small to gain"
    try:
        device = device_for(options)
    except Error as error:
        reports.note = str(error)
        return reports.note
    return DTYPES & ({dtype.name for dtype in device.info.gpu_dtypes} or DTYPES)


def claim(flow: Flow, options: Options, refusal: str | None) -> tuple[list[Claim], reports.GraphReport]:
    dtypes = refusal or _device_dtypes(flow, options)
    claims = []
    if isinstance(dtypes, str):
        left = dict.fromkeys(flow, dtypes)
    else:
        restore_sums(flow)
        assigned = forward_variables(flow)
        left = _obstacles(flow, dtypes)
        _leave_preludes(flow, left)
        for each in _claims(flow, _groups(flow, left), assigned):
            if _is_worthwhile(flow, each, options):
                claims.append(each)
            else:
                left |= dict.fromkeys(each.nodes, "it is too small to gain")

    reasons: dict[str, collections.Counter[str]] = {}
    for node, reason in left.items():
        if node.op not in PLUMBING:
            reasons.setdefault(reason, collections.Counter())[node.op] += 1
    claimed = sum(arithmetic_of(flow, node) for each in claims for node in each.nodes)
    share = claimed / max(sum(arithmetic_of(flow, node) for node in flow), 1)
    parts = [reports.PartReport(len(each.nodes)) for each in claims]
    return claims, reports.GraphReport(len(flow.nodes), share, parts, reasons)
