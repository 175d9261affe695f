"""The benchmark's Llama at a small size, which still takes the kernels of the large one."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import tenon
from support import ROOT
from support.command import TENON
from support.decoders import greedy_on_onnx_runtime
from support.nodes import integers

sys.path.append(str(ROOT / "bench"))
from seeded_llama import Llama, write_onnx


@pytest.mark.parametrize(("bits", "heads", "capacity"), [(4, 8, 400), (16, 2, 250)])
def test_greedy_tokens_are_onnx_runtimes(device, tmp_path, bits, heads, capacity):
    write_onnx(
        tmp_path,
        Llama(width=256, inner=256, layers=2, heads=heads, groups=2, words=300, positions=400),
        bits,
        np.float32,
    )
    prompt = integers(0, 300, 125).tolist()
    with tenon.Generator(tmp_path, device, units="gpu", capacity=capacity).start() as text:
        assert text.generate(prompt, 12) == greedy_on_onnx_runtime(onnx.load(tmp_path / "model.onnx"), prompt, 12)
        assert text.stats["weight_bytes"] < 1.15 * (tmp_path / "model.onnx.data").stat().st_size


@pytest.mark.parametrize("hide", ["lanes", "fragments"])
def test_a_prompt_that_fills_little_of_a_long_cache(devices, tmp_path, hide):
    write_onnx(
        tmp_path, Llama(width=64, inner=64, layers=2, heads=2, groups=1, words=300, positions=400), 16, np.float32
    )
    model, prompt = onnx.load(tmp_path / "model.onnx"), integers(0, 300, 90).tolist()
    with tenon.Generator(
        tmp_path, devices.get(hide=hide), units="gpu,matrix", precision="fp16", capacity=400
    ).start() as text:
        first = text.generate(prompt[:65], 2)
        assert first == greedy_on_onnx_runtime(model, prompt[:65], 2)
        assert text.generate(prompt[65:], 4) == greedy_on_onnx_runtime(model, prompt[:65] + first + prompt[65:], 4)


def test_prompts_and_tokens_share_one_copy_of_ready_weights(tmp_path):
    write_onnx(
        tmp_path, Llama(width=256, inner=1024, layers=2, heads=4, groups=2, words=300, positions=64), 16, np.float32
    )
    prompt = integers(0, 300, 17).tolist()
    with tenon.Device(hide="fragments") as device:
        text = tenon.Generator(tmp_path, device, units="gpu,matrix", precision="fp16", capacity=64).start()
        text.generate(prompt[:1], 1)
        before = device.counters["memory_used_bytes"]
        text.truncate(0)
        assert text.generate(prompt, 4) == greedy_on_onnx_runtime(onnx.load(tmp_path / "model.onnx"), prompt, 4)
        assert device.counters["memory_used_bytes"] - before < text.stats["weight_bytes"] / 10


def test_the_benchmark_reports_both_forms(tmp_path):
    sizes = ["--sizes", "32", "32", "1", "2", "1", "20", "40", "--lengths", "1", "2", "--new-tokens", "3"]
    command = [sys.executable, ROOT / "bench/generation.py", "--seeded", tmp_path, "--tenon", TENON, *sizes]
    rows = [line.split(" | ") for line in subprocess.check_output(command, text=True).splitlines()[2:]]
    figures = {row[0]: float(row[1].replace(",", "")) for row in rows}
    assert min(figures[f"| {form}: Tokens a second after 2"] for form in ("fp16", "4-bit")) > 0
