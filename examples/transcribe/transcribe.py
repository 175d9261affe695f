"""Transcribes a WAV file of any length with Whisper: python transcribe.py MODEL_FOLDER RECORDING [LANGUAGE]

The folder is Optimum's export, with its merged decoder. It needs scipy and tokenizers.
"""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray
from scipy import signal
from scipy.io import wavfile

import tenon

Array = NDArray[Any]
RATE, WINDOW, HOP = 16000, 400, 160
PIECE = 30 * RATE  # what Whisper hears at once


def read_recording(path: str) -> Array:
    """Mono, at Whisper's rate, from -1 to 1."""
    rate, stored = wavfile.read(path)
    samples = stored.astype(np.float32).reshape(len(stored), -1).mean(1)
    if stored.dtype.kind != "f":
        limits = np.iinfo(stored.dtype)
        half_range = (limits.max - limits.min + 1) / 2
        samples = (samples - limits.min) / half_range - 1
    common = math.gcd(rate, RATE)
    return np.asarray(signal.resample_poly(samples, RATE // common, rate // common))


def pieces_of(samples: Array) -> Iterator[Array]:
    """Each ends at the quietest moment of its last third, so that no word is cut."""
    while len(samples) > PIECE:
        moments = samples[PIECE * 2 // 3 : PIECE].reshape(-1, RATE // 5)
        end = PIECE * 2 // 3 + int((moments**2).sum(1).argmin()) * moments.shape[1] + moments.shape[1] // 2
        yield samples[:end]
        samples = samples[end:]
    yield samples


def mel_filters(count: int) -> Array:
    """Triangles of equal area, on a scale that is linear up to 1 kHz and logarithmic above."""
    steps_per_log = 27 / math.log(6.4)
    mels = np.linspace(0, 15 + math.log(RATE / 2 / 1000) * steps_per_log, count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) / steps_per_log))
    bins = np.fft.rfftfreq(WINDOW, 1 / RATE)
    return np.array([np.interp(bins, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(count)])


def spectrogram(piece: Array, filters: Array) -> Array:
    padded = np.pad(np.pad(piece, (0, PIECE - len(piece))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:PIECE:HOP] * signal.get_window("hann", WINDOW)
    levels = np.log10(np.maximum(filters @ abs(np.fft.rfft(frames)).T ** 2, 1e-10))
    return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4, np.float32)


def main(folder: str, recording: str, language: str = "en") -> None:
    tokenizer = tokenizers.Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    filters = mel_filters(json.loads(Path(folder, "config.json").read_bytes())["num_mel_bins"])
    task = [f"<|{word}|>" for word in ("startoftranscript", language, "transcribe", "notimestamps")]
    vocabulary = tokenizer.get_vocab()
    if missing := [word for word in task if word not in vocabulary]:
        sys.exit(f"the model has no token {missing[0]}")
    prompt = [vocabulary[word] for word in task]
    text = tenon.Generator(folder).start()
    for piece in pieces_of(read_recording(recording)):
        text.listen([spectrogram(piece, filters)[None]])
        print(tokenizer.decode(text.generate(prompt, text.capacity // 2)).strip(), flush=True)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
