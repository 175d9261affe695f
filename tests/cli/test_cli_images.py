"""Images, as people save them. Pillow says what each file holds."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from support import ROOT
from support.command import (
    ON_CPU,
    ON_GPU,
    as_read,
    assert_file_refused,
    identity_model,
    tenon,
)
from support.image_files import bmp, deep_png, rare_bmps, saved, tiff

PIXELS = "uint8[h, w, 3]"
LEVELS = np.random.default_rng(0).integers(0, 65536, (21, 37, 4), np.uint16)


@pytest.fixture(scope="module")
def photo():
    return Image.open(ROOT / "demo/cat.png").convert("RGB").crop((150, 90, 221, 143))


def on_white(picture):
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert("RGB")


def read_bytes(folder, data, declared, *flags):
    (folder / "x").write_bytes(data)
    return as_read(folder / "x", declared, *flags)


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *((mode, "PNG", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        ("P", "PNG", {"transparency": 0}),
        *((mode, "JPEG", {}) for mode in ("L", "RGB", "CMYK")),
        ("RGB", "JPEG", {"progressive": True}),
        *((mode, "BMP", {}) for mode in ("1", "L", "P", "RGB", "RGBA")),
        ("P", "GIF", {"interlace": False}),
        ("P", "GIF", {"transparency": 0}),
        *((mode, "TIFF", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "RGBX", "CMYK")),
        *(("RGB", "TIFF", {"compression": name}) for name in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")),
        ("1", "TIFF", {"compression": "group4"}),
        ("RGB", "TIFF", {"big_tiff": True}),
        ("RGB", "WebP", {}),
        ("RGB", "WebP", {"lossless": True}),
    ],
)
def test_image_modes(tmp_path, photo, mode, kind, options):
    path = tmp_path / "фото 1.GIF"
    photo.convert(mode).save(path, kind, **options)
    np.testing.assert_allclose(as_read(path, PIXELS), on_white(Image.open(path)), atol=kind == "JPEG", rtol=0)


@pytest.mark.parametrize("name", rare_bmps())
def test_rare_bmp(tmp_path, name):
    found = read_bytes(tmp_path, rare_bmps()[name], "uint8[h, w, 4]")
    np.testing.assert_allclose(found, Image.open(tmp_path / "x").convert("RGBA"), atol=name[0] == "5", rtol=0)


@pytest.mark.parametrize("kind", ["PNG", "WebP", "TIFF", "BMP"])
def test_what_is_transparent_lies_on_white(tmp_path, kind):
    ink = Image.fromarray(LEVELS.astype(np.uint8))
    data = saved(ink, kind, lossless=True, exact=True)
    np.testing.assert_array_equal(read_bytes(tmp_path, data, "uint8[h, w, 4]"), ink)
    np.testing.assert_allclose(read_bytes(tmp_path, data, PIXELS), on_white(ink), atol=1, rtol=0)
    np.testing.assert_allclose(read_bytes(tmp_path, data, "uint8[h, w]"), on_white(ink).convert("L"), atol=1, rtol=0)


def test_colours_that_are_multiplied_by_alpha(tmp_path):
    alpha = LEVELS[..., 3:] / 65535
    stored = np.uint16(np.round(LEVELS * np.dstack([alpha] * 3 + [alpha**0])))
    found = read_bytes(tmp_path, tiff(stored, tags={338: [1]}), "float[h, w, 3]")
    np.testing.assert_allclose(found, stored[..., :3] / 65535 + 1 - alpha, atol=2e-5)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(
    "write",
    [deep_png, tiff, lambda levels: tiff(levels, ">", tiled=True), lambda levels: tiff(levels, planar=True)],
    ids=["png", "tiff", "tiles", "planes"],
)
def test_sixteen_bits_are_kept(tmp_path, write, channels):
    levels = LEVELS[..., :channels]
    data, shape = write(levels), f"[h, w, {channels}]"
    np.testing.assert_allclose(read_bytes(tmp_path, data, f"float{shape}"), levels / 65535, rtol=1e-6)
    np.testing.assert_array_equal(read_bytes(tmp_path, data, f"uint16{shape}"), levels, strict=True)
    np.testing.assert_array_equal(read_bytes(tmp_path, data, f"uint8{shape}"), np.round(levels / 257))


@pytest.mark.parametrize("units", [ON_CPU, ON_GPU])
def test_sixteen_bits_are_kept_in_a_resize(tmp_path, units):
    levels = LEVELS[..., :1] // 16
    (tmp_path / "x").write_bytes(deep_png(levels))
    model = identity_model(tmp_path, "float[16, 16]")
    tenon("run", model, "-i", tmp_path / "x", "--letterbox", "-o", tmp_path / "out", *units)
    expected = np.full((16, 16), 114 / 255)
    expected[3:12] = Image.fromarray(np.float32(levels[..., 0] / 65535)).resize((16, 9), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(np.load(tmp_path / "out/output_0.npy"), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_stay_as_they_are(tmp_path, dtype):
    depths = (LEVELS[..., :1] / 100 - 7).astype(dtype)
    depths[3, 4] = np.nan
    np.testing.assert_array_equal(read_bytes(tmp_path, tiff(depths), "float[h, w]"), np.float32(depths[..., 0]))


@pytest.mark.parametrize("kind", ["GIF", "WebP", "TIFF"])
def test_the_first_of_several_frames(tmp_path, photo, kind):
    photo.save(tmp_path / "x", kind, save_all=True, append_images=[photo.rotate(180)])
    done = tenon("run", identity_model(tmp_path, PIXELS), "-i", tmp_path / "x", "-o", tmp_path / "out", *ON_CPU)
    assert "several frames" in done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "out/output_0.npy"), Image.open(tmp_path / "x").convert("RGB"))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (tiff(LEVELS[..., :1].astype(np.int16)), "signed"),
        (tiff(np.dstack([LEVELS, LEVELS])), "8 bands"),
        (tiff(LEVELS, tags={262: [5]}), "16 bits in colour model 5"),
        (tiff(LEVELS, tags={259: [34712]}), "compression 34712"),
        (tiff(LEVELS, tags={254: [1]}), "thumbnail"),
        (tiff(LEVELS, tags={256: [40000], 257: [40000]}), 'limit "pixels"'),
        (bmp(4, 2, 0, b"", 4), "compression 4"),
        (bmp(40000, 40000, 8, b"\0\1", 1, bytes(4)), 'limit "pixels"'),
        (bmp(4, 1, 8, b"\0\0\0\2", 0, bytes(8)), "not in its palette"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_that_can_not_be_read_says_why(tmp_path, data, words):
    (tmp_path / "x").write_bytes(data)
    assert_file_refused(tmp_path / "x", PIXELS, words)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_tiff_orientation(tmp_path, photo, orientation, mode):
    picture = photo.convert(mode)
    picture.save(tmp_path / "x.tif", tiffinfo={ExifTags.Base.Orientation: orientation})
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    np.testing.assert_array_equal(as_read(tmp_path / "x.tif", PIXELS), ImageOps.exif_transpose(picture).convert("RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "byte_order"), [("x.jpg", ">"), ("x.png", "<"), ("x.webp", "<")])
def test_exif_orientation(tmp_path, photo, orientation, name, byte_order):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[ExifTags.Base.Orientation] = orientation
    photo.save(tmp_path / name, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / name))
    np.testing.assert_allclose(as_read(tmp_path / name, PIXELS), upright, atol=1, rtol=0)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WebP", "GIF", "BMP", "TIFF"])
def test_an_image_that_is_cut_off(tmp_path, photo, kind):
    encoded = io.BytesIO()
    photo.save(encoded, kind)
    for length in (20, encoded.tell() * 3 // 4):
        (tmp_path / "x").write_bytes(encoded.getvalue()[:length])
        assert_file_refused(tmp_path / "x", PIXELS, f"this {kind} file")


@pytest.mark.parametrize("size", [(20, 31), (150, 100), (71, 9), (1, 1)])
@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_resize_matches_pillow(tmp_path, photo, size, name):
    photo.save(tmp_path / "x.png")
    found = as_read(tmp_path / "x.png", PIXELS, "--resize", "{}x{}".format(*size), "--filter", name)
    np.testing.assert_allclose(found, photo.resize(size, Image.Resampling[name.upper()]), atol=1, rtol=0)


def test_imagenet_preset(tmp_path, photo):
    photo.save(tmp_path / "x.png")
    middle = np.asarray(photo.resize((342, 256), Image.Resampling.BILINEAR).crop((59, 16, 283, 240)))
    expected = (middle / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    found = as_read(tmp_path / "x.png", "float[n, 3, 224, 224]", "--preset", "imagenet")
    np.testing.assert_allclose(found, expected.transpose(2, 0, 1)[None], atol=1.01 / 255 / 0.224, rtol=0)


@pytest.mark.parametrize("declared", ["float[3, h, w]", "float[h, w, 3]"])
def test_a_large_image_matches_pillow_across_its_strips(tmp_path, declared):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1700, 1300, 3), np.uint8))
    noise.save(tmp_path / "x.png", compress_level=0)
    found = as_read(tmp_path / "x.png", declared, "--resize", "300x500", "--crop", "280x450", "--white", 255)
    expected = noise.resize((300, 500), Image.Resampling.BILINEAR).crop((10, 25, 290, 475))
    np.testing.assert_allclose(found if found.shape[2] == 3 else found.transpose(1, 2, 0), expected, atol=1.01, rtol=0)


def test_letterbox(tmp_path, photo):
    photo.save(tmp_path / "x.png")
    expected = Image.new("RGB", (32, 32), (114,) * 3)
    expected.paste(photo.resize((32, 24), Image.Resampling.BILINEAR), (0, 4))
    np.testing.assert_allclose(as_read(tmp_path / "x.png", "uint8[32, 32, 3]", "--letterbox"), expected, atol=1, rtol=0)


def test_the_model_gives_the_layout_and_the_channels(tmp_path, photo):
    path = tmp_path / "x.png"
    photo.save(path)
    pixels = np.asarray(photo)
    np.testing.assert_allclose(as_read(path, "float[1, h, w, 3]")[0], pixels / 255, rtol=1e-6)
    np.testing.assert_array_equal(as_read(path, "uint8[1, 1, h, w]")[0, 0], photo.convert("L"))
    np.testing.assert_array_equal(as_read(path, "uint8[h, w, 4]"), photo.convert("RGBA"))
    found = as_read(path, "float[3, h, w]", "--bgr", "--white", 255, "--mean", "1,2,3", "--std", 2, "--crop", "11x5")
    np.testing.assert_allclose(found, ((pixels[24:29, 30:41, ::-1] - np.float32([1, 2, 3])) / 2).transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("declared", "flags", "words"),
    [
        ("float[1, 3, 32, 48]", [], ["71x53", "--resize 48x32"]),
        ("float[1, 3, h, w]", ["--crop", 60], ["71x53", "60x60"]),
        ("float[1, 3, h, w]", ["--resize", "99999x99999"], ["limit"]),
        ("float[1, 1, h, w]", ["--mean", "1,2,3"], ["--mean"]),
        ("float[1, 9, h, w]", [], ["channels"]),
        ("int64[1, 3, h, w]", [], ["image", "int64"]),
        (PIXELS, ["--mean", 1], ["uint8", "--mean"]),
    ],
)
def test_an_image_that_does_not_fit(tmp_path, photo, declared, flags, words):
    photo.save(tmp_path / "x.png")
    assert_file_refused(tmp_path / "x.png", declared, *words, flags=flags)
