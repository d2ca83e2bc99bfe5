"""Judges a run's promise from its history alone. It shares no logic with the peers.

No accepted job is lost, each has exactly one outcome, no two of its attempts run at once, and
no site or node runs more than it has, or than its hard caps and limits allow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import polars as pl

from peergrid.peers import records as r
from peergrid.peers.records import LOSSES, RESULTS, Ending, State
from peergrid.policies.model.timebase import NEVER
from peergrid.scenarios.errors import some
from .allocations import stays_of
from .history import ATTEMPT, Chunk, History, beside
from .node_audit import NODE_RULES
from .site_audit import SITE_RULES


@dataclass(frozen=True)
class Violation:
    rule: str
    jobs: list[str]

    def __str__(self) -> str:
        return f"{self.rule}: {some(self.jobs)}" if self.jobs else self.rule


class _Evidence:
    """Of one chunk of the history."""

    def __init__(self, chunk: Chunk, max_replans: int) -> None:
        self.chunk = chunk
        self.max_replans = max_replans
        self.awards = chunk.select(r.Awarded, home="peer", awardee="runner", awarded="time")
        self.replaced = chunk.select(r.Replaced, replaced="time", why="cause")
        self.outcomes = chunk.select(r.Concluded, state="state", credited="runner", settled="time")
        self.starts = chunk.select(r.Started, site="peer", start="time", slots="slots")
        self.ends = chunk.select(r.Ended, ended_at="peer", end="time", ending="ending")
        self.stays = beside(self.starts, self.ends).with_columns(pl.col("end").fill_null(NEVER))
        self.parts = chunk.select(r.PartAwarded, first="first")
        self.own_limits = chunk.select(r.Accepted, fatal="fatal_losses").filter(pl.col("fatal") > 0)

    def counts(self, table: pl.DataFrame) -> pl.Series:
        """How many rows each job has, in order of id."""
        jobs = self.chunk.jobs
        return pl.Series(np.bincount(table["job"].to_numpy() - jobs.start, minlength=len(jobs)))

    def count_for(self, rows: pl.DataFrame, table: pl.DataFrame) -> pl.Series:
        """For each of the rows, how many its job has in the table."""
        return self.counts(table).gather(rows["job"] - self.chunk.jobs.start)

    def of_repeated_jobs(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.filter(self.count_for(table, table) > 1)

    def jobs_where(self, is_wrong: pl.Series) -> pl.DataFrame:
        return pl.DataFrame({"job": is_wrong.arg_true().cast(pl.Int64) + self.chunk.jobs.start})


def _unless(table: pl.DataFrame, is_sound: pl.Expr) -> pl.DataFrame:
    return table.filter(is_sound.fill_null(False).not_())


def _without_one_outcome(evidence: _Evidence) -> pl.DataFrame:
    return evidence.jobs_where(evidence.counts(evidence.outcomes) != 1)


def _not_accepted_once(evidence: _Evidence) -> pl.DataFrame:
    outcomes = evidence.outcomes.filter(pl.col("state") != State.STRANDED)
    return outcomes.filter(evidence.count_for(outcomes, evidence.chunk.select(r.Accepted)) != 1)


def _overlapping(evidence: _Evidence) -> pl.DataFrame:
    repeated = (
        beside(evidence.of_repeated_jobs(evidence.stays), evidence.parts)
        .with_columns(parts=pl.coalesce("first", "attempt"))
        .group_by("job", "parts")
        .agg(pl.min("start"), pl.max("end"))
        .sort("job", "start", "end")
    )
    return repeated.filter(pl.col("start") < pl.col("end").cum_max().shift().over("job"))


def _repeated_attempt(evidence: _Evidence) -> pl.DataFrame:
    return pl.concat(
        evidence.of_repeated_jobs(table).filter(pl.struct(ATTEMPT).is_duplicated()).select("job")
        for table in (evidence.awards, evidence.starts, evidence.ends)
    )


def _unclosed(evidence: _Evidence) -> pl.DataFrame:
    is_closed = (pl.col("ended_at") == pl.col("site")) & (pl.col("start") <= pl.col("end"))
    never_started = evidence.jobs_where(
        evidence.counts(evidence.ends) > evidence.counts(evidence.stays)
    )
    return pl.concat([_unless(evidence.stays, is_closed).select("job"), never_started])


def _without_permission(evidence: _Evidence) -> pl.DataFrame:
    grants = evidence.chunk.select(r.Granted, grantee="runner", granted="time")
    site, start = pl.col("site"), pl.col("start")
    is_own = (pl.col("home") == site) & (pl.col("awarded") <= start)
    is_granted = (pl.col("grantee") == site) & (pl.col("granted") <= start)
    starts = beside(beside(evidence.starts, evidence.awards), grants)
    return _unless(starts, (pl.col("awardee") == site) & (is_own | is_granted))


def _outlived_replacement(evidence: _Evidence) -> pl.DataFrame:
    return evidence.stays.join(evidence.replaced, on=ATTEMPT).filter(
        pl.col("end") > pl.col("replaced")
    )


def _unfounded_result(evidence: _Evidence) -> pl.DataFrame:
    results = evidence.outcomes.filter(pl.col("state").is_in(list(RESULTS.values())))
    last = evidence.of_repeated_jobs(evidence.awards).group_by("job").agg(last=pl.max("attempt"))
    checked = beside(beside(results, evidence.ends), evidence.replaced).join(
        last, on="job", how="left"
    )
    endings = {state.value: ending.value for ending, state in RESULTS.items()}
    return _unless(
        checked,
        (pl.col("ending") == pl.col("state").replace(endings))
        & (pl.col("ended_at") == pl.col("credited"))
        & (pl.col("end") <= pl.col("settled"))
        & (pl.col("attempt") == pl.coalesce("last", "attempt"))
        & pl.col("replaced").is_null(),
    )


def _wrong_failure(evidence: _Evidence) -> pl.DataFrame:
    losses = evidence.replaced.filter(pl.col("why").is_in(LOSSES))
    fatal = pl.repeat(evidence.max_replans + 1, len(evidence.chunk.jobs), eager=True)
    fatal = fatal.scatter(
        evidence.own_limits["job"] - evidence.chunk.jobs.start, evidence.own_limits["fatal"]
    )
    fatal = fatal.gather(evidence.outcomes["job"] - evidence.chunk.jobs.start)
    is_used_up = evidence.count_for(evidence.outcomes, losses) >= fatal
    return evidence.outcomes.filter(is_used_up != (evidence.outcomes["state"] == State.FAILED))


def _ran_again(evidence: _Evidence) -> pl.DataFrame:
    once = evidence.own_limits.filter(fatal=1)
    launched = evidence.stays.filter(pl.col("ending").ne_missing(Ending.RETURNED.value))
    return once.filter(evidence.count_for(once, launched) > 1)


def _outlived_cancel(evidence: _Evidence) -> pl.DataFrame:
    stays = evidence.stays.join(evidence.outcomes.filter(state=State.CANCELLED), on="job")
    return stays.filter(pl.col("end") > pl.col("settled"))


def _parts_not_together(evidence: _Evidence) -> pl.DataFrame:
    """A part started before each was in its site's hands, or a result lacks one of them."""
    if evidence.parts.is_empty():
        return evidence.parts
    queued = evidence.chunk.select(r.Queued, queued="time")
    parts = reduce(
        beside, (evidence.awards, queued, evidence.stays, evidence.outcomes), evidence.parts
    )
    together = ["job", "first"]
    held = pl.when(pl.col("awardee") == pl.col("home")).then("awarded").otherwise("queued")
    has_result = pl.col("state").is_in([State.COMPLETED, State.TIMEOUT]).any().over(together)
    has_ended = pl.col("ending").is_in([Ending.COMPLETED, Ending.TIMEOUT]).fill_null(False)
    is_early = pl.col("start") < held.fill_null(NEVER).max().over(together)
    return parts.filter(is_early | (has_result & ~has_ended))


_JOB_RULES: dict[str, Callable[[_Evidence], pl.DataFrame]] = {
    "lost, or given more than one outcome": _without_one_outcome,
    "not accepted exactly once": _not_accepted_once,
    "ran in two places at once": _overlapping,
    "an attempt was awarded, started or ended twice": _repeated_attempt,
    "an allocation lacks its start or its end": _unclosed,
    "started without home's award and grant on record": _without_permission,
    "still running after home replaced the attempt": _outlived_replacement,
    "the outcome is not the result of the current attempt": _unfounded_result,
    "failed before, or went on after, losing max_replans + 1 attempts": _wrong_failure,
    "started again, though it was not to be rerun": _ran_again,
    "still running after it counted as cancelled": _outlived_cancel,
    "its parts did not run together": _parts_not_together,
}


def audit(history: History) -> list[Violation]:
    if history.records.head(1).collect().is_empty():
        return [Violation("the history is empty, which proves nothing", [])]
    offenders: dict[str, list[pl.Series]] = {rule: [] for rule in _JOB_RULES}
    has_nodes = bool(history.header.node_types)
    by_attempt = has_nodes or history.header.caps
    columns = [*(ATTEMPT if by_attempt else ["job"]), "site", "start", "end", "slots"]

    def examine(chunk: Chunk) -> pl.DataFrame:
        evidence = _Evidence(chunk, history.header.max_replans)
        for rule, find in _JOB_RULES.items():
            offenders[rule].append(find(evidence)["job"])
        return stays_of(evidence.stays, chunk).select(columns)

    stays = pl.concat(map(examine, history.chunks()))
    for rule, find_at_sites in (SITE_RULES | (NODE_RULES if has_nodes else {})).items():
        offenders[rule] = [find_at_sites(stays, history)["job"]]
    return [
        Violation(rule, history.job_names.gather(jobs).to_list())
        for rule, found in offenders.items()
        if len(jobs := pl.concat(found).unique().sort())
    ]
