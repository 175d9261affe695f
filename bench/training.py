"""Times a step of training (forward, backward and update) in mixed precision, beside PyTorch's CUDA graph of it.

Usage: python bench/training.py [mlp] [resnet18] [--profile] [--bf16] [--tune] [--small] [--plan]

Both start from the same weights, on data that is already on the device. Times are medians between timestamps.
"""

import argparse
import concurrent.futures
import copy
import dataclasses
import operator
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "python"))

import tenon
from tenon import train

WARM_SECONDS, TIMED_RUNS = 0.5, 50
CHECKED_STEPS = 4
LARGEST_ERROR = 0.02  # of each of those steps' losses, as a share of the first
LOSS_SCALE = 1024  # low enough that no step is skipped


@dataclasses.dataclass
class Case:
    model: nn.Module
    x: Tensor
    targets: Tensor
    optimizer: Any
    options: dict[str, float]  # that both optimisers take, beside the rate
    rate: float
    allowed: float  # Tenon's time, as a share of PyTorch's


def mlp(small: bool) -> Case:
    layers = [layer for _ in range(4) for layer in (nn.Linear(64, 64), nn.ReLU())]
    x = torch.randn(256 if small else 16384, 64)
    return Case(nn.Sequential(*layers[:-1]), x, x.sin() + 1, "adamw", {"weight_decay": 0.01}, 1e-2, allowed=1)


def resnet18(small: bool) -> Case:
    x = torch.randn((8, 3, 64, 64) if small else (32, 3, 224, 224))
    options = {"momentum": 0.9, "weight_decay": 1e-4}
    return Case(torchvision.models.resnet18(), x, torch.randint(1000, x.shape[:1]), "sgd", options, 1e-3, allowed=2)


def add_layer(graph: tenon.Graph, name: str, layer: Any, x: tenon.Value) -> tenon.Value:
    state = layer.state_dict()
    own = {key: graph.variable(f"{name}.{key}", value.numpy()) for key, value in state.items() if value.dim()}
    if isinstance(layer, nn.Linear):
        return x @ own["weight"].T + own["bias"]
    if isinstance(layer, nn.Conv2d):
        return tenon.conv(x, own["weight"], stride=layer.stride, padding=layer.padding).named(name)
    if isinstance(layer, nn.BatchNorm2d):
        return tenon.batch_norm(x, *own.values(), training=True)
    if isinstance(layer, nn.MaxPool2d):
        return tenon.max_pool(x, layer.kernel_size, stride=layer.stride, padding=layer.padding)
    return x.mean((2, 3), keepdims=True) if isinstance(layer, nn.AdaptiveAvgPool2d) else tenon.relu(x)


def build(case: Case, graph: tenon.Graph) -> None:
    functions: dict[Any, Any] = {operator.add: operator.add, torch.flatten: tenon.Value.flatten}
    values: dict[Any, Any] = {}
    *nodes, last = torch.fx.symbolic_trace(case.model).graph.nodes
    for node in nodes:
        operands = torch.fx.node.map_arg(node.args, values.__getitem__)
        if node.op == "placeholder":
            values[node] = graph.input("x", case.x.shape)
        elif node.op == "call_module":
            values[node] = add_layer(graph, node.name, case.model.get_submodule(node.target), *operands)
        else:
            values[node] = functions[node.target](*operands)
    targets = graph.input("targets", case.targets.shape, case.targets.numpy().dtype)
    loss = (train.squared_error if case.targets.is_floating_point() else train.cross_entropy)(
        values[last.args[0]], targets
    )
    graph.output("loss", loss)
    options: dict[str, Any] = case.options | {"mixed_precision": True, "loss_scale": LOSS_SCALE}
    graph.perform(train.minimize(loss, case.optimizer, case.rate, **options))


def torch_step(case: Case, device: str, half: Any) -> Callable[[], Tensor]:
    """In fp32 if `half` is None."""
    layout = torch.channels_last if case.x.dim() == 4 else torch.contiguous_format
    model = copy.deepcopy(case.model).to(device, memory_format=torch.channels_last)
    x, targets = case.x.to(device, memory_format=layout), case.targets.to(device)
    if case.optimizer == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), case.rate, **case.options, fused=True)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), case.rate, **case.options, fused=True, capturable=bool(half))
    scaler = torch.amp.GradScaler(device, LOSS_SCALE, enabled=half == torch.float16)
    loss_of = nn.functional.mse_loss if targets.is_floating_point() else nn.functional.cross_entropy

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(device, half, enabled=bool(half), cache_enabled=False):
            loss = loss_of(model(x), targets)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    return step


def capture(step: Callable[[], Tensor]) -> Any:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    graph.step = step  # which owns the tensors that it uses
    return graph


def cuda_ms(graph: Any) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    warm_at = time.monotonic() + WARM_SECONDS
    times: list[float] = []
    while time.monotonic() < warm_at or len(times) < TIMED_RUNS:
        events[0].record()
        graph.replay()
        events[1].record()
        events[1].synchronize()
        times.append(events[0].elapsed_time(events[1]))
    return float(statistics.median(times[-TIMED_RUNS:]))


def print_steps(plan: tenon.Plan) -> None:
    for step in plan.steps:
        took = "" if step.ms is None else f"{1e3 * step.ms:8.1f} us"
        print(f"{took} {step.unit:6} {step.kernel:56} {list(step.shape)} {' '.join(step.layers)[-90:]}")


def wall_ms(pipeline: tenon.Pipeline, inputs: list[Any], seconds: float) -> float:
    """Of passes that are submitted back to back. This also raises the GPU's clocks."""
    arguments = pipeline.bind([tenon.Tensor(x, pipeline.device) for x in inputs])
    start, count = time.perf_counter(), 0
    while not count or time.perf_counter() - start < seconds:
        batch = 50 if seconds else 1
        for _ in range(batch):
            arguments.submit()
        pipeline.device.wait()
        count += batch
    return 1e3 * (time.perf_counter() - start) / count


def prepare_pytorch(case: Case, flags: argparse.Namespace) -> tuple[list[float], dict[str, Any]]:
    """The first losses in fp32, and the CUDA graphs to time."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):
        reference = torch_step(case, device, None)
        losses = [float(reference()) for _ in range(CHECKED_STEPS)]
    halves = {"fp16 with a loss scale": torch.float16} | ({"bf16": torch.bfloat16} if flags.bf16 else {})
    return losses, {name: capture(torch_step(case, device, half)) for name, half in halves.items() if device == "cuda"}


def compare(name: str, case: Case, pipeline: tenon.Pipeline, peer: Any, flags: argparse.Namespace) -> bool:
    inputs, (expected, graphs) = [case.x.numpy(), case.targets.numpy()], peer
    losses = [(float(pipeline(*inputs)), theirs) for theirs in expected]
    is_right = all(abs(ours - theirs) <= LARGEST_ERROR * expected[0] for ours, theirs in losses)
    print(f"{name}: losses{'' if is_right else ' DIFFER'}:", ", ".join(f"{a:.4f} ({b:.4f})" for a, b in losses))

    wall = wall_ms(pipeline, inputs, 0 if flags.small else WARM_SECONDS)
    plan = pipeline.explain(inputs, timed_runs=1 if flags.small else TIMED_RUNS, time_steps=flags.profile)
    if flags.profile:
        print_steps(plan)
    ours = plan.gpu_ms or wall
    print(f"{name}: Tenon {ours:.3f} ms ({wall:.3f} back to back), {plan.dispatches} dispatches")
    for kind, graph in graphs.items():
        theirs = cuda_ms(graph)
        print(
            f"{name}: CUDA graph in {kind} {theirs:.3f} ms; Tenon takes {ours / theirs:.2f} of it (aim: {case.allowed})"
        )
    return is_right


def measure(name: str, case: Case, flags: argparse.Namespace) -> bool:
    build(case, graph := tenon.Graph())
    with concurrent.futures.ThreadPoolExecutor() as pool:
        compiling = pool.submit(graph.compile, units="gpu,matrix", precision="fp16", tune=flags.tune)
        if flags.tune:
            compiling.result()  # it needs the GPU to itself
        peer = None if flags.plan else prepare_pytorch(case, flags)
    with compiling.result() as pipeline:
        if not flags.plan:
            return compare(name, case, pipeline, peer, flags)
        print_steps(plan := pipeline.explain())
    print(f"{name}: {plan.dispatches} dispatches, {plan.barriers} barriers, {plan.heap_bytes >> 20} MiB of heap")
    return True


def main() -> None:
    cases = {"mlp": mlp, "resnet18": resnet18}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*cases, []])
    parser.add_argument("--profile", action="store_true", help="time each of Tenon's steps")
    parser.add_argument("--bf16", action="store_true", help="also time PyTorch in bf16, with no loss scale")
    parser.add_argument("--tune", action="store_true", help="time each kernel's tiles first")
    parser.add_argument("--small", action="store_true", help="small batches, for a software driver")
    parser.add_argument("--plan", action="store_true", help="list Tenon's steps, and run nothing")
    flags = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    results = [measure(name, cases[name](flags.small), flags) for name in flags.cases or cases]
    tenon.default_device().close()
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
