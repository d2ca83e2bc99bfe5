"""The history of a run as a table, with what is needed to read it on its own."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from peers.engines.outcome import Outcome
from peers.records import FIELDS, Kind, Record
from scenarios.build.setup import Setup
from scenarios.errors import InputError

FORMAT = 1
FILE = "history.parquet"
_SCHEMA = dict.fromkeys(FIELDS, pl.Int64)


@dataclass(frozen=True)
class Header:
    peers: list[str]
    slots: list[int]  # by site
    jobs: int
    max_replans: int
    end: int
    format: int = FORMAT


@dataclass(frozen=True)
class History:
    header: Header
    records: pl.DataFrame  # FIELDS; each peer's are in the order it wrote them
    job_names: pl.Series = field(repr=False)  # HOME/JOB, by id

    @classmethod
    def of(cls, setup: Setup, outcome: Outcome) -> "History":
        grid = setup.plan.grid
        rows = np.frombuffer(b"".join(outcome.history), np.int64).reshape(-1, len(FIELDS))
        records = pl.DataFrame(dict(zip(FIELDS, rows.T, strict=True)))
        if (records["time"] > outcome.end).any():
            records = records.filter(pl.col("time") <= outcome.end)
        slots = [site.machine.slots for site in grid.sites]
        header = Header(grid.names, slots, len(setup.jobs), grid.settings.max_replans, outcome.end)
        homes = pl.Series(setup.grid.names).gather(setup.jobs["home"])
        return cls(header, records, homes + "/" + setup.jobs["name"])

    def with_records(self, more: Sequence[Record]) -> "History":
        added = pl.DataFrame(more, _SCHEMA, orient="row")
        return replace(self, records=pl.concat([self.records, added]))

    def select(self, kind: Kind, **renamed: str) -> pl.DataFrame:
        """The job and attempt of each record of one kind, with `new_name="field"` columns."""
        records = self._by_kind.get((kind,), self.records.clear())
        return records.select("job", "attempt", **renamed)

    def write(self, path: Path) -> None:
        is_named = pl.col("kind").is_in([Kind.ACCEPTED, Kind.OUTCOME])
        name = pl.lit(self.job_names).gather(pl.when(is_named).then("job"))
        self.records.with_columns(name=name).write_parquet(
            path, compression_level=1, metadata={"peergrid": json.dumps(asdict(self.header))}
        )

    @classmethod
    def read(cls, folder: Path) -> "History":
        path = folder / FILE
        if not path.is_file():
            raise InputError(f"{folder}: not the result of a run: it has no {FILE}")
        try:
            with path.open("rb") as file:
                stated = json.loads(pl.read_parquet_metadata(file)["peergrid"])
            if stated["format"] != FORMAT:
                raise InputError(f"{path}: has format {stated['format']}: upgrade peergrid")
            table = pl.read_parquet(path, glob=False)
        except (pl.exceptions.PolarsError, OSError, KeyError) as error:
            raise InputError(f"{path}: is damaged: {error}") from None
        header = Header(**stated)
        named = table.select("job", "name").drop_nulls().unique("job")
        ids = pl.DataFrame({"job": pl.int_range(header.jobs, eager=True)})
        names = ids.join(named, on="job", how="left", maintain_order="left").select(
            pl.coalesce("name", pl.format("#{}", "job"))
        )
        return cls(header, table.select(FIELDS), names.to_series())

    @cached_property
    def _by_kind(self) -> dict[tuple[object, ...], pl.DataFrame]:
        return self.records.partition_by("kind", as_dict=True)
