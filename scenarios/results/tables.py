"""jobs.csv and allocations.csv, derived from the history."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl

from peers.records import LOSSES, Ending, Kind, State
from policies.timebase import SECOND
from scenarios.build.setup import Setup
from scenarios.results.history import ATTEMPT, History, Part, beside

ROWS_AT_ONCE = 300_000
RAN = pl.col("state").is_in([State.COMPLETED, State.TIMEOUT])
_TIMES = ("submit", "start", "finish", "returned", "end")
_USERS_TEXT = ("job", "home", "site", "user", "vo")


@dataclass(frozen=True)
class Tables:
    """In ids and microseconds, with every column that the summary needs."""

    jobs: pl.DataFrame
    allocations: pl.DataFrame

    @classmethod
    def of(cls, setup: Setup, history: History) -> "Tables":
        fates, stays = zip(*map(_fates_and_stays, history.parts()), strict=True)
        jobs = setup.jobs.hstack(pl.concat(fates))
        return cls(jobs, pl.concat(stays))


def _fates_and_stays(part: Part) -> tuple[pl.DataFrame, pl.DataFrame]:
    """What became of each job, in order of id; and each stay on nodes."""
    stays = part.select(Kind.STARTED, site="peer", start="time", slots="other", blocked="value")
    stays = beside(stays, part.select(Kind.ENDED, end="time", ending="value"))
    outcomes = part.select(Kind.OUTCOME, state="value", returned="time")
    stays = beside(stays, outcomes.filter(RAN).drop("state"))
    counted = stays.filter(pl.col("returned").is_not_null())
    losses = part.select(Kind.REPLACED, why="value").filter(pl.col("why").is_in(LOSSES))
    transfers = pl.concat(part.select(k, transfer="value") for k in (Kind.STAGED, Kind.SHIPPED))
    counted = beside(counted, transfers.group_by(ATTEMPT).sum())

    def by_job(table: pl.DataFrame) -> pl.DataFrame:
        rows = pl.repeat(None, len(part.jobs), dtype=pl.UInt32, eager=True)
        return table.drop("job")[rows.scatter(table["job"] - part.jobs.start, range(len(table)))]

    fates = pl.concat(
        [
            by_job(outcomes.select("job", pl.col("state").cast(pl.Int8))),
            by_job(counted).select(
                "site", "start", "returned", "blocked", "transfer", finish="end"
            ),
            by_job(losses.group_by("job").len("losses")),
        ],
        how="horizontal",
    )
    # The protocol numbers refused awards too. Users count only attempts that were taken up.
    earlier_losses = (
        stays.join(losses, on="job", suffix="_lost")
        .filter(pl.col("attempt_lost") < pl.col("attempt"))
        .group_by(ATTEMPT)
        .len("earlier")
    )
    stays = beside(stays, earlier_losses).select(
        pl.col("job", "site").cast(pl.Int32),
        "slots",
        "start",
        "end",
        pl.col("ending").cast(pl.Int8),
        counted=pl.col("returned").is_not_null(),
        attempt=pl.col("earlier").fill_null(0) + 1,
    )
    return fates.with_columns(
        pl.col("site").cast(pl.Int32), pl.col("losses", "transfer").fill_null(0)
    ), stays


def jobs_tables(setup: Setup, tables: Tables) -> Iterator[pl.DataFrame]:
    """The rows of jobs.csv, some at a time."""
    for rows in tables.jobs.iter_slices(ROWS_AT_ONCE):
        yield rows.select(
            job="name",
            home=_named("home", setup.grid.names),
            site=_named("site", setup.plan.grid.names),
            state=_label("state", State),
            submit="submit",
            start="start",
            finish="finish",
            returned="returned",
            cpus="cpus",
            attempts=pl.col("losses").cast(pl.Int64) + RAN,
            user="user",
            vo="vo",
            reason=_reason(setup),
        )


def allocations_tables(setup: Setup, tables: Tables) -> Iterator[pl.DataFrame]:
    """The rows of allocations.csv, some at a time."""
    machines = [site.machine for site in setup.plan.grid.sites]
    nodes = pl.col("slots")
    if any(machine.slots != machine.nodes for machine in machines):  # CPUs, as parts of a node
        per_node = pl.Series([m.cpus_per_node // m.cpus_per_slot for m in machines])
        nodes = nodes / pl.lit(per_node).gather("site")
    has_result = pl.col("ending").is_in([Ending.COMPLETED, Ending.TIMEOUT])
    stays, jobs = tables.allocations, tables.jobs.select("name", "home", "cpus")
    order = np.lexsort([stays[key].to_numpy() for key in ("attempt", "job", "site", "start")])
    for first in range(0, len(stays) or 1, ROWS_AT_ONCE):
        rows = stays[order[first : first + ROWS_AT_ONCE]]
        yield rows.hstack(jobs[rows["job"]]).select(
            job="name",
            home=_named("home", setup.grid.names),
            attempt=pl.col("attempt").cast(pl.Int64),
            site=_named("site", setup.plan.grid.names),
            nodes=nodes,
            cpus="cpus",
            start="start",
            end="end",
            outcome=pl.when(has_result & ~pl.col("counted"))
            .then(pl.lit("discarded"))
            .otherwise(_label("ending", Ending)),
        )


def in_seconds(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.col(c) / SECOND for c in _TIMES if c in table.columns)


def as_csv_cells(table: pl.DataFrame) -> pl.DataFrame:
    """Exact decimal seconds, and users' text in a form that no spreadsheet takes for a formula."""

    def seconds(column: str) -> pl.Expr:
        whole, micros = pl.col(column) // SECOND, pl.col(column) % SECOND
        if not table.select((micros != 0).any()).item():
            return whole
        decimals = micros.cast(pl.String).str.zfill(6).str.strip_chars_end("0")
        return pl.format("{}.{}", whole, decimals).str.strip_suffix(".").alias(column)

    return table.with_columns(
        *(seconds(column) for column in _TIMES if column in table.columns),
        *(defused(column) for column in _USERS_TEXT if column in table.columns),
    )


def defused(column: str) -> pl.Expr:
    return pl.col(column).str.replace(r"^([=+@\t\r]|-.*[^\d.])", "'${1}")


def _named(column: str, names: list[str]) -> pl.Expr:
    return pl.lit(pl.Series(names)).gather(column)


def _label(column: str, codes: type[IntEnum]) -> pl.Expr:
    labels = {code.value: code.name.lower() for code in codes}
    return pl.col(column).replace_strict(labels, return_dtype=pl.String)


def _reason(setup: Setup) -> pl.Expr:
    def need(column: str, text: str) -> pl.Expr:
        return pl.when(pl.col(column) > 0).then(pl.format(text, column))

    attributes = pl.col("requires").cast(pl.String).str.replace_all("\n", " ")
    needs = pl.concat_str(
        need("cpus", "{} CPUs"),
        need("memory", "{} bytes of memory"),
        need("disk", "{} bytes of disk"),
        pl.when(attributes != "").then(attributes),
        separator=" and ",
        ignore_nulls=True,
    )
    where = "its home" if setup.scenario.grid.policy == "local" else "any site within reach"
    state = pl.col("state")
    return (
        pl.when(state == State.TIMEOUT)
        .then(pl.lit("outlasted its estimate"))
        .when(state == State.REJECTED)
        .then(pl.format(f"does not fit {where}: needs {{}}", needs))
        .when(state == State.FAILED)
        .then(pl.format("lost {} attempts", "losses"))
        .when(state == State.STRANDED)
        .then(pl.lit("its home, its scheduler or every site that fits it is out of reach"))
    )
