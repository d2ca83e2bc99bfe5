"""The subject of a calibration: a site, its jobs, and the time that cuts its log in two.

A subject can plan a run of any sample of its jobs under any settings, without reading the log
again. A site can be a subject only if it has enough recorded waits, and a `[[site]]` table of its
own to hold the fitted settings.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from peergrid.peers.grid import SiteSpec
from peergrid.peers.plan import Plan
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.timebase import NEVER, SECOND, from_seconds
from peergrid.scenarios.columns import ARRIVAL, IS_MEASURED, column_or
from peergrid.scenarios.setup.drafting import inline_toml
from peergrid.scenarios.setup.expanded import ExpandedSite, Keys, SiteNames, scheduler_keys
from peergrid.scenarios.setup.faults import build_faults
from peergrid.scenarios.setup.holds import draw_holds
from peergrid.scenarios.setup.jobs import runtimes, submissions
from peergrid.scenarios.setup.rules import site_spec
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.setup.terms import has_scheduling_terms, with_terms
from peergrid.scenarios.spec.loading import revise
from peergrid.scenarios.spec.scheduler import SchedulerTable
from peergrid.scenarios.spec.schema import Scenario, SiteTable
from .replay import effort_of_a_pass
from .samples import Sample

# Scheduler keys, grouped by the question that they answer, such as "order". See moves.py.
Answers = dict[str, Keys]
# A calibration also fits two keys that are not scheduler keys. NODES_DOWN becomes a fault that
# takes nodes down. HOLDS is a key of the site's own table. A *hold* delays a job before it reaches
# its site, and stands for waiting whose cause the log does not show.
NODES_DOWN, HOLDS = "nodes_down", "holds"

SEEN_SHARE = 2 / 3  # This share of the jobs with recorded waits comes before the cut.
FEWEST_JOBS = 30  # Each side of the cut needs this many jobs with recorded waits.


@dataclass(frozen=True)
class Subject:
    """A site to calibrate.

    `setup` describes the whole scenario under the policy `local`, and `number` is the site's number
    in it. The site's `jobs` are marked `is_scored` if their waits can be compared with the log.
    Jobs submitted from the time `cut` on are *unseen*: the search does not use them.
    """

    setup: Setup
    names: SiteNames
    number: int
    site: ExpandedSite
    jobs: pl.DataFrame
    cut: int

    @property
    def machine(self) -> Machine:
        return self.setup.grid.sites[self.number].machine

    @cached_property
    def seen(self) -> pl.DataFrame:
        """The jobs from before the cut. A wait that lasts beyond the cut is counted up to it."""
        until_cut = (self.cut - pl.col("submit")) / SECOND
        jobs = self.jobs.filter(pl.col("submit") < self.cut)
        return jobs.with_columns(pl.col("wait").clip(upper_bound=until_cut))

    @cached_property
    def keys(self) -> Keys:
        """The site's scheduler keys before any is fitted."""
        return scheduler_keys(self.site, self.setup.scenario)

    @cached_property
    def stated(self) -> set[str]:
        """The keys that the user, a preset or the site's own files have set."""
        scenario, site = self.setup.scenario, self.site
        theirs = SchedulerTable.model_validate(site.found_keys)
        tables = (scenario.scheduler, site.table.scheduler, theirs)
        stated = {key for table in tables for key in table.model_fields_set}
        faults = (fault for fault in scenario.fault if fault.kind == "nodes")
        if any(not fault.targets or site.name in fault.targets for fault in faults):
            stated.add(NODES_DOWN)
        if site.table.holds is not None:
            stated.add(HOLDS)
        return stated

    def plan(self, keys: Keys, sample: Sample) -> Plan:
        """Plan a run of only the sample's jobs, with these keys added to the site's own."""
        scenario = with_keys(self.setup.scenario, self.site.name, keys)
        specs = list(self.setup.grid.sites)
        specs[self.number] = self._spec(scenario)
        grid = replace(self.setup.grid, sites=specs)
        jobs, terms = with_terms(self.jobs_under(keys, sample), grid, scenario.workload.serial, [])
        faults = build_faults(scenario, grid, self.names, jobs, [])
        edges = (time for fault in faults for time in (fault.start, fault.end) if time != NEVER)
        inputs = [jobs["submit"][0], jobs.select(ARRIVAL.max()).item(), *edges]
        return replace(
            self.setup.plan,
            grid=grid,
            faults=faults,
            has_terms=has_scheduling_terms(terms),
            submissions=submissions(jobs, terms),
            runtimes=runtimes(jobs),
            origin=min(inputs),
            last_input=max(inputs),
        )

    def jobs_under(self, keys: Keys, sample: Sample) -> pl.DataFrame:
        """The sample's jobs, with the holds that a run under these keys would draw for them."""
        scenario = with_keys(self.setup.scenario, self.site.name, keys)
        if not (classes := self._table(scenario).holds):
            return sample.jobs
        holds = pl.Series(draw_holds(sample.jobs, classes, self.site.name, scenario.seed))
        is_carried = column_or("is_carried", False)
        return sample.jobs.with_columns(counted_hold=pl.when(is_carried).then(0).otherwise(holds))

    def effort(self, keys: Keys, sample: Sample) -> float:
        """Estimate the effort of simulating one job under these keys.

        The estimate assumes that the queue is as long as it was in the log. Effort is in the units
        of `effort_of_a_pass`. A job causes two scheduling passes: one when it arrives, and one when
        it ends.
        """
        spec = self._spec(with_keys(self.setup.scenario, self.site.name, keys))
        return 2 * effort_of_a_pass(spec, *sample.crowd)

    def _table(self, scenario: Scenario) -> SiteTable:
        return next(table for table in scenario.site if table.name == self.site.name)

    def _spec(self, scenario: Scenario) -> SiteSpec:
        site = replace(self.site, table=self._table(scenario))
        return site_spec(self.number, site, scenario, self.names, self.jobs.columns)


def subjects_of(setup: Setup, sites: list[ExpandedSite], skipped: list[str]) -> Iterator[Subject]:
    """Yield each site that can be calibrated. For each other site, add the reason to `skipped`."""
    names = SiteNames(sites, setup.scenario.source)
    is_scored = column_or("wait", None).is_not_null() & IS_MEASURED
    by_home = setup.jobs.with_columns(is_scored=is_scored).partition_by("home", as_dict=True)
    for (number,), jobs in by_home.items():
        site = sites[number]
        # The bulk of the log's jobs starts at `site.begins`. Earlier jobs are not scored, since
        # they competed with jobs that the log does not have.
        is_within = pl.col("submit") >= from_seconds(site.begins or 0)
        jobs = jobs.with_columns(pl.col("is_scored") & is_within)
        submits = jobs.filter("is_scored")["submit"]
        if problem := _obstacle(site, len(submits)):
            skipped.append(f"{site.name} {problem}")
            continue
        cut = submits[int(SEEN_SHARE * len(submits))] // SECOND * SECOND
        # Jobs that an earlier calibration was tuned to can never count as unseen.
        cut = max(cut, from_seconds(site.table.calibrated_until or 0))
        if min((submits < cut).sum(), (submits >= cut).sum()) < FEWEST_JOBS:
            skipped.append(
                f"{site.name} has too few jobs: it takes {FEWEST_JOBS} with recorded waits to "
                f"tune to, and {FEWEST_JOBS} later ones to judge by"
            )
            continue
        yield Subject(setup, names, number, site, jobs, cut)


def _obstacle(site: ExpandedSite, recorded_waits: int) -> str:
    """Say why the site cannot be calibrated, or return an empty string if it can be."""
    if not recorded_waits:
        return "has no recorded waits: that takes a log with start times, at workload.scale = 1"
    if not site.nodes:
        return "has no nodes"
    if site.table.name != site.name:
        return f"has no table to hold its settings: add a [[site]] named {site.name!r}"
    return ""


def keys_of(answers: Answers) -> Keys:
    """The keys of all the answers together."""
    return {key: value for keys in answers.values() for key, value in keys.items()}


def with_keys(scenario: Scenario, site: str, keys: Mapping[str, Any]) -> Scenario:
    """The scenario with these keys set for one site."""
    of_scheduler = (key for key in keys if key not in (NODES_DOWN, HOLDS))
    changes = {f"site.{site}.scheduler.{key}": keys[key] for key in of_scheduler}
    if HOLDS in keys:
        changes[f"site.{site}.holds"] = keys[HOLDS]
    if NODES_DOWN in keys:
        down = {"kind": "nodes", "site": site, "nodes": keys[NODES_DOWN]}
        changes["fault"] = [*scenario._as_given.get("fault", ()), down]
    return revise(scenario, changes)


def describe(keys: Keys) -> str:
    """The fitted settings in one line."""

    def part(key: str, value: Any) -> str:
        if key == NODES_DOWN:
            return f"{value:,} of its nodes down"
        if key == HOLDS:
            return "holds" + (f" for {len(value)} classes of job" if len(value) > 1 else "")
        return f"{key} = {inline_toml(value)}"

    return ", ".join(part(key, value) for key, value in keys.items()) or "no change"
