"""Reads the library's public headers as ctypes, so that the two can't drift apart.

This is no C parser. It knows the few forms that the headers keep to, and reads a declaration when it is first used.
"""

import ctypes
import re
import threading
from pathlib import Path
from typing import Any

_SCALARS: dict[str, Any] = {
    "void": None,
    "bool": ctypes.c_bool,
    "char": ctypes.c_char,
    "int": ctypes.c_int,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "size_t": ctypes.c_size_t,
    **{f"{u}int{bits}_t": getattr(ctypes, f"c_{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)},
}


class Headers:
    """The constants, types and functions that the headers in a folder declare."""

    def __init__(self, folder: Path) -> None:
        texts = {path: path.read_text("utf-8") for path in sorted(folder.glob("*.h"))}
        self.paths = [path for path, text in texts.items() if not re.search(r"#include <.*vulkan", text)]
        source = "".join(texts[path] for path in self.paths)
        source = re.sub(r"//.*|const\b", "", source)
        self.constants = {name: int(number) for name, number in re.findall(r"#define (\w+) (\d+) *\n", source)}
        source = re.sub(r"#(?:.*\\\n)*.*", "", source)
        source = re.sub(r"struct (\w+\s*\*)", r"\1", source)
        self._structs = dict(re.findall(r"struct (tn_\w+) \{([^}]*)\}", source))
        self._enums = dict(re.findall(r"enum (tn_\w+) \{([^}]*)\}", source))
        self._aliases = {name: base for base, name in re.findall(r"typedef (\w+) (\w+);", source)}
        callbacks = re.findall(r"typedef ([\w *]+)\(\*(\w+)\)\(([^)]*)\)", source)
        functions = re.findall(r"TN_API\s([\w\s*]+?)(tn_\w+)\(([^)]*)\)", source)
        self._callbacks = {name: (result, parameters) for result, name, parameters in callbacks}
        self._functions = {name: (result, parameters) for result, name, parameters in functions}
        self._types = dict(_SCALARS)
        self._lock = threading.RLock()

    def enum(self, name: str) -> dict[str, int]:
        """The values of an enum, by their names in lower case without the words that all start with."""
        values, number = {}, -1
        for member, given in re.findall(r"(TN_\w+)(?: = (\w+))?", self._enums[name]):
            number = values[member] = int(given, 0) if given else number + 1
        prefix = "TN_" + next(iter(values)).split("_")[1] + "_"
        return {member.removeprefix(prefix).lower(): number for member, number in values.items()}

    def type(self, name: str) -> Any:
        with self._lock:
            if name not in self._types:
                self._types[name] = self._read_type(name)
            return self._types[name]

    def signature(self, function: str) -> tuple[Any, list[Any]]:
        """The result's type, and those of the parameters."""
        if function not in self._functions:
            raise AttributeError(f"Tenon's headers have no function {function}")
        return self._signature(*self._functions[function])

    def _read_type(self, name: str) -> Any:
        if name in self._structs:
            made: Any = self._types.setdefault(name, type(name, (ctypes.Structure,), {}))  # it may point to itself
            made._fields_ = [field for line in self._structs[name].split(";")[:-1] for field in self._fields(line)]
            return made
        if name in self._callbacks:
            return self._callback(*self._callbacks[name])
        return ctypes.c_int if name in self._enums else self.type(self._aliases[name])

    def _pointer(self, base: str, stars: int) -> Any:
        if not stars:
            return self.type(base)
        if base == "char":
            kind: Any = ctypes.c_char_p
        elif base == "void" or not any(
            base in known for known in (_SCALARS, self._structs, self._enums, self._aliases)
        ):
            kind = ctypes.c_void_p
        else:
            kind = ctypes.POINTER(self.type(base))
        for _ in range(stars - 1):
            kind = ctypes.POINTER(kind)
        return kind

    def _declared(self, declaration: str) -> Any:
        return self._pointer(re.findall(r"\w+", declaration)[0], declaration.count("*") + declaration.count("["))

    def _signature(self, result: str, parameters: str) -> tuple[Any, list[Any]]:
        return self._declared(result), [self._declared(p) for p in parameters.split(",") if p.strip() != "void"]

    def _callback(self, result: str, parameters: str) -> Any:
        returned, taken = self._signature(result, parameters)
        # ctypes would leak a string that a callback returns, so such a callback returns its address.
        return ctypes.CFUNCTYPE(ctypes.c_void_p if returned is ctypes.c_char_p else returned, *taken)

    def _fields(self, line: str) -> list[tuple[str, Any]]:
        if function := re.match(r"([\w\s*]+)\(\*(\w+)\)\(([^)]*)\)", line):
            return [(function[2], self._callback(function[1], function[3]))]
        base, declarators = line.split(None, 1)
        fields = []
        for declarator in declarators.split(","):
            name, *lengths = re.findall(r"\w+", declarator)
            kind = self._pointer(base, declarator.count("*"))
            for length in reversed(lengths):
                kind *= self.constants.get(length) or int(length)
            fields.append((name, kind))
        return fields
