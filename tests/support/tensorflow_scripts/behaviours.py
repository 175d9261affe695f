"""What a script can do to variables, with control flow and with mistaken data. Each case asserts for itself."""

import concurrent.futures
import ctypes
import gc
import tempfile

import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from cases import graphs_of, main
from tenon.tensorflow.nodes import Flow, Layout
from tenon.tensorflow.variables import forward_variables, restore_sums

random = np.random.default_rng(0)
SIZE = 128  # so that a square matrix stays on the device
running = []
X = random.random((4, SIZE), np.float32)


def square():
    return tf.Variable(random.random((SIZE, SIZE), np.float32) / SIZE)


def first_call(function, *inputs):
    """The result, and the report of the one part."""
    result, [graph] = graphs_of(function, *inputs)
    [part] = graph.parts
    assert part.runs == 1, graph
    return result, part


def memory_of(variable):
    """NumPy can write it behind TensorFlow's back."""
    address = np.from_dlpack(variable.value()).ctypes.data
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), tuple(variable.shape))


def weights_are_sent_only_when_they_change():
    first, second = square(), square()
    product = tf.function(lambda x: x @ first @ second)
    _, part = first_call(product, X)
    changes = [
        lambda: first.assign(first * 2),
        lambda: first.assign_add(tf.ones_like(first)),
        lambda: memory_of(first).__setitem__((77, 5), 99),
        lambda: first.scatter_nd_update([[3, 3]], [50.0]),
    ]
    for change in changes:
        product(X)
        assert part.sent_weight_bytes == 0
        change()
        assert_allclose(product(X), X @ first.numpy() @ second.numpy(), 1e-5)
        assert part.sent_weight_bytes == 4 * SIZE * SIZE


def trained_weights_stay_on_the_device():
    w = square()
    expected = w.numpy()

    @tf.function(input_signature=[tf.TensorSpec([None, SIZE])])
    def step(x):
        w.assign_sub(tf.reshape(0.001 * tf.transpose(x) @ (x @ w), w.shape))

    def check(x):
        expected[:] -= 0.001 * x.T @ (x @ expected)
        assert_allclose(w, expected, atol=1e-5)

    _, part = first_call(step, X)
    check(X)
    for x in (X, X[:3], X, X[:3]):
        step(x)
        check(x)
        assert part.sent_weight_bytes == 0
    memory_of(w)[5, 7] = expected[5, 7] = 1
    step(X)
    check(X)


def reads_see_the_writes_before_them():
    def steps(x, w, count):
        seen = [x @ w]
        w.assign(w * 2)
        w.assign_add(w * 0.5)
        seen += [x @ w, tf.identity(w)]
        w.assign_sub(tf.ones_like(w))
        count.assign_add(1)
        seen += [x @ w, tf.identity(count)]
        w.assign(tf.transpose(w))
        w.assign(w + 1)
        return seen

    start = square()
    ours, theirs = ((tf.Variable(start), tf.Variable(0)) for _ in range(2))
    function = tf.function(steps)
    for _ in range(2):
        for found, expected in zip([*function(X, *ours), *ours], [*steps(X, *theirs), *theirs], strict=True):
            assert_allclose(found, expected, 1e-5)


def flow_of(*lines):
    """Each line has an operation, its name and its inputs."""
    graph = tf.compat.v1.GraphDef()
    for op, name, *inputs in map(str.split, lines):
        graph.node.add(op=op, name=name, input=inputs)
    types = {node.name: tf.resource if node.op == "_Arg" else tf.int32 for node in graph.node}
    return Flow(graph, {name: [Layout(dtype.as_datatype_enum, ())] for name, dtype in types.items()}, set())


def a_sum_that_grappler_made_a_variable_is_restored():
    """As its memory optimiser writes it, which it does only for a graph that nearly fills the host."""
    flow = flow_of(
        "Const x", "Const y", "NoOp first", "TemporaryVariable sum/tmp_var ^x", "ZerosLike sum/tmp_var_zeros x",
        "Assign sum/tmp_var_initializer sum/tmp_var sum/tmp_var_zeros",
        "AssignAdd sum/tmp_var_accum_0 sum/tmp_var_initializer x",
        "AssignAdd sum/tmp_var_accum_1 sum/tmp_var_initializer y",
        "DestroyTemporaryVariable sum sum/tmp_var_initializer ^first ^sum/tmp_var_accum_0 ^sum/tmp_var_accum_1",
    )  # fmt: skip
    restore_sums(flow)
    assert {node.op for node in flow} == {"Const", "NoOp", "AddN"}
    assert [node.name for node in flow.before(flow.nodes["sum"])] == ["x", "y", "first"]


def an_order_may_rest_on_another_variable():
    """The scatter precedes the gather only by way of another variable's write and read. A run would be a race."""
    flow = flow_of(
        "_Arg table", "_Arg gate", "Const one", "ResourceScatterAdd scatter table one one",
        "AssignVariableOp write gate one ^scatter", "ReadVariableOp read gate ^write",
        "ResourceGather gather table read",
    )  # fmt: skip
    forward_variables(flow)
    assert (flow.nodes["read"].op, "scatter" in flow.nodes["read"].controls) == ("Identity", True)


def python_may_write_a_variable():
    w = square()
    start = w.numpy()

    @tf.function
    def twice(x):
        before = x @ w
        with tf.control_dependencies([tf.py_function(lambda _: w.assign(w * 3)[0, 0], [before], tf.float32)]):
            return x @ w

    assert_allclose(twice(X), 3 * X @ start, 1e-5)


def threads_share_a_total():
    w, total = square(), tf.Variable(tf.zeros((4, SIZE)))
    add = tf.function(lambda x: (total + 0, total.assign_add(x @ w))[0])
    _, part = first_call(add, X)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(add, [X] * 39))
    assert part.runs == 40
    assert_allclose(total, 40 * X @ w.numpy(), 1e-4)


def loops_and_branches():
    w = square()

    def flow(x, trips):
        factor = tf.tanh(x @ w)
        for i in tf.range(trips):
            if i % 2 == 0:
                for _ in tf.range(i):
                    x = x @ w + factor
            else:
                x = tf.sin(x @ w)
        return tf.switch_case(trips % 3, [lambda: x @ w, lambda: factor @ w, lambda: -x]) @ w + factor

    function = tf.function(flow)
    _, [graph] = graphs_of(function, X, tf.constant(5))
    assert graph.share > 0.95, graph
    for trips in map(tf.constant, (0, 1, 5)):
        assert_allclose(function(X, trips), flow(tf.constant(X), trips), 1e-4, 1e-6)


def strings():
    w = square()

    def label(words):
        ids = tf.strings.to_hash_bucket_fast(tf.strings.lower(words), SIZE)
        return tf.strings.join([words, tf.as_string(tf.argmax(tf.one_hot(ids, SIZE) @ w, 1))], "=")

    words = tf.constant(["Tenon", "and", "mörtise"])
    found, [graph] = graphs_of(tf.function(label), words)
    assert list(found.numpy()) == list(label(words).numpy())
    assert [part.runs for part in graph.parts] == [1]
    assert graph.left["Tenon lacks it"]["StringLower"] == 1


def mistakes_raise_what_tensorflow_does():
    w = square()
    functions = {
        "label value of": lambda x, ids: tf.nn.sparse_softmax_cross_entropy_with_logits(ids, x @ w),
        "is not in": lambda x, ids: tf.gather(x @ w, ids),
        "division by zero": lambda x, ids: tf.argmax(x @ w, 1) // (ids + 1),
        "ncompatible shapes": lambda x, ids: x @ w * tf.cast(ids[:, None], tf.float32),
    }
    good = np.array([0, 1, 2, 3])
    for words, plain in functions.items():
        function = tf.function(plain, [tf.TensorSpec([None, SIZE]), tf.TensorSpec([None], tf.int64)])
        first_call(function, X, good)
        with np.testing.assert_raises_regex(tf.errors.InvalidArgumentError, words):
            function(X, good[:3] if "shapes" in words else good - 1)
        assert_allclose(function(X, good), plain(X, good), 1e-5)


def empty_and_changing_shapes():
    w = square()
    function = tf.function(lambda x: tf.reduce_sum(x @ w, 0), [tf.TensorSpec([None, SIZE])])
    for rows in [*range(20), 0, 1]:
        x = random.random((rows, SIZE), np.float32)
        assert_allclose(function(x), (x @ w.numpy()).sum(0), 1e-5)


def a_function_takes_its_parts_with_it():
    def count():
        gc.collect()
        return sum(type(each).__name__ == "Pipeline" for each in gc.get_objects())

    w = square()
    function = tf.function(lambda x: x @ w + 1)
    first_call(function, X)
    before = count()
    del function
    gc.collect()
    assert count() == before - 1


def an_input_pipeline_may_multiply():
    w = square()
    for _ in range(3):
        endless = tf.data.Dataset.from_tensors(X).repeat().map(lambda x: x @ w + 1, num_parallel_calls=2).prefetch(4)
        assert_allclose(next(kept := iter(endless)), X @ w.numpy() + 1, 1e-5)
    running.append(kept)  # while Python exits


def exports_hold_no_part():
    module = tf.Module()
    module.w = square()
    module.call = tf.function(lambda x: tf.nn.relu(x @ module.w + 1) * 2, [tf.TensorSpec(X.shape)])
    expected, _ = first_call(module.call, X)
    function = module.call.get_concrete_function()
    assert b"Tenon" not in convert_variables_to_constants_v2(function).graph.as_graph_def().SerializeToString()
    assert b"Tenon" not in tf.lite.TFLiteConverter.from_concrete_functions([function], module).convert()
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder)
        assert b"Tenon" not in tf.io.read_file(f"{folder}/saved_model.pb").numpy()
        loaded = tf.saved_model.load(folder)
    assert_allclose(first_call(loaded.call, X)[0], expected, 1e-6)


def xla_keeps_its_functions():
    w = square()
    inner = tf.function(lambda x: x @ w, jit_compile=True)
    assert_allclose(tf.function(lambda x: inner(x @ w))(X), X @ w.numpy() @ w.numpy(), 1e-5)


main(
    [
        weights_are_sent_only_when_they_change,
        trained_weights_stay_on_the_device,
        reads_see_the_writes_before_them,
        a_sum_that_grappler_made_a_variable_is_restored,
        an_order_may_rest_on_another_variable,
        python_may_write_a_variable,
        threads_share_a_total,
        loops_and_branches,
        strings,
        mistakes_raise_what_tensorflow_does,
        empty_and_changing_shapes,
        a_function_takes_its_parts_with_it,
        an_input_pipeline_may_multiply,
        exports_hold_no_part,
        xla_keeps_its_functions,
    ]
)
