"""The ways in which a case can be made smaller. Each lists its parts, and takes some of them out.

No cut makes a fault last for good, since jobs might then be stranded with good reason.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from .case import Case

KeyPath = tuple[str | int, ...]
# Without these, a table would mean something else, or nothing.
_NEEDED = {
    "grid": {"policy"},
    "site": {"name", "nodes", "node_types", "hardware", "workload"},
    "workload": {"model", "file", "jobs", "runtime", "duration"},
    "fault": {"kind", "site", "sites", "at", "duration", "node"},
}
_NEEDED_COLUMNS = ("id", "submit", "runtime", "cpus")
_TIMES = ("submit", "runtime", "estimate")


@dataclass(frozen=True)
class Cut:
    parts: Callable[[Case], list[Any]]
    remove: Callable[[Case, list[Any]], None]

    def without(self, case: Case, parts: list[Any]) -> Case:
        """Rows of jobs are shared among cases, and so are replaced and never changed."""
        smaller = Case(deepcopy(case.document), {s: list(rows) for s, rows in case.jobs.items()})
        self.remove(smaller, parts)
        return smaller


def _delete(case: Case, paths: Sequence[KeyPath]) -> None:
    for *parents, last in reversed(paths):
        table: Any = case.document
        for parent in parents:
            table = table[parent]
        del table[last]


def _faults(case: Case) -> list[KeyPath]:
    return [("fault", number) for number in range(len(case.document.get("fault", ())))]


def _sites(case: Case) -> list[str]:
    return [site["name"] for site in case.document["site"]]


def _remove_sites(case: Case, names: list[str]) -> None:
    """Whatever names them goes too."""
    document, gone = case.document, set(names)
    document["site"] = [site for site in document["site"] if site["name"] not in gone]
    case.jobs = {name: rows for name, rows in case.jobs.items() if name not in gone}
    faults = document.get("fault", [])
    for tables, key in ((faults, "sites"), (document["site"], "partners")):
        for table in (table for table in tables if key in table):
            table[key] = [name for name in table[key] if name not in gone]
    faults[:] = [f for f in faults if f.get("site") not in gone and f.get("sites") != []]
    if edges := document.get("topology", {}).get("edges"):
        edges[:] = [edge for edge in edges if gone.isdisjoint(edge)]


def _workloads(case: Case) -> list[KeyPath]:
    return [
        ("site", number, "workload")
        for number, site in enumerate(case.document["site"])
        if "workload" in site and site["name"] not in case.jobs
    ]


def _keys(table: dict[str, Any], path: KeyPath, name: str) -> Iterator[KeyPath]:
    """A table that is only a heading goes once it is empty."""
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
    """In order of time, since all that come after the failure can go at once."""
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
    return [(s, n) for s, n in _jobs(case) if any(case.jobs[s][n].get(t, 0) % 1 for t in _TIMES)]


def _round_times(case: Case, jobs: list[tuple[str, int]]) -> None:
    for site, number in jobs:
        row = case.jobs[site][number]
        case.jobs[site][number] = row | {t: -(-row[t] // 1) for t in _TIMES if t in row}


def _large_sites(case: Case) -> list[int]:
    return [number for number, site in enumerate(case.document["site"]) if site.get("nodes", 0) > 1]


def _halve_nodes(case: Case, sites: list[int]) -> None:
    """Fewer jobs then fill them."""
    for number in sites:
        case.document["site"][number]["nodes"] //= 2


def _wide_jobs(case: Case) -> list[tuple[str, int]]:
    return [(site, number) for site, number in _jobs(case) if case.jobs[site][number]["cpus"] > 1]


def _halve_cpus(case: Case, jobs: list[tuple[str, int]]) -> None:
    for site, number in jobs:
        row = case.jobs[site][number]
        case.jobs[site][number] = row | {"cpus": row["cpus"] // 2}


NODES, WIDTHS = Cut(_large_sites, _halve_nodes), Cut(_wide_jobs, _halve_cpus)
FAULTS, SETTINGS = Cut(_faults, _delete), Cut(_settings, _delete)
SITES, WORKLOADS = Cut(_sites, _remove_sites), Cut(_workloads, _delete)
JOBS, COLUMNS = Cut(_jobs, _remove_jobs), Cut(_columns, _remove_columns)
FRACTIONS = Cut(_fractions, _round_times)
