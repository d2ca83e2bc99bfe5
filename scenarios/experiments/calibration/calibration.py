"""Calibrates a site: tunes it to the first part of its log, and judges it on the rest.

The unseen part is simulated only after the search has ended, and never influences which settings
are chosen. Trials give the same result on Ray as they do inline.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.registry import BASELINE
from peergrid.scenarios.errors import InputError, RunError
from peergrid.scenarios.experiments.workers import MapCalls
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.results.trust import fit_of
from peergrid.scenarios.setup.expanded import Diagnostics, Keys
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.setup.sites import expand_sites
from peergrid.scenarios.spec.loading import revise
from peergrid.scenarios.spec.schema import Scenario
from .holds import with_holds
from .replay import Replay, replay
from .samples import SMALL, Sample, unseen_sample
from .search import Search
from .subject import Subject, subjects_of

# A run of the unseen part may take this many times as much effort per job as the search allows.
# The bound is looser because there is no verdict if that run is given up.
_LEEWAY = 5

# How well simulated waits fit the recorded ones, as `fit_of` reports it.
Judgement = dict[str, Any]


@dataclass(frozen=True)
class Calibration:
    """The outcome for one site.

    - `keys` has the fitted settings. It is empty if nothing beat the settings as they were.
    - `until` is a time in seconds. The search used only jobs that were submitted before it.
    - `trials` counts the simulations of the search, of which `given_up` took too much work.
    - `too_costly` names the questions, such as "order", that had answers too costly to try.
    - `before` and `after` are the fits on the unseen part, without and with `keys`. Either is None
      if its run took too much work.
    """

    site: str
    keys: Keys
    until: int
    trials: int
    given_up: int
    too_costly: list[str]
    before: Judgement | None
    after: Judgement | None


def find_subjects(scenario: Scenario) -> tuple[list[Subject], list[str]]:
    """Return the sites that can be calibrated, and notices that name any site which cannot be."""
    alone = revise(scenario, {"grid.policy": BASELINE})
    read = cache(read_log)
    setup = set_up(alone, read)
    skipped: list[str] = []
    subjects = list(subjects_of(setup, expand_sites(alone, Diagnostics(), read), skipped))
    if not subjects:
        raise InputError(f"{scenario.source}: there is nothing to calibrate: {skipped[0]}")
    return subjects, setup.diagnostics.notices + [f"not calibrated: {why}" for why in skipped]


def calibrate_site(
    subject: Subject,
    trials: int,
    map_calls: MapCalls,
    tell: Callable[[str], None] = lambda line: None,
    progress: Callable[[int, int], None] = lambda done, of: None,
) -> Calibration:
    """Search for the site's settings, and judge them on the unseen part of its log.

    `tell` is given a line about each step. `progress` is told how many of a step's simulations are
    done, and how many there are.
    """

    def simulate(runs: Sequence[Keys], sample: Sample, effort: float) -> list[Replay]:
        how = subject.number, sample.until, effort * max(len(sample.jobs), SMALL)
        calls = enumerate((subject.plan(keys, sample), *how) for keys in runs)
        replays = {}
        progress(0, len(runs))
        for at, value in map_calls(replay, calls, len(runs)):
            if isinstance(value, BaseException):
                cause = " ".join(str(part) for part in value.args if isinstance(part, str))
                raise RunError(f"{subject.site.name}: a trial failed: {cause or repr(value)}")
            replays[at] = value
            progress(len(replays), len(runs))
        return [replays[at] for at in range(len(runs))]

    search = Search(subject, simulate, trials)
    keys = with_holds(subject, search, search.best(tell), tell)
    unseen = unseen_sample(subject.jobs, subject.cut)
    tell(f"judging on {unseen.jobs['is_scored'].sum():,} later jobs, which the search did not see")
    replays = simulate([{}, keys] if keys else [{}], unseen, _LEEWAY * search.job_effort)
    fits = [None if starts is None else fit_of(unseen.waits(starts)) for starts, _ in replays]
    return Calibration(
        site=subject.site.name,
        keys=keys,
        until=subject.cut // SECOND,
        trials=search.trials,
        given_up=search.given_up,
        too_costly=sorted(search.too_costly),
        before=fits[0],
        after=fits[-1],
    )
