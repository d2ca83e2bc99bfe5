"""Reads the rows of allocations.csv, and adds the GPUs and the names of nodes that charts show."""

from typing import Any

import polars as pl

from peergrid.scenarios.results.stored import StoredRun, read_stored
from peergrid.scenarios.results.tables import unescape_formulas


def read_stays(run: StoredRun) -> pl.DataFrame:
    def read(file: Any) -> pl.DataFrame:
        rows = pl.scan_csv(file, infer_schema=False)
        return rows.select(
            pl.col("^gpus$").cast(pl.Float64), unescape_formulas("^node_list$")
        ).collect()

    none = {"gpus": pl.lit(0), "node_list": pl.lit(None, pl.String)}
    further = read_stored(run.folder / "allocations.csv", read)
    return run.allocations.with_columns(**none).with_columns(*further)
