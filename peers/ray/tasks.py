"""Calls a function many times, as Ray tasks. One that fails does not disturb the others."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

Label = TypeVar("Label")
RETRIES = 5  # A task is run again this often if its process or its node dies.


def map_tasks(
    function: Callable[..., Any], calls: Iterable[tuple[Label, tuple[Any, ...]]]
) -> Iterator[tuple[Label, Any]]:
    """Yields each call's label with its value or its exception, in the order in which they end.

    The next item is read from `calls` only when a CPU comes free, since its arguments may be large.
    """
    task = ray.remote(num_cpus=1, max_retries=RETRIES, scheduling_strategy="SPREAD")(function)
    remaining = iter(calls)
    running: dict[Any, Label] = {}
    try:
        while True:
            cpus = int(ray.cluster_resources().get("CPU", 1))
            for label, arguments in islice(remaining, max(0, max(cpus, 1) - len(running))):
                running[task.remote(*arguments)] = label
            if not running:
                return
            (done,), _ = ray.wait(list(running))
            try:
                value = ray.get(done)
            except RayError as error:
                value = error.cause if isinstance(error, RayTaskError) else error
            yield running.pop(done), value
    finally:
        for unfinished in running:
            ray.cancel(unfinished, force=True)
