"""Reads the Markdown pages: their fenced blocks, their anchors and their links."""

import collections
import dataclasses
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


@dataclasses.dataclass(frozen=True)
class Block:
    page: Path
    line: int  # of its first line of code
    section: str  # the anchor of the heading above it
    tag: str
    code: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


class Page:
    def __init__(self, path):
        self.path, self.text = path, path.read_text()
        self.blocks, self.anchors, self.prose = [], [], ""
        self._titles = collections.Counter()
        lines = enumerate(self.text.splitlines(keepends=True), 1)
        for number, line in lines:
            if fence := re.match(r"( *)```(.*)", line):
                self.blocks.append(Block(path, number + 1, self.anchors[-1], fence[2], self._code(lines, fence[1])))
                continue
            self.prose += line
            if heading := re.match(r"#+ (.*)", line):
                self._add_anchor(heading[1])

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    def _code(self, lines, indent):
        code = ""
        for _, line in lines:
            if line.strip() == "```":
                return code
            code += line.removeprefix(indent)
        raise ValueError(f"{self} ends inside a fence")

    def _add_anchor(self, title):
        """By GitHub's rule."""
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        self.anchors.append(f"{anchor}-{self._titles[anchor]}" if self._titles[anchor] else anchor)
        self._titles[anchor] += 1

    @property
    def links(self):
        """Those that stay in the repository, as (path, anchor)."""
        found = re.findall(r'\]\(([^)\s]+)\)|\b(?:src|href)="([^"]+)"', re.sub(r"`[^`\n]*`", "", self.prose))
        targets = [target.partition("#") for target in map("".join, found) if not re.match("https?:", target)]
        return [((self.path.parent / name).resolve() if name else self.path, anchor) for name, _, anchor in targets]


PAGES = {path: Page(path) for pattern in ("*.md", "demo/*.md", "docs/*.md") for path in sorted(ROOT.glob(pattern))}
README, REFERENCE = PAGES[ROOT / "README.md"], PAGES[ROOT / "docs/reference.md"]
