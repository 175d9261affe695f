"""torch.compile(backend="tenon") gives what eager PyTorch does. A fallback is an error, unless a test expects it."""

import copy
import importlib.metadata
import logging
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
import transformers
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional

from support.torch_backend import assert_close, compiled
from tenon.torch import FallbackWarning

pytestmark = pytest.mark.filterwarnings("error::tenon.torch.FallbackWarning")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


@torch.no_grad()
def test_resnet18(caplog):
    model, x = torchvision.models.resnet18(), torch.randn(2, 3, 64, 48)
    model(x)  # for running statistics that are not 0 and 1
    with caplog.at_level(logging.INFO, "tenon.torch"):
        assert_close(compiled(model.eval())(x), model(x))
    assert len(caplog.messages) == 1
    assert caplog.messages[0].endswith("with 102 weights as constants")


@pytest.mark.parametrize(("units", "precision", "bound"), [("cpu", "model", 1e-4), ("gpu,matrix", "fp16", 1e-2)])
@torch.inference_mode()
def test_distilbert(units, precision, bound):
    config = transformers.DistilBertConfig(vocab_size=99, n_layers=2, dim=32, n_heads=2, hidden_dim=48)
    model = transformers.DistilBertModel(config).eval()
    inputs = {
        "input_ids": torch.randint(99, (2, 7)),
        "attention_mask": (torch.arange(7) < torch.tensor([[7], [4]])) * 1,
    }
    assert_close(compiled(model, units, precision=precision)(**inputs)[0], model(**inputs)[0], bound)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2))
        self.norm, self.head = nn.LayerNorm(8), nn.Linear(8, 5)

    def forward(self, x):
        x = self.norm(self.stem(x).flatten(2).transpose(1, 2))[:, None]
        return self.head(functional.gelu(functional.scaled_dot_product_attention(x, x, x)).mean((1, 2)))


def test_a_checkout_has_the_entry_points_of_an_install():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    found = importlib.metadata.distribution("tenon-checkout").entry_points
    assert {each.name: each.value for each in found} == project["entry-points"]["torch_dynamo_backends"]


def test_an_ordinary_training_script():
    def losses_of(model):
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9), []
        for x, labels in batches:
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(x), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return losses

    batches = [(torch.randn(4, 2, 6, 6), torch.randint(5, (4,))) for _ in range(20)]
    model = Classifier()
    eager = copy.deepcopy(model)
    assert_close(losses_of(torch.compile(model, backend="tenon")), losses_of(eager))
    assert_close(model.state_dict(), eager.state_dict())


def test_two_forward_passes_before_backward_with_changing_sizes():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh())
    eager, x = copy.deepcopy(model), torch.randn(9, 3)
    for each in (compiled(model, dynamic=True), eager):
        (each(x[:4]).sum() * each(x[4:]).prod()).backward()
    assert_close([p.grad for p in model.parameters()], [p.grad for p in eager.parameters()])
    assert_close(model.state_dict(), eager.state_dict())


def assert_same_gradients(model, script):
    """`script` takes the model as it is, and a function that prepares a part of it."""
    eager = copy.deepcopy(model)
    script(model, compiled)
    script(eager, lambda part: part)
    assert_close(*([p.grad for p in each.parameters()] for each in (model, eager)))


def test_an_input_that_changes_before_backward():
    def script(model, prepared):
        h = model[0](x)
        h += prepared(model[1:])(h)
        h.square().sum().backward()

    x = torch.randn(2, 3)
    assert_same_gradients(nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4)), script)


def test_an_input_whose_memory_is_used_again_before_backward():
    def script(model, prepared):
        model, array, loss = prepared(model), np.zeros((2, 3), np.float32), 0
        for step in range(3):
            array[:] = step
            loss = loss + model(torch.from_numpy(array)).square().sum()
        loss.backward()

    assert_same_gradients(nn.Sequential(nn.Tanh(), nn.Linear(3, 4)), script)


def test_weights_and_results_that_eager_does_not_save_may_change_before_backward():
    def script(model, prepared):
        rows, y = prepared(lambda ids: (rows := model[0](ids), model[1:](rows.tanh())))(torch.tensor([2, 0]))
        rows *= 2
        with torch.no_grad():
            model[0].weight.zero_()
            model[1].bias.add_(1)
        (rows.sum() + y.sum()).backward()

    assert_same_gradients(nn.Sequential(nn.Embedding(3, 5), nn.Linear(5, 4), nn.Tanh()), script)


def test_a_weight_that_eager_saves_may_not():
    model = nn.Linear(3, 4)
    y = compiled(model)(torch.randn(2, 3, requires_grad=True))
    model.weight.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_gradient_of_zeros_that_has_no_memory():
    ours, x = compiled(lambda x: x.sin()), torch.randn(3, requires_grad=True)
    for _ in range(3):
        y = ours(x)
        assert torch.autograd.grad(y, x, torch._efficientzerotensor(3))[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize("requires_grad", [False, True])
def test_forward_mode_tangents(requires_grad):
    ours, x, tangent = compiled(lambda x: x.sin()), torch.randn(3, requires_grad=requires_grad), torch.randn(3)
    with forward_ad.dual_level():
        assert_close(ours(x), x.sin())
        with pytest.warns(FallbackWarning, match="tangents"):
            assert_close(forward_ad.unpack_dual(ours(forward_ad.make_dual(x, tangent))).tangent, x.cos() * tangent)


@torch.no_grad()
def test_inputs_weights_and_results_can_be_resized():
    model, x = nn.Linear(3, 4), torch.randn(2, 3)
    ours, expected = compiled(model), model(x)
    for y in (ours(x), ours(x)):
        assert_close(y.resize_(50, 4)[:2], expected)
    assert (x.resize_(50).shape, model.bias.data.resize_(50).shape) == ((50,), (50,))


def test_dropout_is_seeded_and_backward_sees_the_same_mask():
    drop, x = compiled(lambda x: functional.dropout(x, 0.25)), torch.ones(4000, requires_grad=True)
    (y := drop(x)).sum().backward()
    assert_close(x.grad, y)
    assert abs((y == 0).float().mean() - 0.25) < 0.03
    draws = [drop(x) if torch.manual_seed(seed) else None for seed in (1, 1, 2)]
    assert draws[0].equal(draws[1])
    assert not draws[0].equal(draws[2])


def test_what_it_lacks_stays_in_pytorch_and_is_named():
    def function(x):
        return torch.special.i0(x.sin().T).view(-1, 1, 4).cos() + torch.fft.rfft(x * 2).abs().sum()

    x = torch.randn(4, 3, requires_grad=True)
    with pytest.warns(FallbackWarning) as warned:
        results = [(y := f(x), torch.autograd.grad(y.sum(), x)) for f in (compiled(function), function)]
    assert_close(*results)
    assert "1 of aten.i0.default (Tenon lacks it)" in str(warned.pop(FallbackWarning).message)


def test_views_share_memory_and_results_keep_their_strides():
    def function(x, state):
        state.add_(1)
        y = x.T * 2
        return x[1:, ::2], y, y[1], state.sum()

    x, state = torch.randn(3, 4), torch.zeros(2)
    ours, theirs = compiled(function)(x, state), function(x, torch.zeros(2))
    torch.testing.assert_close(ours, theirs, check_stride=True)
    assert (ours[0].data_ptr(), ours[2].data_ptr()) == (x[1:].data_ptr(), ours[1][1].data_ptr())
    assert state.tolist() == [1, 1]


def test_inputs_that_change_and_results_that_repeat():
    def function(x, y):
        y.mul_(2)
        return x + y

    x, y = torch.ones(2), torch.ones(2)
    assert (compiled(function)(x, y).tolist(), y.tolist()) == ([3, 3], [2, 2])
    first, _, again = compiled(lambda x, y: (z := y - x, x * 5, z))(x, y)
    assert first is again
    assert first.tolist() == [1, 1]


def test_numbers_that_change_between_calls():
    scaled = compiled(lambda x, times, term: x * times + term)
    assert [scaled(torch.ones(1), n, n / 4).item() for n in (2, 3, 4)] == [2.5, 3.75, 5]


MISTAKES = {
    "embedding": lambda x, n: functional.embedding(n, x),
    "an embedding that is not read": lambda x, n: functional.embedding(n, x)[0] + 1,
    "cross_entropy": lambda x, n: functional.cross_entropy(x, n),
    "cross_entropy of pixels": lambda x, n: functional.cross_entropy(x[..., None, None], n[..., None, None]),
    "index_select": lambda x, n: x.index_select(1, n),
    "gather": lambda x, n: x.gather(1, n[None]),
    "scatter": lambda x, n: x.scatter(1, n[None], 2),
    "scatter_add": lambda x, n: x.scatter_add(1, n[None], x),
    "index_add": lambda x, n: x.index_add(1, n, x),
    "index_copy": lambda x, n: x.index_copy(1, n, x),
    "brackets": lambda x, n: x[n * 2 - 2][0] + 1,
    "index_put": lambda x, n: x.index_put((n * 2 - 2,), x),
    "one_hot": lambda x, n: functional.one_hot(n, 3),
    "binary_cross_entropy": lambda x, n: functional.binary_cross_entropy(n / 2, x[0]),
    "bernoulli": lambda x, n: torch.bernoulli(n.clamp(max=1).float()),
    "max_unpool": lambda x, n: functional.max_unpool2d(x[None, :1], n[None, None], 2),
    "floor_divide": lambda x, n: 7 // (n + 1),
    "remainder": lambda x, n: 7 % (n + 1),
    "fmod": lambda x, n: n.fmod(n + 1),
    "div": lambda x, n: n.div(n + 1, rounding_mode="trunc"),
}


@pytest.mark.parametrize(("name", "units"), [*((name, "cpu") for name in MISTAKES), ("cross_entropy", "gpu")])
def test_a_mistake_in_the_data_raises_what_eager_does(name, units):
    function, x = MISTAKES[name], torch.rand(3, 3, requires_grad=name == "cross_entropy")
    ours, sound, mistaken = compiled(function, units), torch.tensor([0, 2, 1]), torch.tensor([0, 2, -1])
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(x, mistaken)
    for _ in range(2):
        with pytest.raises(eager.type, match=r"out of|ZeroDivision"):
            ours(x, mistaken)
        assert_close(ours(x, sound), function(x, sound))


def test_what_only_looks_like_a_mistake():
    def function(x, n):
        return x[n], functional.cross_entropy(x, n, ignore_index=-1), x.index_fill(0, n, 1), n / 0

    inputs = torch.rand(3, 3), torch.tensor([0, 2, -1])
    assert_close(compiled(function)(*inputs), function(*inputs))


def test_mistakes_in_the_program_are_raised():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(lambda n: n // 0)(torch.tensor([1]))
    with pytest.raises(RuntimeError, match="negative integer powers"), pytest.warns(FallbackWarning):
        compiled(lambda n: n**-1)(torch.tensor([1]))
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="'unit' is not an option"):
        compiled(lambda x: x + 1, unit="gpu")(torch.ones(1))


def smooth_operators(x, w, ids):
    low = x.abs() + 0.5
    return [
        *(f(x) for f in (torch.expm1, torch.erf, torch.atan, functional.silu, functional.elu, functional.softplus)),
        low.rsqrt() + low.log1p() + low.log2() + low**x, torch.add(x, low, alpha=2) / low, x.clamp(-1, 0.5),
        functional.leaky_relu(x, 0.2), functional.relu6(4 * x), functional.gelu(x, approximate="tanh"),
        x.var((0, 2)), x.amax(1), x.min(2, keepdim=True)[0], x.cumsum(-1), x.log_softmax(1), x.topk(2)[0],
        x.flip(1, 3).repeat(2, 1, 1, 1), torch.cat(x.split([1, 3], 1)[::-1], 1), x[:, 1, ::2], x[:, ids],
        x[ids % 2, :, ids], x[:, ids, ids[0]], functional.pad(x, (1, -2), value=3), x[0, 0].gather(1, ids),
        functional.embedding(ids, x[0, 0]), functional.group_norm(x, 2), functional.pixel_shuffle(x, 2),
        functional.conv2d(x, w, w[:, 0, 0, 0], 2, 1, groups=2), functional.conv_transpose2d(x, w, None, 2, 1, 1),
        functional.max_pool2d(x, 3, 2, 1, ceil_mode=True), functional.avg_pool2d(x[0], 2, 2, 1, True, False),
        functional.adaptive_avg_pool2d(x, (2, 4)), functional.interpolate(x, scale_factor=2),
        functional.interpolate(x, (4, 7), mode="bilinear"), functional.pad(x, (2, 1, 0, 1), "reflect"),
        functional.scaled_dot_product_attention(x, x.cos(), x, x[:1, :1, :, :5].detach() > 0.5),
    ]  # fmt: skip


def test_operators_and_their_gradients():
    inputs = torch.randn(2, 4, 5, 6, requires_grad=True), torch.randn(4, 2, 3, 3, requires_grad=True)
    ids = torch.tensor([[3, 0, 3], [1, 2, 0]])
    ours, theirs = (f(*inputs, ids) for f in (compiled(smooth_operators), smooth_operators))
    assert_close(ours, theirs)
    seeds = [torch.randn_like(y) for y in theirs]
    assert_close(*(torch.autograd.grad(ys, inputs, seeds) for ys in (ours, theirs)))


def typed_operators(x, n):
    return [
        n // 3, n % -3, n.fmod(3), torch.div(n, -2, rounding_mode="trunc"), n / 2, n * 0.5, n > 0.5, n & 5, ~n, n**2,
        x // 0, x // -torch.inf, (n * 32).to(torch.int8) // 3,
        x // 0.3, x % -0.7, x.trunc(), x.round(), x.long(), x.argmax(), x.argmin(0), *x.sort(descending=True),
        (n > 0) + (x > 0), (n > 0).sum(), (n > 6).any(1), (n != 0).all(), torch.where(n > 0, n, x), n.to(torch.uint8),
        x.half() * 1e5 * 1e-7, x.bfloat16() + 1, x.double().exp(), torch.arange(1, 2, 0.3), x.tril(), x.log().isnan(),
        x.index_put((n[0] % 3,), x[1], accumulate=True), x.scatter(0, n[:1] % 3, 7), x.masked_fill(n < 0, -torch.inf),
    ]  # fmt: skip


def test_types_and_their_promotion():
    x, n = torch.randn(3, 4), torch.arange(-4, 8).view(3, 4)
    torch.testing.assert_close(compiled(typed_operators)(x, n), typed_operators(x, n), equal_nan=True)


def test_nan_stays_in_its_windows_of_an_adaptive_pool():
    x = torch.randn(2, 7, 5).index_put((torch.tensor(0),) * 3, torch.tensor(torch.nan))
    assert_close(compiled(lambda x: functional.adaptive_avg_pool2d(x, 3))(x), functional.adaptive_avg_pool2d(x, 3))


@pytest.mark.parametrize("units", ["cpu", "gpu"])
@pytest.mark.parametrize(("window", "stride", "dilation"), [(3, 2, 1), (2, 3, 1), ((5, 3), (3, 2), (1, 2))])
def test_nan_in_the_gradient_of_a_strided_convolution_keeps_to_its_window(units, window, stride, dilation):
    layer, x = nn.Conv2d(2, 3, window, stride, 1, dilation), torch.randn(1, 2, 13, 12, requires_grad=True)
    seed = torch.randn_like(layer(x))
    seed[0, 1, 1, 1], seed[0, 2, -1, 2] = torch.nan, torch.inf
    ours = torch.autograd.grad(compiled(layer, units)(x), x, seed)
    assert_close(ours, torch.autograd.grad(layer(x), x, seed))


def test_a_range_of_integers_between_fractions():
    with pytest.warns(FallbackWarning, match="linspace"):
        ours = compiled(lambda n: torch.linspace(-2.5, 3.7, 9, dtype=torch.int64) + n)(torch.tensor(0))
    assert_close(ours, torch.linspace(-2.5, 3.7, 9, dtype=torch.int64))


def on_special_values(x):
    names = (
        "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log1p log2 reciprocal relu round"
    )
    names += " rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"
    return [*(getattr(torch, name)(x) for name in names.split()), *(x**y for y in (0, 0.5, -0.5, 2, 3, -1, -2, 1.5))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_infinities_zeros_and_nan(dtype):
    x = torch.tensor([torch.nan, torch.inf, -torch.inf, 0.0, -0.0, 1, -1], dtype=dtype)
    torch.testing.assert_close(compiled(on_special_values)(x), on_special_values(x), equal_nan=True)
