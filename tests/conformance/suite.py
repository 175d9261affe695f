"""The node tests, which of them count, and how a result is judged."""

import dataclasses
import functools
import re
import warnings

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto
from onnx.backend.test.loader import load_model_tests

from tenon._arrays import DTYPES

TYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in DTYPES.values()}
LEFT_OUT = {
    "image decoding": {"ImageDecoder"},
    "text features": {"TfIdfVectorizer"},
    "random draws": {
        "Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
    },
}  # fmt: skip

# Tests whose tolerance is finer than their type. A miss counts as not passed, and as a wrong answer unless it is
# within MOST_ROUNDINGS steps of the type at the largest expected value.
TOO_FINE = re.compile(r"test_dft|test_stft|test_attention.*(fp16|float16)")
MOST_ROUNDINGS = 4

_FRACTIONAL_SIZE = "onnx 1.23 aligns the corners of a fractional size; onnx 1.24 and ONNX Runtime round it first"

# Tests whose expected value differs between two releases of onnx, with the release in which Tenon can't meet it.
# They count as not passed there.
ERRATA = {
    ("test_maxunpool_export_with_output_shape", "1.23"): (
        "onnx 1.23 doesn't read the indices in the output's shape; onnx 1.24 and ONNX Runtime do"
    ),
    ("test_resize_downsample_scales_cubic_align_corners", "1.23"): _FRACTIONAL_SIZE,
    ("test_resize_downsample_scales_linear_align_corners", "1.23"): _FRACTIONAL_SIZE,
    ("test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True", "1.24"): (
        "onnx 1.24 counts what ceil_mode adds beyond the pads; onnx 1.23, ONNX Runtime and PyTorch don't"
    ),
}


@dataclasses.dataclass
class Case:
    name: str
    model: onnx.ModelProto
    data_sets: list
    rtol: float
    atol: float
    operator: str = ""

    @property
    def opset(self):
        return max(opset.version for opset in self.model.opset_import)

    def arrays(self):
        """The inputs and the expected outputs of each data set."""
        return [([_array(x) for x in inputs], [_array(y) for y in outputs]) for inputs, outputs in self.data_sets]

    def reason_left_out(self):
        graph = self.model.graph
        nodes = [*graph.node, *(node for function in self.model.functions for node in function.node)]
        if any(element_type(port.type) not in TYPES for port in [*graph.input, *graph.output]):
            return "an input or output of a type that is not supported"
        if any(node.domain not in ("", "ai.onnx") for node in nodes):
            return "an operator of another domain"
        for reason, operators in LEFT_OUT.items():
            if any(node.op_type in operators for node in nodes):
                return reason
        return "random draws" if self._drops_out() else None

    def _drops_out(self):
        inputs = self.data_sets[0][0]
        return self.operator == "Dropout" and len(inputs) == 3 and bool(inputs[1]) and bool(inputs[2])


def element_type(declared):
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return element_type(getattr(declared, kind).elem_type)
    return declared.tensor_type.elem_type


def _array(value):
    if value is None or isinstance(value, list):
        return value and [_array(item) for item in value]
    return onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


@functools.cache
def load_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tests overflow and divide by zero on purpose
        tests = load_model_tests(kind="node")
    cases = {test.name: Case(test.name, test.model, test.data_sets, test.rtol, test.atol) for test in tests}
    for case in cases.values():
        # An expanded test spells out one operator's function body, and is listed under that operator.
        whole = cases.get(re.sub(r"_expanded(_ver\d+)?$", "", case.name), case)
        case.operator = whole.model.graph.node[-1].op_type
    return sorted(cases.values(), key=lambda case: case.name)


def _miss(case, got, expected):
    """How an output misses the suite's own comparison, as a result; None if it does not."""
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return {"outcome": "wrong", "detail": f"{got.dtype} {got.shape}, not {expected.dtype} {expected.shape}"}
    rtol = max(case.rtol, 2**-6) if got.dtype.name == "bfloat16" else case.rtol
    # The suite allows integers its tolerance too. Here they must be exact.
    if got.dtype.kind in "biu":
        if (got == expected).all():
            return None
        return {"outcome": "wrong", "detail": f"{np.count_nonzero(got != expected)} of {got.size} elements differ"}
    wide, exact = got.astype(np.float64), expected.astype(np.float64)
    missed = ~np.isclose(wide, exact, rtol=rtol, atol=case.atol, equal_nan=True)
    if not missed.any():
        return None
    error = float(np.abs(wide[missed] - exact[missed]).max())
    largest = float(np.abs(exact[np.isfinite(exact)]).max(initial=0))
    step = float(ml_dtypes.finfo(got.dtype).eps) * largest
    outcome = "imprecise" if TOO_FINE.match(case.name) and error <= MOST_ROUNDINGS * step else "wrong"
    detail = f"{np.count_nonzero(missed)} of {got.size} elements miss, by up to {error:.2g} in values to {largest:.3g}"
    measures = {"error": error, "largest": largest} if np.isfinite(error) else {}
    return {"outcome": outcome, "detail": detail, "type": got.dtype.name, **measures}


def _misses(case, got, expected):
    lengths = [len(y) if isinstance(y, list) else "absent" if y is None else "a tensor" for y in (got, expected)]
    if lengths[0] != lengths[1]:
        return [{"outcome": "wrong", "detail": "its length is {}, not {}".format(*lengths)}]
    pairs = zip(got, expected, strict=True) if isinstance(got, list) else [] if got is None else [(got, expected)]
    return [miss for pair in pairs if (miss := _miss(case, *pair))]


def judge(case, run):
    """`run` takes a list of inputs and gives a list of outputs. The result has an `outcome`."""
    misses = []
    for inputs, expected in case.arrays():
        outputs = run(inputs)
        if len(outputs) != len(expected):
            return {"outcome": "wrong", "detail": f"{len(outputs)} outputs, not {len(expected)}"}
        misses += [miss for pair in zip(outputs, expected, strict=True) for miss in _misses(case, *pair)]
    if not misses:
        return {"outcome": "passed"}
    if erratum := ERRATA.get((case.name, ".".join(onnx.__version__.split(".")[:2]))):
        return {"outcome": "erratum", "detail": erratum}
    return max(misses, key=lambda miss: (miss["outcome"] == "wrong", miss.get("error", 0)))
