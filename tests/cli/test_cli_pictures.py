"""`tenon run` from pictures to pictures, read back by Pillow, OpenCV and OpenEXR."""

import json
import resource

import cv2
import numpy as np
import onnx
import onnxruntime
import OpenEXR
import pytest
from PIL import Image, ImageCms

from support.command import ON_CPU, ON_GPU, assert_refused, identity_model, parse_model, save_model, tenon, tenon_json

RGB = "float[1, 3, h, w]"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def levels(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def saved(path, pixels, **options):
    path.parent.mkdir(exist_ok=True, parents=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def opened(path):
    return np.asarray(Image.open(path))


def doubled(pixels):
    return pixels.repeat(2, 0).repeat(2, 1)


def doubler(folder, declared=RGB):
    graph = f"({declared} x) => (float[1, 3, H, W] y) {{ y = Resize(x, , s) }}"
    return save_model(folder / "double.onnx", graph, s=np.float32([1, 1, 2, 2]))


def blurrer(folder, declared=RGB, then="y = Identity(a)"):
    weights = np.random.default_rng(0).random((3, 3, 3, 3), np.float32) / 14
    graph = f"({declared} x) => ({declared} y) {{ a = Conv<pads = [1, 1, 1, 1]>(x, w) {then} }}"
    return save_model(folder / "blur.onnx", graph, w=weights)


def expected_of(model, pixels):
    (y,) = onnxruntime.InferenceSession(model).run(None, {"x": np.float32(pixels / 255).transpose(2, 0, 1)[None]})
    return (y[0].transpose(1, 2, 0) * 255).clip(0, 255)


def write_exr(path, channels, **header):
    OpenEXR.File({"type": OpenEXR.scanlineimage} | header, dict(channels)).write(str(path))
    return path


def read_exr(path):
    return {name: one.pixels for name, one in OpenEXR.File(str(path), separate_channels=True).channels().items()}


@pytest.mark.parametrize("ending", ["png", "TIFF", "webp", "jpg"])
def test_a_picture_comes_out_with_its_profile(tmp_path, ending):
    pixels = cv2.resize(levels(3, 4, 3), (23, 17))
    source, out = saved(tmp_path / f"in.{ending}", pixels, icc_profile=PROFILE), tmp_path / f"new/out.{ending}"
    report = tenon_json("run", doubler(tmp_path), "-i", source, "-o", out, *ON_CPU)
    assert report["picture"] == {"file": str(out), "width": 46, "height": 34, "channels": 3, "bits": 8}
    reference = (
        saved(tmp_path / f"ref.{ending}", doubled(opened(source)), quality=95, subsampling=0)
        if ending == "jpg"
        else None
    )
    np.testing.assert_array_equal(opened(out), opened(reference) if reference else doubled(opened(source)))
    assert Image.open(out).info["icc_profile"] == PROFILE


@pytest.mark.parametrize("units", [ON_CPU, ON_GPU])
@pytest.mark.parametrize("ending", ["png", "tif"])
def test_16_bits_and_alpha_are_kept(tmp_path, units, ending):
    pixels = levels(9, 14, 4, dtype=np.uint16)
    cv2.imwrite(tmp_path / "in.png", pixels)
    tenon("run", doubler(tmp_path), "-i", tmp_path / "in.png", "-o", tmp_path / f"out.{ending}", *units)
    found = cv2.imread(tmp_path / f"out.{ending}", cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(found[..., :3], doubled(pixels[..., :3]))
    alpha = Image.fromarray(np.float32(pixels[..., 3])).resize((28, 18), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(found[..., 3], np.clip(alpha, 0, 65535), atol=1)


def test_alpha_follows_a_crop_and_lies_on_white_in_a_jpeg(tmp_path):
    pixels, model = levels(12, 16, 4), identity_model(tmp_path, RGB)
    tenon("run", model, "-i", saved(tmp_path / "in.png", pixels), "-o", tmp_path / "a.png", "--crop", "8", *ON_CPU)
    np.testing.assert_array_equal(opened(tmp_path / "a.png"), pixels[2:10, 4:12])
    tenon(
        "run",
        model,
        "-i",
        saved(tmp_path / "in.png", pixels * np.uint8([1, 1, 1, 0])),
        "-o",
        tmp_path / "a.jpg",
        *ON_CPU,
    )
    assert (opened(tmp_path / "a.jpg") == 255).all()


@pytest.mark.parametrize(
    ("declared", "channels", "flags"),
    [
        ("float[1, h, w, 4]", (4,), ()),
        ("uint8[1, h, w, 3]", (3,), ("--bgr",)),
        ("float[1, 1, h, w]", (), ()),
        ("float[1, 1, h, w]", (2,), ()),
        ("float16[3, h, w]", (3,), ()),
        (RGB, (3,), ("--bgr", "--white", "255", "--mean", "100,110,120", "--std", "50,60,70")),
        ("float[1, 3, 16, 32]", (4,), ()),
    ],
)
def test_an_identity_returns_the_picture(tmp_path, declared, channels, flags):
    source = saved(tmp_path / "in.png", levels(7, 10, *channels))
    tenon("run", identity_model(tmp_path, declared), "-i", source, "-o", tmp_path / "out.png", *flags, *ON_CPU)
    np.testing.assert_array_equal(opened(tmp_path / "out.png"), opened(source))


@pytest.mark.parametrize("compression", ["NO", "RLE", "ZIP", "ZIPS", "PIZ", "PXR24", "B44", "DWAA", "DWAB"])
@pytest.mark.parametrize(
    ("dtype", "names", "tiled"), [("f2", "RGBA", False), ("f2", "RGB", True), ("f4", "RGBZ", False), ("f4", "Y", True)]
)
def test_exr_keeps_what_is_brighter_than_white(tmp_path, compression, dtype, names, tiled):
    planes = {
        name: (levels(37, 50 + i)[:, :50] / (255 if name == "A" else 3)).astype(dtype) for i, name in enumerate(names)
    }
    header = {"compression": getattr(OpenEXR, f"{compression}_COMPRESSION")}
    if tiled:
        header |= {"type": OpenEXR.tiledimage, "tiles": OpenEXR.TileDescription()}
    source = write_exr(tmp_path / "in.exr", planes, **header)
    model = identity_model(tmp_path, "float[1, 1, h, w]" if names == "Y" else RGB)
    tenon("run", model, "-i", source, "-o", tmp_path / "out.exr", *ON_CPU)
    found, expected = read_exr(tmp_path / "out.exr"), read_exr(source)
    assert set(found) == set(names) - {"Z"}
    for name, plane in found.items():
        np.testing.assert_allclose(plane, np.float32(expected[name]), rtol=1e-6)


def test_an_exr_that_cant_be_read_is_refused(tmp_path):
    plane, command = np.ones((40, 40), "f4"), ["run", doubler(tmp_path), "-o", tmp_path / "out.exr", *ON_CPU, "-i"]
    assert_refused([*command, write_exr(tmp_path / "a.exr", {"N.x": plane, "N.y": plane})], "N.x, N.y")
    whole = write_exr(tmp_path / "a.exr", {"Y": plane}).read_bytes()
    for length in (20, len(whole) - 9):
        (tmp_path / "a.exr").write_bytes(whole[:length])
        assert_refused([*command, tmp_path / "a.exr"], "a.exr", "damaged")
    assert not (tmp_path / "out.exr").exists()


def test_a_number_is_an_input(tmp_path):
    graph = f"({RGB} a, {RGB} b, float[1] t) => ({RGB} y) {{ d = Sub(b, a) s = Mul(d, t) y = Add(a, s) }}"
    a, b = levels(6, 8, 3), levels(6, 9, 3)[:, :8]
    files = saved(tmp_path / "a.png", a), saved(tmp_path / "b.png", b)
    tenon("run", save_model(tmp_path / "m.onnx", graph), "-i", *files, "t=0.25", "-o", tmp_path / "out.png", *ON_CPU)
    np.testing.assert_allclose(opened(tmp_path / "out.png"), 0.75 * a + 0.25 * b, atol=0.501)
    tenon("run", identity_model(tmp_path, "int64"), "-i", f"x={-(2**62) - 1}", "-o", tmp_path, *ON_CPU)
    assert np.load(tmp_path / "output_0.npy") == -(2**62) - 1
    assert_refused(["run", identity_model(tmp_path, "int64"), "-i", "x=0.5", *ON_CPU], "0.5", "int64")


def test_a_number_fills_a_plane(tmp_path):
    graph = f"({RGB} x, float[1, 1, h, w] s) => (float[1, 4, h, w] y) {{ y = Concat<axis = 1>(x, s) }}"
    model, source = save_model(tmp_path / "m.onnx", graph), saved(tmp_path / "in.png", levels(6, 8, 3))
    tenon("run", model, "-i", source, "s=0.2", "-o", tmp_path / "out.png", *ON_CPU)
    np.testing.assert_array_equal(opened(tmp_path / "out.png"), np.dstack([opened(source), np.full((6, 8), 51)]))


def test_a_folder_of_pictures_gives_a_folder_of_pictures(tmp_path):
    made = {"a.png": "a.png", "a.bmp": "a.bmp.png", "b.bmp": "b.png", "deep/c.tif": "deep/c.tif"}
    for i, name in enumerate(made):
        saved(tmp_path / "in" / name, levels(5, 6 + i // 2, 3))
    (tmp_path / "in/notes.txt").write_text("no picture")
    command = ["run", doubler(tmp_path), "-i", "in", *ON_CPU]
    done = tenon(*command, "-o", "out", "--json", status=2, cwd=tmp_path)
    assert [line["file"] for line in map(json.loads, done.stdout.splitlines()) if "error" in line] == ["in/notes.txt"]
    assert len(list((tmp_path / "out").rglob("*.*"))) == len(made)
    for name, output in made.items():
        np.testing.assert_array_equal(opened(tmp_path / "out" / output), doubled(opened(tmp_path / "in" / name)))
    assert_refused([*command, "-o", "in"], "would replace", cwd=tmp_path)
    tenon(*command, "-o", "arrays", "--format", "npy", status=2, cwd=tmp_path)
    assert np.load(tmp_path / "arrays/a.png/output_0.npy").shape == (1, 3, 10, 12)
    printed = tenon(*command, status=2, cwd=tmp_path).stdout
    assert "1x3x10x12" in printed
    assert "%" not in printed


def test_a_picture_is_padded_to_the_models_stride(tmp_path):
    body = "p = MaxPool<kernel_shape = [8, 8], strides = [8, 8]>(x) u = Resize(p, , s) y = Min(x, u)"
    model = save_model(tmp_path / "m.onnx", f"({RGB} x) => ({RGB} y) {{ {body} }}", s=np.float32([1, 1, 8, 8]))
    source = saved(tmp_path / "in.png", levels(13, 27, 3))
    tenon("run", model, "-i", source, "-o", tmp_path / "out.png", *ON_CPU)
    np.testing.assert_array_equal(opened(tmp_path / "out.png"), opened(source))


def test_tiles_start_by_themselves(tmp_path):
    pixels, model = levels(300, 400, 3), blurrer(tmp_path)
    command = ["-i", saved(tmp_path / "in.png", pixels), "--units", "gpu", "--limit", "device_bytes=2M"]
    assert tenon_json("run", model, *command, "-o", tmp_path / "out.png")["tiles"] > 1
    np.testing.assert_allclose(opened(tmp_path / "out.png"), expected_of(model, pixels), atol=0.501)
    assert tenon_json("run", model, *command, "-o", tmp_path / "arrays")["tiles"] > 1
    model = blurrer(tmp_path, then="m = GlobalMaxPool(a) y = Div(a, m)")
    assert_refused(["run", model, *command, "-o", tmp_path / "out.png"], "device_bytes", "m_layer", "--blend")


@pytest.mark.parametrize(("declared", "height"), [(RGB, 45), ("float[1, 3, 16, 24]", 45), (RGB, 9)])
def test_blended_tiles_are_exact_for_a_model_that_looks_nearby(tmp_path, declared, height):
    pixels = levels(height, 70, 3)
    expected = expected_of(blurrer(tmp_path), pixels)
    source = saved(tmp_path / "in.png", pixels)
    tenon("run", blurrer(tmp_path, declared), "-i", source, "-o", tmp_path / "out.png", "--blend", "16", *ON_CPU)
    np.testing.assert_allclose(opened(tmp_path / "out.png"), expected, atol=0.501)


def test_blended_tiles_fade_into_each_other(tmp_path):
    graph = f"({RGB} x) => (float[1, 3, H, W] y) {{ m = GlobalMaxPool(x) a = Max(x, m) y = Resize(a, , s) }}"
    model = save_model(tmp_path / "m.onnx", graph, s=np.float32([1, 1, 2, 2]))
    pixels = np.zeros((8, 24, 3), np.uint8)
    pixels[0, -1] = 240
    tenon(
        "run",
        model,
        "-i",
        saved(tmp_path / "in.png", pixels),
        "-o",
        tmp_path / "out.png",
        "--blend",
        "16",
        "--overlap",
        "8",
        *ON_CPU,
    )
    assert opened(tmp_path / "out.png")[5, :, 0].tolist() == [0] * 20 + list(range(15, 240, 30)) + [240] * 20


def test_levels_far_past_white_are_not_clipped_in_silence(tmp_path):
    model = save_model(tmp_path / "m.onnx", f"({RGB} x) => ({RGB} y) {{ y = Mul(x, k) }}", k=np.float32(255))
    source = saved(tmp_path / "in.png", levels(5, 6, 3))
    command = ["run", model, "-i", source, "-o", tmp_path / "out.png", *ON_CPU]
    assert_refused(command, "far past", "--levels")
    tenon(*command, "--levels", "0,255", "--depth", "16")
    np.testing.assert_array_equal(
        cv2.imread(tmp_path / "out.png", cv2.IMREAD_UNCHANGED)[..., ::-1], opened(source) * np.uint16(257)
    )


@pytest.mark.parametrize(
    ("graph", "flags", "words"),
    [
        (f"({RGB} x) => (float[1, 3, 1, 1] y) {{ y = GlobalMaxPool(x) }}", "-o out.png", ["is not a picture"]),
        (f"({RGB} x) => ({RGB} y) {{ n = Neg(x) y = Sqrt(n) }}", "-o out.png", ["NaNs"]),
        ("(float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { y = Relu(x) }", "-o out.png", ["--blend 8x8"]),
        (None, "-o out.gif", ["png, jpg"]),
        (None, "-o in.png", ["would replace"]),
        (None, "-o out.jpg --depth 16", ["JPEG", "16 bits"]),
        (None, "-o out --blend 8", ["FILE.png"]),
        (None, "-o out.png --top 1", ["--top"]),
        (None, "-o out.png --blend 8 --overlap 5", ["half of a tile"]),
    ],
)
def test_what_cant_be_a_picture_is_refused(tmp_path, graph, flags, words):
    onnx.save(parse_model(graph or f"({RGB} x) => ({RGB} y) {{ y = Relu(x) }}"), tmp_path / "m.onnx")
    saved(tmp_path / "in.png", levels(12, 20, 3))
    assert_refused(["run", "m.onnx", "-i", "in.png", *flags.split(), *ON_CPU], *words, cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.png", "m.onnx"]


@pytest.mark.parametrize("ending", ["png", "jpg", "webp", "tif", "exr"])
def test_a_full_disk_leaves_no_picture(tmp_path, ending):
    command = ["run", doubler(tmp_path), "-i", saved(tmp_path / "in.png", levels(90, 90, 3)), *ON_CPU]
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))}
    assert_refused([*command, "-o", tmp_path / f"out.{ending}"], "can't write it", "too large", status=3, **full)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["double.onnx", "in.png"]
