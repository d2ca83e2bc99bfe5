"""Makes the rows of faults.csv: each fault that struck, and what it cost.

A fault *hits* a job if it costs the job an attempt, running or waiting, or cancels or strands it.
Each such loss is put down to one fault, which `blame.py` chooses. A fault's *recovery* is the time
from its start until the last of the jobs that it hit started again.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from peergrid.peers import records as r
from peergrid.peers.faults import Fault
from peergrid.peers.records import REPLANS, Ending, State
from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.scenarios.columns import IS_MEASURED
from peergrid.scenarios.setup.links import end_name
from peergrid.scenarios.setup.setup import Setup
from .blame import UNPLANNED, Blame, Strike
from .history import ATTEMPT, History, join_attempts
from .tables import Tables

_SCHEMA = {
    "kind": pl.String,
    "site": pl.String,
    "start": pl.Int64,
    "end": pl.Int64,
    "jobs_hit": pl.Int64,
    "wasted_cpu_seconds": pl.Float64,
    "recovery": pl.Int64,
}
_NOT_BY_FAULTS = (Ending.PREEMPTED, Ending.ERRED, Ending.RUNNING)


class _Hit(NamedTuple):
    row: int | None  # This is the row of the fault that is to blame, if any is.
    job: int
    wasted: float
    again: int  # This is when the job next started, or NEVER.


def faults_table(setup: Setup, history: History, tables: Tables) -> pl.DataFrame:
    """Return a row for each peer that a fault struck during the run. Times are microseconds."""
    names, end, strikes = history.header.peers, history.header.end, _strikes(setup, history)
    jobs, wasted = defaultdict[int, set[int]](set), [0.0] * len(strikes)
    all_again = [0] * len(strikes)
    for hit in _hits(Blame(setup.plan, strikes), history, tables) if strikes else ():
        if hit.row is not None:
            jobs[hit.row].add(hit.job)
            wasted[hit.row] += hit.wasted
            all_again[hit.row] = max(all_again[hit.row], hit.again)
    rows = [
        (
            fault.kind,
            None if peer is None else names[peer],
            fault.start,
            min(fault.end, end),
            len(jobs.get(row, ())),
            round(wasted[row], 6),
            all_again[row] - fault.start if row in jobs and all_again[row] != NEVER else None,
        )
        for row, (fault, peer, _) in enumerate(strikes)
    ]
    table = pl.DataFrame(rows, _SCHEMA, orient="row")
    if not any(strike.link for strike in strikes):
        return table
    one, other = (
        pl.Series(
            [link and end_name(setup.plan.grid, link[end]) for *_, link in strikes], dtype=pl.String
        )
        for end in (0, 1)
    )
    return table.with_columns(site=table["site"].fill_null(one), other_end=other)


def recovery_figures(faults: pl.DataFrame) -> dict[str, Any]:
    """Return the summary's figures of recovery. Cancelled jobs are not meant to run again."""
    if faults.is_empty():
        return {"mean_recovery": None, "unrecovered_faults": 0}
    harmful = faults.filter(pl.col("jobs_hit") > 0, pl.col("kind") != "cancel")
    return harmful.select(
        mean_recovery=pl.mean("recovery") / SECOND,
        unrecovered_faults=pl.col("recovery").null_count(),
    ).row(0, named=True)


def _strikes(setup: Setup, history: History) -> list[Strike]:
    strikes = [
        Strike(fault, peer, link)
        for fault in setup.plan.faults
        if fault.start <= history.header.end
        for peer in fault.peers or [None]
        for link in fault.links or [None]
    ]
    restarts = history.select(r.Restarted, peer="peer", time="time", is_unplanned="is_unplanned")
    for peer, time in restarts.filter(is_unplanned=1).select("peer", "time").rows():
        strikes.append(Strike(Fault(UNPLANNED, time, time, (peer,)), peer))
    return sorted(strikes, key=lambda strike: strike.fault.start)


def _hits(blame: Blame, history: History, tables: Tables) -> Iterator[_Hit]:
    """Yield each loss of a measured job."""
    homes = tables.jobs["home"]
    cancels = tables.of_measured_jobs(history.select(r.CancelRequested, time="time"))
    cancelled = {job: blame.for_cancel(homes[job], time) for job, _, time in cancels.rows()}
    lost = _lost_attempts(history, tables)
    # When one part of a co-allocated job is lost, home stops the others. So the part that was lost
    # first decides for them all.
    blamed: dict[tuple[int, int], int | None] = {}
    for loss in lost.iter_rows(named=True):
        if blamed.get(key := (loss["job"], loss["first"])) is None:
            is_cancelled = loss["ending"] == Ending.CANCELLED
            row = None if is_cancelled else _fault_of(loss, blame)
            blamed[key] = cancelled.get(loss["job"]) if row is None else row
    for job, first, wasted, again in lost.select("job", "first", "wasted", "again").iter_rows():
        yield _Hit(blamed[job, first], job, wasted, again)
    states = tables.jobs["state"]
    for job, row in cancelled.items():
        if states[job] == State.CANCELLED:
            yield _Hit(row, job, 0, NEVER)
    never_again = set(lost.filter(again=NEVER)["job"])
    stranded = tables.jobs.filter(IS_MEASURED, state=State.STRANDED).select("id", "home")
    for job, home in stranded.iter_rows():
        yield _Hit(blame.for_stranding(home, history.header.end, job in never_again), job, 0, NEVER)


def _fault_of(loss: dict[str, Any], blame: Blame) -> int | None:
    site, time, ending = loss["site"], loss["time"], loss["ending"]
    if (
        ending == Ending.LOST
        and (row := blame.for_death(site, time, loss["nodes"] or ())) is not None
    ):
        return row
    if ending in (Ending.CRASHED, Ending.HUNG):
        return blame.for_failure(site, loss["job"], loss["attempt"], loss["start"], time, ending)
    return blame.for_silence(site, loss["home"], loss["awarded"], time)


def _lost_attempts(history: History, tables: Tables) -> pl.DataFrame:
    """Return the attempts that a fault may have cost, in order of the `time` of their loss.

    `first` is the first of the attempts that ran together as parts of one job, and `again` is when
    the job next started.
    """
    replaced = history.select(r.Replaced, replaced="time", cause="cause")
    given_up = replaced.filter(pl.col("cause").is_in(REPLANS)).select(ATTEMPT)
    wasted = tables.waste()
    lost = tables.of_measured_jobs(pl.concat([wasted.select(ATTEMPT), given_up]).unique())
    started = history.select(r.Started, start="time")
    ends = [history.select(kind, end="time", ending="ending") for kind in (r.Ended, r.Released)]
    taken = history.select(r.CpusTaken, nodes="node").join(lost, ATTEMPT, "semi")
    for more in (
        history.select(r.Awarded, awarded="time", home="peer", site="runner"),
        history.select(r.PartAwarded, first="first"),
        started,
        pl.concat(ends),
        replaced,
        wasted,
        taken.group_by(ATTEMPT).agg("nodes"),
    ):
        lost = join_attempts(lost, more)
    # An attempt that finished is lost only when home gives it up, or when the run ends without it.
    has_finished = pl.col("ending").is_in([Ending.COMPLETED, Ending.TIMEOUT, *_NOT_BY_FAULTS])
    stopped = pl.when(~has_finished).then("end")
    time = pl.min_horizontal(stopped, "replaced").fill_null(history.header.end)
    lost = lost.with_columns(
        pl.col("wasted").fill_null(0), first=pl.coalesce("first", "attempt"), time=time
    ).filter(~pl.col("ending").is_in(_NOT_BY_FAULTS).fill_null(False))
    later = (
        lost.select(*ATTEMPT, "time")
        .join(started, "job", suffix="_next")
        .filter(pl.col("attempt_next") > pl.col("attempt"), pl.col("start") >= pl.col("time"))
        .group_by(ATTEMPT)
        .agg(again=pl.min("start"))
    )
    lost = join_attempts(lost, later).with_columns(pl.col("again").fill_null(NEVER))
    return lost.sort("time", *ATTEMPT)
