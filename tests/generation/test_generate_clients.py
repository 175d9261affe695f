"""A model's folder, through the command, the chat and the example."""

import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from scipy.io import wavfile

import tenon
from support import ROOT, command, decoders
from support.decoders import POSITIONS, decoder, greedy_on_onnx_runtime
from support.nodes import noise, on_onnx_runtime
from tenon.chat import Chat

MODEL = decoder("grouped")


@pytest.fixture
def folder(tmp_path):
    decoders.save_folder(tmp_path)
    return tmp_path


def spelt(ids):
    return " ".join(f"w{i}" for i in ids)


@pytest.mark.parametrize("units", ["cpu", "gpu"])
def test_the_command_reports_the_new_ids(folder, units):
    report = command.tenon_json("generate", folder, "--ids", "5,17,3", "--max-tokens", 9, "--greedy", "--units", units)
    assert report["ids"] == greedy_on_onnx_runtime(MODEL, [5, 17, 3], 9)
    assert min(report["tokens_per_s"], report["prompt_ms"], report["weight_bytes"]) > 0
    assert (report["compiles_while_decoding"], report["units"]) == (0, [units])


def test_the_configuration_gives_the_stop(folder):
    expected = greedy_on_onnx_runtime(MODEL, [5], 9)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [999, expected[3]]}))
    flags = ("generate", folder / "onnx/model.onnx", "--ids", 5, "--max-tokens", 9, "--greedy", "--units", "cpu")
    assert command.tenon_json(*flags)["ids"] == expected[: expected.index(expected[3]) + 1]
    assert command.tenon(*flags, "--no-stop").stdout == ",".join(map(str, expected)) + "\n"


def test_the_command_gives_an_encoder_the_ids(tmp_path):
    onnx.save(model := decoders.merged_decoder(), tmp_path / "decoder_model_merged.onnx")
    onnx.save(encoder := decoders.encoder(), tmp_path / "encoder_model.onnx")
    (tmp_path / "config.json").write_text('{"decoder_start_token_id": 6}')
    feeds = {"input_ids": np.int64([[5, 17, 3]]), "attention_mask": np.int64([[1, 1, 1]])}
    more = {
        "encoder_hidden_states": on_onnx_runtime(encoder, feeds)[0],
        "encoder_attention_mask": feeds["attention_mask"],
    }
    report = command.tenon_json(
        "generate", tmp_path, "--ids", "5,17,3", "--max-tokens", 6, "--greedy", "--units", "cpu"
    )
    assert report["ids"] == greedy_on_onnx_runtime(model, [6], 6, more)


def test_the_command_names_mistakes(folder):
    flags = ["generate", folder, "--units", "cpu"]
    command.assert_refused(flags, "--ids")
    command.assert_refused([*flags, "--ids", "5,50"], "id 50 is out of range")
    command.assert_refused([*flags, "--ids", "5", "--greedy", "--top-k", 3], "--greedy")
    command.assert_refused([*flags, "--ids", "5", "--max-tokens", 200, "--json"], f"full at {POSITIONS} ids")
    (folder / "genai_config.json").write_text("{\n,")
    command.assert_refused([*flags, "--ids", "5"], "genai_config.json", "line 2")
    (folder / "onnx/model.onnx").unlink()
    command.assert_refused([*flags, "--ids", "5"], "has no model.onnx")


def test_a_chat_follows_its_template_over_turns(folder):
    chat, ids = Chat(folder, units="cpu"), []
    for asked in ([7, 8, 9], [30]):
        ids += [1, *asked, 2]
        ids += (answer := greedy_on_onnx_runtime(MODEL, ids, 5))
        assert "".join(chat.reply(spelt(asked), 5)) == spelt(answer)
    assert [message["role"] for message in chat.messages] == ["user", "assistant"] * 2
    assert "".join(chat.complete("w4 w5", 3)) == spelt(greedy_on_onnx_runtime(MODEL, [4, 5], 3))


def test_a_template_cannot_reach_python(folder):
    (folder / "chat_template.jinja").write_text("{{ messages.__class__.__base__.__subclasses__() }}")
    with pytest.raises(tenon.FileError, match="unsafe"):
        list(Chat(folder, units="cpu").reply("w1"))


def test_the_module_talks(folder):
    flags = [folder, "--units", "cpu", "--temperature", "0", "--max-tokens", "4"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    said = subprocess.check_output(
        [sys.executable, "-m", "tenon.chat", *flags], input="w7\n", text=True, env=environment
    )
    assert said == spelt(greedy_on_onnx_runtime(MODEL, [1, 7, 2], 4)) + "\n"


def test_the_transcriber_hears_what_whisper_was_trained_on(tmp_path):
    from transformers import WhisperFeatureExtractor

    spec = importlib.util.spec_from_file_location("transcribe", ROOT / "examples/transcribe/transcribe.py")
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    stored = noise(70 * 16000, scale=3000).astype(np.int16)
    stored[25 * 16000 : 26 * 16000] = 0
    wavfile.write(tmp_path / "long.wav", 16000, np.stack([stored, stored], 1))
    pieces = list(example.pieces_of(example.read_recording(tmp_path / "long.wav")))
    np.testing.assert_allclose(np.concatenate(pieces), stored / 32768, atol=1e-6)
    assert 25 < len(pieces[0]) / 16000 < 26
    assert max(map(len, pieces)) <= 30 * 16000
    expected = WhisperFeatureExtractor()(pieces[0], sampling_rate=16000).input_features[0]
    np.testing.assert_allclose(example.spectrogram(pieces[0], example.mel_filters(80)), expected, atol=1e-4)
