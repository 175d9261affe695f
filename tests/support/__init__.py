"""What the Python tests and scripts share. Nothing here needs pytest.

with Device() as device:
    pipeline = device.compile(model, units="gpu,matrix", precision="fp16")
    (y,) = pipeline.run({"x": x})
    print([step.kernel for step in pipeline.plan().steps])
"""

from .abi import Counter, Hide, Status, TenonError
from .library import Device, Graph, GuardError, Pipeline, Plan, Step, ValidationError
from .targets import TARGETS, Devices, Target

__all__ = [
    "TARGETS", "Counter", "Device", "Devices", "Graph", "GuardError", "Hide", "Pipeline", "Plan", "Status", "Step",
    "Target", "TenonError", "ValidationError",
]  # fmt: skip
