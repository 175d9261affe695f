"""Tenon runs neural networks and tensor graphs on any Vulkan GPU.

scores = tenon.load("model.onnx")(image)
"""

from ._library import lib as _lib
from ._library import text as _text
from .control import cond, do_while, for_loop, while_loop
from .device import Device, DeviceInfo, Event, Heap, Tensor, default_device, devices
from .errors import (
    ArgumentError,
    DeviceError,
    Error,
    FileError,
    LimitError,
    ModelError,
    OutOfMemoryError,
    RangeError,
    StoppedError,
    TimedOutError,
    UnsupportedError,
)
from .generation import Generation, Generator, Sampling
from .graph import EvaluateOptions, Graph
from .kernel import Kernel, KernelNode, NodeUse, Sequence
from .model import CompileOptions, Model, OperatorUse, Plugin, Profile, load
from .one_operator import run_operator
from .ops import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    attention,
    average_pool,
    batch_norm,
    ceil,
    clip,
    concat,
    conv,
    conv_transpose,
    cos,
    cosh,
    embedding,
    erf,
    exp,
    expm1,
    floor,
    full_like,
    gather,
    gelu,
    is_inf,
    is_nan,
    layer_norm,
    log,
    log1p,
    log_softmax,
    max_pool,
    maximum,
    minimum,
    normalize,
    pad,
    positions,
    random_normal,
    random_uniform,
    relu,
    round,
    scatter,
    sigmoid,
    sign,
    sin,
    sinh,
    softmax,
    sqrt,
    stack,
    stencil,
    take,
    tan,
    tanh,
    where,
)  # fmt: skip # isort: skip
from .pipeline import Arguments, Pipeline, Port, Widening
from .plan import Plan, Step
from .preprocessing import FrameOptions, Preprocessing
from .quantization import Quantized, QuantizedLayer, quantize
from .state import State
from .stream import Stream
from .tiling import Tiling
from .train import cross_entropy, dropout, gradients, minimize, squared_error, stop_gradient
from .value import Value, Variable
from .yuv import Yuv

__version__: str = _text(_lib.tn_version())

__all__ = [
    "ArgumentError", "Arguments", "CompileOptions", "Device", "DeviceError", "DeviceInfo", "Error", "EvaluateOptions",
    "Event", "FileError", "FrameOptions", "Generation", "Generator", "Graph", "Heap", "Kernel", "KernelNode",
    "LimitError", "Model", "ModelError", "NodeUse", "OperatorUse", "OutOfMemoryError", "Pipeline", "Plan", "Plugin",
    "Port", "Preprocessing", "Profile", "Quantized", "QuantizedLayer", "RangeError", "Sampling", "Sequence", "State",
    "Step", "StoppedError", "Stream", "Tensor", "Tiling", "TimedOutError", "UnsupportedError", "Value", "Variable",
    "Widening", "Yuv", "acos", "acosh", "asin", "asinh", "atan", "atanh", "attention", "average_pool", "batch_norm",
    "ceil", "clip", "concat", "cond", "conv", "conv_transpose", "cos", "cosh", "cross_entropy", "default_device",
    "devices", "do_while", "dropout", "embedding", "erf", "exp", "expm1", "floor", "for_loop", "full_like", "gather",
    "gelu", "gradients", "is_inf", "is_nan", "layer_norm", "load", "log", "log1p", "log_softmax", "max_pool", "maximum",
    "minimize", "minimum", "normalize", "pad", "positions", "quantize", "random_normal", "random_uniform", "relu",
    "round", "run_operator", "scatter", "sigmoid", "sign", "sin", "sinh", "softmax", "sqrt", "squared_error", "stack",
    "stencil", "stop_gradient", "take", "tan", "tanh", "where", "while_loop",
]  # fmt: skip
