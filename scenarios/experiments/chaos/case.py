"""A scenario as the shrinker edits it: plain tables, and the jobs that are listed one by one."""

import csv
import io
import os
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w
from pydantic_core import to_jsonable_python

from peergrid.scenarios.readers.workloads.log import SCHEMA, Reader
from peergrid.scenarios.setup.expanded import ExpandedSite, Intake
from peergrid.scenarios.setup.sites import expand_sites
from peergrid.scenarios.spec import own
from peergrid.scenarios.spec.overrides import Document
from peergrid.scenarios.spec.schema import Scenario
from peergrid.scenarios.spec.workload import Source

SCENARIO = "scenario.toml"
JobRow = dict[str, Any]
_NOT_YET_APPLIED = ("data_per_cpu_second", "output_ratio", "serial")  # of [workload], to a list


@dataclass
class Case:
    document: Document
    jobs: dict[str, list[JobRow]] = field(default_factory=dict)  # by site

    @classmethod
    def of(cls, scenario: Scenario) -> "Case":
        return cls(_without_nulls(to_jsonable_python(scenario._as_given)))

    def with_jobs_listed(self, scenario: Scenario, read: Reader) -> "Case":
        """Each copy of a site, and each part of a split log, gets a table of its own."""
        document = deepcopy(self.document)
        tables = {table["name"]: table for table in document["site"]}
        sites = expand_sites(scenario, Intake(), read)
        document["site"] = [_alone(site, tables[site.table.name]) for site in sites]
        stated = document.get("workload", {})
        document["workload"] = {key: stated[key] for key in _NOT_YET_APPLIED if key in stated}
        return Case(document, {s.name: _rows(s.jobs) for s in sites if s.jobs is not None})

    def files(self, folder: Path) -> dict[str, str]:
        """The text of each, for that folder. Users' code stays where it is, to be mended there."""
        document, files = deepcopy(self.document), {}
        for number, site in enumerate(document["site"], 1):
            if rows := self.jobs.get(site["name"]):
                name = f"jobs-{number}-{re.sub(r'[^A-Za-z0-9_-]', '_', site['name'])[:40]}.csv"
                site.setdefault("workload", {})["file"], files[name] = name, _as_csv(rows)
            elif site["name"] in self.jobs:
                site.pop("workload", None)
        for table in _tables_in(document):
            for key in own.GROUPS:
                if found := own.file_and_name(table.get(key)):
                    path = os.path.relpath(found[0].resolve(), folder.resolve())
                    table[key] = f"{path}:{found[1]}"
        return {SCENARIO: tomli_w.dumps(document), **files}

    def save(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in self.files(folder).items():
            (folder / name).write_text(text, "utf-8")
        return folder / SCENARIO


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _tables_in(document: Document) -> Iterator[Document]:
    """Those that may name users' code."""
    yield from (document.get(name, {}) for name in ("grid", "scheduler"))
    yield from (site.get("scheduler", {}) for site in document["site"])


def _alone(site: ExpandedSite, table: Document) -> Document:
    alone = {
        key: deepcopy(value) for key, value in table.items() if key not in ("count", "workload")
    }
    alone["name"] = site.name
    if not {"nodes", "node_types", "hardware"} & alone.keys():  # its log no longer tells its size
        alone |= {"nodes": site.nodes, "cpus_per_node": site.cpus_per_node}
    if site.source:
        defaults = set(Source.model_fields) - {"warm_up"}
        alone["workload"] = site.source.model_dump(include=defaults, exclude_defaults=True)
    return alone


def _rows(jobs: pl.DataFrame) -> list[JobRow]:
    if "id" not in jobs.columns:
        jobs = jobs.with_columns(id=pl.col("number").cast(pl.String))
    jobs = jobs.select(column for column in SCHEMA if column in jobs.columns).with_columns(
        pl.col("^(after|requires)$").str.replace_all("\n", " ")
    )
    return list(map(_without_nulls, jobs.to_dicts()))


def _as_csv(rows: list[JobRow]) -> str:
    columns = [column for column in SCHEMA if any(column in row for row in rows)]
    writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    return f"{value:.6f}".rstrip("0").removesuffix(".") if isinstance(value, float) else value
