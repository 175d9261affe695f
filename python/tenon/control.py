"""Branches and loops that run on the device. Their functions are called while the graph is built, not as it runs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ._library import lib
from .graph import Graph
from .ops import first_value
from .value import Operand, Value

State = Any
"""One operand, or a tuple or list of any number. The result has the same form."""


@contextlib.contextmanager
def _dropped_on_failure(graph: Graph) -> Iterator[None]:
    try:
        yield
    except BaseException:
        lib.tn_abandon_block(graph)
        raise


def _listed(state: State) -> Sequence[Operand]:
    return () if state is None else state if isinstance(state, tuple | list) else (state,)


def _alike(graph: Graph, state: State, models: Sequence[Value]) -> list[Value]:
    """Numbers take the types of the values in their places."""
    return [graph._like(x, models[i]) if i < len(models) else graph._value(x) for i, x in enumerate(_listed(state))]


def _results(graph: Graph, handles: Any, form: State, operation: Value) -> Any:
    values = tuple(Value(graph, handle) for handle in handles)
    return operation if not values else values if isinstance(form, tuple | list) else values[0]


def cond(condition: Value, then: Callable[[], State], otherwise: Callable[[], State] = lambda: None) -> Any:
    """The results of the branch that runs. If there are none, the whole as an operation."""
    graph = condition.graph
    graph._record("tn_if", condition)
    with _dropped_on_failure(graph):
        first = _alike(graph, form := then(), ())
        graph._record("tn_else", *graph._list(first))
        handles, count = graph._list(_alike(graph, otherwise(), [_zero_like(x) for x in first]))
        return _results(graph, handles, form, graph._add("tn_end_if", handles, count))


def _zero_like(x: Value) -> Value:
    """A value of x's type that the second branch may use, as it can't use x."""
    return x.graph.full((), 0, x.dtype or "f4")


def _loop(
    graph: Graph, opening: tuple[Any, ...], state: State, body: Callable[..., State], again: Callable[..., Value] | None
) -> Any:
    handles, count = graph._list(_listed(state))
    trip = graph._add(*opening, handles, count)
    with _dropped_on_failure(graph):
        carried = [Value(graph, handle) for handle in handles]
        following = _alike(graph, body(trip, *carried), carried)
        handles, count = graph._list(following)
        trips = graph._add("tn_end_loop", again(*following) if again else 0, handles, count)
        return _results(graph, handles, state, trips)


def for_loop(
    trips: int | Value, body: Callable[..., State], state: State = (), *, bound: int = 0, graph: Graph | None = None
) -> Any:
    """state = body(trip, *state), `trips` times. With no state, the result is the loop as an operation.

    `graph` is needed only if neither `trips` nor the state has a value.
    """
    graph = graph or first_value(trips, *_listed(state)).graph
    return _loop(graph, ("tn_for", graph._value(trips), bound), state, body, None)


def while_loop(condition: Callable[..., Value], body: Callable[..., State], state: State, *, bound: int = 0) -> Any:
    """while condition(*state): state = body(*state). A run that would pass `bound` trips fails; 0 means no bound."""
    graph = first_value(*_listed(state)).graph
    enters = condition(*map(graph._value, _listed(state)))
    return _loop(graph, ("tn_while", enters, bound), state, lambda _, *carried: body(*carried), condition)


def do_while(body: Callable[..., State], condition: Callable[..., Value], state: State, *, bound: int = 0) -> Any:
    """As `while_loop`, but the first trip is made whatever the condition."""
    graph = first_value(*_listed(state)).graph
    return _loop(graph, ("tn_do", bound), state, lambda _, *carried: body(*carried), condition)
