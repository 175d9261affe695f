"""Running a model on an image that is too large for a memory budget."""

from typing import Any, Unpack

from ._arrays import Array
from ._library import Handle, found, lib, struct
from ._run import run_once
from .device import Device
from .model import CompileOptions, Model, compile_desc
from .pipeline import Inputs, in_order, input_arrays


class Tiling(Handle):
    """A model that runs in overlapping tiles, with the result of one pass.

    The options give the shapes of the whole inputs. `memory_budget` is the bytes of a tile's heap, inputs and outputs.
    """

    _kind = "tiling"

    def __init__(
        self, model: Model, memory_budget: int, device: Device | None = None, **options: Unpack[CompileOptions]
    ) -> None:
        self.device, self.model = model._device(device, options.get("units")), model
        desc = struct("tn_tiling_desc", compile=compile_desc(options, model), memory_budget=memory_budget)
        self._create(lib.tn_tiling_create, self.device, model, desc)

    @property
    def tile_count(self) -> int:
        return int(found(lib.tn_tiling_get_info(self)).tile_count)

    def run(self, inputs: Inputs = (), *, seed: int | None = None, timeout: float | None = None) -> list[Array]:
        """The outputs, in the model's order."""
        return run_once(lib.tn_tiling_run, self, input_arrays(self.model.inputs, inputs), seed, timeout).arrays()

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """The output, or a tuple of them if there are several."""
        outputs = self.run(in_order(self.model.inputs, inputs, named))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
