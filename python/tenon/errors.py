"""One exception for each way that Tenon fails. Each is also the built-in one that fits."""


class Error(Exception):
    """The base of Tenon's exceptions."""


class ArgumentError(Error, ValueError):
    """A name, type, shape, size or index is wrong."""


class FileError(Error, OSError):
    """A file is missing, or can't be read or written."""


class ModelError(Error, ValueError):
    """A file is damaged, or breaks its format's rules."""


class UnsupportedError(Error, NotImplementedError):
    """The model is sound, but the allowed units can't compute it."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the device has no memory left."""


class DeviceError(Error, RuntimeError):
    """The driver or the system failed."""


class TimedOutError(Error, TimeoutError):
    """The work had not finished in time."""


class LimitError(Error, ValueError):
    """The input is past a limit that an option can raise. The message names it."""


class StoppedError(Error, RuntimeError):
    """A stream's job was given up at its timeout, so there is no use in waiting again."""


class RangeError(Error, ArithmeticError):
    """fp16 did not serve a layer, in a pass that can't be repeated. See `Pipeline.repair`."""


BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: FileError,
    3: ModelError,
    4: UnsupportedError,
    5: OutOfMemoryError,
    6: DeviceError,
    7: TimedOutError,
    8: LimitError,
    9: StoppedError,
    10: RangeError,
}
