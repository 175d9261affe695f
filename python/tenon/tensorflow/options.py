"""The environment variable TENON_TENSORFLOW."""

import dataclasses
import functools
import os
import re
from typing import Self, cast

from .._library import choice
from ..device import Device, default_device, devices, unit_bits
from ..errors import ArgumentError, UnsupportedError
from ..model import CompileOptions, Precision


@dataclasses.dataclass(frozen=True)
class Options:
    is_off: bool = False
    units: str | None = None
    precision: Precision = "model"
    device: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Commas part the options, and also the names of units."""
        given: dict[str, str] = {}
        for item in filter(None, map(str.strip, re.split(r",(?=\s*(?:\w+\s*=|off\b|$))", text))):
            name, _, value = (word.strip() for word in item.partition("="))
            if item != "off" and (name not in {"units", "precision", "device"} or not value):
                raise ArgumentError(f"{item!r} is not one of off, units=, precision= and device=")
            given[name] = value
        unit_bits(given.get("units"))
        choice("tn_precision", precision := given.get("precision", "model"))
        if not given.get("device", "0").isdecimal():
            raise ArgumentError(f"the device is a number from `tenon devices`, not {given['device']!r}")
        device = int(given["device"]) if "device" in given else None
        return cls("off" in given, given.get("units"), cast(Precision, precision), device)

    @property
    def is_forced(self) -> bool:
        return self.units is not None

    @property
    def compile_options(self) -> CompileOptions:
        return {"units": self.units, "precision": self.precision}


@functools.cache
def device_for(options: Options) -> Device:
    """Raises if there is no GPU to use, and the options name nothing else."""
    if options.device is not None:
        return Device(options.device)
    if not options.is_forced and os.environ.get("CUDA_VISIBLE_DEVICES") in {"", "-1"}:
        raise UnsupportedError("CUDA_VISIBLE_DEVICES asks for no GPU")
    if options.is_forced or devices()[0].kind not in {"software", "cpu"}:
        return default_device(options.units)
    raise UnsupportedError("there is no GPU")
