"""Times greedy decoding.

python bench/generation.py FOLDER... is beside ONNX Runtime's CPU provider. Each folder is Optimum's export or GenAI's.
The two must give the same tokens. With --threads 1 the times are the processor's, so other work counts for little.

python bench/generation.py --seeded SCRATCH is on the GPU, for a Llama that it writes there, and beside llama.cpp if
--llama-bench gives its command. That needs the gguf package.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

import seeded_generation
import tenon

Feeds = dict[str, Any]


def open_session(path: Path, threads: int) -> Any:
    """Without accuracy_level, by which it would round activations to 8 bits."""
    model, options = onnx.load(path), onnxruntime.SessionOptions()
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def on_onnx_runtime(folder: Path, ids: list[int], heard: Feeds, head_size: int, threads: int) -> Iterator[int]:
    session = open_session(folder / ("decoder_model_merged.onnx" if heard else "model.onnx"), threads)
    feeds: Feeds = {"encoder_attention_mask": heard.get("attention_mask")}
    if heard:
        feeds["encoder_hidden_states"] = open_session(folder / "encoder_model.onnx", threads).run(None, heard)[0]
    for port in session.get_inputs():
        if port.name.startswith("past"):
            size = port.shape[3] if isinstance(port.shape[3], int) else head_size
            feeds[port.name] = np.zeros(
                (1, port.shape[1], 0, size), np.float16 if "float16" in port.type else np.float32
            )
    taken, given = ([port.name for port in ports] for ports in (session.get_inputs(), session.get_outputs()))
    length = 0
    while True:
        places = np.arange(length, length + len(ids))
        feeds |= {"input_ids": np.array([ids]), "attention_mask": np.ones((1, places[-1] + 1), np.int64)}
        feeds |= {"position_ids": places[None], "cache_position": places, "use_cache_branch": np.array([length > 0])}
        outputs = dict(zip(given, session.run(None, {name: feeds[name] for name in taken}), strict=True))
        kept = (name for name in given if not (length and "encoder" in name))
        feeds |= {name.replace("present", "past_key_values"): outputs[name] for name in kept}
        length, ids = length + len(ids), [int(outputs["logits"][0, -1].argmax())]
        yield ids[0]


def timed(decode: Callable[[], list[int]], threads: int) -> tuple[list[int], float]:
    clock = time.process_time if threads == 1 else time.perf_counter
    start = clock()
    return (tokens := decode()), (clock() - start) * 1e3 / len(tokens)


def compare(folder: Path, flags: argparse.Namespace) -> None:
    device = tenon.Device(units=flags.units, threads=flags.threads)
    generator = tenon.Generator(folder, device, precision=flags.precision)
    random = np.random.default_rng(0)
    ids, heard = random.integers(5, 1000, flags.prompt).tolist(), {}
    for port in generator.encoder_inputs:
        known = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), np.int64)}
        heard[port.name] = known.get(port.name, random.normal(0, 0.3, (1, 80, 3000)).astype(np.float32))
    ids = [generator.start_id] if heard else ids
    text, peer = generator.start(heard or None), on_onnx_runtime(folder, ids, heard, flags.head_size, flags.threads)
    agree = text.generate(ids, 1, stop_ids=[]) == [next(peer)]
    ours, our_ms = timed(lambda: text.generate([], flags.tokens, stop_ids=[]), flags.threads)
    theirs, their_ms = timed(lambda: [next(peer) for _ in ours], flags.threads)
    verdict = "the same tokens" if agree and ours == theirs else "OTHER TOKENS"
    megabytes = text.stats["weight_bytes"] / 1e6
    print(f"{folder.name}: {our_ms:.1f} ms a token, against {their_ms:.1f}; {verdict}; {megabytes:.0f} MB of weights")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--units", default="cpu")
    parser.add_argument("--precision", default="model")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--prompt", type=int, default=128, help="its length")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--head-size", type=int, default=64, help="where the model leaves it open")
    seeded_generation.add_flags(parser)
    flags = parser.parse_args()
    if not flags.folders and not flags.seeded:
        parser.error("give folders, or --seeded")
    if flags.seeded:
        seeded_generation.run(flags)
    for folder in flags.folders:
        compare(folder, flags)


if __name__ == "__main__":
    main()
