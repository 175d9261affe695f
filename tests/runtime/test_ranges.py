"""Dimensions with a range: one compile serves every size in it. Expected values come from ONNX Runtime."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import tenon
from support import CheckedDevice, run_guarded
from support.command import parse_model, save_array, tenon_json
from support.images import STORAGE, Image, Rig
from support.random_ranges import find_fault, ranged_case
from support.targets import SWEEP_TARGETS
from tenon import ArgumentError, Error, UnsupportedError, train
from tenon._library import check, lib

RANDOM = np.random.default_rng(19)


def weights(*shape):
    return RANDOM.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


CONSTANTS = {"zero": ints(0), "one": ints(1), "two": ints(2), "three": ints(3), "back": ints(-1), "far": ints(2**40)}


def model_of(inputs, body, outputs="y", **more):
    ports = ", ".join(name if " " in name else f"float[] {name}" for name in outputs.split(","))
    used = {name: value for name, value in CONSTANTS.items() if name in body}
    return parse_model(f"({inputs}) => ({ports}) {{ {body} }}", 20, **used | more)


def inputs_at(model, sizes):
    arrays = []
    for port in model.graph.input:
        shape = [dim.dim_value or sizes[dim.dim_param] for dim in port.type.tensor_type.shape.dim]
        is_float = port.type.tensor_type.elem_type == 1
        arrays.append(RANDOM.standard_normal(shape, np.float32) if is_float else RANDOM.integers(-2, 2, shape))
    return arrays


def reference(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda arrays: session.run(None, {port.name: x for port, x in zip(model.graph.input, arrays, strict=True)})


def some_sizes(ranges, count=4):
    """The corners, and some at random."""
    values = [range(low, high + 1, *step) for low, high, *step in ranges.values()]
    corners = itertools.product(*((each[0], each[-1]) for each in values))
    inside = ([int(RANDOM.choice(each)) for each in values] for _ in range(count))
    return [dict(zip(ranges, sizes, strict=True)) for sizes in itertools.chain(corners, inside)]


def check_sizes(pipeline, model, sizes, tolerance=2e-5, run=run_guarded):
    expect = reference(model)
    for size in sizes:
        arrays = inputs_at(model, size)
        for found, expected in zip(run(pipeline, arrays), expect(arrays), strict=True):
            assert found.shape == expected.shape, size
            np.testing.assert_allclose(
                found, expected, atol=tolerance * max(1, np.abs(expected).max()), err_msg=str(size)
            )


def made(device):
    return [device.counters[name] for name in ("shaders_compiled", "shaders_from_disk", "plans_compiled")]


def check_range(device, model, ranges, tolerance=2e-5, **options):
    pipeline = device.compile(model, ranges=ranges, **{"units": "gpu"} | options)
    before = made(device)
    check_sizes(pipeline, model, some_sizes(ranges), tolerance)
    assert made(device) == before
    assert not pipeline.widenings
    return pipeline


IMAGE = "float[1, 3, h, w] x"
PICTURES = {"h": (18, 36, 2), "w": (20, 40, 2)}


def u_net():
    body = """a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)
        b = Sigmoid(a)
        c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
        d = Conv<pads = [1, 1, 1, 1]>(c, second)
        e = Resize(d, , twice)
        f = Concat<axis = 1>(e, b)
        g = Conv<pads = [1, 1, 1, 1]>(f, third)
        i = DepthToSpace<blocksize = 2, mode = "CRD">(g)
        j = Resize(x, , twice)
        y = Add(i, j)"""
    sizes = {"first": (8, 3, 3, 3), "second": (8, 8, 3, 3), "third": (12, 16, 3, 3), "bias": (8,)}
    return model_of(IMAGE, body, twice=floats(1, 1, 2, 2), **{name: weights(*shape) for name, shape in sizes.items()})


def encoder():
    body = """e = Gather(words, ids)
        shape = Shape(ids)
        length = Gather(shape, one)
        p = Slice(places, zero, length, zero)
        x0 = Add(e, p)
        x = LayerNormalization(x0, gain)
        q0 = MatMul(x, query)
        q1 = Reshape(q0, heads)
        q = Transpose<perm = [0, 2, 1, 3]>(q1)
        k1 = Reshape(x, heads)
        k = Transpose<perm = [0, 2, 3, 1]>(k1)
        v = Transpose<perm = [0, 2, 1, 3]>(k1)
        scores = MatMul(q, k)
        shares = Softmax(scores)
        a = MatMul(shares, v)
        a1 = Transpose<perm = [0, 2, 1, 3]>(a)
        y = Reshape(a1, joined)
        pooled = ReduceMean(y, one)"""
    tables = {"words": weights(4, 32), "places": weights(64, 32), "gain": weights(32), "query": weights(32, 32) / 4}
    return model_of("int64[b, s] ids", body, "y,pooled", heads=ints(0, 0, 2, 16), joined=ints(0, 0, 32), **tables)


@pytest.mark.parametrize("name", ["gpu", "matrix", "lanes", "weak", "wide"])
def test_a_picture_network_takes_every_size(devices, name):
    target = SWEEP_TARGETS[name]
    tolerance = 5e-3 if target.precision == "fp16" else 2e-5
    pipeline = check_range(devices.of(target), u_net(), PICTURES, tolerance, **target.options)
    assert pipeline.profile_count == 1


@pytest.mark.parametrize("name", ["gpu", "matrix", "lanes"])
def test_a_text_encoder_takes_every_length(devices, name):
    target = SWEEP_TARGETS[name]
    tolerance = 5e-3 if target.precision == "fp16" else 2e-5
    check_range(devices.of(target), encoder(), {"b": (2, 3), "s": (2, 30)}, tolerance, **target.options)


ROWS = "float[m, n] x"
PAD_TO_FOUR = """shape = Shape(x)
    lacking = Neg(shape)
    after = Mod(lacking, four)
    amounts = Concat<axis = 0>(origin, after)
    a = Pad(x, amounts)
    b = CumSum<reverse = 1>(a, axis)
    y = Slice(b, origin, shape)
    z = Exp(a)"""
LAYERS = {
    "reductions": model_of(
        ROWS,
        """a = ReduceMax(x, one) b = ReduceProd(x, zero) c = ReduceMean(x) d = ReduceLogSumExp(x, one)
        e = Abs(x) f = ArgMin<axis = 1>(e) g = ArgMax<select_last_index = 1>(x)""",
        "a,b,c,d,int64[] f,int64[] g",
    ),
    "rows": model_of(
        ROWS, "a = Softmax(x) b = LogSoftmax<axis = 0>(x) c = CumSum(x, axis)", "a,b,c", axis=np.int64(1)[...]
    ),
    "products": model_of(ROWS, "e = Exp(x) t = Transpose(e) a = MatMul(e, t) b = MatMul(t, x)", "a,b"),
    "slices": model_of(
        ROWS,
        """a = Slice(x, back, far, one) b = Slice(x, one, back, zero)
        c = Slice(x, back, start, one, back) d = Slice(x, zero, two)""",
        "a,b,c,d",
        start=ints(-(2**40)),
    ),
    "concat": model_of(ROWS, "e = Exp(x) a = Concat<axis = 1>(x, e, x) b = Concat<axis = 0>(e, x)", "a,b"),
    "reshapes": model_of(
        ROWS,
        "a = Reshape(x, back) t = Transpose(x) shape = Shape(t) b = Reshape(x, shape) c = Softmax(a)",
        "a,b,c",
    ),
    "pads": model_of(
        ROWS,
        """a = Pad(x, amounts, fill) b = Pad<mode = "edge">(x, amounts) c = Pad<mode = "reflect">(x, amounts)
        d = Pad<mode = "wrap">(x, amounts)""",
        "a,b,c,d",
        amounts=ints(1, 2, 3, 1),
        fill=np.float32(7)[...],
    ),
    "pad to a multiple": model_of(ROWS, PAD_TO_FOUR, "y,z", four=ints(4), origin=ints(0, 0), axis=np.int64(1)[...]),
    "indices": model_of(
        f"{ROWS}, int64[m, 2] at",
        """a = GatherElements<axis = 1>(x, at) b = Gather(x, at)
        c = ScatterElements<axis = 1, reduction = "add">(x, at, a)""",
        "a,b,c",
    ),
    "replacing": model_of(
        f"{ROWS}, int64[m, n] at, int64[m, 1] rows, float[m, 4] few",
        """e = Exp(x) a = ScatterElements<axis = 1>(x, at, e) b = ScatterElements<axis = 1>(few, at, e)
        c = ScatterND(x, rows, e)""",
        "a,b,c",
    ),
    "top": model_of(ROWS, "a, b = TopK(x, three) c, d = TopK<axis = 0, largest = 0>(x, two)", "a,int64[] b,c"),
    "triangle": model_of(ROWS, "y = Trilu(x)"),
    "resize": model_of(
        "float[1, 2, m, n] x",
        """a = Resize<mode = "linear">(x, , twice)
        b = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , , fixed)""",
        "a,b",
        twice=floats(1, 1, 2, 2),
        fixed=ints(1, 2, 13, 17),
    ),
    "windows": model_of(
        "float[1, 2, m, n] x",
        """a = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)
        b = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(x)
        c = Conv<pads = [1, 1, 1, 1], strides = [2, 2], group = 2>(x, window)
        d = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(x, window)
        e = InstanceNormalization(x, gain, gain)""",
        "a,b,c,d,e",
        window=weights(2, 1, 3, 3),
        gain=weights(2),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_kind_of_layer_ends_where_the_size_does(device, name):
    check_range(device, LAYERS[name], {"m": (5, 11), "n": (6, 15)})


@pytest.mark.parametrize(("seed", "name"), list(enumerate(["gpu", "matrix", "lanes", "weak"] * 3, start=16)))
def test_a_random_graph_takes_smaller_sizes(devices, seed, name):
    assert find_fault(devices, SWEEP_TARGETS[name], ranged_case(seed)) is None


def mean_of_rows():
    return model_of(ROWS, "a = ReduceMean(x, one) y = Sub(x, a)")


def test_a_frame_of_any_size_compiles_submits_and_allocates_nothing():
    """The sizes are too many to be worked out ahead, and the resizing has tables for each."""
    body = """a = Conv<pads = [1, 1, 1, 1]>(x, window) b = DepthToSpace<blocksize = 2, mode = "CRD">(a)
        c = Resize<mode = "linear">(x, , twice) y = Add(b, c)"""
    model = model_of(IMAGE, body, window=weights(12, 3, 3, 3), twice=floats(1, 1, 2, 2))
    ranges, expect = {"h": (64, 128), "w": (70, 140)}, reference(model)
    with Rig("mapping") as rig:
        pipeline = rig.compile(model, {"x": 0, "y": 0}, units="gpu", ranges=ranges)
        x, y = Image(rig, "rgba32f", 1, 128, 140), Image(rig, "rgba32f", 1, 256, 280, STORAGE)
        arguments = object.__new__(tenon.Arguments)._create(lib.tn_arguments_create, pipeline)
        heap, stored = tenon.Heap(pipeline.heap_bytes, rig), y.start
        check(lib.tn_arguments_set_image(arguments, "y", y))
        for frame, size in enumerate(some_sizes(ranges, 196)):
            before = rig.counters
            check(lib.tn_arguments_set_image_part(arguments, "x", x, size["w"], size["h"]))
            check(lib.tn_arguments_prepare(arguments))
            if runs := frame % 40 < 4:
                rig.run(pipeline, arguments, heap)
            assert rig.counters == before
            if not runs:
                continue
            (expected,) = expect([x.start[:, : size["h"], : size["w"], :3].transpose(0, 3, 1, 2).copy()])
            stored[:, : 2 * size["h"], : 2 * size["w"]] = np.insert(expected, 3, 1, axis=1).transpose(0, 2, 3, 1)
            np.testing.assert_allclose(y.read(), stored, atol=1e-5)
        with pytest.raises(ArgumentError, match="a part of 141x64 is not within the image's region of 140x128"):
            check(lib.tn_arguments_set_image_part(arguments, "x", x, 141, 64))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_to_a_fixed_size_has_one_form_also_at_whole_factors(device, mode):
    model = model_of("float[1, 1, m, n] x", f'y = Resize<mode = "{mode}">(x, , , fixed)', fixed=ints(1, 1, 301, 201))
    pipeline = device.compile(model, units="gpu", ranges={"m": (36, 301), "n": (51, 101)})
    before = made(device)
    check_sizes(pipeline, model, [{"m": m, "n": n} for m in (43, 100, 301) for n in (67, 70)], 1e-4)
    assert made(device) == before
    assert pipeline.profile_count == 4  # one for each octave


def test_a_long_range_is_cut_into_parts_and_a_length_of_one_has_its_own(device):
    model = mean_of_rows()
    pipeline = device.compile(model, units="gpu", dims={"m": 3}, ranges={"n": (1, 128)})
    assert pipeline.profile_count == 4
    before = made(device)
    with ThreadPoolExecutor(2) as pool:
        sizes = [[{"m": 3, "n": n} for n in range(first, 129, 2)] for first in (1, 2)]
        list(pool.map(lambda each: check_sizes(pipeline, model, each, run=tenon.Pipeline.run), sizes))
    assert made(device) == before


def test_more_sizes_may_be_in_use_than_there_is_room_kept_for(device):
    model = mean_of_rows()
    pipeline = device.compile(model, units="gpu", dims={"m": 2}, ranges={"n": (100, 200)})
    inputs = [inputs_at(model, {"m": 2, "n": n})[0] for n in range(100, 201)]
    passes = [pipeline.bind([tenon.Tensor(x, device)]) for x in inputs]
    for x, each in zip(inputs, passes, strict=True):
        each.submit()
        np.testing.assert_allclose(each.outputs[0].numpy(), x - x.mean(1, keepdims=True), atol=1e-6)


def test_a_repair_holds_for_the_whole_range():
    model = model_of("float[m, 16] x", "a = MatMul(x, w) y = MatMul(a, w)", w=np.eye(16, dtype=np.float32) * 8)
    with CheckedDevice(cache_dir="", validate=True) as device:
        pipeline = device.compile(model, units="gpu", precision="fp16", ranges={"m": (2, 9)})
        for rows, run in ((5, tenon.Pipeline.run), (6, run_guarded), (5, run_guarded), (9, tenon.Pipeline.run)):
            x = np.full((rows, 16), 2.0**15, np.float32)
            np.testing.assert_array_equal(run(pipeline, [x])[0], x * 64)
        assert pipeline.widenings


def test_a_training_step_takes_any_length(device):
    g, table = tenon.Graph(device), weights(5, 3)
    rows = g.variable("table", table)[g.input("ids", ("n",), np.int64)]
    loss = train.squared_error(rows, g.input("targets", ("n", 3)))
    g.output("loss", loss)
    g.perform(train.minimize(loss, "sgd", 0.5))
    step = g.compile(units="gpu", ranges={"n": (2, 12)}, just_in_time=False)
    for n in (4, 12, 2, 8, 7):
        ids, targets = RANDOM.integers(0, 5, n), weights(n, 3)
        errors = table[ids] - targets
        np.testing.assert_allclose(step(ids, targets), np.mean(errors**2), rtol=1e-5)
        np.subtract.at(table, ids, errors / errors.size)


@pytest.mark.parametrize(("dims", "ranges"), [({"m": [1, 4]}, {}), ({}, {"m": (2, 4)})])
def test_any_count_of_items_runs_in_batches(device, dims, ranges):
    model = mean_of_rows()
    pipeline = device.compile(model, units="gpu", dims=dims, ranges=ranges | {"n": (2, 9)})
    check_sizes(pipeline, model, [{"m": m, "n": 7} for m in (1, 7, 9)], run=tenon.Pipeline.run_batches)


@pytest.mark.parametrize("units", ["cpu", "gpu"])
def test_a_size_outside_is_refused_unless_just_in_time(device, units):
    model, options = mean_of_rows(), {"units": units, "dims": {"m": 3}, "ranges": {"n": (4, 12, 2)}}
    pipeline = device.compile(model, **options)
    check_sizes(pipeline, model, [{"m": 3, "n": 6}])
    for n in (2, 7, 14):
        with pytest.raises(ArgumentError, match=f'"x" has n={n}, but the range is from 4 to 12 in steps of 2'):
            pipeline(np.zeros((3, n), np.float32))
    with pytest.raises(ArgumentError, match=r'"x" has the shape \[2, 6\], which no profile has'):
        pipeline(np.zeros((2, 6), np.float32))
    check_sizes(device.compile(model, just_in_time=True, **options), model, [{"m": 2, "n": 7}])


LOOP = """y = Loop(trips, , x) <body = trip(int64 i, bool going, float[m, n] a) => (bool on, float[m, n] b) {
    on = Identity(going) t = Softmax(a) b = Add(a, t) }>"""
HALVES = "a = Slice(x, zero, far, one, two) b = Slice(x, one, far, one, two) y = Add(a, b)"


@pytest.mark.parametrize(
    ("body", "n", "message"),
    [
        ("y = Neg(x)", (0, 4), 'the range of "n" is from 0 to 4'),
        ("y = Neg(x)", (5, 4), "It must go up"),
        ("y = Neg(x)", (2, 9, 2), "does not reach 9 from 2 in steps of 2"),
        (HALVES, (4, 8), 'which may need a step. At n=7: .*"y_layer"'),
        ("a = NonZero(x) y = Cast<to = 1>(a)", (2, 4), '"a_layer" .NonZero. has a size that depends on data'),
        (LOOP, (2, 4), '"y_layer" .Loop. is a loop'),
    ],
)
def test_what_a_range_cannot_serve_is_named(device, body, n, message):
    model = model_of(ROWS, body, **{"trips": np.array(40)} if "trips" in body else {})
    with pytest.raises(Error, match=message):
        device.compile(model, units="gpu", dims={"m": 3}, ranges={"n": n})


def test_a_range_is_for_one_open_dimension_that_has_no_sizes(device):
    with pytest.raises(ArgumentError, match='no open dimension "k"'):
        device.compile(mean_of_rows(), ranges={"k": (1, 2)})
    with pytest.raises(ArgumentError, match='"n" has a range, and is given again'):
        device.compile(mean_of_rows(), dims={"m": 1, "n": 2}, ranges={"n": (1, 2)})
    with pytest.raises(ArgumentError, match="65 profiles beside the ranges"):
        device.compile(mean_of_rows(), dims={"m": range(1, 66)}, ranges={"n": (1, 2)})
    with pytest.raises(UnsupportedError, match="at most 4 may"):
        device.compile(mean_of_rows(), ranges=dict.fromkeys("abcde", (1, 2)))


def test_an_index_past_the_size_in_hand_is_a_fault(device):
    model = model_of("float[n] x, int64[2] at", "y = Gather(x, at)")
    pipeline, x = device.compile(model, units="gpu", ranges={"n": (2, 9)}), floats(1, 2, 3, 4)
    np.testing.assert_array_equal(pipeline(x, ints(3, -4)), [4, 1])
    for index in (4, -5):
        with pytest.raises(ArgumentError, match="y_layer"):
            pipeline(x, ints(0, index))


@pytest.mark.parametrize("places", ["n", "4"])
def test_a_replacing_scatter_does_not_take_the_place_past_the_end(device, places):
    model = model_of(f"float[{places}] x, int64[n] at", "c = Cast<to = 1>(at) y = ScatterElements(x, at, c)")
    pipeline, x = device.compile(model, units="gpu", ranges={"n": (2, 9)}), floats(5, 6, 7, 8)
    np.testing.assert_array_equal(pipeline(x, ints(3, -4, -1, 1)), [-4, 1, 7, -1])
    for index in (4, -5):
        with pytest.raises(ArgumentError, match="y_layer"):
            pipeline(x, ints(0, 1, 2, index))


def test_a_derived_dimension_follows_its_range(device, tmp_path):
    model = model_of("float[1, n] x, float[1, m] history", "a = Concat<axis = 1>(x, x) y = Add(a, history)")
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "2*n"
    pipeline = device.compile(model, units="gpu", ranges={"n": (3, 9)})
    check_sizes(pipeline, model, [{"n": n, "2*n": 2 * n} for n in (3, 4, 9)])
    for length, message in ((7, "2.n=7, but the range is from 6 to 18 in steps of 2"), (8, "an earlier axis has n=3")):
        with pytest.raises(ArgumentError, match=message):
            pipeline(np.zeros((1, 3), np.float32), np.zeros((1, length), np.float32))
    onnx.save(model, source := tmp_path / "model.onnx")
    x = save_array(tmp_path / "x.npy", [[1, 2, 3, 4]])
    assert tenon_json("check", source, "--dim", "n=3..9", "--units", "gpu", "-i", x)["passed"]


def test_a_package_keeps_the_range_and_its_shaders(tmp_path):
    onnx.save(mean_of_rows(), source := tmp_path / "model.onnx")
    package, x = tmp_path / "model.tenon", RANDOM.standard_normal((3, 10), np.float32)
    tenon_json("compile", source, "--dim", "m=3", "--dim", "n=4..12:2", "--units", "gpu", "-o", package)
    tenon_json("run", package, "-i", save_array(tmp_path / "x.npy", x), "-o", tmp_path / "out")
    np.testing.assert_allclose(np.load(tmp_path / "out/output_0.npy"), x - x.mean(1, keepdims=True), atol=1e-6)
    with tenon.Device(cache_dir="") as device:
        pipeline = tenon.load(package, device, trusted=True)
        check_sizes(pipeline, mean_of_rows(), [{"m": 3, "n": n} for n in (4, 8, 12)], run=tenon.Pipeline.run)
        assert (device.counters["shaders_compiled"], device.counters["plans_compiled"]) == (0, 1)
