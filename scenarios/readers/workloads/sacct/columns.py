"""The columns of sacct that are read, and parsers for the values in them."""

import re
from collections.abc import Callable, Collection

import polars as pl

from peergrid.policies.model import units
from peergrid.scenarios.readers import cells, dates
from peergrid.scenarios.readers.tables import Sheet

COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct --allusers --allocations --duplicates --parsable2 "
    "--starttime now-30days --format JobID,User,Account,Partition,QOS,Reservation,Submit,Eligible,"
    "Start,End,Elapsed,Timelimit,NNodes,NCPUS,ReqTRES,AllocTRES,NodeList,State,Reason,Constraints"
)
IDS = ("jobid", "jobidraw")
WIDTHS = ("alloccpus", "ncpus", "alloctres", "reqcpus", "reqtres")
LABELS = {"user": "user", "group": "group", "vo": "account", "queue": "partition", "qos": "qos"}
# These columns only label a job, so the job can be simulated without them.
NAMES = ("user", "group", "account", "cluster", "qos", "reservation", "reason")
_LENGTHS = ("elapsedraw", "elapsed", "end")
ESSENTIAL = (*IDS, *WIDTHS, *_LENGTHS, "submit", "start", "timelimit", "timelimitraw")
USED = (
    *ESSENTIAL,
    *NAMES,
    "partition",
    "state",
    "eligible",
    "suspended",
    "nnodes",
    "allocnodes",
    "reqnodes",
    "nodelist",
    "reqmem",
    "reqgres",
    "allocgres",
    "constraints",
)
_NO_TIME = ("unlimited", "partition_limit", "invalid", "infinite", "not_set")


def key(heading: str) -> str:
    """Normalizes a heading, so that `JobID` and `Job ID` are both `jobid`."""
    return re.sub(r"""[\s_"#-]+""", "", heading).lower()


def missing_from(header: Collection[str]) -> str | None:
    """Names a column that the header lacks and that every job needs, if there is one."""
    lengths = _LENGTHS if "start" in header else _LENGTHS[:2]
    needs = {"Submit": ("submit",), "Elapsed": lengths, "NCPUS": WIDTHS}
    return next((need for need, names in needs.items() if set(names).isdisjoint(header)), None)


def first(sheet: Sheet, **parsers: Callable[[str], float | None]) -> pl.Series:
    """Returns, for each row, the value in the first of these columns that has one."""
    values = pl.repeat(None, len(sheet.places), dtype=pl.Float64, eager=True)
    for name, parse in parsers.items():
        if name in sheet.header and values.has_nulls():
            values = values.fill_null(sheet.parsed(name, parse))
    return values


def duration(text: str) -> float | None:
    return None if text.lower() in _NO_TIME else units.duration(text, units.SLURM)


def clock_time(text: str) -> float | None:
    """Reads a duration that sacct writes with colons. A bare fraction is a number of days.

    A spreadsheet saves a duration as such a fraction if the cell has lost its format.
    """
    if re.fullmatch(r"0[.,]\d+|\d[.,]\d+[eE]-\d+", text):
        return dates.seconds_in(float(text.replace(",", ".")))
    return duration(text)


def count(text: str) -> float | None:
    """Reads a count. Without --noconvert, sacct writes 2,048 as 2K."""
    if re.fullmatch(r"\d{1,12}(\.\d+)?[KM]", text):
        return round(units.size(text, units.SLURM_COUNT))
    return cells.count(text) or None
