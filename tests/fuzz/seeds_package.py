"""Packages of one small built graph for each kind of call, of its gradient, and of ONNX with every option."""

import contextlib

import numpy as np
import onnx

import tenon
import test_build_stored as stored
from support import packages
from support.command import parse_model
from tenon._library import struct

MOST_BYTES = 8192
OPTIONS = [
    b"",
    b"units,,1,precision,,2,no_fusion,,1,loop_bound,,5,fp32_layer,y_layer,,dim,n,3,",
    b"just_in_time,,1,cache_capacity,,2,bounded_outputs,,1,layer_outputs,,1,shape,x,3;4,pin,*,1,",
    b"placement,,2,data_home,,1,profile,,,dim,n,1;3,profile,,,shape,x,2;4,",
    b"image,x,1,placement_budget_ns,,9,",
]
OPTIONS = [text.replace(b",", b"\0").replace(b";", b",") for text in OPTIONS]
WORDS = [word + b"\0" for text in OPTIONS for word in text.split(b"\0") if len(word) > 1] + [b"4294967296", b"-1"]


def packaged(graph, options=b"", more=()):
    first, _ = packages.parse(stored.portable(graph, struct("tn_compile_desc", just_in_time=True)))
    data = packages.join([first, (b"options", 1, b"", options), *more], 2)
    return data[:60] + b"\1" + data[61:] if options else data  # the harness then compiles with them


def built(cases, shape):
    count = len(list(cases(g := tenon.Graph(), g.input("x", stored.X.shape))))
    for index in range(count):
        g = tenon.Graph()
        x = g.input("x", shape)
        with contextlib.suppress(tenon.Error):
            y = next(value for at, (value, _) in enumerate(cases(g, x)) if at == index)
            yield packaged(g.extract([y]), OPTIONS[index % len(OPTIONS)] if "n" in shape else b"")
            if "n" not in shape:
                yield packaged(g.extract([tenon.gradients(y, x)]))


def operator(schema):
    """A call with the operator's least inputs, and its attributes that have no default. It need not be valid."""
    # By ONNX's types: the tn_attribute_kind, and the items.
    one = np.int64(1).tobytes()
    kinds = {1: [1, 1, np.float64(1).tobytes()], 3: [2, 1, "a"], 4: [6, 1, 9, 1, 1, one], 7: [3, 2, one * 2]}
    chosen = [a for a in schema.attributes.values() if a.required]
    attributes = [item for a in chosen for item in ("@" + a.name, *kinds.get(int(a.type), [0, 1, one]))]
    data = [2 + len(chosen), *packages.fields(name=schema.name, opset=schema.since_version)[1:], *attributes]
    ports = ["x", 1, 4, 1, 2, 2, 2, "", "", "", "", "i", 9, 1, 2, "", "y", 0, -1]
    operands = [1 + ("int" in next(iter(sorted(i.types))) and len(i.types) < 3) for i in schema.inputs]
    operands = operands[: schema.min_input]
    call = ["operator", "tn_operator", "y", len(operands), *operands, 0, max(schema.min_output, 1), *data]
    return packages.join([(b"built", 1, b"", packages.packed(2, 0, 2, 1, *ports, 1, *call, 1, 3))], 2)


def seeds():
    yield from (operator(schema) for schema in onnx.defs.get_all_schemas() if not schema.domain)
    for cases in (stored.views, stored.layers, stored.state, stored.choices, stored.frames):
        yield from built(cases, stored.X.shape)
        yield from built(cases, ("n", 4))
    yield from (
        path.read_bytes() for path in sorted(stored.STORED.glob("*.tenon")) if path.stat().st_size <= MOST_BYTES
    )
    cache = [
        (kind, 0, kind, b"a\0b\0tuned\0") for kind in (b"target", b"spirv", b"driver", b"weight", b"timing", b"new")
    ]
    model = parse_model("(float[n, 4] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=np.ones((4, 64), np.float32))
    for options in OPTIONS:
        yield packaged(tenon.Model(model), options, cache)
    sequence = parse_model("(seq(float[2]) s) => (float[n] y) { y = ConcatFromSequence<axis = 0>(s) }")
    kind, flags, key, image = packages.parse(packaged(tenon.Model(sequence)))[0]
    yield packages.join([(kind, flags, key, np.int64([8, 2]).tobytes() + image[8:])])
