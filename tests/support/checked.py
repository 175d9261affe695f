"""Checks that a test makes on its way: the validation layer's messages, and poison in and around a pass's memory."""

import math
import os

import numpy as np

import tenon
from tenon.pipeline import input_arrays

GUARD_BYTES = 256
POISON = 0xFF  # NaN in every float type
TIMEOUT = 120


class ValidationError(AssertionError):
    """The validation layer had something to say."""


class GuardError(AssertionError):
    """A pass wrote outside its outputs and its heap."""


class CheckedDevice(tenon.Device):
    """With `validate`, a message from the layer fails the next compile, guarded run or close."""

    def __init__(self, **options):
        self._messages = []
        cache_dir = os.environ.get("TENON_CACHE_DIR", "")  # never the user's own cache
        super().__init__(**{"cache_dir": cache_dir} | options, on_message=self._messages.append)

    def compile(self, model, **options):
        """Ahead of time, unless the options say otherwise. `model` is a tenon.Model, or what that takes."""
        pipeline = as_model(model).compile(self, **{"just_in_time": False} | options)
        self.check_messages()
        return pipeline

    def run(self, model, inputs, **options):
        """Compiles for the shapes of these inputs, and makes one guarded run."""
        ports = (model := as_model(model)).inputs
        shapes = {port.name: x.shape for port, x in zip(ports, input_arrays(ports, inputs), strict=True)}
        with self.compile(model, shapes=shapes, **options) as pipeline:
            return run_guarded(pipeline, inputs)

    def check_messages(self):
        if messages := [self._messages.pop(0) for _ in range(len(self._messages))]:
            raise ValidationError("\n".join(messages))

    def close(self):
        super().close()
        self.check_messages()


def as_model(model):
    return model if isinstance(model, tenon.Model) else tenon.Model(model)


class _Guarded:
    """A tensor that has poison on both sides, and inside too unless it is given `content`."""

    def __init__(self, device, name, dtype, shape, content=None):
        self.name, self.dtype, self.shape = name, np.dtype(dtype), shape
        self.start = np.full(2 * GUARD_BYTES + math.prod(shape) * self.dtype.itemsize, POISON, np.uint8)
        if content is not None:
            self.start[GUARD_BYTES:-GUARD_BYTES] = content.reshape(-1).view(np.uint8)
        self.whole = tenon.Tensor(self.start.view(self.dtype), device)
        self.tensor = self.whole.view(shape, GUARD_BYTES)

    def read(self):
        now = self.whole.numpy().view(np.uint8)
        if (now[:GUARD_BYTES] != POISON).any() or (now[-GUARD_BYTES:] != POISON).any():
            raise GuardError(f"the pass wrote outside {self.name}")
        return now[GUARD_BYTES:-GUARD_BYTES].view(self.dtype).reshape(self.shape)

    def check_unchanged(self):
        if self.read().tobytes() != self.start[GUARD_BYTES:-GUARD_BYTES].tobytes():
            raise GuardError(f"the pass wrote to {self.name}")


def _submit(pipeline, inputs, seed):
    device, arrays = pipeline.device, zip(pipeline.inputs, input_arrays(pipeline.inputs, inputs), strict=True)
    sources = [_Guarded(device, f"input {port.name}", x.dtype, x.shape, x) for port, x in arrays]
    tensors = [source.tensor for source in sources]
    plain = pipeline.bind(tensors)  # which tells the sizes
    results = [_Guarded(device, f"output {i}", y.dtype, y.shape) for i, y in enumerate(plain.outputs)]
    room = _Guarded(device, "the heap", np.uint8, (plain.heap.size,))
    arguments = pipeline.bind(tensors, [result.tensor for result in results], tenon.Heap.from_tensor(room.tensor))
    arguments.submit(seed=seed)
    fault = None
    try:
        device.wait(TIMEOUT)
    except (tenon.ArgumentError, tenon.RangeError) as error:
        fault = error  # such a pass must keep to its memory too
    room.read()
    for source in sources:
        source.check_unchanged()
    outputs = [result.read() for result in results]
    if fault:
        raise fault
    return outputs


def run_guarded(pipeline, inputs, seed=None):
    """As `pipeline.run`, but submitted with the heap and outputs full of NaNs, and with guard bytes around them and the
    inputs, and again after a repair if fp16 did not serve. A pipeline that needs the host can only be run plainly.
    """
    try:
        if pipeline.needs_host:
            return pipeline.run(inputs, seed=seed, timeout=TIMEOUT)
        return _submit(pipeline, inputs, seed)
    except tenon.RangeError:
        pipeline.repair()
        return _submit(pipeline, inputs, seed)
    finally:
        pipeline.device.check_messages()
