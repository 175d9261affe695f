"""What a fork's child can do. Each case has a process of its own, which decides what was loaded before the fork."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import multiprocessing, numpy as np, tenon

def noise(units):
    g = tenon.Graph(tenon.default_device(units))
    g.output("y", tenon.random_uniform(g.input("x", (300_000,))))
    return g.compile()

def draw(pipeline):
    return float(pipeline(np.zeros(300_000, np.float32))[0])

def attempt(_):
    try:
        return work()
    except tenon.Error as error:
        return str(error)

def in_workers():
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        return pool.map(attempt, range(3), 1)
"""

CASES = {
    "fresh_cpu_loads_draw_apart": """
draw(noise("cpu")), draw(noise(None))
work = lambda: draw(noise("cpu"))
draws = in_workers()
assert len(set(draws)) == 3 and all(0 <= x < 1 for x in draws), draws
""",
    "the_gpu_works_if_the_parent_left_it_alone": """
draw(noise("cpu"))
work = lambda: draw(noise("gpu"))
assert all(0 <= x < 1 for x in in_workers())
""",
    "a_fresh_load_after_vulkan_names_spawn": """
draw(noise(None))
for work in (lambda: draw(noise(None)), tenon.devices):
    assert all("forked" in message and "spawn" in message for message in in_workers())
""",
    "inherited_handles_fail_and_close": """
for units in ("cpu", None):
    pipeline = noise(units)
    stream, tensor = tenon.Stream(pipeline.device), tenon.Tensor(np.ones(3), pipeline.device)
    stream.run(pipeline, [np.zeros(300_000, np.float32)]).result()
    for work in (lambda: draw(pipeline), stream.wait, tensor.numpy, pipeline.device.wait):
        assert all("before a fork" in message for message in in_workers())
    work = lambda: [each.close() for each in (stream, tensor, pipeline, pipeline.device)]
    assert in_workers() == [[None] * 4] * 3
    assert 0 <= draw(pipeline) < 1
""",
    "trained_variables_do_not_start_again": """
g = tenon.Graph()
w = g.variable("w", np.float32(1))
g.evaluate(w.assign(w + 1), units="cpu", device=tenon.default_device("cpu"))
work = lambda: g.evaluate(w + 0, device=tenon.default_device("cpu"))
assert all('variable "w"' in message and "before a fork" in message for message in in_workers())
""",
}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.parametrize("case", CASES)
def test_after_a_fork(case):
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", PRELUDE + CASES[case]], check=True, timeout=120, env=os.environ | paths)
