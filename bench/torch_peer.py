"""PyTorch on a CUDA device, in fp16, with the data already there.

`graph` replays the model as a CUDA graph; `compiled` is torch.compile with frozen weights, replayed likewise.
"""

import statistics
import time
from collections.abc import Callable

import torch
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


def prepare(case: str, compiled: bool) -> Callable[[], tuple[float, Array]]:
    """cuDNN and the compiler pick kernels by timing them, so the first run is left to the function returned."""
    if not torch.cuda.is_available():
        raise RuntimeError("PyTorch finds no CUDA device")
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    model, x = zoo.build(case)
    model, x = model.cuda().half(), x.cuda()
    if x.dim() == 4:
        model = model.to(memory_format=torch.channels_last)
        x = x.half().contiguous(memory_format=torch.channels_last)
    runnable = torch.compile(model, dynamic=False) if compiled else model
    return lambda: replay(runnable, x)
