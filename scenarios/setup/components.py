"""The components of a heterogeneous job start together, so they are queued as one job."""

from collections import Counter

import polars as pl

ASKED = (
    *("cpus", "memory", "gpus", "gpu_type", "nodes", "exclusive", "partition", "features"),
    *("gpu_share", "gpu_shards", "mps", "all_memory", "omits_memory"),
)
_SUMMED = ("cpus", "memory", "gpus", "nodes")
_LONGEST = ("runtime", "estimate", "overrun", "eligible")


def components_without(*columns: str) -> pl.Expr:
    """The column `components`, if there is one, as if they did not state these."""
    stated = rf'"({"|".join(columns)})":("(?:[^"\\]|\\.)*"|[^,}}]*)'
    return pl.col("^components$").str.replace_all(stated, '"$1":null')


def with_components_merged(jobs: pl.DataFrame, repaired: Counter[str]) -> pl.DataFrame:
    """The first one's row stands for all. `components` has what each asks, as lines of JSON."""
    rows, present = jobs.with_row_index("row"), set(jobs.columns)
    asked = pl.struct(column for column in ASKED if column in present).struct.json_encode()
    components = rows.drop_nulls("component_of").with_columns(components=asked)
    # A job that was requeued has its components again, under the same ids.
    again = pl.int_range(pl.len()).over(pl.col("id").str.replace(r"#\d+$", "")).alias("again")
    merged = (
        components.with_columns(again)
        .group_by("component_of", "again")
        .agg(
            pl.exclude(*_SUMMED, *_LONGEST, "components").first(),
            pl.col(present & set(_SUMMED)).sum(),
            pl.col(present & set(_LONGEST)).max(),
            pl.when(pl.len() > 1).then(pl.col("components").str.join("\n")),
        )
        .with_columns(id=pl.col("id").str.replace(r"\+\d+", ""))
        .drop("again")
    )
    repaired += Counter(merged_component=len(components) - len(merged))
    others = rows.filter(pl.col("component_of").is_null())
    return pl.concat([others, merged], how="diagonal").sort("row").drop("row")
