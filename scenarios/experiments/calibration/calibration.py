"""Tunes each site to the first part of its log, and judges it on the rest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import polars as pl

from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.own.code import PolicyError
from peergrid.policies.protocols.registry import BASELINE
from peergrid.scenarios.errors import InputError, RunError, unknown
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.results.trust import fit_of
from peergrid.scenarios.running import on_ray
from peergrid.scenarios.setup.expanded import Diagnostics, Keys
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.setup.sites import expand_sites
from peergrid.scenarios.spec.loading import revise
from peergrid.scenarios.spec.schema import Scenario
from .replay import replay
from .samples import SMALL, Sample, unseen_sample
from .search import Search
from .subject import Subject, subjects_of

ENGINES = ("ray", "inline")
_LEEWAY = 5  # times the effort for each job, since nothing can stand in for the judgement

Judgement = dict[str, Any]
MapCalls = Callable[[Callable[..., Any], Iterable[Any]], Iterator[tuple[int, Any]]]


@dataclass(frozen=True)
class Calibration:
    site: str
    keys: Keys  # empty if nothing beat the settings as they were
    until: int  # seconds; only earlier jobs were tuned to
    trials: int
    given_up: int
    too_costly: list[str]  # the questions with answers that were not tried
    before: Judgement | None  # on the unseen part; None if it was too much work to simulate
    after: Judgement | None


def find_subjects(scenario: Scenario) -> tuple[list[Subject], list[str]]:
    """With notices."""
    alone, read = revise(scenario, {"grid.policy": BASELINE}), cache(read_log)
    setup, passed = set_up(alone, read), list[str]()
    subjects = list(subjects_of(setup, expand_sites(alone, Diagnostics(), read), passed))
    if not subjects:
        raise InputError(f"{scenario.source}: there is nothing to calibrate: {passed[0]}")
    return subjects, setup.diagnostics.notices + [f"not calibrated: {why}" for why in passed]


@contextmanager
def workers(engine: str, address: str | None) -> Iterator[MapCalls]:
    if engine not in ENGINES:
        raise InputError(f"--engine: {unknown('engine', engine, ENGINES)}")
    if engine == "inline":
        yield _in_turn
        return
    with on_ray(address):
        from peergrid.peers.ray.tasks import map_tasks

        yield map_tasks


def calibrate_site(
    subject: Subject,
    trials: int,
    map_calls: MapCalls,
    progress: Callable[[int], None] = lambda done: None,
    on_change: Callable[[Keys], None] = lambda keys: None,
) -> Calibration:
    """`progress` counts the trials, and then the one or two runs on the unseen part."""
    done = count(1)

    def simulate(runs: Sequence[Keys], sample: Sample, effort: float) -> list[pl.Series | None]:
        how = subject.number, sample.until, effort * max(len(sample.jobs), SMALL)
        calls = enumerate((subject.plan(keys, sample), *how) for keys in runs)
        starts = {}
        for at, value in map_calls(replay, calls):
            if isinstance(value, BaseException):
                cause = " ".join(str(part) for part in value.args if isinstance(part, str))
                raise RunError(f"{subject.site.name}: a trial failed: {cause or repr(value)}")
            starts[at] = value
            progress(next(done))
        return [starts[at] for at in range(len(runs))]

    search = Search(subject, simulate, trials)
    keys = search.best(on_change)
    unseen, done = unseen_sample(subject.jobs, subject.cut), count(trials + 1)
    outcomes = simulate([{}, keys] if keys else [{}], unseen, _LEEWAY * search.job_effort)
    fits = [None if starts is None else fit_of(unseen.waits(starts)) for starts in outcomes]
    name, until = subject.site.name, subject.cut // SECOND
    searched = search.trials, search.given_up, sorted(search.too_costly)
    return Calibration(name, keys, until, *searched, fits[0], fits[-1])


def _in_turn(function: Callable[..., Any], calls: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    """As `map_tasks`, in this process."""
    for label, arguments in calls:
        try:
            yield label, function(*arguments)
        except PolicyError as error:
            yield label, error
