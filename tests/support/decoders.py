"""Small seeded decoders in the forms that exporters write, and ONNX Runtime's greedy loop over them."""

import json

import numpy as np
import tokenizers
from onnx import helper, numpy_helper, parser, save

from .nodes import noise, open_session

WORDS, WIDTH, POSITIONS = 50, 64, 80
_ANGLES = np.outer(np.arange(POSITIONS), 0.5 ** np.arange(8)).astype(np.float32)
_INTEGERS = {"zero": 0, "one": 1, "two": 2, "window": 5, "axis0": [0], "axis1": [1], "axis2": [2]}
_INTEGERS |= {"split": [0, 0, -1, 16], "merge": [0, 0, -1], "groups": [1, 1, 2, 1, 1], "heads": [0, 4, -1, 16]}
_WEIGHTS = {name: np.int64(value) for name, value in _INTEGERS.items()} | {
    "words": noise(WORDS, WIDTH, scale=1),
    "table": noise(POSITIONS, WIDTH, scale=1),
    "head": noise(WIDTH, WORDS, scale=0.3),
    "wq": noise(WIDTH, WIDTH, scale=0.1),
    "wk": noise(WIDTH, 32, scale=0.2),
    "wv": noise(WIDTH, 32, scale=0.3, seed=1),
    "cosines": np.cos(_ANGLES),
    "sines": np.sin(_ANGLES),
    "lowest": np.finfo(np.float32).min,
    "nothing": np.float32(0),
    "half": np.float32(0.5),
}


def _ports(prefix, length, *parts):
    return ", ".join(f'float[b, 2, {length}, 16] "{prefix}.{part}"' for part in parts or ("0.key", "0.value"))


_IDS, _MASK, _LOGITS = "int64[b, n] input_ids", "int64[b, t] attention_mask", f"float[b, n, {WORDS}] logits"
_PAST, _PRESENT = _ports("past_key_values", "p"), _ports("present", "t")
_PROJECT = "q0 = MatMul(x, wq) k0 = MatMul(x, wk) v0 = MatMul(x, wv) "
_SPLIT = "".join(f"{x}1 = Reshape({x}0, split) {x} = Transpose<perm=[0, 2, 1, 3]>({x}1) " for x in "qkv")
_LENGTHS = """past_shape = Shape("past_key_values.0.key") past = Gather(past_shape, two)
    ids_shape = Shape(input_ids) count = Gather(ids_shape, one) total = Add(past, count) """
_EMBED = """first = Unsqueeze(past, axis0) last = Unsqueeze(total, axis0) rows = Slice(table, first, last)
    embedded = Gather(words, input_ids) x = Add(embedded, rows) """
_JOIN = """"present.0.key" = Concat<axis=2>("past_key_values.0.key", k)
    "present.0.value" = Concat<axis=2>("past_key_values.0.value", v) """
_CAUSAL = """keys = Range(zero, total, one) places = Range(past, total, one) column = Unsqueeze(places, axis1)
    lead = Sub(column, keys) seen = GreaterOrEqual(lead, zero) """
_FINISH = "y1 = Transpose<perm=[0, 2, 1, 3]>(y) y2 = Reshape(y1, merge) z = Add(y2, x) logits = MatMul(z, head) "


def _attend(keys, values, out, mask=None):
    repeats = "".join(
        f"{out}{x}1 = Unsqueeze({source}, axis2) {out}{x}2 = Expand({out}{x}1, groups) "
        f"{out}{x} = Reshape({out}{x}2, heads) "
        for x, source in (("k", keys), ("v", values))
    )
    bias = (
        f"{out}b = Where({mask}, nothing, lowest) {out}m = Add({out}s, {out}b)"
        if mask
        else f"{out}m = Identity({out}s)"
    )
    return f"""{repeats} {out}t = Transpose<perm=[0, 1, 3, 2]>({out}k) {out}s = MatMul(q, {out}t) {bias}
        {out}p = Softmax<axis=-1>({out}m) {out} = MatMul({out}p, {out}v) """


_SELF = ('"present.0.key"', '"present.0.value"')
_START = _LENGTHS + _EMBED + _PROJECT + _SPLIT
_GROUPED = """embedded = Gather(words, input_ids) x = Identity(embedded) {project}
    sums = ReduceSum(attention_mask, axis1) less = Sub(sums, one) ends = Cast<to=6>(less)
    mask_shape = Shape(attention_mask) width = Gather(mask_shape, one) total = Cast<to=6>(width)
    y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention<
        num_heads=4, kv_num_heads=2, do_rotary=1{more}>(
        q0, k0, v0, "past_key_values.0.key", "past_key_values.0.value", ends, total, cosines, sines)
    z = Add(y, x) logits = MatMul(z, head)"""
_BODIES = {
    "joined": (_IDS, _START + _JOIN + _CAUSAL + _attend(*_SELF, "y", "seen") + _FINISH),
    "windowed": (
        f"{_IDS}, {_MASK}, int64[b, n] position_ids",
        f"""{_LENGTHS} embedded = Gather(words, input_ids) rows = Gather(table, position_ids) x = Add(embedded, rows)
        {_PROJECT} {_SPLIT} {_JOIN} {_CAUSAL} near = Less(lead, window) given = Cast<to=9>(attention_mask)
        both = And(seen, near) all = And(both, given) {_attend(*_SELF, "y", "all")} {_FINISH}""",
    ),
    "standard": (
        _IDS,
        f"""{_START} y, "present.0.key", "present.0.value" = Attention<is_causal=1>(
            q, k, v, "", "past_key_values.0.key", "past_key_values.0.value") {_FINISH}""",
    ),
    "grouped": (f"{_IDS}, {_MASK}", _GROUPED.format(project=_PROJECT, more="")),
    "grouped window": (f"{_IDS}, {_MASK}", _GROUPED.format(project=_PROJECT, more=", local_window_size=5")),
}
_TEMPLATE = "{% for m in messages %}{{ 'w1' if m.role == 'user' else 'w2' }} {{ m.content }} {% endfor %}w2"
FORMS = [*_BODIES, "recurrent"]


def model_from(inputs, outputs, body):
    header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
    model = parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in _WEIGHTS.items())
    return model


def decoder(form, *changes):
    """`changes` are pairs of a text in its body and what replaces that."""
    if form == "recurrent":
        inputs, body = _BODIES["joined"]
        body = body.replace("z = Add(y2, x)", 'sums = CumSum(x, one) all = Add(sums, "past.sum") z = Add(y2, all)')
        body += 'added = ReduceSum(x, axis1) "present.sum" = Add("past.sum", added)'
        sums = f'float[b, 1, {WIDTH}] "past.sum"', f'float[b, 1, {WIDTH}] "present.sum"'
        return model_from(f"{inputs}, {_PAST}, {sums[0]}", f"{_LOGITS}, {_PRESENT}, {sums[1]}", body)
    inputs, body = _BODIES[form]
    for old, new in changes:
        assert old in body
        body = body.replace(old, new)
    return model_from(f"{inputs}, {_PAST}", f"{_LOGITS}, {_PRESENT}", body)


def encoder():
    return model_from(
        f"{_IDS}, {_MASK}", f"float[b, n, {WIDTH}] last_hidden_state", "last_hidden_state = Gather(words, input_ids)"
    )


def merged_decoder():
    """One branch makes the encoder's keys and has no past. The other takes one token, and has no causal mask."""
    cross = ('"present.encoder.key"', '"present.encoder.value"')
    kept = ('"past_key_values.encoder.key"', '"past_key_values.encoder.value"')
    heard = "heard = Cast<to=9>(encoder_attention_mask) "
    first = f"""past = Identity(zero) ids_shape = Shape(input_ids) total = Gather(ids_shape, one) {_EMBED} {_PROJECT}
        {_SPLIT} "present.0.key" = Identity(k) "present.0.value" = Identity(v) {_CAUSAL}
        {_attend(*_SELF, "a", "seen")}"""
    for name, weights in zip(cross, ("wk", "wv"), strict=True):
        first += f"""{weights}0 = MatMul(encoder_hidden_states, {weights}) {weights}1 = Reshape({weights}0, split)
            {name} = Transpose<perm=[0, 2, 1, 3]>({weights}1) """
    first += heard + _attend(*cross, "c", "heard")
    later = _START + _JOIN + _attend(*_SELF, "a") + heard + _attend(*kept, "c", "heard")
    later += "".join(f"{new} = Identity({old}) " for old, new in zip(kept, cross, strict=True))
    outputs = f"{_LOGITS}, {_PRESENT}, {_ports('present', 'e', 'encoder.key', 'encoder.value')}"
    inputs = f"""{_IDS}, int64[b, e] encoder_attention_mask, float[b, e, {WIDTH}] encoder_hidden_states, {_PAST},
        {_ports("past_key_values", "e", "encoder.key", "encoder.value")}, bool[1] use_cache_branch"""
    model = model_from(inputs, outputs, "")
    names, branches = [output.name for output in model.graph.output], {}
    for key, body in (("then_branch", later), ("else_branch", first)):
        body = f"b () => ({outputs}) {{ {body} y = Add(a, c) {_FINISH} }}"
        branches[key] = parser.parse_graph(body.replace('"present.', '"own.').replace("logits", "own_logits"))
    model.graph.node.append(helper.make_node("If", ["use_cache_branch"], names, **branches))
    return model


def save_folder(folder):
    """As a hub has it. The word "wN" is the id N."""
    (folder / "onnx").mkdir(parents=True)
    save(decoder("grouped"), folder / "onnx/model.onnx")
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": POSITIONS}), "utf-8-sig")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(_TEMPLATE)


def scores_on_onnx_runtime(model, ids, more=None):
    """Yields the scores after the ids, and then after each token that it is sent."""
    session, length = open_session(model), 0
    feeds = dict(more or {})
    for port in session.get_inputs():
        if port.name.startswith("past"):
            feeds[port.name] = np.zeros([1, *(size if isinstance(size, int) else 0 for size in port.shape[1:])], "f")
    while True:
        end = length + len(ids)
        feeds |= {"input_ids": np.int64([ids]), "attention_mask": np.ones((1, end), np.int64)}
        feeds |= {"position_ids": np.arange(length, end)[None], "use_cache_branch": np.array([length > 0])}
        scores, *presents = session.run(None, {port.name: feeds[port.name] for port in session.get_inputs()})
        for port, present in zip(session.get_outputs()[1:], presents, strict=True):
            feeds |= {port.name.replace("present", past): present for past in ("past", "past_key_values")}
        length, ids = end, [(yield scores[0, -1])]


def greedy_on_onnx_runtime(model, ids, count, more=None, penalty=1):
    loop, text, token = scores_on_onnx_runtime(model, list(ids), more), list(ids), None
    for _ in range(count):
        scores = loop.send(token)
        scores[text] = np.where(scores[text] < 0, scores[text] * penalty, scores[text] / penalty)
        text.append(token := int(scores.argmax()))
    return text[len(ids) :]
