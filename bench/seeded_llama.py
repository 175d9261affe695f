"""Writes a Llama of seeded weights, as ONNX Runtime GenAI's builder would, or as a GGUF file for llama.cpp."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

Array = np.ndarray[Any, Any]
BLOCK = 32
# Drawing a billion numbers would take longer than the benchmark, so the weights repeat a prime number of them.
PERIOD = 1_000_003


@dataclasses.dataclass(frozen=True)
class Llama:
    """The defaults are Llama 3.2 1B's, with an output matrix of its own."""

    width: int = 2048
    inner: int = 8192
    layers: int = 16
    heads: int = 32
    groups: int = 8
    words: int = 128256
    positions: int = 8192

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    def matrices(self) -> dict[str, tuple[int, int]]:
        """A layer's outputs and inputs, by GGUF's names."""
        width, inner, shared = self.width, self.inner, self.groups * self.head_size
        attention = {"attn_q": width, "attn_k": shared, "attn_v": shared, "attn_output": width}
        sizes = {name: (outputs, width) for name, outputs in attention.items()}
        return sizes | {"ffn_gate": (inner, width), "ffn_up": (inner, width), "ffn_down": (width, inner)}

    def bytes_per_token(self, bits: int, length: int) -> float:
        """What a token must read: the matrices with their scales, and an fp16 cache."""
        weights = self.layers * sum(map(math.prod, self.matrices().values())) + self.words * self.width
        cache = self.layers * 2 * self.groups * self.head_size * length
        return weights * (2 if bits == 16 else bits / 8 + 2 / BLOCK) + 2 * cache


class Draws:
    def __init__(self, dtype: Any) -> None:
        self.random, self.dtype = np.random.default_rng(0), dtype
        self.normal = self.random.standard_normal(PERIOD, np.float32)
        self.octets = self.random.integers(0, 256, PERIOD, np.uint8)

    def _repeated(self, pool: Array, shape: tuple[int, ...]) -> Array:
        turned, count = np.roll(pool, self.random.integers(PERIOD)), math.prod(shape)
        return np.tile(turned, -(-count // PERIOD))[:count].reshape(shape)

    def floats(self, *shape: int, mean: float = 0, deviation: float) -> Array:
        used = self.normal[: math.prod(shape)]
        if used.size < PERIOD:
            return (self.random.normal(mean, deviation, shape)).astype(self.dtype)
        return self._repeated((mean + used * deviation).astype(self.dtype), shape)

    def codes(self, *shape: int) -> Array:
        return self._repeated(self.octets, shape)

    def scales(self, *shape: int, bits: int, deviation: float) -> Array:
        """Of both signs, so that the weights have no mean."""
        return self.floats(*shape, deviation=deviation * math.sqrt(12) / 2**bits)


class _Writer:
    def __init__(self, llama: Llama, bits: int, dtype: Any, data: Any) -> None:
        self.llama, self.bits, self.draws, self.data = llama, bits, Draws(dtype), data
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.names: Iterator[str] = (f"t{i}" for i in itertools.count())

    def weight(self, x: Array) -> str:
        tensor = onnx.TensorProto(name=next(self.names), dims=x.shape, data_location=onnx.TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(x.dtype)
        self.data.write(bytes(-self.data.tell() % 64))
        for key, value in {"location": "model.onnx.data", "offset": self.data.tell(), "length": x.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.data.write(x.data)
        self.weights.append(tensor)
        return str(tensor.name)

    def node(self, kind: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any) -> str:
        domain, _, operator = kind.rpartition(".")
        outputs = outputs or [next(self.names)]
        self.nodes.append(
            helper.make_node(operator, inputs, outputs, f"{operator}_{len(self.nodes)}", None, domain, **attributes)
        )
        return outputs[0]

    def product(self, x: str, outputs: int, inputs: int) -> str:
        bits, deviation = self.bits, inputs**-0.5
        if bits >= 16:
            return self.node("MatMul", x, self.weight(self.draws.floats(inputs, outputs, deviation=deviation)))
        codes = self.weight(self.draws.codes(outputs, inputs // BLOCK, BLOCK * bits // 8))
        scales = self.weight(self.draws.scales(outputs * inputs // BLOCK, bits=bits, deviation=deviation))
        return self.node(
            "com.microsoft.MatMulNBits", x, codes, scales, K=inputs, N=outputs, bits=bits, block_size=BLOCK
        )

    def embedding(self) -> str:
        words, width, bits = self.llama.words, self.llama.width, self.bits
        if bits >= 16:
            return self.node("Gather", self.weight(self.draws.floats(words, width, deviation=1)), "input_ids")
        codes = self.weight(self.draws.codes(words, width * bits // 8))
        scales = self.weight(self.draws.scales(words, width // BLOCK, bits=bits, deviation=1))
        return self.node("com.microsoft.GatherBlockQuantized", codes, "input_ids", scales, bits=bits, block_size=BLOCK)

    def normalised(self, x: str, added: str | None) -> tuple[str, str]:
        """The normalised sum, and the sum."""
        gain = self.weight(self.draws.floats(self.llama.width, mean=1, deviation=0.1))
        if added is None:
            return self.node("SimplifiedLayerNormalization", x, gain, epsilon=1e-5), x
        outputs = [next(self.names), "", "", next(self.names)]
        self.node("com.microsoft.SkipSimplifiedLayerNormalization", x, added, gain, outputs=outputs, epsilon=1e-5)
        return outputs[0], outputs[3]

    def lengths(self) -> list[str]:
        one, axes = self.node("Constant", value_int=1), self.node("Constant", value_ints=[1])
        last = self.node("Sub", self.node("ReduceSum", "attention_mask", axes), one)
        total = self.node("Gather", self.node("Shape", "attention_mask"), one)
        return [self.node("Cast", x, to=onnx.TensorProto.INT32) for x in (last, total)]

    def decoder(self) -> None:
        llama, size = self.llama, self.llama.head_size
        angles = np.outer(np.arange(llama.positions), 500_000.0 ** (-np.arange(0, size, 2) / size))
        shared = self.lengths() + [self.weight(f(angles).astype(self.draws.dtype)) for f in (np.cos, np.sin)]
        x, added = self.embedding(), None
        for layer in range(llama.layers):
            y, x = self.normalised(x, added)
            y = self.product(y, (llama.heads + 2 * llama.groups) * size, llama.width)
            past, present = (
                [f"{kind}.{layer}.{part}" for part in ("key", "value")] for kind in ("past_key_values", "present")
            )
            options = {"num_heads": llama.heads, "kv_num_heads": llama.groups, "do_rotary": 1}
            y = self.node(
                "com.microsoft.GroupQueryAttention",
                y,
                "",
                "",
                *past,
                *shared,
                outputs=[next(self.names), *present],
                **options,
            )
            y, x = self.normalised(x, self.product(y, llama.width, llama.width))
            gate, up = (self.product(y, llama.inner, llama.width) for _ in range(2))
            y = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
            added = self.product(y, llama.width, llama.inner)
        self.node("Identity", self.product(self.normalised(x, added)[0], llama.words, llama.width), outputs=["logits"])


def write_onnx(folder: Path, llama: Llama, bits: int, dtype: Any = np.float16) -> None:
    """With 16 bits, the weights are plain ones of `dtype`."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "model.onnx.data").open("wb") as data:
        writer = _Writer(llama, bits, dtype, data)
        writer.decoder()
    port, element = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def caches(kind: str, length: str) -> list[Any]:
        names = (f"{kind}.{layer}.{part}" for layer in range(llama.layers) for part in ("key", "value"))
        return [port(name, element, ["batch", llama.groups, length, llama.head_size]) for name in names]

    inputs = [
        port(name, onnx.TensorProto.INT64, ["batch", size])
        for name, size in (("input_ids", "new"), ("attention_mask", "all"))
    ]
    outputs = [port("logits", element, ["batch", "new", llama.words]), *caches("present", "all")]
    graph = helper.make_graph(
        writer.nodes, "llama", inputs + caches("past_key_values", "past"), outputs, writer.weights
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    (folder / "model.onnx").write_bytes(
        helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    )


def write_gguf(path: Path, llama: Llama, bits: int) -> None:
    """In F16 or Q4_0, with no tokenizer."""
    import gguf

    draws, writer = Draws(np.float16), gguf.GGUFWriter(path, "llama")
    writer.add_context_length(llama.positions)
    writer.add_embedding_length(llama.width)
    writer.add_block_count(llama.layers)
    writer.add_feed_forward_length(llama.inner)
    writer.add_head_count(llama.heads)
    writer.add_head_count_kv(llama.groups)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(llama.words)
    writer.add_tokenizer_model("none")
    matrices, gains = dict.fromkeys(["token_embd", "output"], (llama.words, llama.width)), ["output_norm"]
    for layer in range(llama.layers):
        matrices |= {f"blk.{layer}.{name}": shape for name, shape in llama.matrices().items()}
        gains += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
    for name in gains:
        writer.add_tensor(f"{name}.weight", np.ones(llama.width, np.float32))
    for name, (outputs, inputs) in matrices.items():
        if bits == 16:
            writer.add_tensor(f"{name}.weight", draws.floats(outputs, inputs, deviation=inputs**-0.5))
            continue
        blocks = draws.codes(outputs, inputs // BLOCK, 2 + BLOCK // 2)
        blocks.view(np.float16)[..., 0] = draws.scales(outputs, inputs // BLOCK, bits=4, deviation=inputs**-0.5)
        writer.add_tensor(f"{name}.weight", blocks.reshape(outputs, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
