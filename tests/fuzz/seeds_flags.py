"""Command lines with shapes and dimensions, and each flag with each kind of value."""

import re
from pathlib import Path

FLAGS = sorted(set(re.findall(r'"(--[a-z0-9-]+)"', (Path(__file__).parents[2] / "cli/support/options.c").read_text())))
VALUES = ["3", "1x3x8", "0.5,1e3,2", "512MiB", "cpu,gpu", "a\\x2c\\,b", "fp16", "nodes=9", "imagenet", "bicubic"]
MOST_BYTES = 256
WORDS = [f"\n{flag}\n".encode() for flag in FLAGS] + [value.encode() for value in VALUES]
WORDS += [b"scalar", b"9223372036854775807", b"4294967296", b"2147483648", b"x0", b",0", b"nan", b"1e999", b"0x1p62"]


def seeds():
    lines = [
        "model --shape x=1x3x8x8 --shape=ids=1,16 --shape any=0",
        "model --dim n=1,4,8 --dim h=2,3 --dim w=5 --dim seq=7,9 --shape any=2",
        "model --dim n=1,2 --shape x=2x3x4x4 --just-in-time --shape any=scalar",
        "model --dim n=2 --just-in-time -i a.npy b.npy -- -c",
        "bench other --peaks 1,2,3 --matrix --runs 3",
    ]
    lines += [f"model {flag} {VALUES[i % len(VALUES)]}" for i, flag in enumerate(FLAGS)]
    for line in lines:
        yield line.replace(" ", "\n").encode()
