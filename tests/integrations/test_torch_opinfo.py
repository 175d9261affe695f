"""PyTorch's own samples of its operators, with their gradients, against eager. What Tenon lacks may stay in PyTorch.

The suite takes a seeded share. TENON_OPINFO_SHARE=1 takes every operator, and more of its samples.
TENON_OPINFO_TYPES and TENON_OPINFO_UNITS choose other types and units.
"""

import math
import os
import random
import warnings

import pytest
import torch
from torch.utils import _pytree as pytree

from support.torch_backend import compiled
from tenon.torch import FallbackWarning

with warnings.catch_warnings(action="ignore"):
    from torch.testing._internal.common_methods_invocations import op_db

SHARE = float(os.environ.get("TENON_OPINFO_SHARE", "0.05"))
MOST_SAMPLES = 8 if SHARE == 1 else 3
DTYPES = [getattr(torch, name) for name in os.environ.get("TENON_OPINFO_TYPES", "float32,int64").split(",")]
UNITS = os.environ.get("TENON_OPINFO_UNITS", "cpu")
# No two runs need agree on these.
UNDEFINED = (
    "empty", "new_empty", "resize", "rand", "bernoulli", "normal", "uniform", "cauchy", "exponential", "geometric",
    "log_normal", "multinomial", "dropout", "rrelu", "fractional_max_pool", "lowrank",
)  # fmt: skip
# PyTorch keeps these whole, so they would test only itself.
FOREIGN = ("fft.", "linalg.", "special.", "sparse.", "signal.", "jiterator", "torch.ops.")


def has_one_answer(op, sample):
    """Ties have no order, and eager gives noise for the gradient of an element that is normalised alone."""
    if op.name == "topk":
        return sample.input.unique().numel() == sample.input.numel()
    return not op.name.endswith("layer_norm") or math.prod(sample.args[0]) != 1


def cases():
    for op in op_db:
        if not any(word in op.name for word in UNDEFINED) and not op.name.startswith(FOREIGN):
            for dtype in DTYPES:
                name = f"{op.full_name}-{str(dtype).removeprefix('torch.')}"
                if op.supports_dtype(dtype, "cpu") and random.Random(name).random() < SHARE:
                    yield pytest.param(op, dtype, id=name)


def with_gradients(results, operands):
    outputs = [y for y in pytree.tree_leaves(results) if isinstance(y, torch.Tensor) and y.requires_grad]
    sources = [x for x in pytree.tree_leaves(operands) if isinstance(x, torch.Tensor) and x.requires_grad]
    if not outputs or not sources:
        return results, []
    draws = torch.Generator().manual_seed(0)
    seeds = [torch.randn(y.shape, dtype=y.dtype, generator=draws) for y in outputs]
    return results, torch.autograd.grad(outputs, sources, seeds, materialize_grads=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("op", "dtype"), list(cases()))
def test_operator(op, dtype):
    torch.compiler.reset()
    torch.manual_seed(0)
    is_differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = op.sample_inputs("cpu", dtype, requires_grad=is_differentiable and dtype.is_floating_point)
    samples = [sample for sample in samples if has_one_answer(op, sample)]
    samples = random.Random(0).sample(samples, min(len(samples), MOST_SAMPLES))
    operands, function = [([x.input, *x.args], x.kwargs) for x in samples], op.op

    def run_all(operands):
        return [function(*args, **options) for args, options in operands]

    expected = with_gradients(run_all(operands), operands)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Tenon left a call", FallbackWarning)
        ours = with_gradients(compiled(run_all, UNITS, False, fullgraph=False)(operands), operands)
    bound = 1e-4 if dtype.itemsize > 2 else 2e-2
    torch.testing.assert_close(ours, expected, rtol=bound, atol=bound, equal_nan=True)
