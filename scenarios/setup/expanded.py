"""What set-up knows of each site while it works, and what it has to tell the user.

One `[[site]]` table can stand for many sites, through `count` or a log's `split`. Each of those
sites is an `ExpandedSite`, whose fields the other modules of set-up fill in and read.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple

import polars as pl

from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.readers.hardware.database import RecordedReservation
from peergrid.scenarios.readers.hardware.hardware import Hardware
from peergrid.scenarios.readers.workloads.log import SCHEMA, Log
from peergrid.scenarios.spec import presets
from peergrid.scenarios.spec.moments import Date
from peergrid.scenarios.spec.scheduler import NAMED_LISTS, SchedulerTable
from peergrid.scenarios.spec.schema import Scenario, SiteTable
from peergrid.scenarios.spec.validation import validated
from peergrid.scenarios.spec.workload import Source

# A site's workload table may give these columns a default for the jobs that leave them empty.
_DEFAULTS = (
    "memory",
    "disk",
    "input",
    "output",
    "user",
    "queue",
    "priority",
    "preemptible",
    "qos",
    "vo",
    "group",
    "requirements",
    "rank",
    "not_before",
    "min_cpus",
    "max_cpus",
    "gpus",
    "gpu_shards",
    "gpu_type",
    "partition",
    "features",
    "exclusive",
)
# These can be filled in before the logs are on the scenario's clock.
UNTIMED_DEFAULTS = tuple(key for key in _DEFAULTS if key != "not_before")

Keys = dict[str, Any]


@dataclass
class Diagnostics:
    """What set-up found in the input and has to tell the user.

    `skipped` and `repaired` count the rows of logs, by reason.
    """

    skipped: Counter[str] = field(default_factory=Counter)
    repaired: Counter[str] = field(default_factory=Counter)
    notices: list[str] = field(default_factory=list)
    # Each of these says why the run's gain from sharing cannot be trusted, and what to do about it.
    doubts: list[str] = field(default_factory=list)
    # These are the doubts that hold for the waits too, even if no site shares.
    doubts_of_waits: list[str] = field(default_factory=list)
    # This names the sites that `peergrid collect` described, each with whether it got everything.
    collected: dict[str, bool] = field(default_factory=dict)


class NodeOutage(NamedTuple):
    """A span in which some of a site's nodes start no jobs."""

    start: float
    end: float
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class LogDates:
    """How the dates of a log relate to the scenario's clock. Times are seconds."""

    zero: float  # This is the date of time zero, in seconds since 1970.
    zone: tzinfo
    first: float  # The log's jobs are submitted between these times.
    last: float

    def time_of(self, date: Date) -> float:
        if not date.is_local:
            return date.seconds - self.zero
        written = datetime.fromtimestamp(date.seconds, UTC)
        return written.replace(tzinfo=self.zone).timestamp() - self.zero

    def date_at(self, time: float) -> datetime:
        return datetime.fromtimestamp(self.zero + time, self.zone)

    def distance(self, time: float) -> float:
        """Return how far a time lies outside the log."""
        return max(0, self.first - time, time - self.last)

    def __str__(self) -> str:
        return " to ".join(f"{self.date_at(t):%Y-%m-%d %H:%M}" for t in (self.first, self.last))


@dataclass
class ExpandedSite:
    """One site of the grid, with its jobs. Times are seconds on the scenario's clock."""

    name: str
    table: SiteTable
    jobs: pl.DataFrame | None = None
    source: Source | None = None
    log: Log | None = None
    stated_cpus: int | None = None  # This is the number of CPUs that the site's log states, if any.
    # The bulk of the site's jobs begins at this time. The few earlier jobs in its log are called
    # stragglers.
    begins: float | None = None
    # These jobs of its log are outside `from` and `until`, so they are not simulated. They shared
    # the real machine with the jobs that are simulated.
    cut_jobs: pl.DataFrame | None = field(default=None, kw_only=True)
    # This is its local time at time zero, in seconds since the start of Monday.
    time_of_week: float | None = None
    # This is the date of time zero according to the site's log, in seconds since 1970.
    zero_date: float | None = None
    dates: LogDates | None = None
    measured_from: float | None = None  # Its warm-up ends here, if it has one.
    nodes: int = 0
    cpus_per_node: int = 1  # This is the mean, if its nodes differ.
    # These are its nodes and the CPUs of each before `add_nodes`, if it has that key.
    size_before: tuple[int, int] | None = None
    hardware: Hardware | None = None  # It is None if the site is a plain count of nodes.
    # This is what its `hardware` files say, which may not include its nodes.
    described: Hardware | None = None
    # Slurm's database has recorded these. They are on the scenario's clock too.
    outages: Sequence[NodeOutage] = ()
    reservations: Sequence[RecordedReservation] = ()

    @property
    def found_keys(self) -> Keys:
        """The scheduler keys that come from its files, or that were inferred from its log."""
        inferred = self.hardware.scheduler if self.hardware else {}
        return inferred | self.described.scheduler if self.described else inferred

    def states(self, *columns: str) -> bool:
        """Return whether some job has a value in one of these columns, or gets one by default."""
        if any(getattr(self.source, c, None) for c in columns if c in Source.model_fields):
            return True
        jobs = self.jobs
        return jobs is not None and any(c in jobs.columns and jobs[c].count() for c in columns)


class SiteNames:
    """Looks up sites by name. The name of a table with `count` stands for all its copies."""

    def __init__(self, sites: Sequence[ExpandedSite], source: str) -> None:
        self._source = source
        self.numbers: dict[str, list[int]] = {}
        for number, site in enumerate(sites):
            self.numbers.setdefault(site.table.name, []).append(number)
        self.numbers |= {site.name: [number] for number, site in enumerate(sites)}
        # For each site whose log has dates, this is the date of the scenario's time zero.
        dates = enumerate(site.zero_date for site in sites)
        self.zero_dates = {number: date for number, date in dates if date is not None}
        self.outages = {number: site.outages for number, site in enumerate(sites) if site.outages}

    def find(self, name: str, key: str) -> list[int]:
        if name not in self.numbers:
            raise InputError(f"{self._source}: {key}: {unknown('site', name, self.numbers)}")
        return self.numbers[name]


def with_defaults(
    site: ExpandedSite, jobs: pl.DataFrame, keys: Sequence[str] = _DEFAULTS
) -> pl.DataFrame:
    """Fill empty cells in the columns `keys` and `requires` from the site's workload table."""
    source = site.source
    assert source
    defaults: dict[str, float | str | None] = {key: getattr(source, key) for key in keys}
    defaults["requires"] = "\n".join(sorted(f"{k}={v}" for k, v in source.requires.items())) or None
    for column, value in defaults.items():
        if value is not None:
            stated = pl.col(column) if column in jobs.columns else pl.lit(None, SCHEMA[column])
            jobs = jobs.with_columns(stated.fill_null(value).alias(column))
    return jobs


def scheduler_keys(site: ExpandedSite, scenario: Scenario) -> Keys:
    """Return the site's scheduler keys, with every default filled in.

    The site's own keys win over `[scheduler]`, and both win over the keys from the site's hardware
    files. If those files name no preset, or the scenario chooses a different preset, only
    `allocate` and what is in Slurm's database are taken from the files.
    """
    common, own = scenario.scheduler.model_dump(), site.table.scheduler.model_dump()
    found, tables = site.found_keys, (scenario.scheduler, site.table.scheduler)
    preset, where = found.get("preset"), f"site.{site.name}.scheduler"
    stated = scenario.scheduler.stated() | site.table.scheduler.stated() if found else {}
    lists = {key: _merged(key, found[key], stated) for key in NAMED_LISTS if key in found}
    if not preset or (common | own)["preset"] not in ("none", preset):
        keys = common | own
        if "qos" in lists and "partition_qos" in found:
            keys["partition_qos"] = found["partition_qos"] | (keys["partition_qos"] or {})
        if lists:
            keys |= validated(SchedulerTable, lists, where).model_dump(include=set(lists))
        return keys | {"allocate": keys["allocate"] or found.get("allocate")}
    for table in tables:
        found = presets.under(found, table.stated()) | {"preset": preset}
    return validated(SchedulerTable, found | lists, where).model_dump()


def _merged(key: str, found: list[Keys], stated: Keys) -> list[Keys]:
    """Lay the scenario's QOS, accounts or users over those of the files, key by key.

    A list that is stated to be empty removes the files' entries. If that is the list of QOS or of
    accounts, the entries of the other lists no longer refer to them.
    """
    if stated.get(key) == []:
        return []
    dropped = {"default_qos"} if stated.get("qos") == [] else set()
    if key == "users" and stated.get("accounts") == []:
        found = []
    entries = {
        (one["name"], one.get("account")): {k: one[k] for k in one if k not in dropped}
        for one in found
    }
    shares = stated.get("user_shares", {}) if key == "users" else {}
    for (name, _), entry in entries.items() if shares else ():
        entry |= {"shares": shares[name]} if name in shares else {}
    # An entry for a user in every account comes first, so that one for one account wins over it.
    for one in sorted(stated.get(key, ()), key=lambda one: "account" in one):
        name, account = one["name"], one.get("account")
        entries.setdefault((name, account), {})
        for (other, within), entry in entries.items():
            if other == name and account in (None, within):
                entry |= one
    return list(entries.values())
