"""Carries out `--find`: it checks the key and the target, and simulates the values of the search.

The search is made under one or two *models*. The *plain* model is the scenario as it is. The
*delayed* model adds the holds and outages that the logs show. Each model has its own `Search`, and
the values that the searches want next are simulated together, as Ray tasks.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import count, takewhile
from typing import Any

import polars as pl

from peergrid.policies.model import units
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.columns import IS_MEASURED, column_or
from peergrid.scenarios.errors import InputError, RunError, cause_of, unknown
from peergrid.scenarios.experiments.workers import MapCalls
from peergrid.scenarios.results.summary import wait_percentiles
from peergrid.scenarios.results.whatif import TARGETS, as_typed, show_value
from peergrid.scenarios.running import Options, require_clean_audit, simulate
from peergrid.scenarios.setup.delays import delays_in_logs, with_delays
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.fields import MAX_SECONDS
from peergrid.scenarios.spec.hardware import MAX_NODES
from peergrid.scenarios.spec.loading import as_document
from .question import Change, Question
from .search import Search, Trial

# This maps each model's name to a function that makes its set-up from the plain set-up.
Models = dict[str, Callable[[Setup], Setup]]
_INLINE = Options("inline")
_SIZES = ("nodes", "add_nodes", "count")
# For a key that is not in `_SIZES`, "no limit" is the first of these values that the key accepts.
_HUGE = (10**12, 10**9, 10**6, 1000, 64, 1)
_HUGE_TIMES = tuple(days * 86400 for days in (3650, 7, 1))


@dataclass(frozen=True)
class Target:
    """An upper limit, in seconds, on a figure of the summary. Without `site`, all sites count."""

    figure: str
    site: str | None
    limit: float

    @classmethod
    def of(cls, target: Mapping[str, object], sites: list[str]) -> "Target":
        if len(target) != 1:
            raise InputError("--find needs one target, as in --target p90_wait=4h")
        ((key, value),) = target.items()
        site, _, figure = key.rpartition(".")
        site = site if site in sites else site.removeprefix("sites.").removeprefix("site.")
        if figure not in TARGETS:
            raise InputError(f"--target: {unknown('figure', figure, TARGETS)}")
        if site and site not in sites:
            raise InputError(f"--target: {unknown('site', site, sites)}")
        try:
            limit = units.duration(value)
        except ValueError as error:
            raise InputError(f"--target {key}: {error}") from None
        if not 0 <= limit <= MAX_SECONDS:
            raise InputError(f"--target {key}: write a time from 0 up, such as 4h")
        return cls(figure, site or None, limit)


class Finder:
    """The search for one key. Making it checks the key and the target, and simulates nothing."""

    def __init__(
        self, question: Question, change: Change, key: str, target: Mapping[str, object]
    ) -> None:
        self._question, self._change, self._key = question, change, key
        self._target = Target.of(target, [site.name for site in question.before.grid.sites])
        self._is_duration = False
        self._start, self._beyond, self._is_whole = self._values()
        self._searches: dict[str, Search] = {}
        question.after(self.change_to(self._beyond[0]), _INLINE)

    def change_to(self, value: float) -> Change:
        """Return the whole change, with the key at this value."""
        return self._with(as_typed(value) if self._is_duration else value)

    def _with(self, value: object) -> Change:
        others = {key: own for key, own in self._change.items() if key != self._key}
        return others | {self._key: value}

    def _values(self) -> tuple[float, list[float], bool]:
        """Return the first value, the larger ones that may follow, and whether values are whole."""
        question, mark = self._question, ...  # No key has this value, and copying keeps it.
        marked = question.document({**self._change, self._key: mark})
        path = next(_paths_to(mark, marked))
        if "workload" in path or path == ("seed",):
            raise InputError(
                f"--find {self._key}: that changes the jobs, and a search needs the same jobs. "
                "Use --change, or peergrid sweep"
            )
        if path[0] == "site" and path[-1] in _SIZES and "scheduler" not in path:
            if path[2:] == ("count",):
                raise InputError(f"--find {self._key}: search the site's nodes, not its copies")
            stated = _value_at(question.document(self._change), path)
            start = 0 if "add_nodes" in path else stated
            if not isinstance(start, int):
                start = question.nodes_of(str(marked["site"][path[1]]["name"]))
            size = max(start, sum(site.machine.nodes for site in question.before.grid.sites), 4)
            steps = takewhile(lambda n: n <= MAX_NODES / 2, (3 * size * 8**n for n in count()))
            return start, [start + step for step in steps] or [start + size], True
        start = None
        with suppress(InputError):  # The rest of the change may make no sense without the key.
            start = _value_at(as_document(question.changed(self._change)), path)
        example = start
        if start is None or type(start) in (int, float):
            example = _value_at(as_document(question.changed(self.change_to(1))), path)
        if type(example) not in (int, float):
            raise InputError(f"--find {self._key}: that key is not a number: use --change")
        with suppress(InputError):
            in_seconds = as_document(question.changed(self._with("1s")))
            self._is_duration = _value_at(in_seconds, path) == 1
        huge = (*(_HUGE_TIMES if self._is_duration else ()), *_HUGE)
        return start or 0, [next(filter(self._can_be, huge))], type(example) is int

    def _can_be(self, value: float) -> bool:
        with suppress(InputError):
            return bool(self._question.changed(self._with(value)))
        return False

    def run(self, map_calls: MapCalls, status: Callable[[str], None]) -> None:
        """Search under the plain model, and under the delayed one if the logs show any delays."""
        models: Models = {"plain": lambda setup: setup}
        if (delays := delays_in_logs(self._question.before)) and delays.are_found:
            models["delayed"] = partial(with_delays, delays=delays)
        how = self._target.limit, self._start, self._beyond, self._is_whole, self._is_duration
        self._searches = searches = {model: Search(*how) for model in models}
        while wanted := [(m, v) for m, search in searches.items() for v in search.next_values()]:
            done = sum(len(search.trials) for search in searches.values())
            show = as_typed if self._is_duration else show_value
            values = ", ".join(map(show, sorted({value for _, value in wanted})))
            status(f"trying {self._key} = {values}, after {done} simulations")
            for number, trial in map_calls(measure, self._calls(wanted, models), len(wanted)):
                model, value = wanted[number]
                if isinstance(trial, BaseException):
                    raise RunError(f"the run with {self._key}={value} failed: {cause_of(trial)}")
                searches[model].trials[value] = trial

    def _calls(self, wanted: list[tuple[str, float]], models: Models) -> Iterator[Any]:
        set_up = cache(lambda value: self._question.after(self.change_to(value), _INLINE))
        for number, (model, value) in enumerate(wanted):
            try:
                yield number, (models[model](set_up(value)), self._target)
            except InputError:  # The site may be too small for its reservations, for example.
                self._searches[model].trials[value] = None

    @property
    def found(self) -> float | None:
        """The answer under the plain model, whose search is the first in `_searches`."""
        return next(iter(self._searches.values())).found

    @property
    def best(self) -> float:
        """The value to report on. If no value meets the target, it is the first larger value."""
        return self._beyond[0] if self.found is None else self.found

    def summary(self) -> dict[str, Any]:
        """Return the summary's key `search`."""
        return {
            "key": self._key,
            "is_duration": self._is_duration,
            "start": self._start,
            "figure": self._target.figure,
            "site": self._target.site,
            "limit": self._target.limit,
            "models": {name: _about(search) for name, search in self._searches.items()},
        }


def _about(search: Search) -> dict[str, Any]:
    trials = [(value, trial) for value in sorted(search.trials) if (trial := search.trials[value])]
    curve = [
        {
            "value": value,
            "figure": trial.figure,
            "not_run": trial.not_run,
            "turns_jobs_away": search.turns_jobs_away(trial),
            "meets": search.meets(value),
        }
        for value, trial in trials
    ]
    return {"found": search.found, "holds_alone": trials[-1][1].floor, "curve": curve}


def measure(setup: Setup, target: Target) -> Trial:
    """Simulate and audit one value. This function is a Ray task."""
    result = simulate(setup, _INLINE)
    require_clean_audit(result)
    summary, jobs = result.summary, setup.jobs.filter(IS_MEASURED)
    not_run = round(summary["jobs"] * (1 - summary["ran_share"]))
    if target.site:
        summary = summary["sites"][target.site]
        jobs = jobs.filter(home=list(result.summary["sites"]).index(target.site))
    hold = column_or("counted_hold", 0) / SECOND
    floors = jobs.select(
        mean_wait=hold.mean(),
        **wait_percentiles(hold),
        max_wait=hold.max(),
        mean_response=hold.mean(),
    )
    floor = floors.select(pl.col(target.figure).round(6)).item()
    return Trial(summary[target.figure], not_run, floor or 0)


def _paths_to(mark: object, value: object) -> Iterator[tuple[Any, ...]]:
    """Yield the keys and places that lead to the mark in a document."""
    if value is mark:
        yield ()
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from ((key, *path) for path in _paths_to(mark, inner))


def _value_at(document: Any, path: tuple[Any, ...]) -> Any:
    with suppress(LookupError, TypeError):
        for step in path:
            document = document[step]
        return document
    return None
