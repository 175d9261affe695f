"""What the tests of fp16 share."""

import numpy as np

import tenon

HALF = {"units": "gpu,matrix", "precision": "fp16"}
PRODUCTS = ("conv ", "matmul ", "attention ")


def load(case, device, **options):
    return tenon.load(case.model, device, **HALF | options)


def error_of(actual, expected):
    """The largest difference, over the largest finite value. What is not finite must be the same."""
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    difference = np.abs(actual[finite].astype(np.float64) - expected[finite]).max(initial=0)
    return difference / (np.abs(expected[finite]).max(initial=0) or 1)


def assert_right(pipeline, case, bound=1e-2):
    for actual, expected in zip(pipeline.run(case.inputs), case.on_onnx_runtime(), strict=True):
        assert error_of(actual, expected) <= bound


def products(pipeline, inputs):
    steps = pipeline.explain(inputs).steps
    return [step for step in steps if any(kind in step.kernel for kind in PRODUCTS) and "direct" not in step.kernel]


def assert_on_matrix(pipeline, inputs):
    assert {step.unit for step in products(pipeline, inputs)} == {"matrix"}


def count_split(pipeline, inputs):
    return sum("split" in step.reason for step in products(pipeline, inputs))
