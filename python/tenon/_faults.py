"""Submitted passes whose fault flags are yet to be read, so that no one takes a faulty pass's zeros for results."""

import dataclasses
import threading
from collections.abc import Iterable

from ._library import Handle, check, choice, lib
from .errors import Error

_SUBMITS, _DONE = choice("tn_counter", "submits"), choice("tn_counter", "submits_done")


class _Table(Handle):
    _kind = "arguments"


@dataclasses.dataclass
class _Pass:
    table: _Table  # a reference of its own, since the caller may drop theirs
    ticket: int = 0
    concerns: set[object] = dataclasses.field(default_factory=set)
    error: Error | None = None

    def read_flag(self) -> None:
        try:
            check(lib.tn_arguments_check_fault(self.table))
        except Error as error:
            self.error = self.error or error.with_traceback(None)


class Unchecked:
    """A fault is raised once: to the thread that submitted its pass, or to one that reaches what the pass wrote."""

    def __init__(self) -> None:
        self._passes: dict[object, _Pass] = {}  # by their tables, oldest first
        self._lock = threading.Lock()

    def add(self, device: Handle, arguments: Handle, concerns: Iterable[object]) -> None:
        """`concerns` stand for the pass's outputs and its event."""
        with self._lock:
            if (added := self._passes.pop(arguments._handle, None)) is None:
                lib.tn_arguments_retain(arguments)
                added = _Pass(_Table()._adopt(arguments._handle))
            self._let_go(device)
            added.ticket = lib.tn_device_counter(device, _SUBMITS)
            added.concerns |= {threading.current_thread(), *concerns}
            self._passes[arguments._handle] = added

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
