"""What the plug-in has claimed, and why it has left the rest."""

import collections
import dataclasses
import itertools
import weakref

MOST_GRAPHS = 64


@dataclasses.dataclass
class PartReport:
    """Some nodes that are one pass."""

    nodes: int
    number: int = dataclasses.field(default_factory=itertools.count().__next__)
    runs: int = 0
    """In Tenon."""
    fallbacks: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """The calls that TensorFlow ran after all, by the reason."""
    units: tuple[str, ...] = ()
    sent_weight_bytes: int = 0
    """What the last run had to send of the weights that the device keeps."""

    def __post_init__(self) -> None:
        parts[self.number] = self

    def __str__(self) -> str:
        runs = f"{self.runs} runs" + (f" on {'+'.join(self.units)}" if self.units else "")
        fallbacks = (f"\n    {count} in TensorFlow: {reason}" for reason, count in self.fallbacks.items())
        return f"  A part of {self.nodes} nodes: {runs}{''.join(fallbacks)}"


@dataclasses.dataclass
class GraphReport:
    """One trace of a tf.function."""

    nodes: int
    share: float
    """Of its arithmetic, as estimated from its shapes, that is in the parts."""
    parts: list[PartReport]
    left: dict[str, collections.Counter[str]]
    """For each reason, the operations that stay in TensorFlow."""

    def __str__(self) -> str:
        lines = [
            f"A graph of {self.nodes} nodes has {self.share:.1%} of its arithmetic in Tenon",
            *map(str, self.parts),
        ]
        for reason, ops in self.left.items():
            lines.append(f"  Left, as {reason}: {', '.join(f'{count} {op}' for op, count in ops.most_common())}")
        return "\n".join(lines)


@dataclasses.dataclass
class Report:
    note: str
    """Why the plug-in does nothing. It is empty if it works."""
    graphs: list[GraphReport]

    def __str__(self) -> str:
        notes = [f"Tenon leaves TensorFlow alone: {self.note}"] if self.note else []
        return "\n".join([*notes, *map(str, self.graphs)]) or "Tenon has seen no graph with a product or a convolution"


parts: weakref.WeakValueDictionary[int, PartReport] = weakref.WeakValueDictionary()
graphs: collections.deque[GraphReport] = collections.deque(maxlen=MOST_GRAPHS)
note = "TensorFlow has not loaded the plug-in"


def report() -> Report:
    """Of the last graphs that TensorFlow has shown to Tenon, oldest first. Print it, or read its fields."""
    return Report(note, list(graphs))
