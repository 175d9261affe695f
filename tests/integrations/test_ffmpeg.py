"""`tenon video` on real containers, which FFmpeg's own programs make and read."""

import resource
import shutil

import numpy as np
import pytest

from support import BUILD
from support.clips import decoded, ffmpeg, noise_frames, probe, y4m
from support.command import ON_CPU, TENON, assert_refused, identity_model, run_program, save_model, tenon

RGB = "float[1, 3, h, w]"
PICTURES = "-f lavfi -i testsrc2=s=64x48:r=24000/1001:d=1"
SOUND = "-f lavfi -i sine=d=1.5"
HDR = "-vf setparams=colorspace=bt2020nc:color_primaries=bt2020:color_trc=smpte2084:range=tv"
HDR += " -chroma_sample_location topleft -pix_fmt yuv420p10le"
KEPT = [
    "codec_type",
    "pix_fmt",
    "color_space",
    "color_primaries",
    "color_transfer",
    "sample_aspect_ratio",
    "start_time",
]


def convert(folder, source, output, *flags, model=None):
    return tenon("video", model or identity_model(folder, RGB), "-i", source, "-o", output, *flags, *ON_CPU, cwd=folder)


def doubler(folder):
    graph = f"({RGB} x) => (float[1, 3, H, W] y) {{ y = Resize(x, , s) }}"
    return save_model(folder / "double.onnx", graph, s=np.float32([1, 1, 2, 2]))


def packets(path, streams):
    found = probe(path, "-select_streams", streams, "-show_packets", "-show_data_hash", "md5")["packets"]
    return sorted((float(each["pts_time"]), each["data_hash"]) for each in found)


def times(path):
    return [time for time, _ in packets(path, "v")]


def lumas(path, flags=""):
    return np.stack([frame[0] for frame in decoded(path, flags)])


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv420p10le", "yuv422p10le", "gray"])
def test_a_lossless_clip_keeps_its_luma(tmp_path, pixels):
    ffmpeg(f"{PICTURES} -pix_fmt {pixels} -c:v ffv1 in.mkv", tmp_path)
    convert(tmp_path, "in.mkv", "out.mkv")
    convert(tmp_path, "in.mkv", "out.y4m")
    convert(tmp_path, "out.y4m", "again.mkv")
    for name in ("out.mkv", "out.y4m", "again.mkv"):
        np.testing.assert_array_equal(lumas(tmp_path / name), lumas(tmp_path / "in.mkv"))


@pytest.mark.parametrize(("pixels", "planar"), [("nv12", "yuv420p"), ("uyvy422", "yuv422p"), ("rgb24", "gbrp")])
def test_packed_pixels_are_only_moved(tmp_path, pixels, planar):
    ffmpeg(f"{PICTURES} -pix_fmt {pixels} -c:v rawvideo in.nut", tmp_path)
    model = identity_model(tmp_path, RGB if pixels == "rgb24" else "float[1, 1, h, w]")
    convert(tmp_path, "in.nut", "out.mkv", model=model)
    found, expected = (ffmpeg(f"-i {name} -pix_fmt {planar} -f rawvideo -", tmp_path) for name in ("out.mkv", "in.nut"))
    assert found == expected


def test_rgb_reaches_the_model_in_order(tmp_path):
    ffmpeg("-f lavfi -i color=0x204080:s=16x16:d=0.1,format=rgb24 -c:v rawvideo in.nut", tmp_path)
    model = save_model(
        tmp_path / "m.onnx", f"({RGB} x) => ({RGB} y) {{ y = Mul(x, k) }}", k=np.float32([[[3]], [[2]], [[0]]])
    )
    convert(tmp_path, "in.nut", "out.mkv", model=model)
    source, found = (
        list(ffmpeg(f"-i {name} -pix_fmt rgb24 -f rawvideo -", tmp_path)[:3]) for name in ("in.nut", "out.mkv")
    )
    assert found == [3 * source[0], 2 * source[1], 0]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        (
            "a.mkv",
            f"{HDR} -c:v libvpx-vp9 -c:a flac -c:s ass -attach words.srt -metadata:s:t mimetype=text/plain",
        ),
        ("a.mp4", "-vf setsar=4/3,setparams=colorspace=bt709 -c:v mpeg4 -q:v 2 -bf 2 -c:a aac -c:s mov_text"),
    ],
    ids=["mkv", "mp4"],
)
def test_all_but_the_frames_is_kept(tmp_path, name, encoding):
    (tmp_path / "words.srt").write_text("1\n00:00:00,200 --> 00:00:00,700\nHello\n")
    (tmp_path / "tags").write_text(";FFMETADATA1\ntitle=Film\n[CHAPTER]\nTIMEBASE=1/10\nSTART=0\nEND=9\ntitle=One\n")
    sources = f"{PICTURES} {SOUND} -i words.srt -i tags -map 1 -map 0 -map 2 -map_metadata 3"
    ffmpeg(f"{sources} {encoding} -metadata:s:a language=fra {name}", tmp_path)
    source, out = tmp_path / name, tmp_path / f"out{name[1:]}"
    convert(tmp_path, source, out, model=doubler(tmp_path))
    before, after = (probe(path, "-show_streams", "-show_chapters", "-show_format") for path in (source, out))
    assert [[each.get(key) for key in KEPT] for each in after["streams"]] == [
        [each.get(key) for key in KEPT] for each in before["streams"]
    ]
    assert (after["streams"][1]["width"], after["streams"][0]["tags"]["language"]) == (128, "fra")
    assert (after["chapters"], after["format"]["tags"]["title"]) == (before["chapters"], "Film")
    assert name != "a.mkv" or after["streams"][1]["chroma_location"] == "topleft"
    assert times(out) == times(source)
    assert [packets(out, kind) for kind in "as"] == [packets(source, kind) for kind in "as"]
    assert np.abs(lumas(out) - lumas(source).repeat(2, 1).repeat(2, 2)).mean() < lumas(source).max() / 100


def test_a_rate_that_varies_is_kept_and_doubled(tmp_path):
    ffmpeg(
        f"{PICTURES} -vf settb=1/1000,setpts=N*N*10 -fps_mode passthrough -enc_time_base 1/1000 -c:v ffv1 in.mkv",
        tmp_path,
    )
    model = save_model(tmp_path / "m.onnx", f"({RGB} a, {RGB} b) => ({RGB} y) {{ y = Mean(a, b) }}")
    convert(tmp_path, "in.mkv", "out.mkv", "--rate", "2x", model=model)
    own, found = np.array(times(tmp_path / "in.mkv")), times(tmp_path / "out.mkv")
    assert np.ptp(np.diff(own)) > 0.1
    np.testing.assert_allclose(found[::2], own)
    np.testing.assert_allclose(found[1:-1:2], (own[1:] + own[:-1]) / 2)
    np.testing.assert_array_equal(lumas(tmp_path / "out.mkv")[::2], lumas(tmp_path / "in.mkv"))
    assert_refused(
        ["video", identity_model(tmp_path, RGB), "-i", "in.mkv", "-o", "out.y4m", *ON_CPU], "rate varies", cwd=tmp_path
    )


def test_a_small_clip_is_tagged_once_it_is_large(tmp_path):
    (tmp_path / "in.y4m").write_bytes(y4m(noise_frames(1, 16, 300)))
    convert(tmp_path, "in.y4m", "out.mkv", model=doubler(tmp_path))
    assert probe(tmp_path / "out.mkv", "-show_streams")["streams"][0]["color_space"] == "smpte170m"
    assert "-colorspace 6" in convert(tmp_path, "in.y4m", "out.y4m", model=doubler(tmp_path)).stderr


@pytest.mark.parametrize("ending", ["mkv", "mp4", "mov", "webm", "avi", "ts"])
def test_each_container_gets_an_encoder(tmp_path, ending):
    ffmpeg(f"{PICTURES} -c:v mpeg4 file:a:b.mkv", tmp_path)
    convert(tmp_path, "a:b.mkv", f"out.{ending}")
    assert len(decoded(tmp_path / f"out.{ending}")) == 24
    assert probe(tmp_path / f"out.{ending}", "-show_streams")["streams"][0]["r_frame_rate"] == "24000/1001"


def cut_short(data):
    return data[: len(data) * 2 // 3]


def scrambled(data):
    return data[: len(data) // 2] + bytes(range(256)) * 4 + data[len(data) // 2 + 1024 :]


@pytest.mark.parametrize("harm", [cut_short, scrambled])
@pytest.mark.parametrize(
    "making", ["-c:v mpeg4 -q:v 1 in.mkv", "-c:v mpeg4 -q:v 1 -movflags faststart in.mp4", "-c:v ffv1 -level 3 in.mkv"]
)
def test_a_damaged_clip_leaves_no_file(tmp_path, harm, making):
    ffmpeg(f"{PICTURES} {making}", tmp_path)
    source = tmp_path / making.split()[-1]
    source.write_bytes(harm(source.read_bytes()))
    assert_refused(
        ["video", identity_model(tmp_path, RGB), "-i", source, "-o", tmp_path / "out.mkv", *ON_CPU], source, "damaged"
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["identity.onnx", source.name]


@pytest.mark.parametrize("output", ["out.mkv", "out.mp4", "out.y4m"])
def test_a_full_disk_leaves_no_file(tmp_path, output):
    (tmp_path / "in.y4m").write_bytes(y4m(noise_frames(10, 64, 48)))
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)), "cwd": tmp_path}
    assert_refused(
        ["video", identity_model(tmp_path, RGB), "-i", "in.y4m", "-o", output, *ON_CPU],
        output,
        "too large",
        status=3,
        **full,
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["identity.onnx", "in.y4m"]


@pytest.mark.parametrize(
    ("making", "flags", "words"),
    [
        (f"{SOUND} in.mkv", "-o out.mkv", "has no video"),
        (f"{PICTURES} -vf setfield=tff -c:v mpeg2video -flags +ilme+ildct in.mkv", "-o out.mkv", "interlaced"),
        (f"{PICTURES} -pix_fmt yuva420p -c:v ffv1 in.mkv", "-o out.mkv", "yuva420p"),
        (f"{PICTURES} -vf setparams=colorspace=ycgco -c:v ffv1 in.mkv", "-o out.mkv", "matrix 8"),
        (f"{PICTURES} {SOUND} -c:v ffv1 -c:a flac in.mkv", "-o out.webm", "flac sound"),
        (f"{PICTURES} -c:v ffv1 in.mkv", "-o out.txt", "End it in .mkv"),
        (f"{PICTURES} -c:v ffv1 in.mkv", "-o out.mkv --codec nothing", 'encoder "nothing"'),
        (f"{PICTURES} -c:v ffv1 in.mkv", "-o out.mkv --codec ffv1:speed=3", 'option "speed"'),
        (f"{PICTURES} -pix_fmt yuv420p10le -c:v ffv1 in.mkv", "-o out.mkv --codec mpeg4", "yuv420p10"),
        (f"{PICTURES} -c:v ffv1 in.mkv", "-o out.mkv --limit pixels=100", '"pixels"'),
    ],
    ids=range(10),
)
def test_what_would_be_lost_is_refused(tmp_path, making, flags, words):
    ffmpeg(making, tmp_path)
    assert_refused(
        ["video", identity_model(tmp_path, RGB), "-i", "in.mkv", *flags.split(), *ON_CPU], words, cwd=tmp_path
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["identity.onnx", "in.mkv"]


def test_y4m_needs_no_ffmpeg(tmp_path):
    for path in (TENON, BUILD / "libtenon.so.0"):
        shutil.copy(path, tmp_path)
    (tmp_path / "in.y4m").write_bytes(y4m(noise_frames(2, 8, 6)))
    command = [tmp_path / "tenon", "video", identity_model(tmp_path, RGB), "-i", "in.y4m", *ON_CPU, "-o"]
    run_program(*command, "out.y4m", cwd=tmp_path)
    assert "has no FFmpeg" in run_program(*command, "out.mkv", status=2, cwd=tmp_path).stderr
