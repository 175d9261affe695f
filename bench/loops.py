"""Times loops that stay on the GPU against the same steps with the host asking "again?" after each.

python bench/loops.py [--size 512] [--steps 10000] [--no-torch]
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "python"))

import tenon  # noqa: E402

LAPLACIAN = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]], np.float32)
TOLERANCE = 0.005
MOST_ITERATIONS = 20_000

State = tuple[Any, ...]
Runner = Callable[[], Any]
Parts = tuple[State, Callable[..., Any], Callable[..., State]]
"""A loop's first state, its condition and its step."""


def median_ms(run: Runner, repeats: int) -> tuple[float, Any]:
    """After one run to warm up. Also gives what the last run gave."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1e3, result


class Loop:
    """One loop in two forms. Both start from arrays that are on the device, and bring back the state's first value."""

    def __init__(self, device: tenon.Device, **arrays: Any) -> None:
        self.graph = tenon.Graph(device)
        self.given = [self.graph.variable(name, array) for name, array in arrays.items()]

    def on_device(self, first: State, again: Callable[..., Any], step: Callable[..., State], bound: int) -> Runner:
        pipeline = self.graph.extract([tenon.while_loop(again, step, first, bound=bound)[0]]).compile()
        assert pipeline.explain().host_waits == 0
        return pipeline

    def host_driven(self, first: State, again: Callable[..., Any], step: Callable[..., State]) -> Runner:
        """The state stays on the device, in variables. Only the condition comes back after each step."""
        g = self.graph
        state = [g.variable(f"state_{i}", np.zeros(x.shape, x.dtype)) for i, x in enumerate(first)]

        def moving_to(values: State) -> tenon.Pipeline:
            assigned = [v if x is v else v.assign(x) for v, x in zip(state, values, strict=True)]
            return g.extract([again(*assigned)], operations=assigned).compile()

        start, advance = moving_to(first), moving_to(step(*state))

        def run() -> Any:
            goes_on = start()
            while goes_on:
                goes_on = advance()
            return state[0].numpy()

        return run


def chebyshev(
    curvature: Callable[[Any], Any], where: Callable[..., Any], paste: Any, source: Any, inside: Any
) -> Parts:
    """The solver of examples/compose, for Tenon's values or PyTorch's tensors. The state carries what never changes
    too, so that the host-checked forms compute it once."""
    area = inside.sum()
    lowest = 18 / (area**0.5 + 2) ** 2
    scale = 2 / (8 + lowest)
    constants = scale * inside, ((1 - scale * lowest) / 2) ** 2, area * scale * scale * (3 * TOLERANCE**2)
    residual = constants[0] * curvature(source - paste)

    def step(image: Any, residual: Any, change: Any, weight: Any, _: Any, *constants: Any) -> State:
        scales, share, limit = constants
        again = (residual * residual).sum() > limit
        change = (weight - 1) * change + weight * residual
        weight = 1 / (1 - share * where(weight > 1, weight, 2))
        return image + change, residual - scales * curvature(change), change, weight, again, *constants

    return (paste, residual, 0 * residual, 0 * area + 1, area >= 0, *constants), lambda *state: state[4], step


def torch_solver(arrays: dict[str, Any]) -> Runner:
    import torch

    torch.backends.cudnn.allow_tf32 = False
    where = "cuda" if torch.cuda.is_available() else "cpu"
    paste, source, inside, window = (torch.from_numpy(a).to(where) for a in [*arrays.values(), LAPLACIAN])
    weights = window.expand(3, 1, 3, 3).contiguous()

    def curvature(x: Any) -> Any:
        return torch.nn.functional.conv2d(x[None], weights, padding=1, groups=3)[0]

    def run() -> Any:
        state, again, step = chebyshev(curvature, torch.where, paste, source, inside)
        while again(*state):
            state = step(*state)
        return state[0].cpu().numpy()

    return run


def compose_runners(device: tenon.Device, size: int, with_torch: bool) -> dict[str, Runner]:
    def photograph(path: Path) -> Any:
        return np.asarray(Image.open(path).convert("RGB").resize((size, size)), np.float32).transpose(2, 0, 1).copy()

    background, source = photograph(ROOT / "examples/compose/background.png"), photograph(ROOT / "demo/cat.png")
    inside = np.float32(np.hypot(*(np.indices((size, size)) - size / 2)) < 0.4 * size)[None]
    arrays = {"paste": np.where(inside, source, background), "source": source, "inside": inside}
    loop = Loop(device, **arrays)
    solver = chebyshev(lambda x: tenon.stencil(x, LAPLACIAN, padding="same"), tenon.where, *loop.given)
    runners = {"on the GPU": loop.on_device(*solver, MOST_ITERATIONS), "host-checked": loop.host_driven(*solver)}
    return runners | ({"host-checked, PyTorch": torch_solver(arrays)} if with_torch else {})


def small_step_runners(device: tenon.Device, steps: int, is_coupled: bool) -> dict[str, Runner]:
    """256 pendulums, which may also pull at their neighbours, until a clock that the loop carries has run out."""
    loop = Loop(device, angle=np.linspace(-1, 1, 256, dtype=np.float32), speed=np.zeros(256, np.float32), clock=0.0)

    def step(angle: Any, speed: Any, clock: Any) -> State:
        pull = tenon.stencil(angle, [0.1, -0.2, 0.1], edge="clamp", padding="same") if is_coupled else 0
        speed = speed + 1e-3 * (pull - tenon.sin(angle))
        return angle + 1e-3 * speed, speed, clock + 1

    parts: Parts = tuple(loop.given), lambda *state: state[2] < steps, step
    return {"on the GPU": loop.on_device(*parts, steps), "host-driven": loop.host_driven(*parts)}


def compare(title: str, runners: dict[str, Runner], tolerance: float) -> None:
    print(title)
    times, results = zip(*(median_ms(run, 3) for run in runners.values()), strict=True)
    for name, ms, result in zip(runners, times, results, strict=True):
        np.testing.assert_allclose(result, results[0], rtol=0, atol=tolerance)
        print(f"  {name:24}{ms:9.2f} ms{ms / times[0]:8.1f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512, help="of the images")
    parser.add_argument("--steps", type=int, default=10_000, help="of the small loops")
    parser.add_argument("--no-torch", action="store_true")
    options = parser.parse_args()
    device = tenon.Device(units="gpu")
    print(device.info.name)
    compare(f"compose, {options.size}x{options.size}", compose_runners(device, options.size, not options.no_torch), 0.5)
    for kind in ("independent", "coupled"):
        compare(
            f"{options.steps} steps of 256 {kind} elements",
            small_step_runners(device, options.steps, kind == "coupled"),
            1e-3,
        )


if __name__ == "__main__":
    main()
