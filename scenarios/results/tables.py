"""Derives a run's tables from its history, and puts them in the form of the result files.

`Tables` has everything in ids and microseconds, for the summary. The functions after it make the
rows of jobs.csv, allocations.csv and workload.parquet, with names in place of ids.

In a CSV file, times are exact decimal seconds, and a user's text is escaped so that no spreadsheet
takes it for a formula.

A *stay* is an unbroken time that a job spends on the same nodes or CPUs. A *piece* is a part of a
stay in which the job's speed does not change. The attempt that *counted* is the attempt that gave
the job its result. A site has a *meter* if it states its power, its carbon or a varying price.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from peergrid.peers import records as r
from peergrid.peers.grid import Grid
from peergrid.peers.records import REPLANS, RESULTS, TAKEN_UP, Ending, State
from peergrid.policies.model.resources import GPU_PARTS
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.columns import column_or
from peergrid.scenarios.readers.workloads.log import SCHEMA
from peergrid.scenarios.setup.setup import Setup
from .allocations import (
    charges,
    node_speeds,
    pieces_of,
    stays_of,
    with_like_nodes_named,
    with_node_lists,
)
from .history import ATTEMPT, Chunk, History, join_attempts, rows_or_nulls
from .holds import as_run
from .reasons import reason, refusals

ROWS_AT_ONCE = 300_000
RAN = pl.col("state").is_in(list(RESULTS.values()))
_TIMES = (
    "submit", "start", "finish", "returned", "end", "eligible", "recorded_wait", "time", "recovery",
    "arrival", "makespan", "critical_path",
)  # fmt: skip
_USERS_TEXT = (
    "job",
    "home",
    "site",
    "other_end",
    "user",
    "vo",
    "account",
    "partition",
    "node_list",
    "metric",
    "workflow",
    "name",
)
# This also matches text that looks like an escaped formula, so that escaping can be undone.
_LIKE_A_FORMULA = r"(?s)'*(?:[=+@\t\r]|-.*[^\d.])"
# Searching for this first takes a quarter of the time, and most columns have no match.
_RISKY_START = r"^['=+@\t\r-]"

_AS_THEY_ARE = {*SCHEMA, "wait", "is_measured"} - {
    "id",
    "submit",
    "runtime",
    "estimate",
    "requires",
}


@dataclass(frozen=True)
class Tables:
    """A run's jobs and their stays on nodes, in ids and microseconds.

    `jobs` is set-up's table of jobs, with these columns added:

    - `state` is the job's outcome.
    - `site`, `start`, `finish`, `returned`, `blocked` and `transfer` are those of the attempt that
      counted, and `served` is how long its work would take undisturbed.
    - `replacements` counts the attempts that home replaced because they were lost, were preempted
      or exited with an error. `losses` counts only the lost attempts.
    - `is_unfinished` says whether an attempt was cancelled while it ran, or is still running.

    For a job that was held, `submit` is the time when it became eligible. In `allocations`,
    `in_vain` is the work of a stay whose attempt did not count.
    """

    jobs: pl.DataFrame
    allocations: pl.DataFrame
    # This is the work that preempted attempts kept, as run time at their sites.
    checkpoints: pl.DataFrame
    # These are the stays of the attempts that did not count, with the history's attempt numbers.
    in_vain: pl.DataFrame
    refusals: dict[int, str]
    pieces: pl.DataFrame | None = None  # These are the pieces of attempts, if sites have meters.
    costs: pl.DataFrame | None = None  # It has `job`, `site` and `cost`, if sites have prices.

    @classmethod
    def of(cls, setup: Setup, history: History) -> "Tables":
        grid = setup.plan.grid
        by_chunk = map(partial(_tables_of_chunk, grid=grid), history.chunks())
        job_columns, stays, in_vain, pieces = zip(*by_chunk, strict=True)
        allocations = pl.concat(stays, how="diagonal")
        if "node_list" in allocations.columns:
            allocations = with_like_nodes_named(allocations, grid)
        jobs = setup.jobs.hstack(pl.concat(job_columns))
        if history.eligible is not None:
            jobs = as_run(jobs, history.eligible)
        if {"gpu_shards", "mps"} & set(jobs.columns):
            jobs = _with_gpus_as_taken(jobs, history)
        checkpoints = _checkpoints(history, grid)
        refused = refusals(setup, history, jobs["state"])
        all_pieces = pl.concat(pieces) if grid.has_meters else None
        tables = cls(jobs, allocations, checkpoints, pl.concat(in_vain), refused, all_pieces)
        return _with_costs(tables, checkpoints, grid)

    def of_measured_jobs(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Keep the rows whose `job` is measured."""
        if "is_measured" not in self.jobs.columns:
            return rows
        return rows.filter(self.jobs["is_measured"].gather(rows["job"]))

    def waste(self) -> pl.DataFrame:
        """Return the CPU-seconds that were `wasted` by each `job` and `attempt` that did not count.

        Work that a checkpoint kept is not wasted, unless the job never got a result.
        """
        if self.in_vain.is_empty() and self.checkpoints.is_empty():
            return self.in_vain.select(*ATTEMPT, wasted=pl.col("served").cast(pl.Float64))
        kept = self.checkpoints.filter(
            self.jobs.select(RAN).to_series().gather(self.checkpoints["job"])
        )
        saved = kept.select(*ATTEMPT, served=-pl.col("served"), part_cpus=None)
        rows = pl.concat([self.in_vain, saved], how="vertical_relaxed")
        cpus = pl.coalesce("part_cpus", self.jobs["cpus"].gather(rows["job"]))
        rows = rows.select(*ATTEMPT, wasted=pl.col("served") / SECOND * cpus)
        by_attempt = rows.group_by(ATTEMPT, maintain_order=True).agg(pl.sum("wasted"))
        # Checkpoints are rounded to microseconds, so a difference is rounded to hide that error.
        difference = pl.col("wasted").round(3 if len(kept) else 6).clip(0)
        return by_attempt.with_columns(difference)

    def work(self) -> pl.DataFrame:
        """Return the CPU-seconds that counted, as rows of `job`, `home`, `site` and `work`.

        Where jobs have GPUs, `gpu_work` has the GPU-seconds.
        """
        jobs = self.jobs.select("home", "site", "cpus", "served", "state", job="id")
        whole, others = jobs, [self.checkpoints.drop("attempt")]
        if "part_cpus" in self.allocations.columns:
            parts = self.allocations.drop_nulls("part_cpus").filter(pl.col("in_vain").is_null())
            others.append(parts.select("job", "site", cpus="part_cpus", served="part_served"))
            whole = jobs.filter(~pl.col("job").is_in(parts["job"].cast(pl.UInt32).implode()))
        sources = [whole, *(own.hstack(jobs.drop(own.columns)[own["job"]]) for own in others)]
        where = pl.col("job").cast(pl.UInt32), pl.col("home", "site").cast(pl.Int32)
        work = pl.col("served") / SECOND * pl.col("cpus")
        rows = pl.concat(p.lazy().filter(RAN).select(*where, work=work) for p in sources).collect()
        if "gpus" not in self.jobs.columns:
            return rows
        per_cpu = (self.jobs["gpus"] / self.jobs["cpus"]).fill_null(0)
        return rows.with_columns(gpu_work=pl.col("work") * per_cpu.gather(rows["job"]))


def _checkpoints(history: History, grid: Grid) -> pl.DataFrame:
    """Return the work that each checkpoint kept, as run time on the nodes that did it."""
    kept = history.select(r.Checkpointed, home="peer", site="runner", kept="kept")
    speeds = pl.lit(pl.Series([site.machine.speed for site in grid.sites]))
    there = speeds.gather("site") * node_speeds(kept, history, grid)
    return kept.select(*ATTEMPT, "site", served=pl.col("kept") * speeds.gather("home") / there)


def _with_costs(tables: Tables, checkpoints: pl.DataFrame, grid: Grid) -> Tables:
    """Add `costs` and each job's `cost`, if any site has a price."""
    fixed_prices = pl.Series([float(site.machine.price) for site in grid.sites])
    some_vary = any(site.meter and site.meter.price for site in grid.sites)
    if not (fixed_prices.max() or some_vary):
        return tables
    jobs, pieces = tables.jobs, tables.pieces
    cost = pl.col("work") * pl.lit(fixed_prices).gather("site")
    costs = tables.work().select("job", "site", cost=cost)
    if some_vary and pieces is not None:
        of_ran = pieces.filter(jobs.select(RAN).to_series().gather(pieces["job"]))
        costs = pl.concat([costs, charges(grid, of_ran, jobs, checkpoints)])
    by_job = costs.group_by(id="job").agg(pl.sum("cost").round(6))
    jobs = jobs.join(by_job, on="id", how="left", maintain_order="left")
    return replace(tables, jobs=jobs, costs=costs)


def _with_gpus_as_taken(jobs: pl.DataFrame, history: History) -> pl.DataFrame:
    """Set `gpus` to what each job's last attempt took, since the size of a shard varies by GPU."""
    attempts = history.pool_holdings().group_by(ATTEMPT).agg(pl.sum("parts"))
    last = attempts.sort("attempt").unique("job", keep="last")
    gpus = (last["parts"] / GPU_PARTS).round(6)
    return jobs.with_columns(jobs["gpus"].clone().scatter(last["job"], gpus))


def _tables_of_chunk(chunk: Chunk, grid: Grid) -> tuple[pl.DataFrame, ...]:
    """Return a chunk's jobs in order of id, its stays, those in vain, and any pieces."""
    attempts = chunk.select(r.Started, site="peer", start="time", slots="slots", blocked="blocked")
    attempts = join_attempts(attempts, chunk.select(r.Ended, end="time", ending="ending"))
    outcomes = chunk.select(r.Concluded, state="state", returned="time")
    results = outcomes.filter(RAN).drop("state")
    if len(parts := chunk.select(r.PartAwarded, first="first", part_cpus="cpus")):
        attempts, results = join_attempts(attempts, parts), _for_each_part(results, parts)
    attempts = join_attempts(attempts, results)

    # The protocol gives an attempt number even to an award that a site refused. The numbers that
    # users see count only the attempts that a site took up.
    replacements = chunk.select(r.Replaced, why="cause").filter(pl.col("why").is_in(TAKEN_UP))
    earlier = pl.DataFrame(schema={"job": pl.Int64, "attempt": pl.Int64, "earlier": pl.UInt32})
    if len(replacements):
        earlier = (
            attempts.join(replacements, on="job", suffix="_lost")
            .filter(pl.col("attempt_lost") < pl.coalesce("^first$", "attempt"))
            .group_by(ATTEMPT)
            .len("earlier")
        )
    stays = stays_of(join_attempts(attempts, earlier), chunk)
    if any(site.node_names for site in grid.sites):
        stays = with_node_lists(stays, chunk, grid)

    # Only the attempt that counted has been joined to a result.
    is_counted = pl.col("returned").is_not_null()
    transfers = pl.concat(chunk.select(k, transfer="took") for k in (r.Staged, r.Shipped))
    counted = join_attempts(attempts.filter(is_counted), transfers.group_by(ATTEMPT).sum())
    served = stays.filter(is_counted).select("job", "served")
    # A co-allocated job runs in parts at several sites. It is listed at the site of its widest
    # part, and lasts until its last part ends.
    if len(parts):
        by_parts = counted.sort(ATTEMPT).group_by("job")
        counted = by_parts.agg(pl.first("site"), pl.exclude("site").max())
        by_attempt = stays.filter(is_counted).group_by(ATTEMPT).agg(pl.sum("served"))
        served = by_attempt.group_by("job").agg(pl.max("served"))

    def by_job(table: pl.DataFrame) -> pl.DataFrame:
        """Spread the table over a row for each job of the chunk, with nulls where it has none."""
        rows = np.full(len(chunk.jobs), -1)
        rows[table["job"].to_numpy() - chunk.jobs.start] = np.arange(len(table))
        return rows_or_nulls(table, rows, without=["job"])

    # An attempt that was cancelled while it ran, or is still running, has no replacement or result.
    unfinished = attempts.filter(pl.col("ending").is_in([Ending.CANCELLED, Ending.RUNNING]))
    if len(unfinished):
        unfinished = unfinished.join(replacements, ATTEMPT, "anti")
    is_unfinished = np.zeros(len(chunk.jobs), bool)
    is_unfinished[unfinished["job"].to_numpy() - chunk.jobs.start] = True

    def count_by_job(table: pl.DataFrame) -> NDArray[np.uint32]:
        places = table["job"].to_numpy() - chunk.jobs.start
        return np.bincount(places, minlength=len(chunk.jobs)).astype(np.uint32)

    losses = replacements.filter(pl.col("why").is_in(REPLANS))
    job_columns = (
        pl.DataFrame({"is_unfinished": is_unfinished}),
        by_job(outcomes.select("job", pl.col("state").cast(pl.Int8))),
        by_job(counted).select(
            pl.col("site").cast(pl.Int32),
            "start",
            "returned",
            "blocked",
            pl.col("transfer").fill_null(0),
            finish="end",
        ),
        by_job(served if len(served) == len(counted) else served.group_by("job").sum()),
        pl.DataFrame({"replacements": count_by_job(replacements), "losses": count_by_job(losses)}),
    )

    is_in_vain = ~is_counted & (pl.col("ending") != Ending.RUNNING)
    in_vain = stays.filter(is_in_vain).select(
        *ATTEMPT, "served", part_cpus=pl.coalesce("^part_cpus$", pl.lit(None, pl.Int64))
    )
    stays = stays.select(
        pl.col("job", "site", "slots").cast(pl.Int32),
        "start",
        "end",
        "^node_(list|count)$",
        pl.col("ending").cast(pl.Int8),
        in_vain=pl.when(is_in_vain).then("served"),
        # This is false if the attempt was resized, and null for its last stay.
        is_suspended=pl.col("then") == 0,
        attempt=pl.col("earlier").fill_null(0) + 1,
        **({"part_cpus": "part_cpus", "part_served": "served"} if len(parts) else {}),
    )
    pieces = pieces_of(attempts, chunk) if grid.has_meters else pl.DataFrame()
    return pl.concat(job_columns, how="horizontal"), stays, in_vain, pieces


def _for_each_part(results: pl.DataFrame, parts: pl.DataFrame) -> pl.DataFrame:
    """Repeat each co-allocated job's result for all its parts.

    The record of the job's outcome names only the last part.
    """
    others = (
        join_attempts(results, parts).drop("attempt", "part_cpus").join(parts, on=["job", "first"])
    )
    return pl.concat([results, others.select(results.columns)]).unique(ATTEMPT)


def jobs_tables(setup: Setup, tables: Tables) -> Iterator[pl.DataFrame]:
    """Yield the rows of jobs.csv in batches."""
    money = {term: term for term in ("cost", "budget", "deadline") if term in tables.jobs.columns}
    further = {
        "gpus": ("gpus", pl.col("gpus").fill_null(0)),
        "partition": ("partition", pl.col("partition")),
        "workflow": ("workflow", pl.col("workflow")),
        "held": ("eligible", pl.when(column_or("was_eligible", True)).then("submit")),
        "wait": ("recorded_wait", (pl.col("wait") * SECOND).round().cast(pl.Int64)),
        "is_measured": ("is_measured", pl.col("is_measured")),
    }
    stated = dict(named for source, named in further.items() if source in tables.jobs.columns)
    for rows in tables.jobs.iter_slices(ROWS_AT_ONCE):
        yield rows.select(
            job="name",
            home=_named("home", setup.grid.names),
            site=_named("site", setup.plan.grid.names),
            state=_label("state", {state.value: state.label for state in State}),
            submit=pl.col("submit") - column_or("held", 0),
            start="start",
            finish="finish",
            returned="returned",
            cpus="cpus",
            attempts=pl.col("replacements").cast(pl.Int64) + (RAN | pl.col("is_unfinished")),
            user="user",
            vo="vo",
            reason=reason(setup, tables.refusals, rows["state"]),
            **money,
            **stated,
        )


def allocations_tables(setup: Setup, tables: Tables) -> Iterator[pl.DataFrame]:
    """Yield the rows of allocations.csv in batches."""
    machines = [site.machine for site in setup.plan.grid.sites]
    nodes, cpus = pl.col("slots").cast(pl.Int64), pl.col("cpus")
    if "max_cpus" in tables.jobs.columns:
        taken = nodes * pl.lit(pl.Series([m.cpus_per_slot for m in machines])).gather("site")
        cpus = pl.min_horizontal(taken, pl.coalesce("max_cpus", cpus).cast(pl.Int64))
    # Where the slots are CPUs that are only counted, a job has a fraction of a node.
    if any(m.slots != m.nodes and not m.named_nodes for m in machines):
        per_node = pl.Series([m.slots_per_node for m in machines])
        nodes = nodes / pl.lit(per_node).gather("site")
    further = {"gpus": pl.col("gpus").fill_null(0)} if "gpus" in tables.jobs.columns else {}
    if "node_list" in tables.allocations.columns:
        nodes, further["node_list"] = pl.coalesce("node_count", nodes), pl.col("node_list")
    has_result = pl.col("ending").is_in(list(RESULTS))
    stays, jobs = tables.allocations, tables.jobs.select("name", "home", "^(cpus|max_cpus|gpus)$")
    order = np.lexsort([stays[key].to_numpy() for key in ("attempt", "job", "site", "start")])
    for first in range(0, len(stays) or 1, ROWS_AT_ONCE):
        rows = stays[order[first : first + ROWS_AT_ONCE]]
        yield rows.hstack(jobs[rows["job"]]).select(
            job="name",
            home=_named("home", setup.grid.names),
            attempt=pl.col("attempt").cast(pl.Int64),
            site=_named("site", setup.plan.grid.names),
            nodes=nodes,
            cpus=pl.coalesce("^part_cpus$", cpus),
            start="start",
            end="end",
            outcome=pl.when("is_suspended")
            .then(pl.lit("suspended"))
            .when(~pl.col("is_suspended"))
            .then(pl.lit("resized"))
            .when(has_result & pl.col("in_vain").is_not_null())
            .then(pl.lit("discarded"))
            .otherwise(_label("ending", {ending.value: ending.name.lower() for ending in Ending})),
            **further,
        )


def _named(column: str, names: list[str]) -> pl.Expr:
    return pl.lit(pl.Series(names)).gather(column)


def _label(column: str, labels: dict[int, str]) -> pl.Expr:
    return pl.col(column).replace_strict(labels, return_dtype=pl.String)


def workload_table(setup: Setup) -> pl.LazyFrame:
    """Return the run's input jobs, in the order of jobs.csv.

    The table can be used as the workload of another run.
    """
    jobs = setup.jobs
    stated = [column for column in jobs.columns if column in _AS_THEY_ARE and jobs[column].count()]
    clusters = filter(None, (site.machine.cluster for site in setup.grid.sites))
    is_all_given = any(p.gives_all_memory for cluster in clusters for p in cluster.partitions)
    if is_all_given and not (jobs["memory"].max() or "omits_memory" in jobs.columns):
        stated.remove("memory")  # A column of zeros would say that the jobs asked for no memory.
    requires = pl.col("requires").cast(pl.String).str.replace_all("\n", " ").replace("", None)
    eligible = []
    if "held" in jobs.columns:
        eligible = [pl.col("eligible") / SECOND]
        jobs = jobs.with_columns(
            pl.col("submit") - pl.col("held").fill_null(0),
            pl.col("^wait$") + pl.col("held").fill_null(0) / SECOND,
            eligible="submit",
        )
    return jobs.lazy().select(
        pl.col("name").alias("id"),
        pl.col("home").map_batches(
            pl.Series(setup.grid.names).gather, pl.String, is_elementwise=True
        ),
        (pl.col("submit", "runtime", "estimate") / SECOND).round(6),
        *stated,
        *eligible,
        *([requires] if (jobs["requires"] != "").any() else []),
    )


def in_seconds(table: pl.DataFrame) -> pl.DataFrame:
    # Polars divides by multiplying with the reciprocal, which can leave the last digit wrong.
    times = [column for column in _TIMES if column in table.columns]
    return table.with_columns((pl.col(column) / SECOND).round(6) for column in times)


def as_csv_cells(table: pl.DataFrame, later: Iterable[pl.DataFrame] = ()) -> pl.DataFrame:
    """Return the table with its times as exact decimal seconds, and users' text escaped.

    A reader such as polars takes a column's type from its first 100 rows. A column's first fraction
    may come after those rows, in this table or in the `later` batches of the file. The column's
    first value is then written with `.0`, so that the column is not read as integers.
    """
    times = [column for column in _TIMES if column in table.columns]

    def with_fractions(rows: pl.DataFrame) -> set[str]:
        return {column for column in times if (rows[column] % SECOND != 0).any()}

    fractional = with_fractions(table).union(*map(with_fractions, later))
    misleading = fractional - with_fractions(table.head(100))

    def seconds(column: str) -> pl.Expr:
        whole, micros = pl.col(column) // SECOND, pl.col(column) % SECOND
        if column not in fractional:
            return whole
        decimals = micros.cast(pl.String).str.zfill(6).str.strip_chars_end("0")
        text = pl.format("{}.{}", whole, decimals).str.strip_suffix(".")
        if column in misleading:
            is_first = whole.is_not_null().cum_sum() == 1
            text = pl.when(is_first & (micros == 0)).then(text + ".0").otherwise(text)
        return text.alias(column)

    texts = (table[column] for column in _USERS_TEXT if column in table.columns)
    risky = (text.name for text in texts if text.str.contains(_RISKY_START).any())
    return table.with_columns(*map(seconds, times), *map(escape_formulas, risky))


def escape_formulas(column: str) -> pl.Expr:
    """Put a `'` before each text that a spreadsheet would take for a formula."""
    return pl.col(column).str.replace(f"^({_LIKE_A_FORMULA})", "'${1}")


def unescape_formulas(column: str) -> pl.Expr:
    """Undo `escape_formulas`."""
    return pl.col(column).str.replace(f"^'({_LIKE_A_FORMULA})", "${1}")
