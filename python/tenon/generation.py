"""Generating tokens from a decoder, with its cache on the device."""

import contextlib
import operator
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from ._library import Handle, check, ffi, found, items, lib, struct
from ._run import run_desc, seed_bits
from .device import Device, default_device, unit_names
from .errors import ArgumentError
from .model import CompileOptions, Limits, Model, compile_desc, limits_desc, listed_pairs, naming
from .pipeline import Inputs, Port, input_arrays


class Sampling(TypedDict, total=False):
    """As in tn_generate_desc. With no temperature, the best token is taken. With no seed, each call draws anew."""

    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float
    seed: int | None


class Generator(Handle):
    """A compiled decoder: a model's folder, its decoder's file, or a `Model`.

    Beside a file, it finds the encoder and the configuration, which gives `stop_ids` and bounds the capacity.
    """

    _kind = "generator"

    def __init__(
        self,
        source: str | os.PathLike[str] | Model,
        device: Device | None = None,
        *,
        encoder: Model | None = None,
        capacity: int | None = None,
        pairs: Mapping[str, str] | None = None,
        limits: Limits | None = None,
        **options: Unpack[CompileOptions],
    ) -> None:
        self.device = device or default_device(options.get("units"))
        self._kept = [model._kept for model in (source, encoder) if isinstance(model, Model)]
        desc = struct(
            "tn_generator_desc",
            **{"decoder" if isinstance(source, Model) else "path": source},
            limits=limits_desc(limits),
            encoder=encoder,
            capacity=capacity,
            pairs=listed_pairs(pairs),
            compile=compile_desc(options),
        )
        with naming(source) if not isinstance(source, Model) else contextlib.nullcontext():
            self._create(lib.tn_generator_create, self.device, desc)
        info = found(lib.tn_generator_get_info(self))
        self.folder = Path(os.fsdecode(ffi.string(info.folder))) if info.folder else None
        self.stop_ids: list[int] = items(info.stop_ids, info.stop_id_count)
        self.start_id: int = info.start_id
        self.has_encoder = bool(info.encoder)
        count = found(lib.tn_graph_get_info(info.encoder)).input_count if info.encoder else 0
        self.encoder_inputs = [Port._of(found(lib.tn_graph_input(info.encoder, i))) for i in range(count)]

    def start(self, encoder_inputs: Inputs | None = None) -> "Generation":
        """A new, empty text."""
        return Generation(self, encoder_inputs)

    def generate(self, ids: Iterable[int], max_tokens: int, **sampling: Unpack[Sampling]) -> list[int]:
        """The new ids of a text of its own."""
        with self.start() as text:
            return text.generate(ids, max_tokens, **sampling)


class Generation(Handle):
    """One text, and its cache. One thread uses it at a time."""

    _kind = "generation"

    def __init__(self, generator: Generator, encoder_inputs: Inputs | None = None) -> None:
        self.generator = generator
        self._create(lib.tn_generation_create, generator)
        if encoder_inputs is not None:
            self.listen(encoder_inputs)

    def listen(self, inputs: Inputs) -> None:
        """Runs the encoder on one item, and empties the text."""
        if not self.generator.has_encoder:
            raise ArgumentError("the generator has no encoder")
        check(lib.tn_generation_listen(self, run_desc(input_arrays(self.generator.encoder_inputs, inputs))))

    @property
    def _info(self) -> Any:
        return found(lib.tn_generation_get_info(self))

    @property
    def ids(self) -> list[int]:
        return items(self._info.ids, self._info.id_count)

    @property
    def capacity(self) -> int:
        return int(self._info.capacity)

    @property
    def stats(self) -> dict[str, Any]:
        """The other fields of tn_generation_info."""
        names = ["weight_bytes", "cache_bytes", "heap_bytes", "new_count", "compiles_while_decoding"]
        names += ["compile_ms", "prompt_ms", "decode_ms"]
        return {name: getattr(self._info, name) for name in names} | {"units": unit_names(self._info.units)}

    def truncate(self, count: int) -> None:
        check(lib.tn_generation_truncate(self, count))

    def generate(
        self,
        ids: Iterable[int],
        max_tokens: int,
        *,
        stop_ids: Sequence[int] | None = None,
        on_token: Callable[[int], object] | None = None,
        **sampling: Unpack[Sampling],
    ) -> list[int]:
        """Adds the ids and then new ones, which it returns. `on_token` stops it by returning False."""
        failures: list[BaseException] = []

        def take(_: Any, token: int) -> bool:
            try:
                return on_token is None or on_token(token) is not False
            except BaseException as error:
                failures.append(error)
                return False

        if unknown := sampling.keys() - Sampling.__annotations__.keys():
            raise TypeError(f"{min(unknown)!r} is not an option. They are {', '.join(Sampling.__annotations__)}.")
        ids = list(ids)
        if any(np.ndim(each) for each in ids):
            raise ArgumentError("the ids are a batch, and a text has one row. Start a text for each prompt, unpadded.")
        seed = sampling.get("seed")
        desc = struct(
            "tn_generate_desc",
            ids=[operator.index(each) for each in ids],
            max_tokens=max_tokens,
            stop_ids=list(self.generator.stop_ids if stop_ids is None else stop_ids),
            on_token=take if on_token else None,
            **{**sampling, "seed": seed_bits(seed)},
        )
        status = lib.tn_generate(self, desc)
        if failures:
            raise failures[0]
        check(status)
        return self.ids[self._info.id_count - self._info.new_count :]

    def stream(
        self,
        ids: Iterable[int],
        max_tokens: int,
        *,
        stop_ids: Sequence[int] | None = None,
        **sampling: Unpack[Sampling],
    ) -> Iterator[int]:
        """As `generate`, token by token. If it is left early, the text keeps those that were taken."""
        tokens: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        is_left, taken = threading.Event(), 0

        def hand_over(token: int) -> bool:
            tokens.put(token)
            return not is_left.is_set()

        with ThreadPoolExecutor(1) as worker:
            job = worker.submit(
                lambda: self.generate(ids, max_tokens, stop_ids=stop_ids, on_token=hand_over, **sampling)
            )
            job.add_done_callback(lambda _: tokens.put(None))
            try:
                while (token := tokens.get()) is not None:
                    taken += 1
                    yield token
                job.result()
            except BaseException:
                is_left.set()
                if job.exception() is None:
                    self.truncate(self._info.id_count - self._info.new_count + taken)
                raise
