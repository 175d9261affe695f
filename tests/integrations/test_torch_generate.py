"""A decoder's weights are on the device once, and its static cache stays there."""

import copy

import pytest
import torch
import transformers
from torch import nn

import tenon
from support.torch_backend import assert_close, compiled
from tenon.torch import resident
from tenon.torch.segment import CALLS_TO_TRUST

pytestmark = pytest.mark.filterwarnings("error::tenon.torch.FallbackWarning")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def bytes_of(model):
    return sum(weight.nbytes for weight in model.parameters())


def test_gpt2_with_a_static_cache():
    sizes = {"n_layer": 2, "n_embd": 256, "n_head": 4, "vocab_size": 5000, "n_positions": 64}
    eager = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=None)).eval()
    how = {"max_new_tokens": 24, "do_sample": False, "cache_implementation": "static", "pad_token_id": 0}
    how |= {"output_logits": True, "return_dict_in_generate": True}
    with tenon.Device(units="gpu") as device:
        model = copy.deepcopy(eager)
        model.compile(backend="tenon", options={"device": device})
        for prompt in torch.randint(1, 5000, (2, 1, 7)):
            before = device.counters
            ours, theirs = model.generate(prompt, **how), eager.generate(prompt, **how)
            assert torch.equal(ours.sequences, theirs.sequences)
            assert_close(ours.logits, theirs.logits)
            assert_close(ours.past_key_values.layers[1].keys, theirs.past_key_values.layers[1].keys)
        counters = device.counters
    assert counters["plans_compiled"] == 2
    assert counters["memory_used_bytes"] < 1.2 * bytes_of(model)
    cache_bytes, logit_bytes = 4 * theirs.past_key_values.layers[0].keys.nbytes, 24 * 5000 * 4
    assert counters["bytes_uploaded"] - before["bytes_uploaded"] < 3 * cache_bytes  # for 24 tokens
    assert counters["bytes_downloaded"] - before["bytes_downloaded"] - logit_bytes < 3 * cache_bytes


@torch.no_grad()
def test_graphs_of_several_shapes_share_one_copy():
    model = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1024))
    with tenon.Device(units="gpu") as device:
        ours = torch.compile(model, backend="tenon", options={"device": device})
        for rows in (1, 3, 1, 5, 1):
            model[0].bias.add_(rows == 5)
            x = torch.randn(rows, 1024)
            assert_close(ours(x), model(x))
        assert device.counters["memory_used_bytes"] < 1.2 * bytes_of(model)


def step(cache, places, rows):
    cache[:, places] = rows
    return cache.sum(1)


@pytest.mark.parametrize("units", ["cpu", "gpu"])
@torch.no_grad()
def test_a_cache_may_be_changed_or_swapped_between_calls(units):
    ours, caches = compiled(step, units), [torch.randn(2, 40, 300) for _ in range(2)]
    twins = copy.deepcopy(caches)
    changes = [lambda x: x.zero_(), lambda x: x.numpy()[1, 20].fill(3), lambda x: x.data[-1, -1, -1].add_(1)]
    for call in range(CALLS_TO_TRUST + 12):
        pair = caches[call // 7 % 2], twins[call // 7 % 2]
        for each in pair if call % 3 == 2 else ():
            changes[call // 3 % 3](each)
        places, rows = torch.tensor([call + 2, -1 - call % 4]), torch.randn(2, 2, 300)
        assert_close(ours(pair[0], places, rows), step(pair[1], places, rows))
        assert_close(caches, twins, 0)
    with pytest.raises(IndexError):
        ours(caches[0], torch.tensor([40, 41]), rows)
    assert_close(ours(caches[0], places, rows), step(twins[0], places, rows))


@torch.no_grad()
def test_caches_of_old_shapes_are_let_go(monkeypatch):
    monkeypatch.setattr(resident, "SPARE_CACHE_BYTES", 0)
    with tenon.Device(units="gpu") as device:
        ours = torch.compile(step, backend="tenon", dynamic=True, options={"device": device})
        for length in (1000, 1001, 1002, 1000):
            cache, places, rows = torch.randn(2, length, 256), torch.tensor([4, 5, 6]), torch.randn(2, 3, 256)
            assert_close(ours(cache.clone(), places, rows), step(cache, places, rows), 1e-3)
        assert device.counters["memory_used_bytes"] < 2.5 * cache.nbytes  # the copy, and the pass's heap
