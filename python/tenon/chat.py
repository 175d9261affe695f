"""Text in and out of a language model's folder. `python -m tenon.chat FOLDER` talks."""

import argparse
import datetime
import itertools
import json
import operator
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn, Unpack

import jinja2
import jinja2.sandbox
import tokenizers
import tokenizers.decoders

from .errors import ArgumentError, Error, FileError, LimitError
from .generation import Generator, Sampling


def _read_template(folder: Path) -> tuple[str | None, dict[str, str]]:
    """The chat template, and the special tokens that it may name."""
    path, own_file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
    try:
        config = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise FileError(f"{path} is not JSON: {error}") from error
    template = own_file.read_text("utf-8-sig") if own_file.is_file() else config.get("chat_template")
    if isinstance(template, list):
        template = next((each["template"] for each in template if each["name"] == "default"), None)
    tokens = {key: value for key, value in config.items() if key.endswith("_token") and isinstance(value, str | dict)}
    return template, {key: value if isinstance(value, str) else value["content"] for key, value in tokens.items()}


def _refuse(message: str) -> NoReturn:
    raise ArgumentError(f"the chat template says: {message}")


class Chat:
    """A conversation. The cache keeps what one turn shares with the next.

    `source` is a `Generator` that has a folder, or what that takes, with its `options`.
    """

    def __init__(
        self, source: Generator | str | os.PathLike[str], *, system: str | None = None, **options: Any
    ) -> None:
        self.generator = source if isinstance(source, Generator) else Generator(source, **options)
        folder = self.generator.folder
        if folder is None or not (path := folder / "tokenizer.json").is_file():
            raise FileError(f"{folder or 'the model'} has no tokenizer.json")
        try:
            self.tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # it raises no narrower kind
            raise FileError(f"{path} is not a tokenizer: {error}") from error
        self._template, self._special_tokens = _read_template(folder)
        self._text = self.generator.start()
        self.messages: list[dict[str, str]] = [] if system is None else [{"role": "system", "content": system}]

    @property
    def has_template(self) -> bool:
        return self._template is not None

    def _render(self, messages: list[dict[str, str]]) -> str:
        if self._template is None:
            raise ArgumentError(f"{self.generator.folder} has no chat template. Use `complete`.")
        # A template is code from whoever published the model.
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        helpers = {"raise_exception": _refuse, "strftime_now": datetime.datetime.now().strftime}
        try:
            template = sandbox.from_string(self._template)
            return template.render(messages=messages, add_generation_prompt=True, **self._special_tokens, **helpers)
        except jinja2.TemplateError as error:
            raise FileError(f"the chat template of {self.generator.folder} fails: {error}") from error

    def _continue(self, ids: list[int], max_tokens: int, sampling: Sampling) -> Iterator[str]:
        if self.generator.has_encoder:
            inputs = {"input_ids": [ids], "attention_mask": [[1] * len(ids)]}
            self._text.listen({port.name: inputs.get(port.name) for port in self.generator.encoder_inputs})
            ids = [self.generator.start_id]
        shared = len(list(itertools.takewhile(bool, map(operator.eq, self._text.ids, ids))))
        self._text.truncate(shared)
        pieces = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
        for token in self._text.stream(ids[shared:], max_tokens, **sampling):
            if token not in self.generator.stop_ids and (piece := pieces.step(self.tokenizer, token)):
                yield piece

    def complete(self, text: str, max_tokens: int = 256, **sampling: Unpack[Sampling]) -> Iterator[str]:
        """What follows the text, or what an encoder's model makes of it, piece by piece."""
        return self._continue(self.tokenizer.encode(text).ids, max_tokens, sampling)

    def reply(self, message: str, max_tokens: int = 256, **sampling: Unpack[Sampling]) -> Iterator[str]:
        """The answer, piece by piece. Both join `messages` once it has begun."""
        asked, answer = {"role": "user", "content": message}, {"role": "assistant", "content": ""}
        ids = self.tokenizer.encode(self._render([*self.messages, asked]), add_special_tokens=False).ids
        try:
            for piece in self._continue(ids, max_tokens, sampling):
                answer["content"] += piece
                yield piece
        finally:
            self.messages += [asked, answer] if answer["content"] else []


def _lines() -> Iterable[str]:
    while True:
        try:
            yield input("> " if sys.stdin.isatty() else "")
        except (EOFError, KeyboardInterrupt):
            return


def _talk(chat: Chat, max_tokens: int, sampling: Sampling) -> None:
    for line in filter(None, _lines()):
        try:
            for piece in (chat.reply if chat.has_template else chat.complete)(line, max_tokens, **sampling):
                shown = "".join(letter for letter in piece if letter.isprintable() or letter.isspace())
                print(shown, end="", flush=True)
        except KeyboardInterrupt:
            pass
        except LimitError as error:
            chat.messages = [message for message in chat.messages if message["role"] == "system"]
            print(f"\n{error} The conversation starts anew.", end="", file=sys.stderr)
        print()


def main() -> None:
    parser = argparse.ArgumentParser("python -m tenon.chat", description="Talks with a language model, a line a turn.")
    parser.add_argument("folder", help="the model's folder, or its decoder's ONNX file")
    parser.add_argument("--system", help="the system message")
    parser.add_argument("--max-tokens", type=int, default=512, help="of one answer (default: 512)")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 takes the best token (default: 0.7)")
    parser.add_argument("--top-p", type=float, default=0.9, help="(default: 0.9)")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--capacity", type=int, help="the most tokens in a conversation")
    parser.add_argument("--units", help="any of cpu,gpu,matrix")
    parser.add_argument("--precision", default="model", help="model, fp32 or fp16")
    flags = parser.parse_args()
    try:
        chat = Chat(
            flags.folder, system=flags.system, capacity=flags.capacity, units=flags.units, precision=flags.precision
        )
        _talk(chat, flags.max_tokens, {"temperature": flags.temperature, "top_p": flags.top_p, "seed": flags.seed})
    except Error as error:
        parser.exit(2, f"tenon.chat: {error}\n")


if __name__ == "__main__":
    main()
