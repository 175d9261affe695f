"""Preprocessing inside a pass, against OpenCV, Pillow and NumPy."""

import ctypes
from ctypes import c_bool, c_float, c_int, c_int32, c_uint8, c_uint32, c_void_p

import cv2
import numpy as np
import PIL.Image
import pytest
from onnx.helper import make_node as node

from support import Counter, Graph, TenonError, abi
from support.abi import Handle, check
from support.command import ON_CPU, parse_model, tenon
from support.images import CHANNELS_LAST, Image, Rig
from support.nodes import integers, model_of, noise, on_onnx_runtime

RGB, BGR, RGBA, BGRA, GREY, NV12, I420 = range(7)
BT601, BT601_FULL, BT709, BT709_FULL = range(4)
BILINEAR, BICUBIC, NEAREST = range(3)
STRETCH, LETTERBOX, COVER = range(3)
PARAMS = 36

frame_desc = abi.description(
    index=c_int32, size=c_int32 * 2, pitch=c_int32, chroma_row=c_int32, yuv=c_int, crop=c_int32 * 4, fit=c_int,
    place=c_int32 * 4, mean=c_float * 4, scale=c_float * 4, fill=c_uint8 * 4,
)  # fmt: skip
preprocess_desc = abi.description(
    format=c_int, source=c_int32 * 2, result=c_int32 * 2, channels=c_int32, type=c_int, filter=c_int, antialias=c_bool,
    bgr=c_bool, channels_last=c_bool, dynamic=c_bool, frames=c_uint32, frame=c_void_p,
)  # fmt: skip

on_each_side = pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
both_ways = pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])


class Preprocessed(Graph):
    def __init__(self, model, desc, name=None):
        Handle.__init__(self, "graph", "tn_graph_preprocess", Graph(model), name, desc)


def resolve(desc, *frames):
    params = np.empty((len(frames), PARAMS), np.float32)
    for frame, row in zip(frames, params, strict=True):
        check("tn_preprocess_resolve", desc, frame_desc(**frame), row.ctypes.data)
    return params


def identity(declared):
    return parse_model(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def pixels(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


@pytest.fixture
def preprocess(devices, target):
    """Gives [height, width, channels] for one frame."""

    def run(source, size, frame=None, dynamic=False, declared="float[1, h, w, 3]", **fields):
        fixed = frame_desc(**frame or {})
        height = source.shape[0] * 2 // 3 if source.ndim == 2 else source.shape[0]
        desc = preprocess_desc(
            source=(source.shape[1], height), result=size, dynamic=dynamic, frame=ctypes.addressof(fixed), **fields
        )
        pipeline = devices.compile(target, Preprocessed(identity(declared), desc))
        return pipeline.run([source[None], *[resolve(desc, frame or {})] * dynamic])[0][0]

    return run


def yuv_to_rgb(y, u, v, yuv):
    """Inverts the equations of ITU-R BT.601 and BT.709."""
    red, blue = (0.2126, 0.0722) if yuv >= BT709 else (0.299, 0.114)
    luma = np.array([red, 1 - red - blue, blue])
    forward = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    u, v = (plane.repeat(2, 0).repeat(2, 1)[: y.shape[0], : y.shape[1]] for plane in (u, v))
    zero, span = ([0, 128, 128], 255) if yuv in {BT601_FULL, BT709_FULL} else ([16, 128, 128], [219, 224, 224])
    return (((np.stack([y, u, v], -1) - np.array(zero)) / span) @ np.linalg.inv(forward).T * 255).clip(0, 255)


@on_each_side
@both_ways
@pytest.mark.parametrize(("layout", "code"), [(NV12, cv2.COLOR_YUV2BGR_NV12), (I420, cv2.COLOR_YUV2BGR_I420)])
def test_yuv_is_converted_and_resized_as_opencv_does(preprocess, dynamic, layout, code):
    source = pixels(30, 28).clip(16, 235)
    found = preprocess(source, (11, 13), {"crop": (3, 1, 22, 18)}, dynamic, format=layout, bgr=True)
    expected = cv2.resize(np.float32(cv2.cvtColor(source, code))[1:19, 3:25], (11, 13))
    np.testing.assert_allclose(found, expected, atol=1)


@on_each_side
@pytest.mark.parametrize("layout", [NV12, I420])
def test_each_item_has_its_own_frame_size_and_colours_with_no_compile(devices, target, layout):
    desc = preprocess_desc(format=layout, source=(24, 20), result=(9, 7), dynamic=True, frames=2)
    pipeline = devices.compile(target, Preprocessed(identity("float[4, 3, 7, 9]"), desc))
    compiles = devices.of(target).counter(Counter.SPECIALISATIONS)
    # Width, height, pitch and the row where chroma starts.
    for geometry in [[(24, 20, 24, 20), (13, 11, 14, 11)], [(8, 6, 16, 8), (2, 2, 2, 2)]]:
        source, frames, expected = pixels(2, 30, 24), [], []
        for yuv in range(4):
            width, height, pitch, chroma_row = geometry[yuv % 2]
            flat, rows = source[yuv % 2].ravel(), (chroma_row + 1) // 2
            y, chroma = flat[: height * pitch].reshape(-1, pitch), flat[chroma_row * pitch :][: rows * pitch]
            u, v = chroma.reshape(rows, -1, 2).transpose(2, 0, 1) if layout == NV12 else chroma.reshape(2, rows, -1)
            mean, scale = (yuv, 20, 100), (1 / 58, 0.5, yuv + 1)
            frames.append(
                {"index": yuv % 2, "size": (width, height), "pitch": pitch, "chroma_row": chroma_row, "yuv": yuv,
                 "crop": (1, 0, 0, 0), "mean": mean, "scale": scale}
            )  # fmt: skip
            colours = cv2.resize(yuv_to_rgb(y[:, :width], u, v, yuv)[:, 1:], (9, 7))
            expected.append(((colours - mean) * scale).transpose(2, 0, 1))
        np.testing.assert_allclose(pipeline.run([source, resolve(desc, *frames)])[0], expected, atol=5e-3)
    assert devices.of(target).counter(Counter.SPECIALISATIONS) == compiles


@on_each_side
@both_ways
@pytest.mark.parametrize("size", [(7, 40), (16, 5)])
@pytest.mark.parametrize(("kind", "code"), [(BILINEAR, cv2.INTER_LINEAR), (BICUBIC, cv2.INTER_CUBIC)])
def test_resizing_is_opencvs(preprocess, dynamic, size, kind, code):
    source = pixels(23, 32, 3)
    expected = cv2.resize(np.float32(source), size, interpolation=code).clip(0, 255)
    np.testing.assert_allclose(preprocess(source, size, None, dynamic, filter=kind), expected, atol=5e-3)


@on_each_side
@both_ways
@pytest.mark.parametrize("name", ["BILINEAR", "BICUBIC", "NEAREST"])
def test_antialiased_resizing_is_pillows(preprocess, dynamic, name):
    source = pixels(23, 50, 3)
    found = preprocess(
        source, (8, 40), {"crop": (2, 3, 48, 20)}, dynamic, "uint8[1, h, w, 3]", filter=globals()[name], antialias=True
    )
    expected = PIL.Image.fromarray(source).crop((2, 3, 50, 23)).resize((8, 40), PIL.Image.Resampling[name])
    np.testing.assert_allclose(found, expected, atol=name != "NEAREST", rtol=0)
    assert np.mean(found == expected) > 0.95


@on_each_side
@both_ways
def test_letterbox_and_cover(preprocess, dynamic):
    source = pixels(10, 30, 3)
    frame = {"fit": LETTERBOX, "fill": (114, 7, 0), "mean": (1, 2, 3), "scale": (2, 3, 4)}
    boxed = cv2.copyMakeBorder(
        cv2.resize(np.float32(source), (12, 4)), 3, 4, 0, 0, cv2.BORDER_CONSTANT, value=(114, 7, 0)
    )
    np.testing.assert_allclose(preprocess(source, (12, 11), frame, dynamic), (boxed - [1, 2, 3]) * [2, 3, 4], atol=5e-3)
    covered = cv2.resize(np.float32(source), (33, 11))[:, 10:22]
    np.testing.assert_allclose(preprocess(source, (12, 11), {"fit": COVER}, dynamic), covered, atol=5e-3)


@pytest.mark.parametrize("target", ["cpu"], indirect=True)
@both_ways
@pytest.mark.parametrize(
    ("layout", "width", "bgr", "order"),
    [(BGR, 3, False, [2, 1, 0]), (BGR, 3, True, [0, 1, 2]), (RGBA, 4, True, [2, 1, 0]), (BGRA, 4, False, [2, 1, 0, 3]),
     (GREY, 1, True, [0, 0, 0])],
)  # fmt: skip
def test_channels_are_put_in_the_models_order(preprocess, dynamic, layout, width, bgr, order):
    source = pixels(5, 6, width)
    found = preprocess(source, (6, 5), None, dynamic, f"uint8[1, 5, 6, {len(order)}]", format=layout, bgr=bgr)
    np.testing.assert_array_equal(found, source[..., order])


@on_each_side
def test_grey_is_opencvs(preprocess):
    source = pixels(5, 6, 3)
    found = preprocess(source, (6, 5), None, False, "float[1, 5, 6, 1]", format=BGR)
    np.testing.assert_allclose(found[..., 0], cv2.cvtColor(np.float32(source), cv2.COLOR_BGR2GRAY), atol=1e-3)


def classifier(x):
    nodes = [node("Conv", ["x", "w"], ["c"], strides=[2, 2]), node("Add", ["c", "other"], ["y"])]
    return model_of(nodes, {"other": noise(1), "x": x}, ["y"], {"w": noise(8, 3, 3, 3, scale=0.2)})


@pytest.mark.parametrize("target", ["matrix"], indirect=True)
@pytest.mark.parametrize(("dynamic", "antialias"), [(False, False), (True, False), (True, True)])
def test_the_model_behind_it_keeps_its_matrix_unit(devices, target, dynamic, antialias):
    source, frame = pixels(1, 300, 400, 3), {"mean": (120,) * 3, "scale": (1 / 58,) * 3}
    fixed = frame_desc(**frame)
    desc = preprocess_desc(
        source=(400, 300), result=(16, 12), dynamic=dynamic, antialias=antialias, frame=ctypes.addressof(fixed)
    )
    picture = PIL.Image.fromarray(source[0]).resize((16, 12), PIL.Image.Resampling.BILINEAR)
    small = np.float32(picture) if antialias else cv2.resize(np.float32(source[0]), (16, 12))
    inputs = {"other": noise(1), "x": np.ascontiguousarray((small.transpose(2, 0, 1)[None] - 120) / 58)}
    model = classifier(inputs["x"])
    pipeline = devices.compile(target, Preprocessed(model, desc, b"x"))
    assert [port.name for port in pipeline.inputs] == ["other", "x", "x.params"][: 2 + dynamic]
    (found,) = pipeline.run([inputs["other"], source, *[resolve(desc, frame)] * dynamic])
    np.testing.assert_allclose(found, on_onnx_runtime(model, inputs)[0], atol=5e-3)
    assert pipeline.plan().steps[-1].unit == "matrix"


@pytest.mark.parametrize(("dynamic", "barriers"), [(False, 0), (True, 2)])
def test_a_video_frame_takes_one_kernel_after_its_tables(device, dynamic, barriers):
    desc = preprocess_desc(format=NV12, source=(1920, 1080), dynamic=dynamic)
    plan = device.compile(Preprocessed(identity("float[1, 3, 224, 224]"), desc), units="gpu").plan()
    assert plan.barriers == barriers
    assert sum(np.prod(step.shape) > 2000 for step in plan.steps) == 1


def test_an_open_source_takes_any_size_and_batch(cpu_device):
    graph = Preprocessed(identity("float[n, 3, 4, 5]"), preprocess_desc(format=NV12))
    pipeline = cpu_device.compile(graph, just_in_time=True)
    for shape in [(2, 12, 10), (1, 9, 20)]:
        source = pixels(*shape).clip(16, 235)
        expected = [cv2.resize(np.float32(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12)), (5, 4)) for frame in source]
        np.testing.assert_allclose(pipeline.run([source])[0].transpose(0, 2, 3, 1), expected, atol=1)
    with pytest.raises(TenonError, match="10 rows, which are not a height and its half"):
        pipeline.run([pixels(1, 10, 10)])


def test_a_package_holds_the_preprocessing(cpu_device, tmp_path):
    desc = preprocess_desc(format=BGR, source=(6, 5), result=(3, 2), dynamic=True)
    with Handle(
        "package", "tn_package_create", cpu_device, Preprocessed(identity("float[1, 2, 3, 3]"), desc), None
    ) as made:
        check("tn_package_save", made, bytes(tmp_path / "m.tenon"))
    source = pixels(1, 5, 6, 3)
    np.savez(tmp_path / "in.npz", source, resolve(desc, {"crop": (1, 1, 0, 0)}))
    tenon("run", tmp_path / "m.tenon", "-i", tmp_path / "in.npz", "-o", tmp_path, *ON_CPU)
    expected = cv2.resize(np.float32(source[0, 1:, 1:, ::-1]), (3, 2))
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy")[0], expected, atol=5e-3)


def test_the_source_may_be_an_image():
    desc = preprocess_desc(format=RGB, source=(20, 12), result=(7, 5), dynamic=True)
    with Rig() as rig:
        pipeline = rig.compile(Preprocessed(identity("float[1, 5, 7, 3]"), desc), {"x": CHANNELS_LAST})
        x, found = Image(rig, "bgra8", 1, 12, 20), np.zeros((1, 5, 7, 3), np.float32)
        y = rig.tensor(found)
        rig.encode(pipeline, x=x, y=y, **{"x.params": rig.tensor(resolve(desc, {"crop": (4, 2, 15, 9)}))})
        check("tn_tensor_read", y, None, found.ctypes.data, found.nbytes)
    np.testing.assert_allclose(found[0], cv2.resize(np.float32(x.start[0, 2:11, 4:19, 2::-1]), (7, 5)), atol=5e-3)


@on_each_side
def test_parameters_that_point_outside_the_source_are_a_fault(devices, target):
    desc = preprocess_desc(source=(6, 5), result=(3, 3), dynamic=True)
    pipeline = devices.compile(target, Preprocessed(identity("float[1, 3, 3, 3]"), desc))
    with pytest.raises(TenonError, match="out of range"):
        pipeline.run([pixels(1, 5, 6, 3), resolve(desc, {"index": 1})])


@pytest.mark.parametrize(
    ("fields", "frame", "words"),
    [
        ({}, {"crop": (10, 0, 11, 4)}, r"a crop of 11x4 at \(10, 0\) is not within a frame of 20x10"),
        ({}, {"crop": (0, -1, 0, 0)}, "not within"),
        ({}, {"size": (21, 4)}, "larger than the source's 20x10"),
        ({}, {"pitch": 59}, "a pitch of 59 bytes"),
        ({}, {"pitch": 64}, "takes 640 bytes, and the source has 600"),
        ({"format": I420}, {"size": (8, 8), "pitch": 9}, "does not suit I420"),
        ({"format": NV12}, {"chroma_row": 9}, "chroma can't start at row 9"),
        ({"frames": 2}, {"index": 2}, "no frame 2"),
        ({}, {"scale": (1, np.inf)}, "channel 1 is not a finite number"),
        ({}, {"place": (0, 0, 4, -1)}, "place is 4x-1"),
        ({}, {"fit": 3}, "not a tn_fit"),
        ({}, {"yuv": 4}, "not a tn_yuv"),
        ({"format": 7}, {}, "not a tn_pixel_format"),
        ({"channels": 4}, {}, "RGB pixels can't give 4 channels"),
        ({"result": (0, 0)}, {}, "the result is 0x0"),
    ],
)
def test_a_wrong_frame_is_refused(fields, frame, words):
    with pytest.raises(TenonError, match=words):
        resolve(preprocess_desc(**{"source": (20, 10), "result": (4, 4)} | fields), frame)


@pytest.mark.parametrize(
    ("declared", "name", "words"),
    [
        ("float[1, 3, 8, 8]", b"z", 'no input "z"'),
        ("float[1, 3, 8, 9]", None, "its width is 9, and the preprocessing gives 8"),
        ("float[1, 192]", None, "four axes"),
        ("int64[1, 3, 8, 8]", None, "floats or uint8, not int64"),
        ("float[1, 5, 8, 8]", None, "can't give 5 channels"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(declared, name, words):
    with pytest.raises(TenonError, match=words):
        Preprocessed(identity(declared), preprocess_desc(source=(20, 10), result=(8, 8)), name)
