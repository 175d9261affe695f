"""Submitted passes whose fault flags are yet to be read, so that no one takes a faulty pass's zeros for results."""

import collections
import dataclasses
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence

from ._library import FOREVER, Handle, check, choice, lib
from .errors import Error, RangeError

_SUBMITS, _DONE = choice("tn_counter", "submits"), choice("tn_counter", "submits_done")


class Table(Handle):
    _kind = "arguments"


@dataclasses.dataclass
class _Pass:
    table: Table  # a reference of its own, since the caller may drop theirs
    ticket: int = 0
    concerns: set[object] = dataclasses.field(default_factory=set)
    error: Error | None = None

    def read_flag(self) -> None:
        try:
            check(lib.tn_arguments_check_fault(self.table))
        except Error as error:
            self.error = self.error or error.with_traceback(None)


@dataclasses.dataclass(eq=False)
class _Verdict:
    """Whether what a call wrote is right: it is unless its pass faults, or read something that was wrong."""

    ticket: int
    table: Table | None
    causes: list["_Verdict"]
    on_range_error: Callable[[], None] | None
    thread: threading.Thread = dataclasses.field(default_factory=threading.current_thread)
    is_settled: bool = False
    error: Error | None = None

    def settle(self) -> None:
        """Once its pass has finished, and its causes are settled. It lets go of them, so that no chain grows."""
        self.error = next((cause.error for cause in self.causes if cause.error), None)
        if self.table and not self.error:
            try:
                check(lib.tn_arguments_check_fault(self.table))
            except RangeError as error:
                self.error = RangeError(f"{error} A call on tensors repairs it by itself, so call it again.")
                if self.on_range_error:
                    self.on_range_error()
            except Error as error:
                self.error = error.with_traceback(None)
        self.table, self.causes, self.on_range_error, self.is_settled = None, [], None, True


class Memory:
    """Stands for a tensor and its views. It has the ranges of bytes that calls wrote, and that may be wrong."""

    def __init__(self) -> None:
        self.doubts: list[tuple[int, int, _Verdict]] = []


@dataclasses.dataclass(frozen=True)
class Span:
    memory: Memory
    start: int
    end: int

    def verdicts(self) -> list[_Verdict]:
        return [each for start, end, each in self.memory.doubts if start < self.end and self.start < end]

    def overwrite(self, verdict: _Verdict | None) -> None:
        kept = [(self.start, self.end, verdict)] if verdict else []
        for start, end, each in self.memory.doubts:
            sides = (start, min(end, self.start), each), (max(start, self.end), end, each)
            kept += [side for side in sides if side[0] < side[1] and (each.error or not each.is_settled)]
        self.memory.doubts = kept


class Unchecked:
    """A fault is raised once: to the thread that submitted its pass, or to one that reaches what the pass wrote.

    A call's fault is also raised by every read of what it wrote, and of what other calls made of that.
    """

    def __init__(self) -> None:
        self._passes: dict[object, _Pass] = {}  # by their tables, oldest first
        self._calls: collections.deque[_Verdict] = collections.deque()  # those not settled, oldest first
        self._untold: weakref.WeakKeyDictionary[threading.Thread, Error] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def add(self, device: Handle, arguments: Handle, concerns: Iterable[object]) -> None:
        """`concerns` stand for the pass's outputs and its event."""
        with self._lock:
            if (added := self._passes.pop(arguments._handle, None)) is None:
                lib.tn_arguments_retain(arguments)
                added = _Pass(Table()._adopt(arguments._handle))
            self._let_go(device)
            added.ticket = lib.tn_device_counter(device, _SUBMITS)
            added.concerns |= {threading.current_thread(), *concerns}
            self._passes[arguments._handle] = added

    def add_call(
        self,
        device: Handle,
        reads: Sequence[Span],
        writes: Sequence[Span],
        table: Table | None = None,
        on_range_error: Callable[[], None] | None = None,
    ) -> None:
        """After its submit. Without a table, the pass only hands on the faults of what it reads."""
        with self._lock:
            self._settle_calls(device)
            causes = [each for span in reads for each in span.verdicts() if each.error or not each.is_settled]
            verdict = None
            if table or causes:
                verdict = _Verdict(lib.tn_device_counter(device, _SUBMITS), table, causes, on_range_error)
                self._calls.append(verdict)
            for span in writes:
                span.overwrite(verdict)
            for each in self._passes.values() if table else ():
                if any(span.memory in each.concerns for span in reads):
                    each.concerns.update(span.memory for span in writes)

    def forget(self, written: Span) -> None:
        with self._lock:
            written.overwrite(None)

    def _settle_calls(self, device: Handle) -> None:
        done = lib.tn_device_counter(device, _DONE) if self._calls else 0
        while self._calls and self._calls[0].ticket <= done:
            (oldest := self._calls[0]).settle()
            self._calls.popleft()
            if oldest.error:
                self._untold.setdefault(oldest.thread, oldest.error)

    def _check_calls(self, device: Handle, read: Span | None) -> None:
        with self._lock:
            self._settle_calls(device)
            verdicts = read.verdicts() if read else []
            if not all(each.is_settled for each in verdicts):  # another thread's call came meanwhile
                check(lib.tn_device_wait(device, FOREVER))
                self._settle_calls(device)
            untold = self._untold.pop(threading.current_thread(), None)
            if error := next((each.error for each in verdicts if each.error), untold):
                raise type(error)(*error.args)

    def _let_go(self, device: Handle) -> None:
        """Of the passes that have finished well."""
        done = lib.tn_device_counter(device, _DONE) if self._passes else 0
        finished = []
        for key, each in self._passes.items():
            if each.ticket > done:
                break
            each.read_flag()
            finished += [] if each.error else [key]
        for key in finished:
            del self._passes[key]

    def check(self, device: Handle, reached: object = None) -> None:
        read = reached if isinstance(reached, Span) else None
        if self._calls or self._untold or (read and read.memory.doubts):
            self._check_calls(device, read)
        reached = read.memory if read else reached
        if not self._passes:
            return
        with self._lock:
            self._let_go(device)
            for each in self._passes.values():
                if reached in each.concerns or threading.current_thread() in each.concerns:
                    each.read_flag()
                    if error := each.error:
                        each.error = None
                        raise error

    def check_table(self, arguments: Handle) -> None:
        with self._lock:
            if (known := self._passes.get(arguments._handle)) and (error := known.error):
                known.error = None
                raise error
        check(lib.tn_arguments_check_fault(arguments))
