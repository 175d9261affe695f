"""Kokoro, which is published only as ONNX, so its weights are always the trained ones.

Its decoder reads the phases of a source wave. Where that wave is flat, they are those of rounding noise, so two right
runs in fp32 give different waveforms. So the model is also cut there, and the decoder is given ONNX Runtime's source.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from .compare import Array, Comparison, Pair, Reference, relative_error
from .pieces import add_outputs
from .source import Source

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
PHONEMES = "həlˈoʊ wˈɜːld"  # noqa: RUF001
WINDOW, HOP = 1024, 256


def spectrum_error(actual: Array, expected: Array) -> float:
    def spectrum(wave: Array) -> Array:
        windows = np.lib.stride_tricks.sliding_window_view(wave.ravel(), WINDOW)[::HOP]
        return np.abs(np.fft.rfft(windows * np.hanning(WINDOW)))

    return relative_error(spectrum(actual), spectrum(expected))


def inputs_for(source: Source) -> list[Array]:
    """The voice has the spread of the published ones. Most seeds give a deafening one, and this one does not."""
    codes = json.loads(source.download(REPOSITORY, "tokenizer.json").read_bytes())["model"]["vocab"]
    voice = np.random.default_rng(8).standard_normal((1, 256)) * np.repeat([0.15, 0.3], 128)
    return [
        np.array([[0, *(codes[phoneme] for phoneme in PHONEMES), 0]]),
        voice.astype(np.float32),
        np.ones(1, np.float32),
    ]


def compare_pieces(comparison: Comparison, path: Path, inputs: list[Array]) -> None:
    """The outputs are the waveform, and the pitch that the source is made from."""
    model = onnx.load(path)
    graph = model.graph
    (source,) = {node.input[0] for node in graph.node if "/noise_convs." in node.name and node.op_type == "Conv"}
    (pitch,) = (node.output[0] for node in graph.node if node.name.endswith("F0_proj/Conv"))
    with tempfile.TemporaryDirectory() as folder:
        add_outputs(graph, [source])
        onnx.save(model, whole := Path(folder, "whole.onnx"))
        given = Reference(whole).run(inputs)[-1]
        graph.output.pop()
        add_outputs(graph, [pitch])
        graph.input.append(helper.make_tensor_value_info("source", onnx.TensorProto.FLOAT, given.shape))
        for node in graph.node:
            node.input[:] = ["source" if name == source else name for name in node.input]
        onnx.save(model, pieces := Path(folder, "pieces.onnx"))
        (ours, _), (theirs, _) = Pair(comparison, pieces).run([*inputs, given])
    error = spectrum_error(ours, theirs)
    comparison.require(error <= comparison.bound, f"spectrum {error:.1e}")


def kokoro(source: Source, comparison: Comparison) -> None:
    path, inputs = source.download(REPOSITORY, "onnx/model.onnx"), inputs_for(source)
    compare_pieces(comparison, path, inputs)
    (ours,), (theirs,) = comparison.load(path).run(inputs), Reference(path).run(inputs)
    error, spread = (spectrum_error(wave, theirs) for wave in (ours, *Reference(path, optimised=False).run(inputs)))
    comparison.require(
        bool(np.isfinite(ours).all()), "uncut, finite" if np.isfinite(ours).all() else "uncut, not finite"
    )
    comparison.notes.append(f"its spectrum {error:.1e}, and ONNX Runtime from itself {spread:.1e}")
