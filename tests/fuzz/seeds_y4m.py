"""Small clips in each sampling."""

from support.clips import noise_frames, y4m

MOST_BYTES = 1200
WORDS = [b"FRAME\n", b"FRAME I", b" XCOLORRANGE=FULL", b" It", b" F0:0", b"2147483647", b"2147483648", b"p16"]


def seeds():
    for sampling in ("420jpeg", "420mpeg2", "420paldv", "420p10", "422", "444p16", "411", "mono", "mono12"):
        yield y4m(noise_frames(2, 3, 3, sampling), sampling)
