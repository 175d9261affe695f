"""NaN and infinities go where eager PyTorch takes them, in results and in gradients."""

import pytest
import torch
from torch.nn import functional

from support.torch_backend import assert_close, compiled

pytestmark = pytest.mark.filterwarnings("error::tenon.torch.FallbackWarning")

LABELS = torch.tensor([2, 0, 5, 1])
LABEL_SETS = torch.tensor([[3, 1, -1, 0, 0, 0], [2, -1, 4, 0, 0, 0], [-1, 1, 1, 1, 1, 1], [0, 0, 1, 2, 3, 4]])


def pools(x):
    return (
        *functional.max_pool1d(x, 3, 1, return_indices=True),
        *functional.max_pool2d(x[None], 3, 2, 1, return_indices=True),
        functional.max_pool3d(x.reshape(1, 2, 2, 6), 2),
    )


def interpolations(x):
    return (
        functional.interpolate(x[None], 13, mode="linear"),
        functional.interpolate(x[None, None], scale_factor=(1.7, 2), mode="bilinear"),
        functional.interpolate(x.reshape(1, 1, 2, 2, 6), (3, 5, 4), mode="trilinear", align_corners=True),
    )


def losses(x):
    return (
        functional.multi_margin_loss(x, LABELS, 2, 0.5, x[3].detach(), reduction="none"),
        functional.multilabel_margin_loss(x, LABEL_SETS, reduction="none"),
        functional.smooth_l1_loss(x, torch.ones_like(x), reduction="none"),
        functional.nll_loss(x, LABELS, x[0].detach(), reduction="none"),
    )


def compare(function, units, x, seeded=None, **options):
    """Each result has a copy of x, so that no gradient hides another's. `seeded` is the first seed of each."""
    torch.compiler.reset()
    count = len(function(x))

    def each_alone(copies):
        return [function(copy)[i] for i, copy in enumerate(copies)]

    def results(run):
        copies = [x.clone().requires_grad_() for _ in range(count)]
        ys = run(copies)
        pairs = [(y, copy) for y, copy in zip(ys, copies, strict=True) if y.requires_grad]
        seeds = [torch.arange(1.0, y.numel() + 1).reshape(y.shape) / y.numel() for y, _ in pairs]
        for seed in seeds if seeded else ():
            seed.view(-1)[0] = seeded
        return ys, torch.autograd.grad(*zip(*pairs, strict=True), seeds)

    assert_close(results(compiled(each_alone, units, **options)), results(each_alone))


def sample(value=None):
    x = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    if value:
        x[0, :2] = x[1, 1] = value
    return x


@pytest.mark.parametrize("units", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("function", "value"),
    [(pools, torch.nan), (interpolations, torch.inf), (losses, torch.nan)],
    ids=["pools", "interpolations", "losses"],
)
def test_special_values(function, value, units):
    compare(function, units, sample(value))


def test_an_axis_that_keeps_its_size_is_not_interpolated():
    compare(
        lambda x: [functional.interpolate(x[None, None], (4, 9), mode="bilinear")],
        "cpu",
        sample(torch.nan).flip(0),
        dynamic=True,
    )


def test_an_infinite_seed():
    compare(lambda x: [x.softmax(1), functional.nll_loss(x, LABELS, reduction="none")], "cpu", sample(), torch.inf)


def test_labels_end_at_the_first_minus_one():
    compare(lambda x: [functional.multilabel_margin_loss(x, LABEL_SETS)], "cpu", sample())
