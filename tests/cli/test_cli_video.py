"""`tenon video` on Y4M, against NumPy and against zimg, which VapourSynth holds."""

import os
import pty
import resource
import signal
import subprocess
import threading

import numpy as np
import pytest

from support.clips import noise_frames, parse_y4m, y4m, zimg
from support.command import ON_CPU, ON_GPU, TENON, assert_refused, identity_model, save_model, tenon, tenon_json

RGB = "float[1, 3, h, w]"
GREY = "float[1, 1, h, w]"

on_each_side = pytest.mark.parametrize("units", [ON_CPU, ON_GPU], ids=["cpu", "gpu"])


@pytest.fixture
def video(tmp_path):
    """Gives the output's header and frames."""

    def run(graph, data, *flags, **weights):
        model = save_model(tmp_path / "m.onnx", graph, **weights)
        (tmp_path / "in.y4m").write_bytes(data)
        units = () if "--units" in flags else ON_CPU
        tenon("video", model, "-i", tmp_path / "in.y4m", "-o", tmp_path / "out.y4m", *flags, *units)
        return parse_y4m((tmp_path / "out.y4m").read_bytes())

    return run


def identity(declared=RGB):
    return f"({declared} x) => ({declared} y) {{ y = Identity(x) }}"


def lumas(frames):
    return np.stack([frame[0] for frame in frames])


def flat_frames(levels):
    return [[np.full((6, 8), level), np.full((3, 4), 128), np.full((3, 4), 128)] for level in levels]


def levels_of(frames):
    assert all(np.ptp(frame[0]) == 0 for frame in frames)
    return [frame[0][0, 0] for frame in frames]


@pytest.mark.parametrize("flags", [ON_CPU, ON_GPU, (*ON_GPU, "--precision", "fp16")], ids=["cpu", "gpu", "fp16"])
@pytest.mark.parametrize("sampling", ["420mpeg2", "420p10"])
def test_an_identity_keeps_luma_within_one_level(video, flags, sampling):
    frames = noise_frames(3, 37, 21, sampling)
    graph = f"({RGB} x) => ({RGB} y) {{ y = Conv(x, w) }}"
    eye = np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1)
    header, found = video(graph, y4m(frames, sampling, "F24000:1001 A4:3"), *flags, w=eye)
    assert header == {
        "W": "37",
        "H": "21",
        "F": "24000:1001",
        "I": "p",
        "A": "4:3",
        "C": sampling,
        "X": "COLORRANGE=LIMITED",
    }
    np.testing.assert_allclose(lumas(found), lumas(frames), atol=1 if "fp16" in flags else 0)


@on_each_side
@pytest.mark.parametrize(
    ("sampling", "site", "matrix", "span"),
    [
        ("420mpeg2", "left", "709", "limited"),
        ("420jpeg", "center", "601", "full"),
        ("420paldv", "top_left", "601", "limited"),
        ("420p10", "left", "2020", "limited"),
        ("422p12", "left", "709", "full"),
        ("411", "left", "601", "limited"),
        ("444p16", "left", "709", "limited"),
    ],
)
def test_colours_agree_with_zimg(video, units, sampling, site, matrix, span):
    """The model swaps and bends the colours, so that an error on the way in can't be undone on the way out."""
    (planes,) = noise_frames(1, 24, 14, sampling)
    graph = f"({RGB} x) => (float[1, 3, H, W] y) {{ g = Gather<axis = 1>(x, i) a = Abs(g) y = Resize(a, , s) }}"
    data = y4m([planes], sampling, f"F25:1 XCOLORRANGE={span.upper()}")
    header, (found,) = video(graph, data, "--matrix", matrix, *units, i=np.int64([1, 2, 0]), s=np.float32([1, 1, 2, 2]))
    assert (header["C"], header["X"]) == (sampling, f"COLORRANGE={span.upper()}")
    name = {"601": "170m", "709": "709", "2020": "2020ncl"}[matrix]
    rgb = zimg(planes, sampling, "RGBS", matrix_in_s=name, range_in_s=span, chromaloc_in_s=site)
    rgb = np.abs(rgb)[[1, 2, 0]].repeat(2, 1).repeat(2, 2)
    expected = zimg(rgb, "RGBS", sampling, matrix_s=name, range_s=span, chromaloc_s=site)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=1)
        assert (one != other).mean() < 0.02


def test_a_model_of_luma_gets_its_chroma_resized(video):
    (planes,) = noise_frames(1, 24, 14)
    graph = f"({GREY} x) => (float[1, 1, H, W] y) {{ y = Resize(x, , s) }}"
    _, (found,) = video(graph, y4m([planes]), s=np.float32([1, 1, 3, 3]))
    np.testing.assert_array_equal(found[0], planes[0].repeat(3, 0).repeat(3, 1))
    expected = zimg(planes, "420", "YUV420PS", width=72, height=42, range_in_s="limited")
    np.testing.assert_allclose(found[1:], (np.array(expected[1:]) * 224 + 128).clip(0, 255), atol=0.501)


@pytest.mark.parametrize(
    ("declared", "sampling", "flags"),
    [
        ("float[n, h, w, 3]", "444", ()),
        ("float16[1, 3, 16, 32]", "444", ()),
        ("float[1, 1, 3, h, w]", "444p10", ()),
        ("uint8[1, h, w, 1]", "mono", ()),
        (RGB, "mono16", ()),
        (RGB, "444", ("--bgr", "--white", "255", "--mean", "1,2,3", "--std", "4,5,6")),
    ],
)
def test_any_layout_returns_the_clip(video, declared, sampling, flags):
    frames = noise_frames(2, 10, 7, sampling)
    np.testing.assert_array_equal(
        video(identity(declared), y4m(frames, sampling, "XCOLORRANGE=FULL"), *flags)[1], frames
    )


def test_the_model_sees_its_own_levels_and_order(video):
    red = [[np.full((4, 4), level) for level in (81, 90, 240)]]
    graph = f"({RGB} x, float[1, 1, h, w] k) => ({RGB} y) {{ a = Mul(x, m) y = Add(a, k) }}"
    only_last = np.float32([0, 0, 0.5]).reshape(3, 1, 1)
    _, (found,) = video(graph, y4m(red, "444"), "--bgr", "--white", "255", "-i", "k=51", m=only_last)
    np.testing.assert_allclose(found[0], 16 + 219 * (0.2 + 0.5 * 0.299), atol=1)


def test_frames_are_padded_to_the_models_stride(video):
    frames = noise_frames(2, 27, 13, "444")
    body = "p = MaxPool<kernel_shape = [8, 8], strides = [8, 8]>(x) u = Resize(p, , s) y = Min(x, u)"
    _, found = video(f"({RGB} x) => ({RGB} y) {{ {body} }}", y4m(frames, "444"), s=np.float32([1, 1, 8, 8]))
    np.testing.assert_array_equal(found, frames)


@pytest.mark.parametrize("count", [1, 14])
@pytest.mark.parametrize(
    ("inputs", "stacking"),
    [
        (f"{RGB} a, {RGB} b, {RGB} c", "s = Concat<axis = 1>(a, b, c)"),
        ("float[1, 9, h, w] x", "s = Identity(x)"),
        ("float[1, h, w, 9] x", "s = Transpose<perm = [0, 3, 1, 2]>(x)"),
        ("float[1, 3, 3, h, w] x", "s = Reshape(x, shape)"),
    ],
)
def test_a_model_of_several_frames_gets_those_around_each(video, inputs, stacking, count):
    levels = np.random.default_rng(0).integers(4, 29, count) * 8
    weights = np.kron([1 / 8, 2 / 8, 5 / 8], np.eye(3)).astype(np.float32).reshape(3, 9, 1, 1)
    graph = f"({inputs}) => ({RGB} y) {{ {stacking} y = Conv(s, k) }}"
    _, found = video(graph, y4m(flat_frames(levels)), k=weights, shape=np.int64([1, 9, 6, 8]))
    assert levels_of(found) == list(np.correlate(np.pad(levels, 1, "edge"), [1, 2, 5]) // 8)


@on_each_side
@pytest.mark.parametrize(("names", "flags"), [(("sum_in", "sum_out"), ()), (("old", "new"), ("--state", "old=new"))])
def test_state_goes_from_frame_to_frame(video, units, names, flags):
    old, new = names
    graph = f"({RGB} {old}, {RGB} x) => ({RGB} {new}, {RGB} y) {{ {new} = Add({old}, x) y = Identity({old}) }}"
    _, found = video(graph, y4m(flat_frames(range(17, 29))), *flags, *units)
    assert levels_of(found) == list(16 + np.cumsum(range(12)))


LERP = "d = Sub(b, a) e = Mul(d, t) y = Add(a, e)"


@on_each_side
@pytest.mark.parametrize(
    ("inputs", "body", "rate"),
    [
        (f"{RGB} a, {RGB} b", "y = Mean(a, b)", 2),
        (f"{RGB} a, {RGB} b, float[1] t", LERP, 4),
        (f"{RGB} a, {RGB} b, {GREY} t", LERP, 3),
        ("float[1, 7, h, w] x", f"a, b, t = Split<axis = 1>(x, parts) {LERP}", 3),
    ],
)
def test_an_interpolator_fills_the_gaps_but_for_cuts(video, units, inputs, body, rate):
    levels = [40, 52, 64, 200, 188, 176, 164, 164]
    data = y4m(flat_frames(levels))
    header, found = video(
        f"({inputs}) => ({RGB} y) {{ {body} }}", data, "--rate", f"{rate}x", *units, parts=np.int64([3, 3, 1])
    )
    assert header["F"] == f"{30000 * rate}:1001"
    steps = [12, 12, 0, -12, -12, -12, 0, 0]
    assert levels_of(found) == [
        level + step * i // rate for level, step in zip(levels, steps, strict=True) for i in range(rate)
    ]


def test_a_package_runs_between_pipes(tmp_path):
    frames = noise_frames(20, 64, 48, "444")
    tenon("compile", identity_model(tmp_path, RGB), "--portable", "--just-in-time", "-o", tmp_path / "m.tenon")
    done = tenon("video", tmp_path / "m.tenon", "-i", "-", "-o", "-", *ON_CPU, input=y4m(frames, "444"), encoding=None)
    np.testing.assert_array_equal(parse_y4m(done.stdout)[1], frames)


def started(tmp_path, *flags, **options):
    command = [TENON, "video", identity_model(tmp_path, RGB), "-i", "-", *flags]
    return subprocess.Popen(command, **{"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": tmp_path} | options)


@on_each_side
def test_memory_is_flat_over_10000_frames(tmp_path, units):
    header, _, frame = y4m(noise_frames(1, 32, 32)).partition(b"\n")
    with started(tmp_path, "-o", "-", *units, stdout=subprocess.PIPE) as process:

        def resident_kib_after(count):
            feeder = threading.Thread(target=lambda: (process.stdin.write(frame * count), process.stdin.flush()))
            feeder.start()
            assert len(process.stdout.read(len(frame) * count)) == len(frame) * count
            feeder.join()
            with open(f"/proc/{process.pid}/statm") as figures:
                return int(figures.read().split()[1]) * resource.getpagesize() // 1024

        process.stdin.write(header + b"\n" + frame)
        process.stdin.flush()
        process.stdout.readline()
        assert process.stdout.read(len(frame)).startswith(b"FRAME\n")
        early, late = resident_kib_after(1000), resident_kib_after(10000)
        process.communicate()
    assert process.returncode == 0
    assert late - early < 300


def test_a_terminal_shows_the_rate_and_the_time_left(tmp_path):
    (tmp_path / "in.y4m").write_bytes(y4m(noise_frames(30, 8, 6)))
    screen, terminal = pty.openpty()
    subprocess.run(
        [TENON, "video", identity_model(tmp_path, RGB), "-i", "in.y4m", "-o", "out.y4m", *ON_CPU],
        stderr=terminal,
        cwd=tmp_path,
        check=True,
    )
    os.close(terminal)
    assert b" of 30, " in (shown := os.read(screen, 1 << 16))
    assert b" frames/s, 0:00:0" in shown
    os.close(screen)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_the_old_file(tmp_path, number):
    (tmp_path / "out.y4m").write_text("old")
    with started(
        tmp_path, "-o", "out.y4m", *ON_CPU, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        process.stdin.write(y4m(noise_frames(30, 160, 120)))
        process.stdin.flush()
        process.send_signal(number)
        assert process.wait(30) == -number
        assert b"interrupted" in process.stderr.read()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["identity.onnx", "out.y4m"]
    assert (tmp_path / "out.y4m").read_text() == "old"


def test_a_closed_pipe_is_reported(tmp_path):
    with started(tmp_path, "-o", "-", *ON_CPU, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"standard output: can't write it" in process.communicate(y4m(noise_frames(3, 8, 6)))[1]
    assert process.returncode == 3


WHOLE = y4m(noise_frames(9, 8, 6))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (WHOLE[:-1], "frame 9 is cut off"),
        (WHOLE + b"FRA", "frame 10 is cut off"),
        (WHOLE.replace(b"W8", b"W6"), "frame 2 does not start"),
        (WHOLE.replace(b"W8", b"W-8"), '"W-8"'),
        (WHOLE.replace(b"W8 H6", b"W99999 H99999"), "pixels"),
        (WHOLE.replace(b"W8", b"W0"), "each side"),
        (WHOLE.replace(b"Ip", b"It"), "interlaced"),
        (WHOLE.replace(b"420mpeg2", b"444alpha"), "444alpha"),
        (WHOLE.partition(b"FRAME")[0], "no frames"),
        (WHOLE[:20], "no end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_stream_leaves_no_file(tmp_path, data, words):
    (tmp_path / "in.y4m").write_bytes(data)
    assert_refused(
        ["video", identity_model(tmp_path, RGB), "-i", "in.y4m", "-o", "out.y4m", *ON_CPU], words, cwd=tmp_path
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["identity.onnx", "in.y4m"]


@pytest.mark.parametrize(
    ("graph", "flags", "words"),
    [
        (identity(), "-o in.y4m", "would replace"),
        (identity(), "", "give the output"),
        (identity(), "-o out.y4m --rate 2x", "takes 1 frame"),
        (identity(), "-o out.y4m --rate 60", "2x"),
        (identity(), "-o out.y4m --state x=z", 'no output "z"'),
        (identity("float[1, 3, 4, 4]"), "-o out.y4m", "takes 4x4 pixels"),
        (identity("float[1, 5, h, w]"), "-o out.y4m", "not a known count of frames"),
        (f"({RGB} a, {RGB} b) => ({RGB} y) {{ y = Mean(a, b) }}", "-o out.y4m --rate 3x", "takes no time"),
        (f"({RGB} a, {GREY} k) => ({RGB} y) {{ y = Add(a, k) }}", "-o out.y4m", "-i k=NUMBER"),
        (f"({RGB} x) => (float[1, 3, 1, 1] y) {{ y = GlobalMaxPool(x) }}", "-o out.y4m", "not one frame"),
        (
            f"({RGB} x, float[1, c] s) => ({RGB} y, float[1, c] sN) {{ y = Abs(x) sN = Abs(s) }}",
            "-o out.y4m",
            "--shape s=",
        ),
    ],
)
def test_what_cant_run_on_a_clip_is_refused(tmp_path, graph, flags, words):
    (tmp_path / "in.y4m").write_bytes(WHOLE)
    assert_refused(
        ["video", save_model(tmp_path / "m.onnx", graph), "-i", "in.y4m", *flags.split(), *ON_CPU], words, cwd=tmp_path
    )


def test_the_report_counts_frames_and_cuts(tmp_path):
    (tmp_path / "in.y4m").write_bytes(y4m(flat_frames([20, 30, 40, 41])))
    model = save_model(tmp_path / "m.onnx", f"({RGB} a, {RGB} b) => ({RGB} y) {{ y = Mean(a, b) }}")
    report = tenon_json(
        "video", model, "-i", "in.y4m", "-o", "out.y4m", "--rate", "2x", "--cut", "0.02", *ON_CPU, cwd=tmp_path
    )
    assert (report["frames_read"], report["frames_written"], report["cuts"]) == (4, 8, 2)
