"""The part of generation.py that times a seeded Llama on the GPU, beside llama.cpp."""

import argparse
import json
import shlex
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tenon
from seeded_llama import Llama, write_gguf, write_onnx

FORMS = {"4-bit": 4, "fp16": 16}
REPEATS = 3
Figures = dict[str, float]


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the seeded Llama")
    group.add_argument("--seeded", type=Path, metavar="SCRATCH", help="takes 7 GB; models that are there are kept")
    group.add_argument("--sizes", type=int, nargs="+", default=[], help="as in seeded_llama.Llama")
    group.add_argument("--lengths", type=int, nargs=2, default=[512, 4096], help="of the prompts")
    group.add_argument("--new-tokens", type=int, default=128)
    group.add_argument("--llama-bench", type=shlex.split, metavar="COMMAND")
    group.add_argument("--bandwidth", type=float, help="the memory's, in GB a second")
    group.add_argument("--tenon", type=Path, default=Path(__file__).resolve().parents[1] / "build/tenon")
    group.add_argument("--prepare", action="store_true", help="only write the models and fill the caches")


def write_models(flags: argparse.Namespace, form: str) -> None:
    llama, folder = Llama(*flags.sizes), flags.seeded / form
    if not (folder / "model.onnx").exists():
        write_onnx(folder, llama, FORMS[form])
    if flags.llama_bench and not (folder / "model.gguf").exists():
        write_gguf(folder / "partial.gguf", llama, FORMS[form])
        (folder / "partial.gguf").rename(folder / "model.gguf")


def first_token_seconds(flags: argparse.Namespace, folder: Path) -> float:
    """From the start of a process to its end."""
    command = [
        flags.tenon,
        "generate",
        folder,
        "--ids",
        "5,17,3",
        "--max-tokens",
        "1",
        "--greedy",
        "--units",
        "gpu,matrix",
    ]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def on_tenon(flags: argparse.Namespace, form: str) -> Figures:
    folder, llama, count = flags.seeded / form, Llama(*flags.sizes), flags.new_tokens
    figures: Figures = {}
    with tenon.Device() as device:
        text = tenon.Generator(folder, device, units="gpu,matrix", capacity=max(flags.lengths) + 2 * count).start()
        for length in flags.lengths:
            prompt, runs = np.random.default_rng(0).integers(0, llama.words, length).tolist(), []
            for _ in range(1 + REPEATS):
                text.truncate(0)
                text.generate(prompt, 1 + count)
                runs.append(text.stats)
            if any(run["compiles_while_decoding"] for run in runs):
                raise RuntimeError("a plan was compiled while decoding")
            prompt_ms, decode_ms = (
                statistics.median(run[name] for run in runs[1:]) for name in ("prompt_ms", "decode_ms")
            )
            rate = figures[f"Tokens a second after {length}"] = 1e3 * count / decode_ms
            figures[f"Tokens a second in a prompt of {length}"] = 1e3 * length / prompt_ms
            if flags.bandwidth:
                read = llama.bytes_per_token(FORMS[form], length + count // 2)
                figures[f"Per cent of the bandwidth after {length}"] = 100 * rate * read / 1e9 / flags.bandwidth
        figures["MB of Vulkan memory"] = device.counters["memory_bytes"] / 1e6
        figures["MB of the file and the cache"] = (
            (folder / "model.onnx.data").stat().st_size + text.stats["cache_bytes"]
        ) / 1e6
    if FORMS[form] == 4:
        first_token_seconds(flags, folder)
        figures["ms to the first token, from a warm cache"] = 1e3 * first_token_seconds(flags, folder)
    return figures


def on_llama_cpp(flags: argparse.Namespace, form: str) -> Figures:
    if not flags.llama_bench:
        return {}
    short, long = flags.lengths
    command = [*flags.llama_bench, "-m", (flags.seeded / form / "model.gguf").resolve(), "-ngl", "99", "-fa", "1"]
    command += [
        "-r",
        str(REPEATS),
        "-o",
        "json",
        "-p",
        str(short),
        "-n",
        str(flags.new_tokens),
        "-d",
        f"0,{short},{long}",
    ]
    figures: Figures = {}
    for test in json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout):
        if not test["gpu_info"]:
            raise RuntimeError("llama-bench found no GPU")
        if test["n_gen"] or not test["n_depth"]:
            name = f"after {test['n_depth']}" if test["n_gen"] else f"in a prompt of {short}"
            figures[f"Tokens a second {name}"] = statistics.median(test["samples_ts"])
    return figures


def run(flags: argparse.Namespace) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda form: write_models(flags, form), FORMS))
        if flags.prepare:
            peers = pool.map(lambda form: on_llama_cpp(flags, form), FORMS)
            for form in FORMS:
                on_tenon(flags, form)
            list(peers)
            return
    print(f"| {tenon.default_device().info.name} | Tenon | llama.cpp | Tenon / llama.cpp |\n|---|---:|---:|---:|")
    for form in FORMS:
        ours, theirs = on_tenon(flags, form), on_llama_cpp(flags, form)
        for name, figure in ours.items():
            beside = f"{theirs[name]:,.0f} | {figure / theirs[name]:.2f}" if name in theirs else "|"
            print(f"| {form}: {name} | {figure:,.0f} | {beside} |", flush=True)
