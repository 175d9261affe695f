"""A tiny model for each operator, the odd nodes of the other tests, control flow, and what the passes look for."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import test_onnx_core_operators as core
import test_onnx_fused as fused
import test_onnx_more_operators as more
import test_onnx_quantized as quantized
from support.examples import DRAWS, EXAMPLES

MOST_BYTES = 4096
WORDS = [b"\xff" * 9 + b"\1", b"\x80" * 4 + b"\x10", b"com.microsoft", b"ai.onnx", b"location", b"...", b"->"]
# As tests/fuzz/plan.c reads them: the lowest bits are the precision, and the next the device.
CHOICES = [0, 1, 1 + 4, 2, 8, 1 + 8, 12, 32]

GRAPHS = [
    """(float[2,4,6,5] x) => (y) <float two = {2}, float tiny = {1e-5}, int64[1] last = {-1}> {
        m = ReduceMean(x, last) d = Sub(x, m) s = Pow(d, two) v = ReduceMean(s, last) e = Add(v, tiny) r = Sqrt(e)
        y = Div(d, r) }""",
    """(float[2,4,6,5] x) => (y) <float tiny = {1e-5}, int64[1] last = {-1}> {
        s = Mul(x, x) v = ReduceMean(s, last) e = Add(v, tiny) r = Sqrt(e) i = Reciprocal(r) y = Mul(x, i) }""",
    """(float[2,4,6,5] x) => (y) <int64[1] last = {-1}> {
        m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s) }""",
    """(float[2,4,6,16] q, float[2,4,7,16] k, float[2,4,7,8] v, bool[6,7] seen, float[2,1,1,7] bias) => (y)
        <float scale = {0.25}, float low = {-3e38}, float zero = {0}> {
        t = Transpose <perm = [0,1,3,2]> (k) a = MatMul(q, t) b = Mul(a, scale) c = Add(b, bias)
        d = Where(seen, c, low) p = Softmax(d) n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, v) }""",
    """(float[2,6,4] x) => (y) <float[4,8] wq = {RAMP32}, float[4,8] wk = {RAMP32}, float[8] b = {RAMP8}> {
        w = Neg(wk) p = MatMul(x, wq) q = Add(p, b) k = MatMul(x, w) t = Transpose <perm = [0,2,1]> (k)
        s = MatMul(q, t) a = Softmax(s) y = MatMul(a, q) }""",
    """(float[1,2,64,64] x) => (y) <float[8,2,2,2] w = {RAMP64}, float[8] b = {RAMP8}, float[4] up = {1,1,2,2}> {
        c = Conv <strides = [2,2]> (x, w) n = BatchNormalization(c, b, b, b, b) r = Relu(n) u = Resize(r, , up)
        j = Concat <axis = 1> (u, x) y = MaxPool <kernel_shape = [3,3], pads = [1,1,1,1]> (j) }""",
    """(float[1,32,40,40] x, float[32,32,3,3] w) => (y) {
        c = Conv <pads = [1,1,1,1]> (x, w) s = Sigmoid(c) m = Mul(c, s) a = Add(m, x)
        y = DepthToSpace <blocksize = 2> (a) }""",
    """(float[1,3,64,64] x) => (y) <float[16,3,2,2] w = {RAMP192}> { y = Conv <strides = [2,2]> (x, w) }""",
    """(float[2,3000000] x) => (y) <int64[1] last = {-1}> { y = ReduceSum(x, last) }""",
    """(float[2,1024,1] x) => (y) { y = DFT(x) }""",
    """(float[2,521,2] x) => (y) { y = DFT(x) }""",
    """(float[6,4096] x, float[4096,5] w) => (y, z) { y = MatMul(x, w) e = Exp(x) t = ReduceSum(e) z = Div(e, t) }""",
    """(float[2,2,6,5] x) => (y) <int8[8,2,2,2] w = {RAMP64}, float s = {0.1}, uint8 z = {3}, float[8] each = {RAMP8}> {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) k = DequantizeLinear <axis = 0> (w, each)
        c = Conv <pads = [1,1,0,0]> (d, k) r = Relu(c) o = QuantizeLinear(r, s, z) y = DequantizeLinear(o, s, z) }""",
    """(float[6,4] x) => (y) <int8[4,8] w = {RAMP32}, float s = {0.1}, int8 z = {0}, float[8] b = {RAMP8}> {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) k = DequantizeLinear(w, s, z) p = Gemm(d, k, b)
        o = QuantizeLinear(p, s, z) y = DequantizeLinear(o, s, z) }""",
    """(float[n,4,6] x, int64[2] given) => (y, z) <int64[1] first = {0}, int64[1] rest = {-1}> {
        s = Shape(x) b = Gather(s, first) t = Concat <axis = 0> (b, rest) y = Reshape(x, t) z = Expand(b, given) }""",
    """(float[2,4,6,5] x, bool c) => (y) { y = If(c) <
        then_branch = t () => (a) { a = Relu(x) },
        else_branch = e () => (b) { b = If(c) <then_branch = u () => (p) { p = Softmax(x) },
                                                else_branch = v () => (q) { q = Identity(x) }> }> }""",
    """(float[2,4] x, bool c) => (y) { y = If(c) <
        then_branch = t () => (a) { a = Transpose(x) }, else_branch = e () => (b) { b = NonZero(x) }> }""",
    """(float[2,4] x, float[4,4] w) => (y, z, rows) <int64 count = {7}> { y, z, rows = Loop(count, , x, x) <
        body = b (int64 i, bool c, p, q) => (go, r, s, row) {
            go = Identity(c) r = MatMul(q, w) s = Add(p, q) row = ReduceMax(p) }> }""",
    """(float[2,4,6,5] x, int64 count, bool c) => (y, rows) <float half = {0.5}> { y, rows = Loop(count, c, x) <
        body = b (int64 i, bool d, p) => (go, r, row) {
            r = Mul(p, half) top = ReduceMax <keepdims = 0> (r) go = Greater(top, half) row = Gather(p, i) }> }""",
    """(float[2] x) => (y) <int64 count = {9}, bool yes = {1}, float most = {9}> { y = Loop(count, yes, x) <
        body = b (int64 i, bool c, p) => (go, r) {
            r = Concat <axis = 0> (p, x) top = ReduceSum <keepdims = 0> (r) go = Less(top, most) }> }""",
    """(float[4,5] x, float[1,5] u, bool c) => (y) <int64 count = {4}, int64[2] two = {1,1}> { y = Loop(count, , x) <
        body = b (int64 i, bool d, p) => (d, r) { at = Reshape(i, two) s = ScatterND(p, at, u)
            r = Loop(i, c, s) <body = n (int64 j, bool e, q) => (e, t) { t = If(c) <
                then_branch = f () => (g) { g = RandomUniformLike(q) }, else_branch = h () => (k) { k = Neg(q) }> }>
        }> }""",
    """(float[5] s, float[6,5] x) => (y, rows) { y, rows = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [0],
        scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
        body = b (p, q) => (r, row) { r = Add(p, q) row = Tanh(r) }> }""",
    """(float[2,4,6,5] x, int64 at) => (y, z, n, m) <int64 one = {1}> {
        s = SplitToSequence <axis = 1, keepdims = 0> (x) p = SequenceAt(s, at) e = SequenceErase(s, one)
        i = SequenceInsert(e, p, one) y = ConcatFromSequence <axis = 0, new_axis = 1> (i) o = SequenceEmpty()
        z = SequenceInsert(o, p) c = SequenceConstruct(p, x) n = SequenceLength(c)
        m = SequenceMap(i, p) <body = b (u, v) => (w) { w = Mul(u, v) }> }""",
    """(seq(float[n]) s, optional(float[2]) o) => (y, z, w) { y = ConcatFromSequence <axis = 0> (s) w = Optional(y)
        has = OptionalHasElement(o) z = If(has) <then_branch = t () => (a) { a = OptionalGetElement(o) },
                                                 else_branch = e () => (b) { b = Identity(y) }> }""",
    """(float[2,4,6,5] x) => (y) { y = local.Twice <slope = 0.5> (x) }
        <domain: "local", opset_import: ["" : 22, "local" : 1]>
        Twice <slope> (a) => (c) { b = local.Once <slope: float = @slope> (a) c = local.Once(b) }
        <domain: "local", opset_import: ["" : 22]>
        Once <slope: float = 0.1> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }""",
]
BATCHED_SCAN = """(float[2,5] s, float[2,6,5] x) => (y, rows) <int64[2] lengths = {6,3}> {
    y, rows = Scan(lengths, s, x) <num_scan_inputs = 1, directions = [1],
        body = b (p, q) => (r, row) { r = Add(p, q) row = Tanh(r) }> }"""


def store_raw(model):
    """The mutator edits raw elements."""
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    return model


def parse(text, opset=22):
    for count in (192, 64, 32, 8):
        text = text.replace(f"RAMP{count}", ",".join(map(str, range(1, count + 1))))
    return store_raw(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> g {text}'))


def with_sparse_weights():
    model = parse("(float[2,3] x) => (y) { y = Add(x, w) }")
    values, places = numpy_helper.from_array(np.ones(2, "f4"), "w"), numpy_helper.from_array(np.array([[0, 1], [1, 2]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    return model


def with_many_reads():
    """As many tensors as a step can read, on their way into a product and out of it."""
    names = [f"x{i}" for i in range(12)]
    ports, first, second = (", ".join(part) for part in ([f"float[4,4] {x}" for x in names], names[:6], names[6:]))
    return parse(f"""({ports}) => (y, z) {{ a = Sum({first}) b = Concat <axis = 1> ({second}) p = MatMul(a, b)
        y = Max(p, b) z = Sum(a, {second}) }}""")


def seeds():
    nodes = [*EXAMPLES, *DRAWS, *core.AS_ONNX_RUNTIME, *fused.NODES, *quantized.NODES]
    nodes += [*more.AS_ONNX_RUNTIME, *more.ON_THE_HOST, *more.AS_THE_REFERENCE, *map(more.packed, more.GGUF_FORMATS)]
    for number, node in enumerate(nodes):
        model = onnx.ModelProto(model_version=CHOICES[number % 2])
        model.MergeFrom(node.model)
        yield model.SerializeToString()
    for model in [*map(parse, GRAPHS), parse(BATCHED_SCAN, 8), with_sparse_weights(), with_many_reads()]:
        for model.model_version in CHOICES:
            yield model.SerializeToString()
