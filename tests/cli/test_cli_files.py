"""Tensors, images and labels, as people save them. NumPy and Pillow say what each file holds."""

import io
import json
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from PIL import ExifTags, Image, ImageOps

from support import ROOT
from support.command import (
    ON_CPU,
    as_read,
    assert_refused,
    identity_model,
    parse_model,
    save_array,
    save_model,
    tenon,
    tenon_json,
)
from tenon import load

BOX = np.arange(24).reshape(2, 3, 4) - 5
PIXELS = "uint8[h, w, 3]"
NAMES = ["cat", "café au lait", 'a "dog", wild 🐕']


@pytest.fixture(scope="module")
def photo():
    return Image.open(ROOT / "demo/cat.png").convert("RGB").crop((150, 90, 221, 143))


def assert_file_refused(path, declared, *words, flags=()):
    assert_refused(["run", identity_model(path.parent, declared), "-i", path, *ON_CPU, *flags], *words)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), (">f4", "C"), ("<f8", "F"), (">f2", "F")])
def test_npy_layouts(tmp_path, version, dtype, order):
    with open(tmp_path / "DATA.BIN", "wb") as file:
        np.lib.format.write_array(file, np.asarray(BOX, dtype, order=order), version)
    found = as_read(tmp_path / "DATA.BIN", "float[2, 3, 4]", "--convert")
    np.testing.assert_array_equal(found, np.float32(BOX), strict=True)


@pytest.mark.parametrize("name", ["bool", "float16", "double", "int8", "uint16", "int32", "int64", "uint64"])
@pytest.mark.parametrize(("shape", "declared"), [((), ""), ((3,), "[3]"), ((0, 2), "[0, 2]")])
def test_npy_round_trip(tmp_path, name, shape, declared):
    values = np.full(shape, 7, name)
    found = as_read(save_array(tmp_path / "x.npy", values, name), name + declared)
    np.testing.assert_array_equal(found, values, strict=True)


@pytest.mark.parametrize("stored", [np.float32, ml_dtypes.bfloat16])
def test_bf16_is_written_as_fp32(tmp_path, stored):
    found = as_read(save_array(tmp_path / "x.npy", [1.5, 257], stored), "bfloat16[2]")
    np.testing.assert_array_equal(found, np.float32([1.5, 256]), strict=True)


def in_python(values, declared):
    return load(parse_model(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}"), units="cpu")(values)


@pytest.mark.parametrize(
    ("values", "stored", "wanted"),
    [
        ([-3, 2**31 - 1], "int32", "int64"),
        ([0, 2**63 - 1], "uint64", "int64"),
        ([0, 255], "uint8", "float"),
        ([np.nan, 65504], "float16", "float"),
        ([True, False], "bool", "int64"),
        ([True, False], "bool", "float16"),
        ([1, 0], "int64", "bool"),
        ([-(2**24), 2**60], "int64", "float"),
        ([-7, 2**40], "double", "int64"),
        ([0.5, np.inf], "float32", "float16"),
        ([0.1, -3], "double", "float"),
    ],
)
def test_another_type_is_converted(tmp_path, values, stored, wanted):
    expected = np.array(values, "float32" if wanted == "float" else wanted)
    found = as_read(save_array(tmp_path / "x.npy", values, stored), f"{wanted}[2]")
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(in_python(np.array(values, stored), f"{wanted}[2]"), expected, strict=True)


@pytest.mark.parametrize(
    ("value", "stored", "wanted"),
    [
        (2**31, "int64", "int32"),
        (-1, "int64", "uint64"),
        (2**63, "uint64", "int64"),
        (200, "uint8", "int8"),
        (2, "uint8", "bool"),
        (1.5, "float32", "int64"),
        (np.nan, "float32", "int32"),
        (1e300, "double", "float"),
        (70000, "float32", "float16"),
    ],
)
def test_a_number_that_would_change_is_refused(tmp_path, value, stored, wanted):
    path = save_array(tmp_path / "x.npy", [1, value], stored)
    run = ["run", identity_model(tmp_path, f"{wanted}[2]"), "-i", path]
    assert_refused(run, '"x"', "element 1", value)
    assert_refused([*run, "--convert"], '"x"', "element 1", value)
    with pytest.raises(ValueError, match=r'"x".* element 1'):
        in_python(np.load(path), f"{wanted}[2]")


@pytest.mark.parametrize(
    ("value", "stored", "wanted"),
    [(0.1, "float32", "float16"), (2**24 + 1, "int32", "float"), (2**63 - 1, "int64", "double")],
)
def test_a_number_is_rounded_only_when_asked(tmp_path, value, stored, wanted):
    path = save_array(tmp_path / "x.npy", [1, value], stored)
    assert_file_refused(path, f"{wanted}[2]", "holds the type", "element 1", "--convert")
    found = as_read(path, f"{wanted}[2]", "--convert")
    np.testing.assert_array_equal(found, np.load(path).astype(found.dtype))
    with pytest.raises(ValueError, match="element 1"):
        in_python(np.load(path), f"{wanted}[2]")


@pytest.mark.parametrize("batch", [1, "n"])
def test_one_item_needs_no_batch_axis(tmp_path, batch):
    path, declared = save_array(tmp_path / "x.npy", BOX), f"float[{batch}, 2, h, 4]"
    np.testing.assert_array_equal(as_read(path, declared), np.float32([BOX]), strict=True)
    np.testing.assert_array_equal(in_python(np.float32(BOX), declared), np.float32([BOX]), strict=True)
    assert_file_refused(path, f"float[{batch}, 3, h, 4]", "has the shape 2x3x4")
    with pytest.raises(ValueError, match=r"has the shape \[2, 3, 4\]"):
        in_python(np.float32(BOX), f"float[{batch}, 3, h, 4]")


@pytest.mark.parametrize(
    ("dtype", "word"), [("c8", "c8"), ("U1", "U1"), ("V2", "V2"), ("O", "O"), ([("a", "f4")], "records")]
)
def test_npy_of_another_type(tmp_path, dtype, word):
    assert_file_refused(save_array(tmp_path / "x.npy", np.zeros(2, dtype), dtype), "float[2]", "x.npy", word)


def test_damaged_npy(tmp_path):
    path = save_array(tmp_path / "x.npy", BOX)
    whole = path.read_bytes()
    for damaged, word in [
        (b"", "empty"),
        (whole[:7], "cut off"),
        (whole[:50], "cut off"),
        (whole[:-1], "cut off"),
        (whole.replace(b"(2,", b"(-2"), "shape"),
        (whole.replace(b"4), }" + b" " * 18, b"9" * 18 + b"4), }"), "shape"),
        (whole.replace(b"(2, 3, 4), }" + b" " * 18, b"(0, 3, " + b"8" * 18 + b"4), }"), "too large"),
        (whole.replace(b"False", b"1    "), "fortran_order"),
        (whole.replace(b"descr", b"other"), "descr"),
        (b"1,2,3\n4,5,6\n", "not a .npy"),
    ]:
        path.write_bytes(damaged)
        assert_file_refused(path, "float[2, 3, 4]", "x.npy", word)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_gives_each_input_its_array(tmp_path, save):
    model = save_model(tmp_path / "m.onnx", "(float[2, 3, 4] a, float[4] b) => (float[2, 3, 4] y) { y = Sub(a, b) }")
    a, b = np.asfortranarray(BOX, ">f8"), np.float32([1, 2, 4, 8])
    save(tmp_path / "named.npz", b=b, spare=b * 2, a=a)
    save(tmp_path / "in order.npz", a, b)
    save(tmp_path / "lone.npz", anything=a)
    save(tmp_path / "b.npz", b=b)
    for words in (["named.npz"], ["in order.npz"], ["b.npz", "lone.npz"], ["a=lone.npz", "b=named.npz"]):
        tenon("run", model, *(part for word in words for part in ("-i", word)), "-o", "out", *ON_CPU, cwd=tmp_path)
        np.testing.assert_array_equal(np.load(tmp_path / "out/output_0.npy"), np.float32(a - b), strict=True)


def test_npz_with_64_bit_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 8)
    np.savez_compressed(tmp_path / "x.npz", other=BOX * 0, x=np.float32(BOX))
    np.testing.assert_array_equal(as_read(tmp_path / "x.npz", "float[2, 3, 4]"), BOX)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damaged_npz(tmp_path, save):
    path = tmp_path / "x.npz"
    save(path, x=np.float32(BOX))
    whole = path.read_bytes()
    entry = whole.rindex(b"PK\1\2")
    for damaged, word in [
        (whole[:-30], "cut off"),
        (whole[: entry - 9] + bytes([whole[entry - 9] ^ 1]) + whole[entry - 8 :], "not as it was written"),
        (whole[: entry + 24] + b"\xff\xff\xff\x7f" + whole[entry + 28 :], "a size that it can't have"),
        (whole[: entry + 42] + b"\xff\xff\xff\x7f" + whole[entry + 46 :], "past its end"),
    ]:
        path.write_bytes(damaged)
        assert_file_refused(path, "float[2, 3, 4]", "x.npz", word)
    save(path, p=BOX, q=BOX)
    assert_file_refused(path, "float[2, 3, 4]", 'no array "x"', '"p", "q"')


@pytest.mark.parametrize(("member", "words"), [("x/data.pkl", "a PyTorch file"), ("cat.png", "no .npy file")])
def test_another_zip_archive_is_named(tmp_path, member, words):
    with zipfile.ZipFile(tmp_path / "x", "w") as archive:
        archive.writestr(member, "")
    assert_file_refused(tmp_path / "x", "float[2]", words)


@pytest.mark.parametrize("kind", ["WebP", "GIF", "BMP", "TIFF"])
def test_another_image_format_is_named(tmp_path, photo, kind):
    photo.save(tmp_path / "x.png", kind)
    assert_file_refused(tmp_path / "x.png", PIXELS, f"a {kind} image", "PNG or JPEG")


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 99\n"


@pytest.mark.parametrize(
    ("content", "words"), [(LFS_POINTER, "Git LFS pointer"), (b"\n<!DOCTYPE html>\n<p>404", "HTML")]
)
def test_a_failed_download_is_named(tmp_path, content, words):
    (tmp_path / "file").write_bytes(content)
    assert_file_refused(tmp_path / "file", "float[2]", words)
    assert_refused(classify(tmp_path, [[3, 2, 1]], "--labels", tmp_path / "file"), words)
    assert_refused(["run", tmp_path / "file", *ON_CPU], words)


def test_a_model_and_its_side_file_as_the_hubs_cache_links_them(tmp_path):
    model = parse_model("(float[4] x) => (float[4] y) { y = Add(x, w) }", w=np.float32([1, 2, 3, 4]))
    blobs, snapshot = tmp_path / "модели 模型/blobs", tmp_path / "модели 模型/snapshots/main/onnx"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    onnx.save(model, snapshot / "m.ONNX", save_as_external_data=True, location="m.onnx_data", size_threshold=0)
    for blob, path in enumerate(sorted(snapshot.iterdir())):
        path.rename(blobs / str(blob))
        path.symlink_to(f"../../../blobs/{blob}")
    (tmp_path / "link").symlink_to(save_array(tmp_path / "x.npy", [1] * 4))
    tenon("run", snapshot / "m.ONNX", "-i", tmp_path / "link", "-o", tmp_path / "вывод 1", *ON_CPU)
    np.testing.assert_array_equal(np.load(tmp_path / "вывод 1/output_0.npy"), [2, 3, 4, 5])
    (snapshot / "m.onnx_data").write_bytes(LFS_POINTER)
    assert_refused(["run", snapshot / "m.ONNX", "-i", tmp_path / "link", *ON_CPU], "m.onnx_data", "Git LFS pointer")


def test_onnx_tensor(tmp_path):
    onnx.save_tensor(onnx.numpy_helper.from_array(np.float32(BOX)), tmp_path / "a=b.pb")
    np.testing.assert_array_equal(as_read(tmp_path / "a=b.pb", "float[2, 3, 4]"), BOX)


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *((mode, "PNG", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        ("P", "PNG", {"transparency": 0}),
        *((mode, "JPEG", {}) for mode in ("L", "RGB", "CMYK")),
        ("RGB", "JPEG", {"progressive": True}),
    ],
)
def test_image_modes(tmp_path, photo, mode, kind, options):
    path = tmp_path / "фото 1.GIF"
    photo.convert(mode).save(path, kind, **options)
    np.testing.assert_allclose(as_read(path, PIXELS), Image.open(path).convert("RGB"), atol=kind == "JPEG", rtol=0)


def test_sixteen_bit_png(tmp_path, photo):
    grey = np.asarray(photo.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "x.png")
    np.testing.assert_array_equal(as_read(tmp_path / "x.png", "uint8[h, w]"), grey)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "byte_order"), [("x.jpg", ">"), ("x.png", "<")])
def test_exif_orientation(tmp_path, photo, orientation, name, byte_order):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[ExifTags.Base.Orientation] = orientation
    photo.save(tmp_path / name, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / name))
    np.testing.assert_allclose(as_read(tmp_path / name, PIXELS), upright, atol=1, rtol=0)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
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


def classify(folder, scores, *flags):
    model = identity_model(folder, "float[n, 3]")
    return ["run", model, "-i", save_array(folder / "scores.npy", scores), *ON_CPU, *flags]


def test_softmax_is_applied_only_where_scores_are_not_probabilities(tmp_path):
    top = tenon_json(*classify(tmp_path, [[0.1, 0.7, 0.2], np.log([1, 3, 4]) + 100], "--top", 2))["top"]
    assert [(each["row"], each["index"]) for each in top] == [(0, 1), (0, 2), (1, 2), (1, 1)]
    assert [each["probability"] for each in top] == pytest.approx([0.7, 0.2, 4 / 8, 3 / 8], rel=1e-4)


def test_scores_that_are_not_numbers_are_not_ranked(tmp_path):
    assert_refused(classify(tmp_path, [[1, np.nan, 2]], "--top", 2), '"y"', "nan")


LABEL_FILES = {
    "lines": "\n".join(NAMES).encode(),
    "windows": "\r\n".join([*NAMES, "", " ", ""]).encode("utf-8-sig"),
    "old mac": "\r".join(NAMES).encode(),
    "utf-16": "\r\n".join(NAMES).encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + "\n".join(NAMES)).encode("utf-16-be"),
    "utf-32": "\n".join(NAMES).encode("utf-32"),
    "list": json.dumps(NAMES).encode("utf-8-sig"),
    "object": json.dumps({2: NAMES[2], 0: NAMES[0], 1: NAMES[1]}, indent=1, ensure_ascii=False).encode(),
    "keras": json.dumps({i: [f"n{i}", name] for i, name in enumerate(NAMES)}).encode(),
    "config": json.dumps(
        {"eps": 1e-5, "on": [True, None, -np.inf, np.nan, 10**30], "id2label": dict(enumerate(NAMES))}
    ).encode(),
}


@pytest.mark.parametrize("form", LABEL_FILES)
def test_labels(tmp_path, form):
    (tmp_path / "labels").write_bytes(LABEL_FILES[form])
    printed = tenon(*classify(tmp_path, [[0.5, 0.125, 0.375]], "--labels", tmp_path / "labels")).stdout
    assert printed == f" 50.00%  {NAMES[0]}\n 37.50%  {NAMES[2]}\n 12.50%  {NAMES[1]}\n"


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (b"[PAD]\n\n[CLS]\n", ["[PAD]", "", "[CLS]"]),
        (b'["null", null, 7]', ["null", "", "7"]),
        (rb'["NaN", "\" NaN", NaN]', ["NaN", '" NaN', ""]),
    ],
)
def test_odd_labels(tmp_path, content, names):
    (tmp_path / "labels").write_bytes(content)
    top = tenon_json(*classify(tmp_path, [[3, 2, 1]], "--labels", tmp_path / "labels"))["top"]
    assert [each["label"] for each in top] == names


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n\n", ["no labels"]),
        (b"background\na\nb\nc\n", ["4 names", "3 classes"]),
        (b"a\0b", ["not text"]),
        ("a\ncafé\n€".encode("cp1252"), ["Save the labels as UTF-8"]),
        ("猫\n犬\n鳥".encode("shift-jis"), ["Save the labels as UTF-8"]),
        ("a\nb\nc".encode("utf-16-le"), ["Save the labels as UTF-8"]),
        ("\ufeff\ud83d\na\n\ude00".encode("utf-16-le", "surrogatepass"), ["Save the labels as UTF-8"]),
        (rb'["\ud83d", "b", "c"]', ["invalid Unicode"]),
        (b'["a",\n"b" "c"]', ["line 2", "JSON"]),
        (b'["a", "b", "c\\', ["JSON"]),
        (b"{0: 'a', 1: 'b', 2: 'c'}", ["double quotes"]),
        (b'{"1": "a", "2": "b", "3": "c"}', ['"3"', "0 to 2"]),
        (b"[" * 100000, ["nesting"]),
        (rb'["a", "b\u0000c", "d"]', ["zero character"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_bad_labels(tmp_path, content, words):
    (tmp_path / "labels").write_bytes(content)
    assert_refused(classify(tmp_path, [[3, 2, 1]], "--labels", tmp_path / "labels"), *words)
