"""Generation against ONNX Runtime's loop over the same decoder."""

import functools

import numpy as np
import pytest
from onnx import numpy_helper
from scipy import special, stats

import tenon
from support import decoders
from support.decoders import FORMS, POSITIONS, WORDS, decoder, greedy_on_onnx_runtime
from support.nodes import integers, on_onnx_runtime
from tenon._library import check, lib, struct

PROMPT = integers(0, WORDS, 40).tolist()
on_both_units = pytest.mark.parametrize("units", ["cpu", "gpu"])


@pytest.fixture(scope="module")
def generator_of(device):
    @functools.cache
    def make(form, units, capacity=POSITIONS):
        return tenon.Generator(tenon.Model(decoder(form)), device, units=units, capacity=capacity)

    return make


@on_both_units
@pytest.mark.parametrize("form", FORMS)
def test_greedy_tokens_are_onnx_runtimes(generator_of, form, units):
    for length in (1, 2, 7, 23) if units == "cpu" else (1, 7):
        with generator_of(form, units).start() as text:
            assert text.generate(PROMPT[:length], 12) == greedy_on_onnx_runtime(decoder(form), PROMPT[:length], 12)
            assert (text.stats["compiles_while_decoding"], text.stats["units"]) == (0, (units,))


@on_both_units
def test_a_merged_decoder_attends_to_its_encoder(device, units):
    model, encoder = decoders.merged_decoder(), decoders.encoder()
    text = tenon.Generator(tenon.Model(model), device, encoder=tenon.Model(encoder), units=units, capacity=30).start()
    with pytest.raises(ValueError, match="encoder has not run"):
        text.generate([1], 1)
    for heard, prompt in ((PROMPT[:9], [1]), (PROMPT[9:18], [4, 2, 7]), (PROMPT[3:7], [3]))[: 2 + (units == "cpu")]:
        feeds = {"input_ids": np.int64([heard]), "attention_mask": np.int64([[1] * (len(heard) - 2) + [0, 0]])}
        more = {"encoder_hidden_states": on_onnx_runtime(encoder, feeds)[0]}
        more["encoder_attention_mask"] = feeds["attention_mask"]
        text.listen(feeds)
        assert text.generate(prompt, 10) == greedy_on_onnx_runtime(model, prompt, 10, more)


@on_both_units
@pytest.mark.parametrize("form", ["grouped", "recurrent"])
def test_texts_of_unequal_lengths_share_a_generator(generator_of, form, units):
    prompts = [PROMPT[:1], PROMPT[5:12], PROMPT[20:24]]
    texts = [generator_of(form, units).start() for _ in prompts]
    for turn in range(3):
        for text, prompt in zip(texts, prompts, strict=True):
            text.generate([] if turn else prompt, 2)
    assert [text.ids for text in texts] == [ids + greedy_on_onnx_runtime(decoder(form), ids, 6) for ids in prompts]


@on_both_units
@pytest.mark.parametrize("form", ["grouped", "recurrent"])
def test_a_text_goes_on_after_a_stop_and_after_it_is_cut(generator_of, form, units):
    model, text = decoder(form), generator_of(form, units).start()
    expected = greedy_on_onnx_runtime(model, PROMPT[:5], 9)
    first = text.generate(PROMPT[:5], 9, stop_ids=[expected[2]])
    assert first == expected[: expected.index(expected[2]) + 1]
    assert first + text.generate([], 9 - len(first)) == expected
    text.truncate(3)
    assert text.generate([8, 9], 5) == greedy_on_onnx_runtime(model, [*PROMPT[:3], 8, 9], 5)


@on_both_units
def test_mistakes_leave_the_text_usable(generator_of, units):
    text = generator_of("grouped", units, 12).start()
    expected = greedy_on_onnx_runtime(decoder("grouped"), PROMPT[:4], 8)
    for ids, options, kind, words in [
        ([], {}, ValueError, "empty"),
        ([3, WORDS], {}, ValueError, f"id {WORDS} is out of range"),
        ([-1], {}, ValueError, "id -1 is out of range"),
        (PROMPT[:13], {}, tenon.LimitError, "13 more ids don't fit"),
        ([[1, 2], [3]], {}, ValueError, "a text for each prompt"),
        ([1], {"top_p": 1.5}, ValueError, "top_p"),
        ([1], {"heat": 1}, TypeError, "heat"),
    ]:
        with pytest.raises(kind, match=words):
            text.generate(ids, 1, **options)
        assert text.ids == []
    with pytest.raises(tenon.LimitError, match="full at 12 ids"):
        text.generate(PROMPT[:4], 9)
    assert text.ids == PROMPT[:4] + expected
    text.truncate(6)
    assert text.generate([], 6) == expected[2:]


def test_a_stream_that_is_left_keeps_what_was_taken(generator_of):
    text, expected = generator_of("joined", "cpu").start(), greedy_on_onnx_runtime(decoder("joined"), [1, 2], 8)
    stream = text.stream([1, 2], 60)
    assert [next(stream) for _ in range(3)] == expected[:3]
    stream.close()
    assert list(text.stream([], 5)) == expected[3:]
    with pytest.raises(ZeroDivisionError):
        text.generate([], 5, on_token=lambda token: 1 / 0)


@on_both_units
def test_the_penalty_lowers_the_ids_that_the_text_has(generator_of, units):
    expected = greedy_on_onnx_runtime(decoder("grouped"), PROMPT[:4], 14, penalty=3)
    assert expected != greedy_on_onnx_runtime(decoder("grouped"), PROMPT[:4], 14)
    assert generator_of("grouped", units).generate(PROMPT[:4], 14, repetition_penalty=3) == expected


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 0), (5, 0), (0, 0.6), (12, 0.8)])
def test_draws_follow_the_scores(generator_of, top_k, top_p):
    shares = special.softmax(next(decoders.scores_on_onnx_runtime(decoder("joined"), [3])).astype(float) / 4)
    order = np.argsort(-shares)[: top_k or None]
    before = np.cumsum(shares[order]) - shares[order]
    order = order[before < (top_p or 1) * shares[order].sum()]
    text, counts = generator_of("joined", "cpu").start(), np.zeros(WORDS)
    for seed in range(1500):
        text.truncate(0)
        counts[text.generate([3], 1, temperature=4, top_k=top_k, top_p=top_p, seed=seed)] += 1
    assert counts[order].sum() == 1500
    assert stats.chisquare(counts[order], shares[order] / shares[order].sum() * 1500).pvalue > 1e-3


def test_a_seed_repeats_on_both_units_however_the_text_is_cut(generator_of):
    options = {"temperature": 3, "top_k": 20, "top_p": 0.9, "seed": 0}
    whole, text = generator_of("grouped", "cpu").generate([1], 10, **options), generator_of("grouped", "gpu").start()
    assert text.generate([1], 4, **options) + text.generate([], 6, **options) == whole
    assert len({tuple(generator_of("grouped", "cpu").generate([1], 10, temperature=3)) for _ in range(3)}) == 3


def test_a_pass_can_be_submitted_by_the_caller(generator_of, device):
    text, step = generator_of("grouped", "gpu", 12).start(), struct("tn_submit_desc")
    expected = PROMPT[:4] + greedy_on_onnx_runtime(decoder("grouped"), PROMPT[:4], 8)
    text.generate(PROMPT[:4], 0)
    check(lib.tn_generation_pass(text, step))
    memory, plans = device.counters["memory_used_bytes"], device.counters["plans_compiled"]
    for count in (7, 10):
        for _ in range(3):
            check(lib.tn_submit(device, step))
        check(lib.tn_generation_collect(text))
        assert text.ids == expected[:count]
    assert (device.counters["memory_used_bytes"], device.counters["plans_compiled"]) == (memory, plans)
    for _ in range(5):
        check(lib.tn_submit(device, step))
    with pytest.raises(tenon.LimitError, match="full"):
        check(lib.tn_generation_collect(text))
    assert text.ids == expected


def test_fp16_is_repaired_in_the_middle_of_a_text(forgetful):
    model = decoder("grouped")
    expected = greedy_on_onnx_runtime(model, [1], 3)
    (words,) = (tensor for tensor in model.graph.initializer if tensor.name == "words")
    table = numpy_helper.to_array(words).copy()
    table[expected[-1]] *= 1e5
    words.CopyFrom(numpy_helper.from_array(table, "words"))
    generator = tenon.Generator(tenon.Model(model), forgetful, units="gpu", precision="fp16", capacity=20)
    assert generator.generate([1], 5) == greedy_on_onnx_runtime(model, [1], 5)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("yp = Softmax<axis=-1>(ym)", "yp = Hardmax<axis=-1>(ym)"), r"\(Hardmax\).*reads the past"),
        (
            ("yp = Softmax<axis=-1>(ym)", "form = Shape(ym) flat = Flatten<axis=0>(ym) yp = Reshape(flat, form)"),
            r"\(Flatten\).*merges the axis of the past",
        ),
        (('Concat<axis=2>("past_key_values.0.value", v)', 'Concat<axis=2>("past_key_values.0.value", v, v)'), "MatMul"),
    ],
)
def test_what_one_plan_cannot_serve_is_refused_by_name(cpu_device, change, words):
    with pytest.raises(tenon.Error, match=words):
        tenon.Generator(tenon.Model(decoder("joined", change)), cpu_device, capacity=20).generate([1], 1)


def test_a_capacity_beyond_the_positions_is_refused(cpu_device):
    with pytest.raises(tenon.Error, match="capacity"):
        tenon.Generator(tenon.Model(decoder("joined")), cpu_device, capacity=POSITIONS + 1).generate([1], 1)


@pytest.mark.parametrize("form", ["joined", "grouped"])
def test_the_host_copies_no_cache(cpu_device, form):
    def heap_bytes(capacity):
        text = tenon.Generator(tenon.Model(decoder(form)), cpu_device, capacity=capacity).start()
        text.generate([1], 1)
        return text.stats["heap_bytes"], text.stats["cache_bytes"]

    (small_heap, small_cache), (heap, cache) = heap_bytes(16), heap_bytes(POSITIONS)
    assert heap - small_heap < (cache - small_cache) / 2
