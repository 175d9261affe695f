"""A Ray Data stage that runs a model over a dataset. Ray does all the scheduling.

scores = tenon.ray.map_model(images, "resnet50.onnx", inputs={"pixels": "image"}, workers=4)
"""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path as LocalPath
from typing import Any, Unpack

import numpy as np
import ray

from ._arrays import Array
from ._library import check, ffi, lib, shape_of
from .device import Device, DeviceInfo, devices
from .errors import ArgumentError, Error, UnsupportedError
from .model import CompileOptions, Limits, Path, load

_QUERY_SECONDS = 60


def _nvidia_uuid(number: str) -> str:
    """Ray counts NVIDIA's GPUs as nvidia-smi does."""
    query = ["nvidia-smi", f"--id={number}", "--query-gpu=uuid", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, timeout=_QUERY_SECONDS)
    if done.returncode:
        said = (done.stdout + done.stderr).strip()
        raise UnsupportedError(f"Ray gave this worker GPU {number}, and nvidia-smi can't tell its UUID: {said}")
    return done.stdout.strip()


def _find_gpu(given: str) -> DeviceInfo:
    """Vulkan has an order of its own, and ignores CUDA_VISIBLE_DEVICES, so only a UUID tells which GPU is meant."""
    known = [info for info in devices() if info.kind != "cpu"]
    if given.isdigit() and not shutil.which("nvidia-smi"):
        found = [info for info in known if info.kind != "software" and given == "0"]
        wanted = "only one GPU, since nothing here tells a number's UUID"
    else:
        uuid = _nvidia_uuid(given) if given.isdigit() else given
        start = uuid.lower().removeprefix("gpu-").removeprefix("mig-")  # CUDA takes any start that is unique
        found = [info for info in known if start and info.uuid.startswith(start)]
        wanted = f"a device with the UUID {uuid}"
    if len(found) != 1:
        has = ", ".join(f"{info.name} ({info.kind}, {info.uuid})" for info in known) or "none"
        raise UnsupportedError(
            f"Ray gave this worker GPU {given}, so Vulkan must have {wanted}. It has {has}. "
            "Install that GPU's Vulkan driver, and list GPUs for Ray by their UUIDs."
        )
    return found[0]


def _assigned_device() -> Device | None:
    assigned = ray.get_gpu_ids()
    return Device(_find_gpu(str(assigned[0])).index) if assigned else None


class Predictor:
    """A class for `Dataset.map_batches`. Each worker compiles the model once, and keeps what each shape needs."""

    def __init__(
        self,
        model: Path | bytes | ray.ObjectRef,
        inputs: Mapping[str, str] | None = None,
        *,
        trusted: bool = False,
        untrusted: bool | None = None,
        limits: Limits | None = None,
        **options: Unpack[CompileOptions],
    ) -> None:
        source = ray.get(model) if isinstance(model, ray.ObjectRef) else model
        self.pipeline = load(source, _assigned_device(), trusted=trusted, untrusted=untrusted, limits=limits, **options)
        names = [port.name for port in self.pipeline.inputs]
        if unknown := set(inputs or ()) - set(names):
            raise ArgumentError(f"the model has no input {unknown.pop()!r}. It has {names}.")
        self._columns = [(inputs or {}).get(name, name) for name in names]
        sizes = [port.shape[0] for port in self.pipeline.inputs if port.shape]
        self._fixed_rows = next((size for size in sizes if isinstance(size, int)), None)
        self._steps: dict[tuple[tuple[int, ...], ...], int] = {}

    def _rows_at_once(self, arrays: list[Array]) -> int:
        """One, unless the graph proves that the rows of a batch don't meet."""
        size = self._fixed_rows or len(arrays[0])
        shapes = tuple((size, *array.shape[1:]) for array in arrays)
        if shapes not in self._steps:
            model, listed = self.pipeline.model, ffi.new("tn_shape[]", [shape_of(shape) for shape in shapes])
            try:
                check(lib.tn_graph_check_batch(model, size, listed, [True] * len(shapes)))
            except Error as error:
                if self._fixed_rows or isinstance(error, ArgumentError):
                    raise
                size = 1
            self._steps[shapes] = size
        return self._steps[shapes]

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
        step = self._rows_at_once(arrays) if rows else 1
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
    trusted: bool = False,
    untrusted: bool | None = None,
    limits: Limits | None = None,
    **options: Unpack[CompileOptions],
) -> Any:
    """The dataset, with the model's outputs as columns in place of its inputs.

    `inputs` gives the column for each input that has none of its name. `num_gpus` is each worker's share of a GPU.
    The model's file is sent to the workers, unless `shared_path` says that all can read it, as side files need.
    A subclass as `predictor` may prepare batches, or reduce their results. The rest is as for `tenon.load`.
    """
    if isinstance(model, bytes):
        source = ray.put(model)
    else:
        source = os.path.abspath(model) if shared_path else ray.put(LocalPath(model).read_bytes())
    return dataset.map_batches(
        predictor,
        fn_constructor_kwargs={
            "model": source,
            "inputs": inputs,
            "trusted": trusted,
            "untrusted": untrusted,
            "limits": limits,
            **options,
        },
        batch_size=batch_size,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=0 if num_gpus else 1,
        num_gpus=num_gpus,
    )
