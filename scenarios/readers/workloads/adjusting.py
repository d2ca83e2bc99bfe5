"""Scales the number of a workload's jobs, and assigns them to virtual organizations (VOs).

A VO is a community of users, much like an account in Slurm. A workflow is copied or left out only
as a whole.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl

from peergrid.scenarios.columns import column_or
from .log import MOMENTS

_DAY = 86_400


def resample(
    jobs: pl.DataFrame, scale: float, rng: np.random.Generator, begins: float | None = None
) -> pl.DataFrame:
    """Returns `scale` times as many jobs, in the same span of time.

    A scale below 1 takes a random subset. A scale above 1 adds copies of random jobs, which are
    moved by whole days if the log is long enough. Jobs that were submitted before `begins` are not
    copied, and no copy is moved to before that time.
    """
    if "workflow" in jobs.columns:
        return _by_whole_workflows(jobs, lambda units: resample(units, scale, rng, begins))
    if scale <= 1:
        return jobs[np.sort(rng.permutation(len(jobs))[: round(len(jobs) * scale)])]
    within = jobs if begins is None else jobs.filter(pl.col("submit") >= begins)
    if not (extra := round(len(within) * scale) - len(within)):
        return jobs
    copies = within[np.resize(rng.permutation(len(within)), extra)]
    submit = within["submit"].to_numpy()
    first, last = submit.min(), submit.max()
    old = copies["submit"].to_numpy()
    if last - first >= 2 * _DAY:
        new = old + _DAY * rng.integers(-((old - first) // _DAY), (last - old) // _DAY + 1)
    else:
        new = first + np.floor(rng.random(len(old)) * (last - first))
    copy_number = pl.int_range(pl.len()) // len(within) + 1
    moved = (pl.col(moment) + (new - old) for moment in MOMENTS if moment in jobs.columns)
    return pl.concat([jobs, copies.with_columns(*moved, id=pl.format("{}+{}", "id", copy_number))])


def grown(
    jobs: pl.DataFrame, growth: float, rng: np.random.Generator, begins: float | None = None
) -> pl.DataFrame:
    """Adds copies of jobs, to raise the work by the share `growth`. Below 0, it removes jobs.

    A copy is submitted a week before or after its original, so the rhythm of days, weeks and
    seasons stays. In a log of under four weeks it is moved by a day, and in one of under four days
    it is not moved. Jobs that were submitted before `begins` are neither copied nor left out.
    """
    if "workflow" in jobs.columns:
        return _by_whole_workflows(jobs, lambda units: grown(units, growth, rng, begins))
    if "id" not in jobs.columns:
        jobs = jobs.with_columns(id=pl.col("number").cast(pl.String))
    rows = (jobs["submit"] >= (begins or -np.inf)).arg_true().to_numpy()
    if not len(rows):
        return jobs
    chosen = rows[_share_of_work(jobs[rows], abs(growth) % 1, rng)]
    if growth < 0:
        return jobs[np.setdiff1d(np.arange(len(jobs)), chosen)]
    rounds = [*[rows] * int(growth), chosen]
    copies = jobs[np.concatenate(rounds)]
    number = pl.Series(np.repeat(np.arange(len(rounds)) + 1, list(map(len, rounds))))
    submit, old = jobs["submit"].to_numpy()[rows], copies["submit"].to_numpy()
    first, last = submit.min(), submit.max()
    step = next((step for step in (7 * _DAY, _DAY) if last - first >= 4 * step), 0)
    shift = step * rng.choice([-1, 1], len(old))
    shift = np.where((old + shift < first) | (old + shift > last), -shift, shift)
    moved = (pl.col(moment) + shift for moment in MOMENTS if moment in jobs.columns)
    copies = copies.with_columns(*moved, id=pl.format("{}+g{}", "id", number))
    return pl.concat([jobs, copies], how="vertical_relaxed")


def _by_whole_workflows(
    jobs: pl.DataFrame, choose: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame:
    """Lets `choose` copy and leave out *units*, which are whole workflows and the other jobs.

    `choose` sees each unit as one job with all of its work. The id of that job is empty, so the id
    of a copy is just the ending that its names get.
    """
    row = pl.col("unit")
    unit = pl.when(pl.col("workflow").is_null()).then(row).otherwise(row.min().over("workflow"))
    jobs = jobs.with_row_index("unit").with_columns(unit=unit)
    work = pl.min_horizontal("runtime", "estimate").dot("cpus") / pl.max("cpus")
    units = (
        jobs.group_by("unit", maintain_order=True)
        .agg(pl.max("^(partition|gpus|cpus)$"), arrival=pl.min("submit"), runtime=work)
        .with_columns(id=pl.lit(""), submit="arrival", estimate="runtime")
    )
    chosen = choose(units).select("unit", suffix="id", shift=pl.col("submit") - pl.col("arrival"))
    return as_copies(chosen.join(jobs, "unit", maintain_order="left_right").drop("unit"))


def as_copies(jobs: pl.DataFrame) -> pl.DataFrame:
    """Moves each job by its column `shift`, and adds its `suffix` to its names and its parents'."""
    if "after" in jobs.columns:
        cells = jobs.select("after", "suffix").iter_rows()
        texts = [cell and cell.replace("\n", f"{suffix}\n") + suffix for cell, suffix in cells]
        jobs = jobs.with_columns(after=pl.Series(texts, dtype=pl.String))
    names = pl.col("^(id|workflow|bag)$") + pl.col("suffix")
    moved = (pl.col(moment) + pl.col("shift") for moment in MOMENTS if moment in jobs.columns)
    return jobs.with_columns(*moved, names).drop("shift", "suffix")


def _share_of_work(jobs: pl.DataFrame, share: float, rng: np.random.Generator) -> list[int]:
    """Picks jobs that together have this share of the work, and returns their rows.

    The picks are spread evenly over the partitions, and over large and small jobs. A few jobs have
    most of a log's work, so the work of a plain random sample would be far off.
    """
    run = pl.min_horizontal("runtime", "estimate").clip(1)
    table = jobs.select(
        kind=pl.struct("^partition$", has_gpus=column_or("gpus", 0) > 0),
        work=run * pl.max_horizontal("cpus", "^gpus$"),
        row=pl.int_range(pl.len()),
    )[rng.permutation(len(jobs))]
    picked, owed = [], defaultdict[object, float](float)
    by_size = table.sort("work", descending=True, maintain_order=True)
    for kind, work, row in by_size.with_columns(pl.col("kind").rank("dense")).iter_rows():
        owed[kind] += share * work
        if owed[kind] >= work / 2:
            owed[kind] -= work
            picked.append(row)
    return sorted(picked)


def with_drawn_vos(
    jobs: pl.DataFrame, weights: Mapping[str, float], rng: np.random.Generator
) -> pl.DataFrame:
    """Draws a VO for each job, by weight. All the jobs of one user go to the same VO.

    A name may be a path, such as `atlas/higgs`, which gives the group too.
    """
    draws = (
        jobs["user"].rank("dense") - 1 if "user" in jobs.columns else pl.Series(range(len(jobs)))
    )
    odds = np.array(list(weights.values()))
    drawn = rng.choice(len(odds), draws.n_unique(), p=odds / odds.sum())[draws.to_numpy()]
    paths = pl.Series(list(weights)).gather(drawn).str.splitn("/", 2)
    return jobs.with_columns(paths.struct.rename_fields(["vo", "group"]).struct.unnest())


def with_mapped_vos(jobs: pl.DataFrame, groups: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    """Fills in each missing VO from the job's group. `groups` lists the groups of each VO.

    Raises ValueError if the jobs have no groups, or if two VOs list the same group.
    """
    if "group" not in jobs.columns:
        raise ValueError("the file has no group column to map")
    vo_of: dict[str, str] = {}
    for vo, members in groups.items():
        for group in members:
            if vo_of.setdefault(group, vo) != vo:
                raise ValueError(f"group {group!r} is in both {vo_of[group]!r} and {vo!r}")
    mapped = pl.col("group").replace_strict(vo_of, default=None, return_dtype=pl.String)
    return jobs.with_columns(vo=pl.coalesce("^vo$", mapped))
