"""Writes docs/reference.md from the public headers. With --check, only says whether the page is current."""

import argparse
import collections
import dataclasses
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/reference.md"

INTRODUCTION = """\
# API reference

`scripts/reference.py` writes this page from the headers, so change those. [The C API](api.md) shows how the parts fit,
and the [index](#index) lists every name. `<tenon/matmul.glsl>`, for shaders, is described in
[its own comments](../include/tenon/matmul.glsl).
"""

# Include guards, includes, and what only serves C++ or the linker.
SCAFFOLDING = re.compile(
    r"^#if(?:def __cplusplus| defined).*?^#endif\n|^#(?:ifndef|define TENON_|include|endif)[^\n]*\n", re.M | re.S
)
# Each form of declaration, with its name as the one group that matches.
DECLARED = re.compile(
    r"^(?:TN_API|TN_UNIT_EXPORT) [^(]*?(\w+)\(|^#define (\w+)|^typedef [^;{\n]*\(\*(\w+)\)"
    r"|^typedef (?:struct|enum) (\w+)|^typedef \w+ (\w+);",
    re.M,
)


@dataclasses.dataclass
class Entry:
    """A comment and the declarations below it. Either may be empty."""

    comment: list[str] = dataclasses.field(default_factory=list)
    code: list[str] = dataclasses.field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return ["".join(groups) for groups in DECLARED.findall("\n".join(self.code))]

    @property
    def title(self) -> str:
        names = self.names
        return ", ".join(names) if len(names) <= 3 else f"{names[0]} to {names[-1]}"


def anchor(title: str) -> str:
    return "#" + re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def anchors_by_name(entries: list[Entry]) -> dict[str, str]:
    """Titles that differ only in case share an anchor, so the later ones get a number."""
    found: dict[str, str] = {}
    seen = collections.Counter[str]()
    for entry in entries:
        base = anchor(entry.title)
        found |= dict.fromkeys(entry.names, f"{base}-{seen[base]}" if seen[base] else base)
        seen[base] += 1
    return found


def entries_of(header: Path) -> list[Entry]:
    entries, depth = [Entry()], 0
    for line in SCAFFOLDING.sub("\n", header.read_text()).splitlines():
        is_comment = depth == 0 and line.startswith("//")
        if depth == 0 and (not line or (is_comment and entries[-1].code)):
            entries.append(Entry())
        if is_comment:
            entries[-1].comment.append(line[3:])
        elif line or depth:
            entries[-1].code.append(line)
            code = line.partition("//")[0]
            depth += code.count("{") - code.count("}")
    return [entry for entry in entries if entry.comment or entry.code]


def prose(line: str, links: dict[str, str]) -> str:
    """Links the names in a comment, and escapes what Markdown would take for its own."""

    def marked(match: re.Match[str]) -> str:
        word = match[0]
        if word in links:
            return f"[`{word}`]({links[word]})"
        if len(word) == 1:
            return "\\" + word
        return word if word.startswith("`") else f"`{word}`"

    return re.sub(r"`[^`]*`|<tenon/\w+\.h>|\b(?:tn|TN|VK)_\w+|\b_[A-Z]+|[<*\[]", marked, line)


def comment_lines(comment: list[str], links: dict[str, str]) -> Iterator[str]:
    """An indented line is code, unless it continues an item of a list."""
    in_list = was_code = False
    for line in comment:
        in_list = line.startswith("- ") or (in_list and line.startswith("  "))
        is_code = line.startswith("  ") and not in_list
        if is_code != was_code:
            yield ""
        was_code = is_code
        yield "  " + line if is_code else prose(line, links)


def section(name: str, entries: list[Entry], links: dict[str, str]) -> Iterator[str]:
    yield f"## {name}"
    for entry in entries:
        if entry.code:
            yield f"### {entry.title}"
        elif entry is not entries[0]:
            yield "---"  # the comment is about what follows, not the entry above
        yield "\n".join(comment_lines(entry.comment, links))
        if entry.code:
            yield "\n".join(["```c", *entry.code, "```"])


def page() -> str:
    paths = sorted((ROOT / "include/tenon").glob("*.h"), key=lambda path: (path.name != "tenon.h", path.name))
    headers = {path.name: entries_of(path) for path in paths}
    names = anchors_by_name([entry for entries in headers.values() for entry in entries])
    links = names | {f"<tenon/{name}>": anchor(name) for name in headers}
    summaries = {name: re.split(r"(?<=\.) ", " ".join(entries[0].comment))[0] for name, entries in headers.items()}
    rows = [f"| [`{name}`]({anchor(name)}) | {prose(summary, links)} |" for name, summary in summaries.items()]
    parts = [INTRODUCTION, "\n".join(["| Header | Holds |", "|---|---|", *rows])]
    for name, entries in headers.items():
        parts += section(name, entries, links)
    parts += ["## Index", ",\n".join(prose(name, links) for name in sorted(names, key=str.lower))]
    return re.sub(r"\n{3,}", "\n\n", "\n\n".join(parts)) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("docs/reference.md is behind the headers. Run: python scripts/reference.py")


if __name__ == "__main__":
    main()
