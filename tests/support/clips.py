"""Clips for tests: Y4M files, zimg, and FFmpeg's programs."""

import json
import re

import numpy as np
import pytest

from support.command import run_program

SHIFTS = {"420": (1, 1), "422": (1, 0), "444": (0, 0), "411": (2, 0)}


def bits_of(sampling):
    deep = re.search(r"(?:p|mono)(\d+)$", sampling)
    return int(deep[1]) if deep else 8


def plane_shapes(width, height, sampling):
    if sampling.startswith("mono"):
        return [(height, width)]
    across, down = SHIFTS[sampling[:3]]
    return [(height, width)] + [(-(-height >> down), -(-width >> across))] * 2


def noise_frames(count, width, height, sampling="420mpeg2"):
    """Each frame is a list of planes, with every level of the depth."""
    random, bits = np.random.default_rng([count, width, height]), bits_of(sampling)
    shapes = plane_shapes(width, height, sampling)
    return [[random.integers(0, 1 << bits, shape) for shape in shapes] for _ in range(count)]


def y4m(frames, sampling="420mpeg2", more="F30000:1001 Ip A1:1"):
    height, width = frames[0][0].shape
    dtype = "u1" if bits_of(sampling) == 8 else "<u2"
    body = b"".join(b"FRAME\n" + b"".join(plane.astype(dtype).tobytes() for plane in frame) for frame in frames)
    return f"YUV4MPEG2 W{width} H{height} C{sampling} {more}\n".encode() + body


def parse_y4m(data):
    """The header's fields by their letters, and the frames."""
    line, _, data = data.partition(b"\n")
    fields = {field[0]: field[1:] for field in line.decode().split()[1:]}
    shapes = plane_shapes(int(fields["W"]), int(fields["H"]), fields["C"])
    dtype = "u1" if bits_of(fields["C"]) == 8 else "<u2"
    records = np.frombuffer(data, [("line", "S6"), *((str(i), dtype, shape) for i, shape in enumerate(shapes))])
    assert (records["line"] == b"FRAME\n").all()
    return fields, [[np.int64(record[str(i)]) for i in range(len(shapes))] for record in records]


def vapoursynth():
    return pytest.importorskip("vapoursynth", reason="VapourSynth needs Python 3.12")


def clip_of(frames, kind):
    """`kind` is a sampling of Y4M, or the name of a format in VapourSynth."""
    vs, (height, width) = vapoursynth(), frames[0][0].shape
    blank = vs.core.std.BlankClip(format=format_of(kind), width=width, height=height, length=len(frames))

    def fill(n, f):
        frame = f.copy()
        for i, plane in enumerate(frames[n]):
            np.asarray(frame[i])[:] = plane
        return frame

    return blank.std.ModifyFrame(blank, fill)


def format_of(kind):
    vs = vapoursynth()
    return (
        getattr(vs, kind, None) or vs.core.query_video_format(vs.YUV, vs.INTEGER, bits_of(kind), *SHIFTS[kind[:3]]).id
    )


def planes_of(frame):
    return [np.array(frame[i]) for i in range(frame.format.num_planes)]


def zimg(planes, source, result, resizer="Bicubic", **conversion):
    """Its bicubic filter is Catmull-Rom's."""
    return planes_of(
        getattr(clip_of([planes], source).resize, resizer)(format=format_of(result), **conversion).get_frame(0)
    )


def ffmpeg(line, cwd):
    return run_program("ffmpeg", "-v", "error", "-y", *line.split(), cwd=cwd, encoding=None).stdout


def probe(path, *flags):
    return json.loads(run_program("ffprobe", "-v", "error", "-of", "json", *flags, path).stdout)


def decoded(path, flags=""):
    line = f"-i {path.name} -fps_mode passthrough {flags} -strict -1 -f yuv4mpegpipe -"
    return parse_y4m(ffmpeg(line, path.parent))[1]
