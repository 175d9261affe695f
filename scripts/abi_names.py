"""What abidiff can't see: the headers' names and macros, the command's flags, and Python's names and signatures.

Each is a line, "KIND NAME: WORDS". See abi.py.
"""

import dataclasses
import importlib
import inspect
import re
import subprocess
import sys
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

Names = dict[str, list[str]]

_PER_PLATFORM = {"TN_API", "TN_UNIT_EXPORT"}
# Each module's public names. Those of the package itself are in its __all__.
_MODULES = {
    "tenon.backend": ["Backend", "Representation", "is_compatible", "prepare", "run_model", "run_node",
                      "supports_device"],
    "tenon.onnxruntime": ["PROVIDER", "library_path", "session_options"],
    "tenon.ray": ["Predictor", "map_model"],
    "tenon.torch": ["FallbackWarning", "backend"],
}  # fmt: skip
_MADE_BY_TENON = {"Arguments", "Pipeline", "Representation", "Value", "Variable"}  # their constructors are private


def of_headers(include: Path, compiler: list[str]) -> Names:
    names: Names = {f"header {path.name}": [] for path in include.glob("tenon/*")}
    source = "".join(f"#include <tenon/{path.name}>\n" for path in include.glob("tenon/*.h"))
    defined = subprocess.check_output([*compiler, "-dM", "-E", "-xc", "-"], input=source, text=True)
    for name, value in re.findall(r"^#define (TN_\w+)(.*)", defined, re.MULTILINE):
        names[f"macro {name}"] = [] if name in _PER_PLATFORM else ["".join(value.split())]
    return names


def of_command(tenon: Path) -> Names:
    """A flag's words are its short name, whether it takes a value, and the values that it lists."""
    names: Names = {}
    for command in re.findall(r"^  (\w+) ", subprocess.check_output([tenon, "--help"], text=True), re.MULTILINE):
        page = subprocess.check_output([tenon, command, "--help"], text=True)
        for short, flag, value in re.findall(r"^  (?:(-\w), )?(--[\w-]+) ?(\S*)", page, re.MULTILINE):
            listed = value.split("|") if re.fullmatch(r"[a-z\d|]+", value) else []
            names[f"flag {command} {flag}"] = [*short.split(), "VALUE" if value else "SWITCH", *listed]
    return names


def _parameter(parameter: inspect.Parameter) -> str:
    """`x` is required, `x=0` has a default, and `.x` can only be given by name."""
    mark = {"KEYWORD_ONLY": ".", "VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(parameter.kind.name, "")
    default = getattr(parameter.default, "__name__", repr(parameter.default)).replace(" ", "")
    return mark + parameter.name + ("" if parameter.default is parameter.empty else f"={default}")


def _signature(function: Any) -> list[str]:
    return [_parameter(p) for p in inspect.signature(function).parameters.values() if p.name != "self"]


def _members(name: str, kind: type) -> Iterator[tuple[str, list[str]]]:
    own = [base for base in kind.__mro__ if base.__module__.startswith("tenon")]
    yield f"class {name}", [base.__name__ for base in kind.__mro__[1:-1] if base.__name__ != "Handle"]
    for base in own:
        yield from ((f"attribute {name}.{field}", []) for field in inspect.get_annotations(base) if field[0] != "_")
    if dataclasses.is_dataclass(kind) or typing.is_typeddict(kind):
        return
    for member in {member for base in own for member in vars(base)}:
        value = getattr(kind, member)
        if member == "__init__" and kind.__name__ in _MADE_BY_TENON:
            continue
        if inspect.isroutine(value) and re.fullmatch(r"[a-z]\w*|__(?!del_|reduce_|repr_|annotate)\w+__", member):
            yield f"function {name}.{member}", _signature(value)
        elif member[0] != "_":
            yield f"attribute {name}.{member}", []
    for targets in re.findall(r"^ +(self\..*?) = ", inspect.getsource(kind), re.MULTILINE):
        yield from ((f"attribute {name}.{field}", []) for field in re.findall(r"self\.([a-z]\w*)(?:,|$)", targets))


def of_python(folder: Path) -> Names:
    """Only names are wanted, so from here on this process has stand-ins for Ray and PyTorch."""
    source = "".join(path.read_text() for path in folder.rglob("*.py"))
    heavy = re.findall(r"^(?:import|from) ((?:ray|torch)\b[\w.]*)", source, re.MULTILINE)
    sys.modules.update({name: mock.MagicMock() for name in heavy})
    sys.path.insert(0, str(folder))
    names: Names = {}
    for module, public in ({"tenon": importlib.import_module("tenon").__all__} | _MODULES).items():
        for name in public:
            value = getattr(importlib.import_module(module), name)
            if inspect.isclass(value):
                names.update(_members(f"{module}.{name}", value))
            elif callable(value):
                names[f"function {module}.{name}"] = _signature(value)
            else:
                names[f"constant {module}.{name}"] = [repr(value)]
    return names


def _takes_the_same_calls(old: list[str], new: list[str]) -> bool:
    old_places, new_places = ([word for word in words if word[0] not in ".*"] for words in (old, new))
    added = set(new) - set(old)
    takes_more_places = len(new_places) > len(old_places) and any(re.match(r"\*\w", word) for word in old)
    return (
        new_places[: len(old_places)] == old_places
        and set(old) <= set(new)
        and all("=" in word or word[0] == "*" for word in added)
        and not takes_more_places
    )


def changes(record: Names, today: Names) -> list[str]:
    """All but additions."""
    found = []
    for name, old in record.items():
        if (new := today.get(name)) is None:
            found.append(f"{name} is gone")
        elif not (_takes_the_same_calls(old, new) if name.startswith("function ") else set(old) <= set(new)):
            found.append(f"{name} was `{' '.join(old)}`, and is `{' '.join(new)}`")
    return found


def text(names: Names) -> str:
    return "".join(" ".join([f"{name}:", *words]) + "\n" for name, words in sorted(names.items()))


def parse(lines: str) -> Names:
    return {name: words.split() for name, _, words in (line.partition(":") for line in lines.splitlines())}
