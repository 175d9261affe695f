"""A Ray Data stage that runs a model over a dataset. Ray does all the scheduling.

scores = tenon.ray.map_model(images, "resnet50.onnx", inputs={"pixels": "image"}, workers=4)
"""

import os
from collections.abc import Mapping
from pathlib import Path as LocalPath
from typing import Any, Unpack

import numpy as np
import ray

from ._arrays import Array
from .device import Device, devices
from .errors import ArgumentError, UnsupportedError
from .model import CompileOptions, Limits, Path, is_named_as_package, load


def _assigned_device() -> Device | None:
    """The GPU that Ray has given this worker. Vulkan ignores CUDA_VISIBLE_DEVICES, so it is chosen by its number."""
    assigned = ray.get_gpu_ids()
    if not assigned:
        return None
    gpus = [info for info in devices() if info.kind != "cpu"]
    if not str(assigned[0]).isdigit() or int(assigned[0]) >= len(gpus):
        raise UnsupportedError(f"Ray gave this worker GPU {assigned[0]}, and Vulkan has {len(gpus)}")
    return Device(gpus[int(assigned[0])].index)


class Predictor:
    """A class for `Dataset.map_batches`. Each worker compiles the model once, and keeps what each shape needs."""

    def __init__(
        self,
        model: Path | bytes | ray.ObjectRef,
        inputs: Mapping[str, str] | None = None,
        *,
        untrusted: bool | None = None,
        limits: Limits | None = None,
        **options: Unpack[CompileOptions],
    ) -> None:
        source = ray.get(model) if isinstance(model, ray.ObjectRef) else model
        self.pipeline = load(source, _assigned_device(), untrusted=untrusted, limits=limits, **options)
        names = [port.name for port in self.pipeline.inputs]
        if unknown := set(inputs or ()) - set(names):
            raise ArgumentError(f"the model has no input {unknown.pop()!r}. It has {names}.")
        self._columns = [(inputs or {}).get(name, name) for name in names]
        sizes = [port.shape[0] for port in self.pipeline.inputs if port.shape]
        self._fixed_rows = next((size for size in sizes if isinstance(size, int)), None)

    def _run(self, arrays: list[Array]) -> list[Array]:
        """Where the model takes one size of batch only, a short one is filled out with its last row."""
        rows = len(arrays[0])
        size = self._fixed_rows or rows
        outputs = self.pipeline.run([a if rows == size else a[np.minimum(np.arange(size), rows - 1)] for a in arrays])
        for port, output in zip(self.pipeline.outputs, outputs, strict=True):
            if output.shape[:1] != (size,):
                raise ArgumentError(f"output {port.name!r} is {output.shape}, which is not a row for each of {size}")
        return [output[:rows] for output in outputs]

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        """The batch without the model's inputs, and with a column for each output."""
        if missing := [column for column in self._columns if column not in batch]:
            raise ArgumentError(f"the dataset has no column {missing[0]!r}. It has {list(batch)}: see `inputs`.")
        arrays = [batch[column] for column in self._columns]
        rows = len(arrays[0])
        step = self._fixed_rows or max(rows, 1)
        parts = [self._run([array[start : start + step] for array in arrays]) for start in range(0, rows, step)]
        kept = {name: column for name, column in batch.items() if name not in self._columns}
        return kept | {
            port.name: np.concatenate(outputs)
            for port, *outputs in zip(self.pipeline.outputs, *parts, strict=True)
            if outputs
        }


def map_model(
    dataset: Any,
    model: Path | bytes,
    *,
    inputs: Mapping[str, str] | None = None,
    batch_size: int = 32,
    workers: int = 1,
    num_gpus: float = 0,
    shared_path: bool = False,
    predictor: type[Predictor] = Predictor,
    untrusted: bool | None = None,
    limits: Limits | None = None,
    **options: Unpack[CompileOptions],
) -> Any:
    """The dataset, with the model's outputs as columns in place of its inputs.

    `inputs` gives the column for each input that has none of its name. `num_gpus` is each worker's share of a GPU.
    The model's file is sent to the workers, unless `shared_path` says that all can read it, as side files need.
    A subclass as `predictor` may prepare batches, or reduce their results. The rest is as for `tenon.load`.
    """
    untrusted = not is_named_as_package(model) if untrusted is None else untrusted
    if isinstance(model, bytes):
        source = ray.put(model)
    else:
        source = os.path.abspath(model) if shared_path else ray.put(LocalPath(model).read_bytes())
    return dataset.map_batches(
        predictor,
        fn_constructor_kwargs={"model": source, "inputs": inputs, "untrusted": untrusted, "limits": limits, **options},
        batch_size=batch_size,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=0 if num_gpus else 1,
        num_gpus=num_gpus,
    )
