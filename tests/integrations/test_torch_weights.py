"""Every write to a weight reaches the device."""

import logging
import traceback

import numpy as np
import pytest
import torch
from torch import nn

from support.built import shared_device
from support.torch_backend import assert_close, compiled
from tenon.torch import backend
from tenon.torch.segment import CALLS_TO_TRUST
from tenon.torch.weights import Watch

pytestmark = pytest.mark.filterwarnings("error::tenon.torch.FallbackWarning")
SIDE = 200  # of a weight that spans enough pages to be tracked


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def step_of_fused_adam(weight):
    weight.grad = torch.zeros_like(weight)
    weight.grad[7] = 1
    torch.optim.Adam([weight], 0.5, fused=True).step()


def read_from_a_file(weight):
    with open("/dev/zero", "rb", buffering=0) as zeros:
        zeros.readinto(weight.data[90].numpy())


WRITES = [
    lambda weight: weight.data[70].zero_(),
    step_of_fused_adam,
    lambda weight: weight.data[0, 0].add_(1),
    lambda weight: weight.data[-1, -1].add_(1),
    lambda weight: weight.share_memory_().data[50, 3].add_(1),
    lambda weight: np.negative(row := weight.data[80].numpy(), out=row),
    lambda weight: setattr(weight, "data", torch.randn(SIDE, SIDE)),
    read_from_a_file,
]


@pytest.mark.parametrize("calls_between", [1, CALLS_TO_TRUST + 2])
@torch.no_grad()
def test_every_kind_of_write(calls_between):
    model, x = nn.Linear(SIDE, SIDE), torch.randn(2, SIDE)
    ours = torch.compile(model, backend=backend, options={"units": "cpu"})
    other = compiled(lambda x: x @ model.weight, "gpu")
    for write in [lambda _: None, *WRITES]:
        write(model.weight)
        for _ in range(calls_between):
            assert_close([ours(x), other(x)], [model(x), x @ model.weight])


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(SIDE, SIDE))

    def forward(self, place, row):
        self.rows[place] = row
        return self.rows.sum(0)


@torch.inference_mode()
def test_a_buffer_that_the_graph_writes():
    ours, eager = compiled(Cache()), Cache()
    for place in torch.arange(20, 25)[:, None]:
        row = torch.randn(SIDE)
        assert_close(ours(place, row), eager(place, row))


@torch.no_grad()
def test_weights_that_are_only_read_stay_constants(caplog):
    model, x = nn.Linear(SIDE, SIDE), torch.randn(2, SIDE)
    ours = compiled(model)
    with caplog.at_level(logging.INFO, "tenon.torch"):
        for _ in range(3):
            assert_close(ours(x), model(x))
            Watch([model.weight[50:]], shared_device("cpu")).close()
    assert [message.split()[-1] for message in caplog.messages] == ["constants"]


@torch.no_grad()
def test_weights_that_change_reach_the_device(caplog):
    model, x = nn.Linear(3, 4), torch.randn(5, 3)
    ours = compiled(model, dynamic=True)
    changes = [
        lambda: None,
        lambda: model.weight[1, 1].add_(1),
        lambda: model.bias.data.mul_(2),
        lambda: setattr(model.weight, "data", torch.randn(4, 3)),
        lambda: setattr(model, "bias", nn.Parameter(torch.randn(4))),
    ]
    with caplog.at_level(logging.INFO, "tenon.torch"):
        for change in changes:
            change()
            assert_close([ours(x), ours(x[:2])], [model(x), model(x[:2])])
    assert [message.split()[-1] for message in caplog.messages] == ["constants", "variables", "variables"]


@pytest.mark.parametrize("units", ["cpu", "gpu"])
@torch.no_grad()
def test_a_pass_that_started_on_old_weights_is_made_again(units):
    model, x = nn.Linear(3, 4), torch.randn(3, 5).T
    ours = compiled(model, units)
    for _ in range(2):
        earlier = [ours(x) for _ in range(CALLS_TO_TRUST + 3)]
        expected = model(x)
        model.weight[1, 1].add_(1)
        assert_close([ours(x), *earlier], [model(x), *[expected] * len(earlier)])


@torch.no_grad()
def test_an_interrupt_while_the_gpu_works_is_raised(monkeypatch):
    model, x = nn.Linear(3, 4), torch.randn(5, 3)
    ours, callers = compiled(model, "gpu"), []
    for _ in range(CALLS_TO_TRUST + 2):
        ours(x)

    def interrupted(*_):
        callers.extend(frame.name for frame in traceback.extract_stack())
        raise KeyboardInterrupt

    monkeypatch.setattr(Watch, "finds_current", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ours(x)
    monkeypatch.undo()
    assert "_does_chores" in callers
    assert_close(ours(x), model(x))


@torch.no_grad()
def test_frozen_weights_are_taken_once():
    model, x = nn.Sequential(nn.Linear(3, 4)), torch.randn(5, 3)
    ours, expected = compiled(model, frozen=True, guard_filter_fn=torch.compiler.keep_tensor_guards_unsafe), model(x)
    assert_close(ours(x), expected)
    model[0].bias.add_(1)
    assert_close(ours(x), expected)
