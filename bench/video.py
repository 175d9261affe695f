"""Times an exported upscaler on a clip, in fp16: the pass alone, `tenon video` on Y4M files, and in VapourSynth.

vs-mlrt's ncnn back end is timed too, if `vapoursynth-mlrt-ncnn` is installed. The exit status is 1 if an aim is missed,
or if the two plug-ins' frames differ.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import processes

BUILD = Path(__file__).parents[1] / "build"
SHARE_OF_PASS, TIMES_NCNN, MOST_DIFFERENCE = 0.85, 5, 0.05


def tenon(build: Path, *arguments: Any) -> dict[str, Any]:
    report = processes.run([build / "tenon", *arguments, "--precision", "fp16", "--json"], 600)
    if "failure" in report:
        sys.exit(report["failure"])
    return report


def write_clip(path: Path, width: int, height: int, frames: int) -> None:
    samples = width * height + 2 * -(-width // 2) * -(-height // 2)
    frame = b"FRAME\n" + np.random.default_rng(0).integers(16, 236, samples, np.uint8).tobytes()
    with path.open("wb") as file:
        file.write(f"YUV4MPEG2 W{width} H{height} F60:1 C420mpeg2\n".encode())
        file.writelines([frame] * frames)


def frames_per_s(clip: Any, frames: int) -> float:
    for _ in clip[-8:].frames(close=True):
        pass
    start = time.perf_counter()
    for _ in clip[:frames].frames(close=True):
        pass
    return frames / (time.perf_counter() - start)


def compare_plugins(args: argparse.Namespace, model: Path, width: int, height: int) -> bool:
    import vapoursynth as vs

    if not hasattr(vs.core, "tenon"):
        vs.core.std.LoadPlugin(str(args.build.resolve() / "libtenon_vapoursynth.so"))
    source = vs.core.std.BlankClip(
        format=vs.RGBS, width=width, height=height, length=args.frames + 8, color=[0.2, 0.5, 0.7], keep=True
    )
    options = {"network_path": model, "fp16": True, "num_streams": args.streams}
    own = vs.core.tenon.Model(source, units=args.units, **options)
    rate = frames_per_s(own, args.frames)
    print(f"VapourSynth, {args.streams} streams: {rate:.1f} frames/s")
    if not hasattr(vs.core, "ncnn"):
        print("vs-mlrt's ncnn back end is not installed")
        return False
    peer = vs.core.ncnn.Model(source, **options)
    peer_rate = frames_per_s(peer, max(args.frames // TIMES_NCNN, 1))
    found, expected = (np.array(clip.get_frame(0)[1]) for clip in (own, peer))
    difference = float(np.abs(found - expected).max() / np.abs(expected).max())
    print(f"vs-mlrt on ncnn: {peer_rate:.1f} frames/s, so {rate / peer_rate:.1f} times (aim {TIMES_NCNN})")
    print(f"Their frames differ by {difference:.1e} of the largest value")
    return rate >= TIMES_NCNN * peer_rate and difference <= MOST_DIFFERENCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path, metavar="FOLDER", help="upscaler-540p, as zoo.py exports it")
    parser.add_argument("--size", default="960x540", help="of the model's input (default: 960x540)")
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--streams", type=int, default=2)
    parser.add_argument("--scratch", type=Path, help="for the clips, which take 4 MB a frame (default: the system's)")
    parser.add_argument("--build", type=Path, default=BUILD, help="has the command and the plug-in (default: build)")
    parser.add_argument("--units", default="gpu,matrix")
    args = parser.parse_args()
    model, (width, height) = args.case / "model.onnx", map(int, args.size.split("x"))
    alone = tenon(args.build, "bench", model, "--units", args.units)
    pass_rate = 1e3 / (alone["gpu_ms"] or alone["wall_ms"])
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        source, result = Path(folder, "in.y4m"), Path(folder, "out.y4m")
        write_clip(source, width, height, args.frames)
        rate = tenon(args.build, "video", model, "-i", source, "-o", result, "--units", args.units)["frames_per_s"]
    print(f"{alone['device']}: the pass alone {pass_rate:.1f} frames/s")
    print(f"tenon video: {rate:.1f} frames/s, so {rate / pass_rate:.0%} (aim {SHARE_OF_PASS:.0%})", flush=True)
    sys.exit(not (compare_plugins(args, model, width, height) and rate >= SHARE_OF_PASS * pass_rate))


if __name__ == "__main__":
    main()
