"""What the tests of the back end for torch.compile share."""

import torch

from support.built import shared_device
from tenon.torch import backend


def compiled(model, units="cpu", dynamic=None, fullgraph=True, **options):
    options |= {"device": shared_device(units), "units": units}
    return torch.compile(model, backend=backend, fullgraph=fullgraph, dynamic=dynamic, options=options)


def assert_close(ours, theirs, bound=1e-4):
    torch.testing.assert_close(ours, theirs, rtol=bound, atol=bound, equal_nan=True)
