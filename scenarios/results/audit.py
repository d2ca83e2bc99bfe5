"""Judges a run's promise from its history alone. It shares no logic with the peers.

No accepted job is lost, each has exactly one outcome, no two of its attempts run at once, and
no site runs more than it has.
"""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from peers.records import LOSSES, Ending, Kind, State
from policies.timebase import NEVER
from scenarios.errors import some
from scenarios.results.history import History

_ATTEMPT = ["job", "attempt"]


@dataclass(frozen=True)
class Violation:
    rule: str
    jobs: list[str]

    def __str__(self) -> str:
        return f"{self.rule}: {some(self.jobs)}" if self.jobs else self.rule


class _Facts:
    def __init__(self, history: History) -> None:
        self.history = history
        self.awards = history.select(Kind.AWARDED, home="peer", site="other", awarded="time")
        self.replaced = history.select(Kind.REPLACED, replaced="time", why="value")
        self.outcomes = history.select(Kind.OUTCOME, state="value", site="other", settled="time")
        self.starts = history.select(Kind.STARTED, site="peer", start="time", slots="other")
        self.ends = history.select(Kind.ENDED, site="peer", end="time", ending="value")
        self.stays = self.starts.join(self.ends, on=[*_ATTEMPT, "site"], how="left").with_columns(
            pl.col("end").fill_null(NEVER)
        )


def _without_one_outcome(facts: _Facts) -> pl.DataFrame:
    everyone = pl.DataFrame({"job": pl.int_range(facts.history.header.jobs, eager=True)})
    return everyone.join(facts.outcomes.filter(pl.col("job").is_unique()), on="job", how="anti")


def _not_accepted_once(facts: _Facts) -> pl.DataFrame:
    once = facts.history.select(Kind.ACCEPTED).filter(pl.col("job").is_unique())
    return facts.outcomes.filter(pl.col("state") != State.STRANDED).join(once, on="job", how="anti")


def _overlapping(facts: _Facts) -> pl.DataFrame:
    repeated = facts.stays.filter(pl.col("job").is_duplicated()).sort("job", "start", "end")
    return repeated.filter(pl.col("start") < pl.col("end").cum_max().shift().over("job"))


def _repeated_attempt(facts: _Facts) -> pl.DataFrame:
    return pl.concat(
        table.filter(pl.col("job").is_duplicated())
        .filter(pl.struct(_ATTEMPT).is_duplicated())
        .select("job")
        for table in (facts.awards, facts.starts, facts.ends)
    )


def _unclosed(facts: _Facts) -> pl.DataFrame:
    never_started = facts.ends.join(facts.starts, on=[*_ATTEMPT, "site"], how="anti")
    unended = facts.stays.filter((pl.col("end") == NEVER) | (pl.col("end") < pl.col("start")))
    return pl.concat([never_started.select("job"), unended.select("job")])


def _without_permission(facts: _Facts) -> pl.DataFrame:
    grants = facts.history.select(Kind.GRANTED, site="other", granted="time")
    on = [*_ATTEMPT, "site"]
    stays = facts.stays.join(facts.awards, on=on, how="left").join(grants, on=on, how="left")
    permitted = pl.when(pl.col("home") == pl.col("site")).then("awarded").otherwise("granted")
    return stays.filter(
        pl.col("awarded").is_null() | (permitted <= pl.col("start")).fill_null(False).not_()
    )


def _outlived_replacement(facts: _Facts) -> pl.DataFrame:
    return facts.stays.join(facts.replaced, on=_ATTEMPT).filter(pl.col("end") > pl.col("replaced"))


def _unfounded_result(facts: _Facts) -> pl.DataFrame:
    results = facts.outcomes.filter(pl.col("state").is_in([State.COMPLETED, State.TIMEOUT]))
    last = facts.awards.group_by("job").agg(last=pl.max("attempt"))
    checked = (
        results.join(facts.ends, on=[*_ATTEMPT, "site"], how="left")
        .join(last, on="job", how="left")
        .join(facts.replaced, on=_ATTEMPT, how="left")
    )
    matches = pl.when(pl.col("state") == State.COMPLETED).then(Ending.COMPLETED.value)
    is_sound = (
        (pl.col("ending") == matches.otherwise(Ending.TIMEOUT.value))
        & (pl.col("end") <= pl.col("settled"))
        & (pl.col("attempt") == pl.col("last"))
        & pl.col("replaced").is_null()
    )
    return checked.filter(is_sound.fill_null(False).not_())


def _wrong_failure(facts: _Facts) -> pl.DataFrame:
    losses = facts.replaced.filter(pl.col("why").is_in(LOSSES)).group_by("job").len()
    is_used_up = pl.col("len").fill_null(0) > facts.history.header.max_replans
    jobs = facts.outcomes.join(losses, on="job", how="left")
    return jobs.filter(is_used_up != (pl.col("state") == State.FAILED))


def _over_capacity(facts: _Facts) -> pl.DataFrame:
    """The jobs that are running at the first instant when a site holds more than is up."""
    history, stays = facts.history, facts.stays
    full = pl.Series(history.header.slots, dtype=pl.Int64)
    resizes = history.select(Kind.RESIZED, site="peer", time="time", up="value")
    lost_slots = pl.col("up").shift().over("site").fill_null(pl.lit(full).gather("site")) - pl.col(
        "up"
    )
    changes = pl.concat(
        [
            stays.select("site", time="start", change="slots"),
            stays.select("site", time="end", change=-pl.col("slots")),
            resizes.select("site", "time", change=lost_slots),
        ]
    )
    excess = (
        changes.sort("site", "time", "change")
        .filter(pl.col("change").cum_sum().over("site") > pl.lit(full).gather("site"))
        .unique("site", keep="first")
    )
    return stays.join(excess, on="site").filter(
        (pl.col("start") <= pl.col("time")) & (pl.col("time") < pl.col("end"))
    )


def _running_while_down(facts: _Facts) -> pl.DataFrame:
    history = facts.history
    kills = history.select(Kind.KILLED, site="peer", time="time", keeps="value").drop(_ATTEMPT)
    if kills.is_empty():
        return facts.stays.clear()
    stays = facts.stays.sort("start")
    next_kill = stays.join_asof(
        kills.filter(pl.col("keeps") == 0).sort("time"),
        left_on="start",
        right_on="time",
        by="site",
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    return next_kill.filter(pl.col("time") < pl.col("end"))


_RULES: dict[str, Callable[[_Facts], pl.DataFrame]] = {
    "lost, or given more than one outcome": _without_one_outcome,
    "not accepted exactly once": _not_accepted_once,
    "ran in two places at once": _overlapping,
    "an attempt was awarded, started or ended twice": _repeated_attempt,
    "an allocation lacks its start or its end": _unclosed,
    "started without home's award and grant on record": _without_permission,
    "still running after home replaced the attempt": _outlived_replacement,
    "the outcome is not the result of the current attempt": _unfounded_result,
    "failed before, or went on after, losing max_replans + 1 attempts": _wrong_failure,
    "running on a site that was over its capacity": _over_capacity,
    "kept running through a kill of the site": _running_while_down,
}


def audit(history: History) -> list[Violation]:
    if history.records.is_empty():
        return [Violation("the history is empty, which proves nothing", [])]
    facts = _Facts(history)
    offenders = {rule: find(facts)["job"].unique().sort() for rule, find in _RULES.items()}
    return [
        Violation(rule, history.job_names.gather(jobs).to_list())
        for rule, jobs in offenders.items()
        if len(jobs)
    ]
