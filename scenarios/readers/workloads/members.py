"""Which VO and group each job belongs to, where a workload's `vos` decides that."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl


def with_drawn_vos(
    jobs: pl.DataFrame, weights: Mapping[str, float], rng: np.random.Generator
) -> pl.DataFrame:
    """A name may be a path, such as `atlas/higgs`. A user's jobs all go to the same one."""
    draws = (
        jobs["user"].rank("dense") - 1 if "user" in jobs.columns else pl.Series(range(len(jobs)))
    )
    odds = np.array(list(weights.values()))
    drawn = rng.choice(len(odds), draws.n_unique(), p=odds / odds.sum())[draws.to_numpy()]
    paths = pl.Series(list(weights)).gather(drawn).str.splitn("/", 2)
    return jobs.with_columns(paths.struct.rename_fields(["vo", "group"]).struct.unnest())


def with_mapped_vos(jobs: pl.DataFrame, groups: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    """Raises ValueError with the cause."""
    if "group" not in jobs.columns:
        raise ValueError("the file has no group column to map")
    vo_of: dict[str, str] = {}
    for vo, members in groups.items():
        for group in members:
            if vo_of.setdefault(group, vo) != vo:
                raise ValueError(f"group {group!r} is in both {vo_of[group]!r} and {vo!r}")
    mapped = pl.col("group").replace_strict(vo_of, default=None, return_dtype=pl.String)
    return jobs.with_columns(vo=pl.coalesce("^vo$", mapped))
