"""The Silero voice detector, as its makers publish it, over a stream of audio.

As a program it takes recordings instead: PYTHONPATH=python:tests python tests/onnx/test_onnx_silero.py FILE.wav ...
"""

import importlib.util
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import TARGETS, Devices, run_guarded
from support.nodes import open_session

MODELS = Path(importlib.util.find_spec("silero_vad").origin).parent / "data"
# For each rate: the new samples in a chunk, and those that it repeats from the last.
CHUNKS = {16000: (512, 64), 8000: (256, 32)}
BOUND = 1e-4


def vowels(rate):
    """Quiet, two vowels with a falling pitch, and quiet again."""
    time = np.arange(int(0.4 * rate)) / rate
    pitch = 150 - 100 * time
    harmonics = np.arange(1, 25)[:, None]
    parts = [np.zeros(rate // 4)]
    for formants in ([730, 1090, 2440], [270, 2290, 3010]):
        gains = sum(1 / (1 + ((harmonics * pitch - formant) / 90) ** 2) for formant in formants) / harmonics
        voice = (gains * np.sin(2 * np.pi * harmonics * np.cumsum(pitch) / rate)).sum(0)
        parts.append(0.5 * voice / np.abs(voice).max() * np.sqrt(np.sin(np.pi * time / 0.4)))
    audio = np.concatenate([*parts, np.zeros(rate // 2)])
    return (audio + np.random.default_rng(0).normal(0, 1e-3, audio.shape)).astype(np.float32)


def chunks_of(audio, rate):
    size, context = CHUNKS[rate]
    padded = np.pad(audio, (context, 0))
    return np.stack([padded[at : at + context + size] for at in range(0, len(audio) - size, size)])


def stream(run, chunks, rate):
    """Each runtime carries its own state, so that errors can add up."""
    state, scores = np.zeros((2, 1, 128), np.float32), []
    for chunk in chunks:
        score, state = run({"input": chunk[None], "state": state, "sr": np.array(rate)})
        scores.append(score.item())
    return np.array(scores)


def compare(devices, target, audio, rate, name="silero_vad.onnx"):
    """Gives ONNX Runtime's scores, the largest difference from them, and the plan."""
    chunks, session = chunks_of(audio, rate), open_session(onnx.load(MODELS / name))
    expected = stream(lambda inputs: session.run(None, inputs), chunks, rate)
    first = {"input": chunks[:1], "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(rate)}
    with devices.compile(target, MODELS / name, shapes={key: x.shape for key, x in first.items()}) as pipeline:
        return (
            expected,
            np.abs(stream(lambda inputs: run_guarded(pipeline, inputs), chunks, rate) - expected).max(),
            pipeline.explain(first),
        )


@pytest.mark.parametrize("target", ["cpu", "gpu"], indirect=True)
@pytest.mark.parametrize("rate", CHUNKS)
def test_a_stream(devices, target, rate):
    scores, error, plan = compare(devices, target, vowels(rate), rate)
    assert scores.min() < 0.1 < 0.5 < scores.max()
    assert error < BOUND
    assert plan.host_waits == 0


def test_a_whole_recording_through_an_lstm(cpu_device):
    model, state = onnx.load(MODELS / "silero_vad_16k_sequence.onnx"), np.zeros((1, 1, 128), np.float32)
    inputs = {"input": chunks_of(np.tile(vowels(16000), 2), 16000), "h": state, "c": state}
    scores = cpu_device.run(model, inputs)[0]
    np.testing.assert_allclose(scores, open_session(model).run(None, inputs)[0], atol=BOUND)


def read_recording(path, rate):
    """Takes 16-bit mono at a multiple of the rate."""
    with wave.open(path) as file:
        samples, factor = np.frombuffer(file.readframes(file.getnframes()), np.int16), file.getframerate() // rate
    return (samples[: len(samples) // factor * factor].reshape(-1, factor).mean(1) / 32768).astype(np.float32)


if __name__ == "__main__":
    with Devices() as all_devices:
        for each_rate in CHUNKS:
            recording = np.concatenate([read_recording(path, each_rate) for path in sys.argv[1:]])
            for units in ("cpu", "gpu"):
                reference, largest, _ = compare(all_devices, TARGETS[units], recording, each_rate)
                speech = (reference > 0.5).sum()
                print(f"{each_rate} Hz, {units}: {len(reference)} chunks, {speech} of speech, off by {largest:.1e}")
