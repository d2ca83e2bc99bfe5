"""Runs the trials of a search, as Ray tasks or one by one in this process."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from peergrid.policies.protocols.own.code import PolicyError
from peergrid.scenarios.actors import on_ray
from peergrid.scenarios.errors import InputError, unknown

ENGINES = ("ray", "inline")
# Calls a function with each labelled set of arguments, and yields each label with its result. The
# last argument is the most sets that there can be.
MapCalls = Callable[[Callable[..., Any], Iterable[Any], int], Iterator[tuple[int, Any]]]


@contextmanager
def workers(engine: str, address: str | None) -> Iterator[MapCalls]:
    """Give a function that runs trials on this engine.

    If Ray has to be started for them, it is stopped at the end of the `with` block.
    """
    if engine not in ENGINES:
        raise InputError(f"--engine: {unknown('engine', engine, ENGINES)}")
    if engine == "inline":
        yield _in_turn
        return
    with on_ray(address):
        from peergrid.peers.ray.tasks import map_tasks

        yield map_tasks


def _in_turn(
    function: Callable[..., Any], calls: Iterable[Any], count: int
) -> Iterator[tuple[int, Any]]:
    """Make the calls one by one in this process, and yield what `map_tasks` would."""
    for label, arguments in calls:
        try:
            yield label, function(*arguments)
        except PolicyError as error:
            yield label, error
