"""Makes a failing scenario small, for as long as it still fails in the same way.

A `Case` is the scenario in a form that is easy to edit, and a `Cut` is one way to make it smaller,
such as removing faults. For each cut, the shrinker first tries to remove all the parts at once. It
then tries half of them at a time, then a quarter, and so on, until nothing more can go.

Nothing here is random. Each try is saved and read back, so the files that the user gets are the
ones that were judged. No cut makes a fault permanent, since a permanent fault can leave jobs
unfinished even when there is no bug.
"""

import csv
import io
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
import tomli_w
from pydantic_core import to_jsonable_python

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.readers.workloads.log import SCHEMA, Log, Reader, Reading
from peergrid.scenarios.results.inputs import keep
from peergrid.scenarios.setup.expanded import Diagnostics, ExpandedSite
from peergrid.scenarios.setup.sites import expand_sites
from peergrid.scenarios.spec import own
from peergrid.scenarios.spec.in_memory import MemoryFile, leaves, mapped, with_code_named
from peergrid.scenarios.spec.loading import Document, load
from peergrid.scenarios.spec.schema import Scenario
from peergrid.scenarios.spec.workload import Source
from .trial import Verdict, judge
from .watch import OutOfTimeError

SCENARIO = "scenario.toml"
JobRow = dict[str, Any]
# These keys of [workload] still apply once the jobs are listed in a table, so they are kept.
_NOT_YET_APPLIED = ("data_per_cpu_second", "output_ratio", "serial")

KeyPath = tuple[str | int, ...]
# These keys are never cut, since without them a table would be invalid or mean something else.
_NEEDED = {
    "grid": {"policy"},
    "site": {"name", "nodes", "node_types", "hardware", "workload"},
    "workload": {"model", "file", "jobs", "runtime", "duration"},
    "fault": {"kind", "site", "sites", "role", "at", "duration", "node"}
    | {"share", "links", "trace", "until"},
}
_NEEDED_COLUMNS = ("id", "submit", "runtime", "cpus")
_TIMES = ("submit", "runtime", "estimate")


@dataclass
class Case:
    """A scenario as the shrinker edits it: plain tables, and each site's jobs as a list of rows."""

    document: Document
    jobs: dict[str, list[JobRow]] = field(default_factory=dict)

    @classmethod
    def of(cls, scenario: Scenario) -> "Case":
        def stored(value: object) -> object:
            return value if isinstance(value, MemoryFile) else to_jsonable_python(value)

        return cls(_without_nulls(mapped(with_code_named(scenario._as_given)[0], stored)))

    def with_jobs_listed(self, scenario: Scenario, read: Reader) -> "Case":
        """The same case with every job listed, so that jobs can be cut one by one.

        Each copy of a site, and each part of a split log, gets a `[[site]]` table of its own.
        """
        document = deepcopy(self.document)
        tables = {table["name"]: table for table in document["site"]}
        sites = expand_sites(scenario, Diagnostics(), read)
        document["site"] = [_alone(site, tables[site.table.name]) for site in sites]
        stated = document.get("workload", {})
        document["workload"] = {key: stated[key] for key in _NOT_YET_APPLIED if key in stated}
        return Case(document, {s.name: _rows(s.jobs) for s in sites if s.jobs is not None})

    def files(self, folder: Path) -> dict[str, str]:
        """The name and the text of each file of the case, for saving in this folder.

        The scenario refers to a user's code by its path, and the code is not copied. A replay then
        runs the code as it is at that time, so the user can test a fix.
        """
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
        document = mapped(document, lambda v: v.saved_as if isinstance(v, MemoryFile) else v)
        return {SCENARIO: tomli_w.dumps(document), **files}

    def save(self, folder: Path) -> Path:
        """Write the case's files, and return the path of the scenario."""
        folder.mkdir(parents=True, exist_ok=True)
        for file in leaves(self.document):
            if isinstance(file, MemoryFile):
                keep(folder, file.saved_as, file.data)
        for name, text in self.files(folder).items():
            (folder / name).write_text(text, "utf-8")
        return folder / SCENARIO


@dataclass(frozen=True)
class Cut:
    """One way to make a case smaller: `parts` lists what can go, and `remove` takes some out."""

    parts: Callable[[Case], list[Any]]
    remove: Callable[[Case, list[Any]], None]

    def without(self, case: Case, parts: list[Any]) -> Case:
        """Return a copy of the case without these parts.

        The copy shares its jobs' rows with the original, so a cut must never edit a row in place.
        """
        smaller = Case(deepcopy(case.document), {s: list(rows) for s, rows in case.jobs.items()})
        self.remove(smaller, parts)
        return smaller


@dataclass(frozen=True)
class Shrunk:
    """The smallest failing case that has been found, with its verdict."""

    case: Case
    verdict: Verdict
    tries: int = 0
    is_out_of_time: bool = False

    @property
    def size(self) -> str:
        counts = {
            "site": self.verdict.sites,
            "job": self.verdict.jobs,
            "fault": len(FAULTS.parts(self.case)),
            "setting": len(SETTINGS.parts(self.case)),
        }
        return ", ".join(
            f"1 {what}" if count == 1 else f"{count:,} {what}s" for what, count in counts.items()
        )


def shrink(
    failed: Verdict,
    seconds: float,
    progress: Callable[[Shrunk], None] = lambda best: None,
) -> Shrunk:
    """Shrink a failed run's scenario for at most `seconds`. `progress` is told of each try."""
    with TemporaryDirectory() as folder:
        shrinker = _Shrinker(failed, Path(folder), time.monotonic() + seconds, progress)
        try:
            shrinker.run()
        except OutOfTimeError:
            return replace(shrinker.best, is_out_of_time=True)
        return shrinker.best


class _Shrinker:
    """Applies the cuts to the best case so far, until no cut makes the case smaller."""

    def __init__(
        self,
        failed: Verdict,
        folder: Path,
        give_up: float,
        progress: Callable[[Shrunk], None],
    ) -> None:
        self.best = Shrunk(Case.of(failed.scenario), failed)
        self._kind, self._folder, self._give_up = failed.kinds[0], folder, give_up
        self._code, self._progress = failed.scenario._code, progress
        self._is_strict = failed.is_strict
        self._refused: set[int] = set()
        self._logs = lru_cache(100)(lambda path, reading, text: read_log(path, reading))

    def run(self) -> None:
        """Apply the cuts until nothing changes. Cuts that make later tries cheaper come first."""
        before = None
        self._progress(self.best)
        while self.best.case != before:
            before = self.best.case
            for cut in (FAULTS, FAILURES, SITES, WORKLOADS):
                self._apply(cut)
            if not self.best.case.jobs:
                self._try(self.best.case.with_jobs_listed(self.best.verdict.scenario, self._read))
            for cut in (JOBS, SITES, SETTINGS, COLUMNS, FRACTIONS, NODES, WIDTHS):
                self._apply(cut)

    def _apply(self, cut: Cut) -> None:
        """Try to remove the cut's parts in ever smaller chunks.

        The chunks are tried from last to first, so that a removal does not shift the chunks that
        have yet to be tried.
        """
        size = len(parts := cut.parts(self.best.case))
        while size:
            for start in reversed(range(0, len(parts), size)):
                chunk = parts[start : start + size]
                if chunk and self._try(cut.without(self.best.case, chunk)):
                    parts = cut.parts(self.best.case)
            size = 0 if size == 1 else (min(size, len(parts)) + 1) // 2

    def _try(self, case: Case) -> bool:
        """Keep the case if it fails in the same way. An invalid scenario counts as passing."""
        if (mark := hash(repr(case))) in self._refused:
            return False
        self.best = replace(self.best, tries=self.best.tries + 1)
        with suppress(InputError):
            scenario = load(case.save(self._folder))
            scenario._code = self._code
            verdict = judge(scenario, self._read, self._give_up, self._is_strict)
            if self._kind in verdict.kinds:
                self.best = replace(self.best, case=case, verdict=verdict)
        self._progress(self.best)
        if self.best.case is not case:
            self._refused.add(mark)
        return self.best.case is case

    def _read(self, path: Path, reading: Reading) -> Log:
        """Read a log through a cache.

        Each try writes its files under the same names, so the cache key of such a file includes the
        file's contents.
        """
        return self._logs(path, reading, path.read_bytes() if path.parent == self._folder else None)


# Turning a scenario into a case, and a case into files.


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _tables_in(document: Document) -> Iterator[Document]:
    """Yield the tables that may name a user's code."""
    yield from (document.get(name, {}) for name in ("grid", "scheduler"))
    yield from (site.get("scheduler", {}) for site in document["site"])


def _alone(site: ExpandedSite, table: Document) -> Document:
    """The table of one expanded site, without its jobs."""
    alone = {
        key: deepcopy(value) for key, value in table.items() if key not in ("count", "workload")
    }
    alone["name"] = site.name
    # If the site's size was inferred from its log, state the size, since the log will be cut.
    if not {"nodes", "node_types", "hardware"} & alone.keys():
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


# The cuts. Each has a function that lists its parts, and one that takes some of them out.


def _delete(case: Case, paths: Sequence[KeyPath]) -> None:
    for *parents, last in reversed(paths):
        table: Any = case.document
        for parent in parents:
            table = table[parent]
        del table[last]


def _faults(case: Case) -> list[KeyPath]:
    return [("fault", number) for number in range(len(case.document.get("fault", ())))]


def _failures(case: Case) -> list[KeyPath]:
    """List the links of each `cut` fault, and the rows of each trace written in the scenario."""
    return [
        ("fault", number, key, place)
        for number, fault in enumerate(case.document.get("fault", ()))
        for key in ("links", "trace")
        if isinstance(fault.get(key), list) and len(fault[key]) > 1
        for place in range(len(fault[key]))
    ]


def _sites(case: Case) -> list[str]:
    return [site["name"] for site in case.document["site"]]


def _remove_sites(case: Case, names: list[str]) -> None:
    """Remove the sites, and also the faults, partners and edges that name them."""
    document, gone = case.document, set(names)
    document["site"] = [site for site in document["site"] if site["name"] not in gone]
    case.jobs = {name: rows for name, rows in case.jobs.items() if name not in gone}
    faults = document.get("fault", [])
    for tables, key in ((faults, "sites"), (document["site"], "partners")):
        for table in (table for table in tables if key in table):
            table[key] = [name for name in table[key] if name not in gone]
    for fault in faults:
        if "links" in fault:
            fault["links"] = [link for link in fault["links"] if gone.isdisjoint(link)]
        if isinstance(fault.get("trace"), list):
            fault["trace"] = [row for row in fault["trace"] if row.get("site") not in gone]
    faults[:] = [f for f in faults if f.get("site") not in gone and [] not in f.values()]
    if edges := document.get("topology", {}).get("edges"):
        edges[:] = [edge for edge in edges if gone.isdisjoint(edge)]


def _workloads(case: Case) -> list[KeyPath]:
    return [
        ("site", number, "workload")
        for number, site in enumerate(case.document["site"])
        if "workload" in site and site["name"] not in case.jobs
    ]


def _keys(table: dict[str, Any], path: KeyPath, name: str) -> Iterator[KeyPath]:
    """Yield the path of each key that can be cut.

    A table such as [grid] is itself yielded only once it is empty.
    """
    for key, value in table.items():
        is_heading = key in ("grid", "scheduler", "topology", "network", "workload", "params")
        if key in ("site", "fault") and not path and value:
            for number, inner in enumerate(value):
                yield from _keys(inner, (key, number), key)
        elif is_heading and isinstance(value, dict) and value:
            yield from _keys(value, (*path, key), key)
        elif key not in _NEEDED.get(name, ()):
            yield (*path, key)


def _settings(case: Case) -> list[KeyPath]:
    return list(_keys(case.document, (), ""))


def _jobs(case: Case) -> list[tuple[str, int]]:
    """List the jobs in order of submission, so that one chunk can hold all the late jobs."""
    jobs = [(site, number) for site, rows in case.jobs.items() for number in range(len(rows))]
    return sorted(jobs, key=lambda job: case.jobs[job[0]][job[1]]["submit"])


def _remove_jobs(case: Case, jobs: list[tuple[str, int]]) -> None:
    gone = set(jobs)
    for site, rows in case.jobs.items():
        rows[:] = [row for number, row in enumerate(rows) if (site, number) not in gone]
        left = {row["id"] for row in rows}
        for number, row in enumerate(rows):
            if "after" in row:
                rows[number] = row | {
                    "after": " ".join(p for p in row["after"].split() if p in left)
                }


def _columns(case: Case) -> list[tuple[str, str]]:
    used = ((site, key) for site, rows in case.jobs.items() for row in rows for key in row)
    return [column for column in dict.fromkeys(used) if column[1] not in _NEEDED_COLUMNS]


def _remove_columns(case: Case, columns: list[tuple[str, str]]) -> None:
    for site, rows in case.jobs.items():
        rows[:] = [{k: v for k, v in row.items() if (site, k) not in columns} for row in rows]


def _fractions(case: Case) -> list[tuple[str, int]]:
    """List the jobs that have a time which is not a whole second."""
    return [(s, n) for s, n in _jobs(case) if any(case.jobs[s][n].get(t, 0) % 1 for t in _TIMES)]


def _round_times(case: Case, jobs: list[tuple[str, int]]) -> None:
    for site, number in jobs:
        row = case.jobs[site][number]
        case.jobs[site][number] = row | {t: -(-row[t] // 1) for t in _TIMES if t in row}


def _large_sites(case: Case) -> list[int]:
    return [number for number, site in enumerate(case.document["site"]) if site.get("nodes", 0) > 1]


def _halve_nodes(case: Case, sites: list[int]) -> None:
    """Halve each site's number of nodes, so that it takes fewer jobs to fill the site."""
    for number in sites:
        case.document["site"][number]["nodes"] //= 2


def _wide_jobs(case: Case) -> list[tuple[str, int]]:
    return [(site, number) for site, number in _jobs(case) if case.jobs[site][number]["cpus"] > 1]


def _halve_cpus(case: Case, jobs: list[tuple[str, int]]) -> None:
    for site, number in jobs:
        row = case.jobs[site][number]
        case.jobs[site][number] = row | {"cpus": row["cpus"] // 2}


FAULTS = Cut(_faults, _delete)
FAILURES = Cut(_failures, _delete)
SITES = Cut(_sites, _remove_sites)
WORKLOADS = Cut(_workloads, _delete)
SETTINGS = Cut(_settings, _delete)
JOBS = Cut(_jobs, _remove_jobs)
COLUMNS = Cut(_columns, _remove_columns)
FRACTIONS = Cut(_fractions, _round_times)
NODES = Cut(_large_sites, _halve_nodes)
WIDTHS = Cut(_wide_jobs, _halve_cpus)
