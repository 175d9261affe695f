"""What a pipeline does, step by step."""

import dataclasses
from typing import Any, Self

import numpy as np

from ._arrays import DTYPES
from ._library import Handle, choice_name, fields_of, found, items, lib, sizes_of, text
from .device import unit_names


@dataclasses.dataclass(frozen=True)
class Step:
    """As tn_step."""

    kernel: str
    reason: str
    dispatches: int
    depth: int
    flops: int
    unit: str
    layers: tuple[str, ...]
    shape: tuple[int, ...]
    ms: float | None
    layer_kinds: tuple[str, ...] = ()
    dtype: np.dtype[Any] | None = None
    barrier: bool = False
    host_wait: bool = False

    @classmethod
    def _of(cls, step: Any) -> Self:
        return cls(
            **fields_of(step, ["kernel", "reason", "dispatches", "depth", "flops", "barrier", "host_wait"]),
            unit=choice_name("tn_unit", step.unit),
            layers=tuple(map(text, items(step.layers, step.layer_count))),
            layer_kinds=tuple(map(text, items(step.layer_kinds, step.layer_count))),
            dtype=DTYPES.get(step.type),
            shape=sizes_of(step.shape),
            ms=step.ms if step.ms >= 0 else None,
        )


class _Report(Handle):
    _kind = "plan"


@dataclasses.dataclass(frozen=True)
class Plan:
    dispatches: int
    barriers: int
    host_waits: int
    heap_bytes: int
    weight_bytes: int
    flops: int
    units: tuple[str, ...]
    gpu_ms: float | None
    steps: tuple[Step, ...]
    encode_us: float | None = None

    @classmethod
    def _explain(cls, pipeline: Handle, desc: Any) -> Self:
        with _Report()._create(lib.tn_explain, pipeline, desc) as report:
            info = found(lib.tn_plan_get_info(report))
            return cls(
                **fields_of(info, ["dispatches", "barriers", "host_waits", "heap_bytes", "weight_bytes", "flops"]),
                units=unit_names(info.units),
                gpu_ms=info.gpu_ms if info.gpu_ms >= 0 else None,
                encode_us=info.encode_us if info.encode_us >= 0 else None,
                steps=tuple(Step._of(found(lib.tn_plan_step(report, i))) for i in range(info.step_count)),
            )
