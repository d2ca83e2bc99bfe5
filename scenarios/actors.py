"""The Ray and the actors of one run, which last from its set-up until it is summed up.

Ray is started or joined only when a step first needs it. So bad input is refused before that, and
the `inline` engine never loads it.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from peergrid.peers.outcome import Call, EngineError, Keep, Outcome, Progress
from peergrid.peers.plan import Plan
from peergrid.peers.ray.launcher import ray_session
from .errors import RunError

if TYPE_CHECKING:
    from peergrid.peers.ray.pool import ActorPool


class Actors(ExitStack):
    """Use it in a `with` block, at whose end the actors and any private Ray are stopped."""

    def __init__(self, address: str | None, will_save: bool = False) -> None:
        """If the result will be saved, actors that sum up the run also make its large files."""
        super().__init__()
        self._address, self.will_save = address, will_save
        self._began = time.process_time()
        # This much of the CPU time of this process went into talking to the actors, and so would
        # not be spent by a run in one process.
        self._overhead = 0.0

    def map(self, calls: Sequence[Call]) -> list[Any]:
        """Make the calls at the same time, each in an actor, and return their values."""
        with self._as_overhead() as pool:
            return pool.map(calls)

    def run(self, plan: Plan, keep: Keep, progress: Progress, trace: Keep | None) -> Outcome:
        with self._as_overhead() as pool:
            from peergrid.peers.ray.driver import run_on_ray

            return run_on_ray(plan, pool, keep, progress, trace)

    def run_in_real_time(self, plan: Plan, keep: Keep, progress: Progress) -> Outcome:
        self.enter_context(on_ray(self._address))
        from peergrid.peers.ray.realtime.driver import run_in_real_time

        return run_in_real_time(plan, keep, progress)

    def with_costs(self, outcome: Outcome) -> Outcome:
        """Add the run's critical path and its deaths to an outcome, if the pool's actors ran it.

        What this process has done alone counts as one more stage.
        """
        if "pool" not in vars(self):
            return outcome
        pool, seconds = self.pool, time.process_time() - self._began
        pool.path.add([seconds - self._overhead], self._overhead - pool.seconds_beside)
        pool.path.add_beside(pool.seconds_beside)
        return replace(outcome, path=pool.path, unplanned_deaths=pool.unplanned_deaths)

    @cached_property
    def pool(self) -> "ActorPool":
        began = time.process_time()
        self.enter_context(on_ray(self._address))
        from peergrid.peers.ray.pool import ActorPool

        pool = ActorPool()
        self.callback(pool.close)
        self._began += time.process_time() - began  # The estimate leaves out the start of Ray.
        return pool

    @contextmanager
    def _as_overhead(self) -> Iterator["ActorPool"]:
        pool = self.pool
        began = time.process_time()
        yield pool
        self._overhead += time.process_time() - began


@contextmanager
def on_ray(address: str | None) -> Iterator[None]:
    """Keep a Ray session open, and turn its engine's failures into RunError."""
    try:
        with ray_session(address):
            yield
    except EngineError as error:
        raise RunError(str(error)) from error
