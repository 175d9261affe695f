"""Prompts of unequal lengths in one batch, through the loop that applications write, beside ONNX Runtime."""

import numpy as np
import pytest

import tenon
from support.decoders import WORDS, decoder, greedy_on_onnx_runtime
from support.nodes import integers, open_session

PROMPTS = [integers(0, WORDS, length).tolist() for length in (7, 1, 4)]
TOKENS = 4
# As Optimum's exports do, it gives the mask an axis for the heads and one for the queries.
BATCHED_MASK = ("given = Cast<to=9>(attention_mask)", """flags = Cast<to=9>(attention_mask)
    rows1 = Unsqueeze(flags, axis1) given = Unsqueeze(rows1, axis1)""")  # fmt: skip


def greedy(model, run, pads_behind):
    """The new ids of each prompt. `run` takes the model's inputs by name."""
    width = max(map(len, PROMPTS))
    lengths = np.array([len(prompt) for prompt in PROMPTS])
    mask = np.arange(width) < lengths[:, None] if pads_behind else np.arange(width) >= width - lengths[:, None]
    ids, last = np.zeros(mask.shape, np.int64), lengths - 1 if pads_behind else -1
    ids[mask] = np.concatenate(PROMPTS)
    cache, made = [np.zeros((len(PROMPTS), 2, 0, 16), np.float32)] * 2, []
    for _ in range(TOKENS):
        feeds = {"input_ids": ids, "attention_mask": np.int64(mask)}
        feeds["position_ids"] = (mask.cumsum(1) - 1).clip(0)[:, -ids.shape[1] :]
        feeds |= {"past_key_values.0.key": cache[0], "past_key_values.0.value": cache[1]}
        scores, *cache = run({port.name: feeds[port.name] for port in model.graph.input})
        assert np.isfinite(scores).all()
        ids, last = scores[np.arange(len(PROMPTS)), last].argmax(1)[:, None], -1
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=True)
        made.append(ids)
    return np.hstack(made).tolist()


@pytest.mark.parametrize("units", ["cpu", "gpu"])
@pytest.mark.parametrize("form", ["windowed", "grouped", "grouped window"])
def test_each_row_gets_the_tokens_of_its_own_prompt(device, form, units):
    is_grouped = form.startswith("grouped")
    model = decoder(form) if is_grouped else decoder(form, BATCHED_MASK)
    session = open_session(model)
    expected = greedy(model, lambda feeds: session.run(None, feeds), is_grouped)
    assert expected == [greedy_on_onnx_runtime(model, prompt, TOKENS) for prompt in PROMPTS]
    assert greedy(model, tenon.load(model, device, units=units).run, is_grouped) == expected
