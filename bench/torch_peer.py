"""PyTorch on a CUDA device, in fp16, with the data already there.

`graph` replays the model as a CUDA graph; `compiled` is torch.compile with frozen weights, replayed likewise.
"""

import contextlib
import statistics
import time
from collections.abc import Callable

import torch
import torch._inductor.compile_fx
import torch._inductor.config
from torch import Tensor

import zoo
from data import Array


def median_ms(step: Callable[[], object]) -> float:
    warm_at = time.monotonic() + 1  # as long as `tenon bench` gives the clocks to rise
    while time.monotonic() < warm_at:
        for _ in range(30):
            step()
        torch.cuda.synchronize()
    times = []
    for _ in range(100):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        step()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return float(statistics.median(times))


@torch.no_grad()
def replay(model: Callable[[Tensor], Tensor], x: Tensor) -> tuple[float, Array]:
    for _ in range(3):
        model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(x)
    return median_ms(graph.replay), y.float().cpu().numpy()


class CompiledError(Exception):
    """Stops the first call once the model is compiled, before any kernel runs."""


@torch.no_grad()
def compile_ahead(model: torch.nn.Module, x: Tensor) -> Callable[[Tensor], Tensor]:
    """Many processes can compile at once; a kernel that was picked by timing then would be picked badly."""
    may_run = False

    def backend(graph: torch.fx.GraphModule, examples: list[Tensor]) -> Callable[..., object]:
        compiled = torch._inductor.compile_fx.compile_fx(graph, examples)

        def run(*inputs: Tensor) -> object:
            if not may_run:
                raise CompiledError
            return compiled(*inputs)

        return run

    runnable: Callable[[Tensor], Tensor] = torch.compile(model, backend=backend, dynamic=False)
    with contextlib.suppress(CompiledError):
        runnable(x)
    may_run = True
    return runnable


def prepare(case: str, compiled: bool) -> Callable[[], tuple[float, Array]]:
    """cuDNN and the compiler pick kernels by timing them, so the first run is left to the function returned."""
    if not torch.cuda.is_available():
        raise RuntimeError("PyTorch finds no CUDA device")
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    model, x = zoo.build(case)
    model, x = model.cuda().half(), x.cuda().half() if x.is_floating_point() else x.cuda()
    if x.dim() == 4:
        model, x = model.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
    runnable = compile_ahead(model, x) if compiled else model
    return lambda: replay(runnable, x)
