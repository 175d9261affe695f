"""Preprocessing inside a pass, against OpenCV, Pillow and NumPy."""

import cv2
import numpy as np
import PIL.Image
import pytest
from onnx.helper import make_node as node

from support import run_guarded
from support.clips import zimg
from support.command import ON_CPU, parse_model, tenon
from support.images import CHANNELS_LAST, Image, Rig
from support.nodes import integers, model_of, noise, on_onnx_runtime
from tenon import Error, Model, Preprocessing, Tensor

YUVS = ["bt601", "bt601_full", "bt709", "bt709_full"]

on_each_side = pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
both_ways = pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])


def preprocessed(declared, steps, name=None):
    return Model(parse_model(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")).with_preprocessing(steps, name)


def resolve(steps, *frames):
    return np.stack([steps.params(**frame) for frame in frames])


def pixels(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


@pytest.fixture
def preprocess(devices, target):
    """Gives [height, width, channels] for one frame."""

    def run(source, size, frame=None, dynamic=False, declared="float[1, h, w, 3]", **fields):
        height = source.shape[0] * 2 // 3 if source.ndim == 2 else source.shape[0]
        steps = Preprocessing(source=(source.shape[1], height), result=size, dynamic=dynamic, **fields, **frame or {})
        pipeline = devices.compile(target, preprocessed(declared, steps))
        return run_guarded(pipeline, [source[None], *[resolve(steps, frame or {})] * dynamic])[0][0]

    return run


def yuv_to_rgb(planes, yuv):
    """Inverts the equations of ITU-R BT.601 and BT.709, on planes of one size."""
    red, blue = (0.2126, 0.0722) if "709" in yuv else (0.299, 0.114)
    luma = np.array([red, 1 - red - blue, blue])
    forward = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    zero, span = ([0, 128, 128], 255) if "full" in yuv else ([16, 128, 128], [219, 224, 224])
    return (((np.stack(planes, -1) - np.array(zero)) / span) @ np.linalg.inv(forward).T * 255).clip(0, 255)


def bilinear_yuv(y, u, v, yuv, size, crop=(0, 0, 0, 0)):
    """NumPy's interpolation of each plane's samples within the crop, from where they are sited."""

    def along(plane, axis, shared, site):
        start, length = crop[1 - axis], crop[3 - axis] or y.shape[axis] - crop[1 - axis]
        samples = np.arange(start // shared, (start + length - 1) // shared + 1)
        points = start + (np.arange(size[1 - axis]) + 0.5) * length / size[1 - axis]
        return np.apply_along_axis(lambda line: np.interp(points, samples * shared + site, line[samples]), axis, plane)

    chroma = [along(along(plane, 0, 2, 1), 1, 2, 1 if yuv == "bt601_full" else 0.5) for plane in (u, v)]
    return yuv_to_rgb([along(along(y, 0, 1, 0.5), 1, 1, 0.5), *chroma], yuv)


def planes_of(source, layout="nv12"):
    y, chroma = np.split(source, [len(source) * 2 // 3])
    if layout == "nv12":
        return y, chroma[:, ::2], chroma[:, 1::2]
    return y, *chroma.reshape(2, len(chroma), -1)


@on_each_side
@both_ways
@pytest.mark.parametrize("layout", ["nv12", "i420"])
def test_a_crop_of_yuv_has_its_chroma_in_place(preprocess, dynamic, layout):
    source, crop = pixels(30, 28), (3, 1, 22, 18)
    found = preprocess(source, (31, 13), {"crop": crop}, dynamic, format=layout, bgr=True)
    np.testing.assert_allclose(
        found[..., ::-1], bilinear_yuv(*planes_of(source, layout), "bt601", (31, 13), crop), atol=5e-3
    )


@on_each_side
@both_ways
@pytest.mark.parametrize(("layout", "code"), [("nv12", cv2.COLOR_YUV2BGR_NV12), ("i420", cv2.COLOR_YUV2BGR_I420)])
def test_nearest_yuv_is_opencvs(preprocess, dynamic, layout, code):
    source = pixels(30, 28).clip(16, 235)
    found = preprocess(source, (22, 18), {"crop": (3, 1, 22, 18)}, dynamic, format=layout, bgr=True, filter="nearest")
    np.testing.assert_allclose(found, cv2.cvtColor(source, code)[1:19, 3:25], atol=1)


@on_each_side
@both_ways
@pytest.mark.parametrize("size", [(64, 48), (20, 14)])
@pytest.mark.parametrize(("kind", "yuv", "matrix"), [("bicubic", "bt709", "709"), ("bilinear", "bt601_full", "170m")])
def test_yuv_agrees_with_zimg(preprocess, dynamic, size, kind, yuv, matrix):
    source, is_jpeg = pixels(72, 64) // 2 + 64, yuv == "bt601_full"
    found = preprocess(source, size, {"yuv": yuv}, dynamic, format="nv12", filter=kind, antialias=True)
    tags = {"matrix_in_s": matrix, "range_in_s": "full" if is_jpeg else "limited", "chromaloc_in": int(is_jpeg)}
    expected = np.stack(zimg(planes_of(source), "420", "RGBS", kind.title(), width=size[0], height=size[1], **tags), -1)
    inner = np.s_[3:-3, 3:-3]  # at an edge, zimg mirrors and Pillow does not
    np.testing.assert_allclose(found[inner], (expected[inner] * 255).clip(0, 255), atol=0.02)


@on_each_side
@pytest.mark.parametrize("top", [0, -37, -70])
def test_a_part_of_a_yuv_picture_is_that_of_the_whole(preprocess, top):
    source, fields = pixels(300, 16), {"format": "i420", "filter": "bicubic", "antialias": True}
    whole = preprocess(source, (8, 80), {"crop": (0, 3, 0, 0)}, **fields)
    part = preprocess(source, (8, 10), {"crop": (0, 3, 0, 0), "place": (0, top, 8, 80)}, **fields)
    np.testing.assert_allclose(part, whole[-top : 10 - top], atol=5e-3)


@on_each_side
@pytest.mark.parametrize("layout", ["nv12", "i420"])
def test_each_item_has_its_own_frame_size_and_colours_with_no_compile(devices, target, layout):
    steps = Preprocessing(format=layout, source=(24, 20), result=(9, 7), dynamic=True, frames=2)
    pipeline = devices.compile(target, preprocessed("float[4, 3, 7, 9]", steps))
    compiles = devices.of(target).counters["plans_compiled"]
    # Width, height, pitch and the row where chroma starts.
    for geometry in [[(24, 20, 24, 20), (13, 11, 14, 11)], [(8, 6, 16, 8), (2, 2, 2, 2)]]:
        source, frames, expected = pixels(2, 30, 24), [], []
        for yuv in range(4):
            width, height, pitch, chroma_row = geometry[yuv % 2]
            flat, rows = source[yuv % 2].ravel(), (chroma_row + 1) // 2
            y, chroma = flat[: height * pitch].reshape(-1, pitch), flat[chroma_row * pitch :][: rows * pitch]
            u, v = chroma.reshape(rows, -1, 2).transpose(2, 0, 1) if layout == "nv12" else chroma.reshape(2, rows, -1)
            mean, scale = (yuv, 20, 100), (1 / 58, 0.5, yuv + 1)
            frames.append(
                {"index": yuv % 2, "size": (width, height), "pitch": pitch, "chroma_row": chroma_row, "yuv": YUVS[yuv],
                 "crop": (1, 0, 0, 0), "mean": mean, "scale": scale}
            )  # fmt: skip
            colours = bilinear_yuv(y[:, :width], u, v, YUVS[yuv], (9, 7), (1, 0, 0, 0))
            expected.append(((colours - mean) * scale).transpose(2, 0, 1))
        np.testing.assert_allclose(run_guarded(pipeline, [source, resolve(steps, *frames)])[0], expected, atol=5e-3)
    assert devices.of(target).counters["plans_compiled"] == compiles


@on_each_side
@both_ways
@pytest.mark.parametrize("size", [(7, 40), (16, 5)])
@pytest.mark.parametrize(("kind", "code"), [("bilinear", cv2.INTER_LINEAR), ("bicubic", cv2.INTER_CUBIC)])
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
        source, (8, 40), {"crop": (2, 3, 48, 20)}, dynamic, "uint8[1, h, w, 3]", filter=name.lower(), antialias=True
    )
    expected = PIL.Image.fromarray(source).crop((2, 3, 50, 23)).resize((8, 40), PIL.Image.Resampling[name])
    np.testing.assert_allclose(found, expected, atol=name != "NEAREST", rtol=0)
    assert np.mean(found == expected) > 0.95


@on_each_side
@both_ways
def test_letterbox_and_cover(preprocess, dynamic):
    source = pixels(10, 30, 3)
    frame = {"fit": "letterbox", "fill": (114, 7, 0), "mean": (1, 2, 3), "scale": (2, 3, 4)}
    boxed = cv2.copyMakeBorder(
        cv2.resize(np.float32(source), (12, 4)), 3, 4, 0, 0, cv2.BORDER_CONSTANT, value=(114, 7, 0)
    )
    np.testing.assert_allclose(preprocess(source, (12, 11), frame, dynamic), (boxed - [1, 2, 3]) * [2, 3, 4], atol=5e-3)
    covered = cv2.resize(np.float32(source), (33, 11))[:, 10:22]
    np.testing.assert_allclose(preprocess(source, (12, 11), {"fit": "cover"}, dynamic), covered, atol=5e-3)


@pytest.mark.parametrize("target", ["cpu"], indirect=True)
@both_ways
@pytest.mark.parametrize(
    ("layout", "width", "bgr", "order"),
    [("bgr", 3, False, [2, 1, 0]), ("bgr", 3, True, [0, 1, 2]), ("rgba", 4, True, [2, 1, 0]),
     ("bgra", 4, False, [2, 1, 0, 3]), ("gray", 1, True, [0, 0, 0])],
)  # fmt: skip
def test_channels_are_put_in_the_models_order(preprocess, dynamic, layout, width, bgr, order):
    source = pixels(5, 6, width)
    found = preprocess(source, (6, 5), None, dynamic, f"uint8[1, 5, 6, {len(order)}]", format=layout, bgr=bgr)
    np.testing.assert_array_equal(found, source[..., order])


@on_each_side
def test_grey_is_opencvs(preprocess):
    source = pixels(5, 6, 3)
    found = preprocess(source, (6, 5), None, False, "float[1, 5, 6, 1]", format="bgr")
    np.testing.assert_allclose(found[..., 0], cv2.cvtColor(np.float32(source), cv2.COLOR_BGR2GRAY), atol=1e-3)


def classifier(x):
    nodes = [node("Conv", ["x", "w"], ["c"], strides=[2, 2]), node("Add", ["c", "other"], ["y"])]
    return model_of(nodes, {"other": noise(1), "x": x}, ["y"], {"w": noise(8, 3, 3, 3, scale=0.2)})


@pytest.mark.parametrize("target", ["matrix"], indirect=True)
@pytest.mark.parametrize(("dynamic", "antialias"), [(False, False), (True, False), (True, True)])
def test_the_model_behind_it_keeps_its_matrix_unit(devices, target, dynamic, antialias):
    source, frame = pixels(1, 300, 400, 3), {"mean": (120,) * 3, "scale": (1 / 58,) * 3}
    steps = Preprocessing(source=(400, 300), result=(16, 12), dynamic=dynamic, antialias=antialias, **frame)
    picture = PIL.Image.fromarray(source[0]).resize((16, 12), PIL.Image.Resampling.BILINEAR)
    small = np.float32(picture) if antialias else cv2.resize(np.float32(source[0]), (16, 12))
    inputs = {"other": noise(1), "x": np.ascontiguousarray((small.transpose(2, 0, 1)[None] - 120) / 58)}
    model = classifier(inputs["x"])
    pipeline = devices.compile(target, Model(model).with_preprocessing(steps, "x"))
    assert [port.name for port in pipeline.inputs] == ["other", "x", "x.params"][: 2 + dynamic]
    (found,) = run_guarded(pipeline, [inputs["other"], source, *[resolve(steps, frame)] * dynamic])
    np.testing.assert_allclose(found, on_onnx_runtime(model, inputs)[0], atol=5e-3)
    assert pipeline.explain().steps[-1].unit == "matrix"


@pytest.mark.parametrize(("dynamic", "barriers"), [(False, 1), (True, 4)])
def test_a_video_frame_takes_three_kernels_after_its_tables(device, dynamic, barriers):
    steps = Preprocessing(format="nv12", source=(1920, 1080), dynamic=dynamic)
    plan = device.compile(preprocessed("float[1, 3, 224, 224]", steps), units="gpu").explain()
    assert plan.barriers == barriers
    assert sum(np.prod(step.shape) > 2000 for step in plan.steps) == 3


def test_an_open_source_takes_any_size_and_batch(cpu_device):
    graph = preprocessed("float[n, 3, 4, 5]", Preprocessing(format="nv12"))
    pipeline = cpu_device.compile(graph, just_in_time=True)
    for shape in [(2, 12, 10), (1, 9, 20)]:
        source = pixels(*shape).clip(16, 235)
        expected = [bilinear_yuv(*planes_of(frame), "bt601", (5, 4)) for frame in source]
        np.testing.assert_allclose(pipeline.run([source])[0].transpose(0, 2, 3, 1), expected, atol=1)
    with pytest.raises(Error, match="10 rows, which are not a height and its half"):
        pipeline.run([pixels(1, 10, 10)])


def test_a_package_holds_the_preprocessing(cpu_device, tmp_path):
    steps = Preprocessing(format="bgr", source=(6, 5), result=(3, 2), dynamic=True)
    preprocessed("float[1, 2, 3, 3]", steps).save_package(tmp_path / "m.tenon", cpu_device, just_in_time=False)
    source = pixels(1, 5, 6, 3)
    np.savez(tmp_path / "in.npz", source, resolve(steps, {"crop": (1, 1, 0, 0)}))
    tenon("run", tmp_path / "m.tenon", "-i", tmp_path / "in.npz", "-o", tmp_path, *ON_CPU)
    expected = cv2.resize(np.float32(source[0, 1:, 1:, ::-1]), (3, 2))
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy")[0], expected, atol=5e-3)


def test_the_source_may_be_an_image():
    steps = Preprocessing(format="rgb", source=(20, 12), result=(7, 5), dynamic=True)
    with Rig() as rig:
        pipeline = rig.compile(preprocessed("float[1, 5, 7, 3]", steps), {"x": CHANNELS_LAST})
        x, y = Image(rig, "bgra8", 1, 12, 20), Tensor(np.zeros((1, 5, 7, 3), np.float32), rig)
        rig.encode(pipeline, x=x, y=y, **{"x.params": Tensor(resolve(steps, {"crop": (4, 2, 15, 9)}), rig)})
        found = y.numpy()
    np.testing.assert_allclose(found[0], cv2.resize(np.float32(x.start[0, 2:11, 4:19, 2::-1]), (7, 5)), atol=5e-3)


@on_each_side
def test_parameters_that_point_outside_the_source_are_a_fault(devices, target):
    steps = Preprocessing(source=(6, 5), result=(3, 3), dynamic=True)
    pipeline = devices.compile(target, preprocessed("float[1, 3, 3, 3]", steps))
    with pytest.raises(Error, match="out of range"):
        run_guarded(pipeline, [pixels(1, 5, 6, 3), resolve(steps, {"index": 1})])


@pytest.mark.parametrize(
    ("fields", "frame", "words"),
    [
        ({}, {"crop": (10, 0, 11, 4)}, r"a crop of 11x4 at \(10, 0\) is not within a frame of 20x10"),
        ({}, {"crop": (0, -1, 0, 0)}, "not within"),
        ({}, {"size": (21, 4)}, "larger than the source's 20x10"),
        ({}, {"pitch": 59}, "a pitch of 59 bytes"),
        ({}, {"pitch": 64}, "takes 640 bytes, and the source has 600"),
        ({"format": "i420"}, {"size": (8, 8), "pitch": 9}, "does not suit I420"),
        ({"format": "nv12"}, {"chroma_row": 9}, "chroma can't start at row 9"),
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
    with pytest.raises(Error, match=words):
        resolve(Preprocessing(**{"source": (20, 10), "result": (4, 4)} | fields), frame)


@pytest.mark.parametrize(
    ("declared", "name", "words"),
    [
        ("float[1, 3, 8, 8]", "z", 'no input "z"'),
        ("float[1, 3, 8, 9]", None, "its width is 9, and the preprocessing gives 8"),
        ("float[1, 192]", None, "four axes"),
        ("int64[1, 3, 8, 8]", None, "floats or uint8, not int64"),
        ("float[1, 5, 8, 8]", None, "can't give 5 channels"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(declared, name, words):
    with pytest.raises(Error, match=words):
        preprocessed(declared, Preprocessing(source=(20, 10), result=(8, 8)), name)
