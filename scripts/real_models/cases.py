"""The models, their inputs, and what each must show beyond a small error."""

import dataclasses
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from .compare import Array, Comparison, Pair, Reference, relative_error
from .interpolator import Interpolator
from .kokoro import PHONEMES, kokoro
from .pieces import compare_pieces
from .source import Architecture, Input, Source

Case = Callable[[Source, Comparison], None]

RESNET = Architecture("microsoft/resnet-50", "ResNetForImageClassification", lambda: {"num_labels": 1000})
VIT = Architecture("google/vit-base-patch16-224", "ViTForImageClassification", lambda: {"num_labels": 1000})
DINOV2 = Architecture(
    "facebook/dinov2-small", "Dinov2Model", lambda: {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}
)
DETR = Architecture(
    "facebook/detr-resnet-50",
    "DetrForObjectDetection",
    lambda: {"backbone_config": transformers.ResNetConfig(out_features=["stage4"]), "num_labels": 91},
)
DISTILBERT = Architecture(
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "DistilBertForSequenceClassification"
)
GPT2 = Architecture("openai-community/gpt2", "GPT2LMHeadModel")
WHISPER = Architecture("openai/whisper-tiny", "WhisperForConditionalGeneration")
MINILM = Architecture(
    "Xenova/all-MiniLM-L6-v2",
    "BertModel",
    lambda: {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
)
VITS = Architecture(
    "rhasspy/piper-voices",
    "VitsModel",
    lambda: {"noise_scale": 0.0, "noise_scale_duration": 0.0, "upsample_initial_channel": 256},
)
T5 = Architecture(
    "google/flan-t5-small",
    "T5EncoderModel",
    lambda: {"d_ff": 1024, "num_layers": 8, "num_heads": 6, "feed_forward_proj": "gated-gelu"},
)
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

SENTENCES = [
    "A tenon fits its mortise so well that the joint needs no glue at all.",
    "The film was dull.",
    "I loved every minute of this warm and funny story.",
]
TEXT_AXES = {0: "batch", 1: "length"}


def waves(*shape: int) -> Array:
    """Smooth values around 0 with a little noise: nearer to a picture or a spectrogram than noise alone."""
    random = np.random.default_rng(0)
    rows, columns = np.indices(shape[-2:])
    rates = random.uniform(0.01, 0.1, (2, *shape[:-2], 1, 1))
    smooth = np.sin(rates[0] * rows) * np.cos(rates[1] * columns)
    return np.asarray(smooth + 0.1 * random.standard_normal(shape), np.float32)


def photograph(height: int, width: int) -> Array:
    """The demo's cat, normalised as for ImageNet."""
    image = Image.open(Path(__file__).resolve().parents[2] / "demo/cat.png").convert("RGB").resize((width, height))
    pixels = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def vision(name: str, architecture: Architecture, outputs: list[str], size: tuple[int, int] | None = None) -> Case:
    """With a size, its input is the photograph."""

    def forward(model: Any, pixels: Tensor) -> list[Tensor]:
        result = model(pixel_values=pixels)
        return [result[output] for output in outputs]

    def case(source: Source, comparison: Comparison) -> None:
        pixels = photograph(*size) if size else waves(1, 3, 224, 224)
        Pair(comparison, source.export(name, architecture, forward, {"pixels": Input(pixels)})).run([pixels])

    return case


def export_distilbert(source: Source, ids: Array, mask: Array) -> Path:
    def forward(model: Any, ids: Tensor, mask: Tensor) -> list[Tensor]:
        return [model(input_ids=ids, attention_mask=mask).logits]

    inputs = {"ids": Input(ids, TEXT_AXES), "mask": Input(mask, TEXT_AXES)}
    return source.export("distilbert", DISTILBERT, forward, inputs)


def distilbert(source: Source, comparison: Comparison) -> None:
    ids, mask = source.tokenize(DISTILBERT.repository, SENTENCES)
    Pair(comparison, export_distilbert(source, ids, mask)).run([ids, mask])


def distilbert_int8(source: Source, comparison: Comparison) -> None:
    """The pieces decide. From end to end even two right results differ, so those distances are only reported."""
    inputs = list(source.tokenize(DISTILBERT.repository, SENTENCES))
    path = source.quantize("distilbert-int8", export_distilbert(source, *inputs))
    compare_pieces(comparison, path, inputs)
    whole = Comparison(comparison.device, comparison.units, comparison.precision)
    _, (theirs,) = Pair(whole, path).run(inputs)
    spread = relative_error(Reference(path, optimised=False).run(inputs)[0], theirs)
    comparison.require(
        math.isfinite(whole.error), f"end to end {whole.error:.1e}, and ONNX Runtime from itself {spread:.1e}"
    )


def gpt2_forward(model: Any, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> list[Tensor]:
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    logits = model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
    return [logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]


def gpt2_inputs(ids: Array, cache: list[Array]) -> list[Array]:
    past, total = cache[0].shape[2], cache[0].shape[2] + ids.shape[1]
    return [ids, np.ones((1, total), np.int64), np.arange(past, total)[None], *cache]


def gpt2_cache(length: int) -> list[Array]:
    return [np.zeros((1, 12, length, 64), np.float32) for _ in range(24)]


def gpt2(source: Source, comparison: Comparison) -> None:
    """Each runtime feeds on its own cache, so errors may build up as they would in use."""
    ids, _ = source.tokenize(GPT2.repository, [f"{SENTENCES[0]} The carpenter picked up a chisel and"])
    axes = {"ids": {1: "new"}, "mask": {1: "total"}, "positions": {1: "new"}}
    axes |= {f"past_{i}": {2: "past"} for i in range(24)}
    examples = gpt2_inputs(ids, gpt2_cache(3))
    inputs = {name: Input(example, axes[name]) for name, example in zip(axes, examples, strict=True)}
    pair = Pair(comparison, source.export("gpt2", GPT2, gpt2_forward, inputs))
    our_cache = their_cache = gpt2_cache(0)
    same = 0
    for _ in range(20):
        (ours, *our_cache), (theirs, *their_cache) = pair.run(
            gpt2_inputs(ids, our_cache), gpt2_inputs(ids, their_cache)
        )
        ids = theirs[:, -1:].argmax(-1)
        same += int(ours[0, -1].argmax() == ids.item())
    # In half precision, a near tie between two tokens may fall either way.
    comparison.require(same == 20 or comparison.precision == "fp16", f"{same} of 20 tokens are the same")


def whisper_encoder(source: Source, comparison: Comparison) -> None:
    def forward(model: Any, features: Tensor) -> list[Tensor]:
        return [model.model.encoder(features).last_hidden_state]

    features = waves(1, 80, 3000)
    Pair(comparison, source.export("whisper-encoder", WHISPER, forward, {"features": Input(features)})).run([features])


def whisper_decoder(source: Source, comparison: Comparison) -> None:
    def forward(model: Any, ids: Tensor, audio: Tensor) -> list[Tensor]:
        # Without a mask, transformers calls torch.diff, which the older exporter lacks.
        mask = ids >= 0
        states = model.model.decoder(input_ids=ids, attention_mask=mask, encoder_hidden_states=audio, use_cache=False)
        return [model.proj_out(states.last_hidden_state)]

    ids, audio = np.array([[50258, 50259, 50359, 50363, 440, 1032]]), waves(1, 1500, 384)
    inputs = {"ids": Input(ids, {1: "length"}), "audio": Input(audio)}
    pair = Pair(comparison, source.export("whisper-decoder", WHISPER, forward, inputs))
    for length in (4, 6):
        pair.run([ids[:, :length], audio])


def piper(source: Source, comparison: Comparison) -> None:
    """Piper is published only as ONNX, so with seeded weights it is the VITS of transformers that runs."""
    if source.seeded:
        ids = np.random.default_rng(0).integers(1, 38, (1, 12))
        # Only the older exporter takes a length that depends on data. Piper itself uses that one.
        source = dataclasses.replace(source, exporter="torchscript")
        path = source.export("piper", VITS, lambda model, ids: [model(ids).waveform], {"ids": Input(ids)})
        inputs = [ids]
    else:
        path = source.download(VITS.repository, PIPER_VOICE)
        codes = json.loads(source.download(VITS.repository, f"{PIPER_VOICE}.json").read_bytes())["phoneme_id_map"]
        phonemes = "^" + "".join(f"_{phoneme}" for phoneme in PHONEMES) + "_$"
        ids = np.array([[code for phoneme in phonemes for code in codes[phoneme]]])
        noise, slowness, duration_noise = 0, 1, 0
        inputs = [ids, np.array([ids.shape[1]]), np.array([noise, slowness, duration_noise], np.float32)]
    (ours, *_), (theirs, *_) = Pair(comparison, path).run(inputs)
    comparison.require(ours.shape == theirs.shape, f"{ours.size} samples, for {theirs.size}")


def t5_encoder(source: Source, comparison: Comparison) -> None:
    def forward(model: Any, ids: Tensor, mask: Tensor) -> list[Tensor]:
        return [model(input_ids=ids, attention_mask=mask).last_hidden_state]

    ids, mask = source.tokenize(T5.repository, SENTENCES)
    path = source.export("flan-t5-encoder", T5, forward, {"ids": Input(ids, TEXT_AXES), "mask": Input(mask, TEXT_AXES)})
    Pair(comparison, path).run([ids, mask])


def interpolator(source: Source, comparison: Comparison) -> None:
    first = waves(1, 3, 256, 448) / 2 + 0.5
    frames = {"first": first, "second": np.roll(first, 3, -1)}
    torch.manual_seed(0)
    path = source.export_module("interpolator", Interpolator(), {name: Input(x) for name, x in frames.items()})
    Pair(comparison, path).run(list(frames.values()))


def embed(states: Array, mask: Array) -> Array:
    sums = (states.astype(np.float64) * mask[..., None]).sum(1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def minilm(source: Source, comparison: Comparison) -> None:
    def forward(model: Any, ids: Tensor, mask: Tensor, kinds: Tensor) -> list[Tensor]:
        return [model(input_ids=ids, attention_mask=mask, token_type_ids=kinds).last_hidden_state]

    ids, mask = source.tokenize(MINILM.repository, SENTENCES)
    inputs = {"ids": ids, "mask": mask, "kinds": np.zeros_like(ids)}
    if source.seeded:
        path = source.export("minilm", MINILM, forward, {name: Input(x, TEXT_AXES) for name, x in inputs.items()})
    else:
        path = source.download(MINILM.repository, "onnx/model.onnx")
    (ours,), (theirs,) = Pair(comparison, path).run(list(inputs.values()))
    cosine = float((embed(ours, mask) * embed(theirs, mask)).sum(1).min())
    comparison.require(cosine >= 0.999, f"least cosine {cosine:.7f}")


CASES: dict[str, Case] = {
    "resnet50": vision("resnet50", RESNET, ["logits"]),
    "vit": vision("vit", VIT, ["logits"]),
    "dinov2": vision("dinov2", DINOV2, ["last_hidden_state"]),
    "detr": vision("detr", DETR, ["logits", "pred_boxes"], (300, 427)),
    "distilbert": distilbert,
    "distilbert-int8": distilbert_int8,
    "gpt2": gpt2,
    "whisper-encoder": whisper_encoder,
    "whisper-decoder": whisper_decoder,
    "piper": piper,
    "minilm": minilm,
    "flan-t5-encoder": t5_encoder,
    "kokoro": kokoro,
    "interpolator": interpolator,
}
