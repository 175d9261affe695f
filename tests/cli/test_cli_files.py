"""Tensors, as people save them. NumPy says what each file holds."""

import lzma
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from PIL import Image

from support.command import (
    ON_CPU,
    as_read,
    assert_file_refused,
    assert_refused,
    identity_model,
    parse_model,
    save_array,
    save_model,
    tenon,
)
from support.image_files import saved
from tenon import load

OTHER_IMAGES = {"PPM": "Netpbm", "JPEG2000": "JPEG 2000", "ICO": "icon", "PDF": "PDF", "TGA": "is not a .npy"}
BOX = np.arange(24).reshape(2, 3, 4) - 5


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
        (b"1,2,3\n4,5,6\n", "is text"),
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


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 99\n"


@pytest.mark.parametrize(
    ("content", "words"), [(LFS_POINTER, "Git LFS pointer"), (b"\n<!DOCTYPE html>\n<p>404", "HTML")]
)
def test_a_failed_download_is_named(tmp_path, content, words):
    (tmp_path / "file").write_bytes(content)
    assert_file_refused(tmp_path / "file", "float[2]", words)
    scores = save_array(tmp_path / "x.npy", [3, 2])
    assert_file_refused(scores, "float[2]", words, flags=["--labels", tmp_path / "file"])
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
    ("content", "words"),
    [
        *((saved(Image.new("RGB", (16, 16)), kind), words) for kind, words in OTHER_IMAGES.items()),
        (b'<svg xmlns="http://www.w3.org/2000/svg"/>', "SVG"),
        (b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0", "WAV"),
        (lzma.compress(b"1"), "xz"),
        (b"\x0a\x14\x0a\x05input\x12\x0bPlaceholder\x22\x02\x08\x1b", "another framework"),
        (b"\n[1.5, 2]\n", "is text"),
        (np.float32([1.5, 2]).tobytes(), "is not a .npy"),
        (parse_model("(float x) => (float y) { y = Neg(x) }").SerializeToString(), "is a model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sound_file_of_another_format_is_not_called_damaged(tmp_path, content, words):
    (tmp_path / "x").write_bytes(content)
    said = tenon("run", identity_model(tmp_path, "float[2]"), "-i", "x", *ON_CPU, status=2, cwd=tmp_path).stderr
    assert words in said
    assert "damaged" not in said
