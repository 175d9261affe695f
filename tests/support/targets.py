"""The ways to run a model that must all agree, and the devices that they need."""

import contextlib
import dataclasses

from .checked import CheckedDevice

WEAK = "matrix,subgroups,fp16,limits,conditional,integer_dot,push_descriptors,mapping"
BARE = f"{WEAK},int64,fp64"
PLAIN = "push_descriptors,mapping"


@dataclasses.dataclass(frozen=True)
class Target:
    units: str
    precision: str = "model"
    hide: str | tuple = ()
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
    "lanes": Target("gpu,matrix", "fp16", hide="fragments"),
    "bare": Target("gpu", hide=BARE),
    "wide": Target("gpu", hide="index32"),
    "wide-matrix": Target("gpu,matrix", "fp16", hide="index32"),
}


class Devices(contextlib.ExitStack):
    """Creates each device when it is first needed, and closes them all."""

    def __init__(self, validate=False):
        super().__init__()
        self._validate = validate
        self._devices = {}

    def get(self, units="all", hide=()):
        if (units, hide) not in self._devices:
            device = CheckedDevice(units=units, hide=hide, validate=self._validate)
            self._devices[units, hide] = self.enter_context(device)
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
