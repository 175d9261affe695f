"""The plug-in in a real VapourSynth, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

from support import BUILD
from support.clips import clip_of, planes_of, vapoursynth
from support.command import identity_model, save_model

vs = vapoursynth()


@pytest.fixture(scope="module")
def model():
    if not hasattr(vs.core, "tenon"):
        vs.core.std.LoadPlugin(str(BUILD / "libtenon_vapoursynth.so"))
    return vs.core.tenon.Model


def noise(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def upscaler(folder, inputs=3, outputs=3, size="h, w"):
    graph = f"""(float[1, {inputs}, {size}] x) => (float[1, {outputs}, H, W] y) {{
        a = Conv<pads = [1, 1, 1, 1]>(x, k)
        y = DepthToSpace<blocksize = 2>(a)
    }}"""
    return save_model(folder / "m.onnx", graph, k=noise(4 * outputs, inputs, 3, 3) / (5 * inputs))


def expected_of(path, frames):
    session = onnxruntime.InferenceSession(path)
    return [session.run(None, {"x": np.float32(frame[None])})[0][0] for frame in frames]


def all_of(clip):
    return [planes_of(frame) for frame in clip.frames(prefetch=4)]


@pytest.mark.parametrize("width", [32, 21], ids=["dense", "gaps"])
@pytest.mark.parametrize(
    ("units", "fp16", "error"), [("cpu", False, 1e-5), ("gpu", False, 1e-5), ("gpu,matrix", True, 3e-3)]
)
def test_a_clip_is_upscaled(model, tmp_path, width, units, fp16, error):
    frames, path = noise(9, 3, 10, width), upscaler(tmp_path)
    clip = model(clip_of(frames, "RGBS").std.SetFrameProps(Mine=7), path, fp16=fp16, units=units, num_streams=3)
    assert (clip.format.id, clip.width, clip.height, clip.get_frame(0).props["Mine"]) == (vs.RGBS, 2 * width, 20, 7)
    np.testing.assert_allclose(all_of(clip), expected_of(path, frames), atol=error)


def test_the_planes_of_several_clips_are_one_input(model, tmp_path):
    frames, path = np.float16(noise(2, 7, 8, 12)), upscaler(tmp_path, 7, 1)
    clips = [clip_of(frames[:, :3], "RGBH"), clip_of(frames[:, 3:6], "RGBS"), clip_of(frames[:, 6:], "GRAYS")]
    clip = model(clips, path.read_bytes(), path_is_serialization=True, output_format=1)
    assert clip.format.id == vs.GRAYH
    np.testing.assert_allclose(all_of(clip), expected_of(path, frames), rtol=2**-10)


def test_each_input_takes_its_own_planes(model, tmp_path):
    graph = "(float[1, 3, h, w] a, float[1, 1, h, w] b) => (float[1, 3, h, w] y) { y = Sub(a, b) }"
    frames = noise(2, 4, 8, 12)
    clip = model(
        [clip_of(frames[:, :3], "YUV444PS"), clip_of(frames[:, 3:], "GRAYS")], save_model(tmp_path / "m.onnx", graph)
    )
    assert clip.format.id == vs.YUV444PS
    np.testing.assert_array_equal(all_of(clip), frames[:, :3] - frames[:, 3:])


def test_any_count_of_planes_comes_out_in_properties(model, tmp_path):
    frames, path = noise(2, 3, 8, 12), upscaler(tmp_path, 3, 2)
    found = model(clip_of(frames, "RGBS"), path, flexible_output_prop="Plane")
    planes = [all_of(found["clip"].std.PropToClip(prop=f"Plane{i}")) for i in range(found["num_planes"])]
    np.testing.assert_allclose(np.concatenate(planes, 1), expected_of(path, frames), atol=1e-5)


@pytest.mark.parametrize(
    ("size", "options"),
    [("h, w", {"tilesize": 16}), ("h, w", {"tilesize": [16, 99], "overlap": [2, 2]}), ("12, 16", {"overlap": 2})],
)
def test_tiles_give_the_whole(model, tmp_path, size, options):
    frames = noise(2, 3, 30, 41)
    expected = expected_of(upscaler(tmp_path), frames)
    np.testing.assert_allclose(
        all_of(model(clip_of(frames, "RGBS"), upscaler(tmp_path, size=size), **options)), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("kind", "declared", "options", "words"),
    [
        ("RGB24", "float[1, 3, h, w]", {}, "resize.Bicubic"),
        ("YUV420PS", "float[1, 3, h, w]", {}, "no subsampling"),
        ("GRAYS", "float[1, 3, h, w]", {}, "takes 3 planes, and the clips have 1"),
        ("RGBS", "float[1, 1, h, w]", {}, "takes 1 planes, and the clips have 3"),
        ("RGBS", "uint8[1, 3, h, w]", {}, "not floats"),
        ("RGBS", "float[1, 3, 8, 8]", {}, "For tiles, give overlap"),
        ("RGBS", "float[1, 3, 32, 32]", {}, "Add borders"),
        ("RGBS", "float[1, 3, h, w]", {"tilesize": 8, "overlap": 3}, "quarter of a tile"),
        ("RGBS", "float[1, 3, h, w]", {"tilesize": 0}, "tilesize"),
        ("RGBS", "float[1, 3, h, w]", {"num_streams": 0}, "num_streams"),
        ("RGBS", "float[1, 3, h, w]", {"units": "tpu"}, "tpu"),
        ("RGBS", "float[1, 3, h, w]", {"device_id": 99}, "99"),
        ("RGBS", "float[1, 3, h, w]", {"network_path": "missing.onnx"}, "missing.onnx"),
    ],
)
def test_a_mistake_is_named(model, tmp_path, kind, declared, options, words):
    clip = vs.core.std.BlankClip(format=getattr(vs, kind), width=16, height=16)
    with pytest.raises(vs.Error, match=words):
        model(clip, **{"network_path": identity_model(tmp_path, declared)} | options)
