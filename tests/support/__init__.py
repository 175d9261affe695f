"""What the Python tests and scripts share."""

from pathlib import Path

from tenon._library import LIBRARY

from .checked import CheckedDevice, run_guarded
from .targets import TARGETS, Devices, Target

ROOT = Path(__file__).resolve().parents[2]
BUILD = LIBRARY.resolve().parent

__all__ = ["BUILD", "ROOT", "TARGETS", "CheckedDevice", "Devices", "Target", "run_guarded"]
