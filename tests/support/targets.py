"""The ways to run a model that must all agree, and the devices that they need."""

import contextlib
import dataclasses

from .abi import Hide
from .library import Device

WEAK = Hide.MATRIX | Hide.SUBGROUPS | Hide.FP16 | Hide.LIMITS
WEAK |= Hide.CONDITIONAL | Hide.INTEGER_DOT | Hide.PUSH_DESCRIPTORS | Hide.MAPPING
BARE = WEAK | Hide.INT64 | Hide.FP64


@dataclasses.dataclass(frozen=True)
class Target:
    units: str
    precision: str = "model"
    hide: int = 0
    no_fusion: bool = False

    @property
    def options(self):
        return {"units": self.units, "precision": self.precision, "no_fusion": self.no_fusion}


TARGETS = {
    "cpu": Target("cpu"),
    "gpu": Target("gpu"),
    "gpu-fp16": Target("gpu", "fp16"),
    "matrix": Target("gpu,matrix", "fp16"),
    "unfused": Target("gpu", no_fusion=True),
    "weak": Target("gpu", hide=WEAK),
    "weak-fp16": Target("gpu", "fp16", hide=WEAK),
}
# These run only in the long sweeps. The bare device may refuse a model that has 64-bit values.
SWEEP_TARGETS = TARGETS | {
    "matrix-unfused": Target("gpu,matrix", "fp16", no_fusion=True),
    "bare": Target("gpu", hide=BARE),
    "wide": Target("gpu", hide=Hide.INDEX32),
    "wide-matrix": Target("gpu,matrix", "fp16", hide=Hide.INDEX32),
}


class Devices(contextlib.ExitStack):
    """Creates each device when it is first needed, and closes them all."""

    def __init__(self, validate=False):
        super().__init__()
        self._validate = validate
        self._devices = {}

    def get(self, units="all", hide=0):
        if (units, hide) not in self._devices:
            self._devices[units, hide] = self.enter_context(Device(units, hide=hide, validate=self._validate))
        return self._devices[units, hide]

    def of(self, target):
        return self.get("cpu" if target.units == "cpu" else "all", target.hide)

    def compile(self, target, model, **options):
        return self.of(target).compile(model, **target.options | options)

    def run(self, target, model, inputs, **options):
        return self.of(target).run(model, inputs, **target.options | options)

    def check_messages(self):
        for device in self._devices.values():
            device.check_messages()
