"""Reads node events and reservations from sacctmgr's tables, and picks one cluster's rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import polars as pl

from peergrid.policies.model import units
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.readers import dates
from peergrid.scenarios.readers.local_time import to_epoch
from peergrid.scenarios.readers.tables import Sheet
from .database import Database, NodeEvent, RecordedReservation
from .inventory import Stanza
from .slurm_tables import EVENTS, RESERVATIONS, SlurmTable

# A node that was only powered down, to save energy or in a cloud, is woken when a job needs it.
_ASLEEP = re.compile(r"(?i)(idle[~%#!]|(idle\+)?(pow|cloud))(?!.*(drain|fail|maint))")
_FORMATS = {
    EVENTS: "Cluster,NodeName,Start,End,State,Reason",
    RESERVATIONS: "Cluster,Name,Start,End,NodeNames,TRES,Flags",
}


def of_one_cluster(table: SlurmTable, names: Sequence[str], notices: list[str]) -> SlurmTable:
    """Keeps the rows of the site's cluster, since several clusters may share one database.

    `names` has the cluster's own name if the files state it, and then the site's name.
    """
    clusters = table.sheet.optional("cluster").str.to_lowercase()
    listed = clusters.drop_nulls().unique(maintain_order=True).to_list()
    own = [
        cluster
        for name in map(str.lower, names)
        for cluster in listed
        if cluster == name or (cluster.endswith("+") and name.startswith(cluster[:-1]))
    ]
    if not listed or (len(listed) == 1 and (own or len(names) == 1)):
        return table
    if not own and len(names) == 1:
        raise InputError(
            f"{table.sheet.path}: has rows of the clusters {some(listed)}. Name the site for one "
            "of them, or list the output of `scontrol show config` too"
        )
    if not own:
        notices.append(
            f"{table.sheet.path.name} is left out, as its rows are of {some(listed)}, and not of "
            f"the cluster {names[0]}"
        )
    rows = (clusters == own[0] if own else clusters.is_null()).arg_true()
    whole = table.sheet
    places = [whole.places[row] for row in rows]
    sheet = replace(whole, column=cache(lambda n: whole.column(n).gather(rows)), places=places)
    return replace(table, sheet=sheet, depths=[table.depths[row] for row in rows])


def read_history(
    tables: Sequence[SlurmTable], timezone: str | None, database: Database, ignored: list[str]
) -> None:
    """Adds the events and the reservations to the database. A row that is repeated counts once."""
    for table in tables:
        if table.kind == EVENTS and "nodename" in table.sheet.header:
            table.check_whole(["nodename", "start", "end", "duration"])
            for row, start, end in _timed_rows(table, timezone, database):
                is_asleep = _ASLEEP.match(row.text("state"))
                if not (is_asleep or row.text("reason").lower() == "powered down"):
                    # An event with no node is the cluster's own, such as a change of its size.
                    hosts = row["nodename"].hosts() if "nodename" in row else ()
                    database.events += [NodeEvent(start, end, host) for host in hosts]
        elif table.kind == RESERVATIONS:
            has_nodes = "nodename" in table.sheet.header
            _require(table, has_nodes or "tres" in table.sheet.header, "NodeNames or TRES")
            table.check_whole(["name", "nodename", "start", "end"])
            for row, start, end in _timed_rows(table, timezone, database):
                nodes = tuple(row["nodename"].hosts() if "nodename" in row else ())
                if "time_float" in row.text("flags").lower():
                    ignored.append("reservations with TIME_FLOAT")
                elif (cpus := _cpus(row, is_needed=not has_nodes)) or nodes:
                    reservation = RecordedReservation(row.text("name"), start, end, nodes, cpus)
                    database.reservations.append(reservation)
                else:
                    ignored.append("reservations of no nodes")
    database.events = list(dict.fromkeys(database.events))
    database.reservations = list(dict.fromkeys(database.reservations))


def _require(table: SlurmTable, is_there: bool, column: str) -> None:
    if not is_there:
        command = f"sacctmgr -P show {table.kind} format={_FORMATS[table.kind]}"
        raise InputError(f"{table.sheet.path}: has no column {column}. Run: {command}")


def _timed_rows(
    table: SlurmTable, timezone: str | None, database: Database
) -> Iterator[tuple[Stanza, float, float | None]]:
    sheet = table.sheet
    _require(table, "start" in sheet.header, "Start")
    _require(table, bool({"end", "duration"} & set(sheet.header)), "End")
    if not sheet.places:
        return
    times = _times(sheet, timezone, database)
    for number, row in enumerate(table.rows()):
        start, end = times["start"][number], times["end"][number] if "end" in times else None
        if start is None:
            raise sheet.error(number, table.headings["start"], "has no date")
        if "end" not in times and (length := row.seconds("duration")) is not None:
            end = start + length
        # A reservation that was deleted before it began ends before its start.
        if end is None or end > start:
            yield row, start, end


def _times(sheet: Sheet, timezone: str | None, database: Database) -> dict[str, pl.Series]:
    names = [name for name in ("start", "end") if name in sheet.header]
    day_first = dates.day_first_in([sheet.text(name) for name in names])
    moments = {name: dates.moments(sheet, name, day_first) for name in names}
    local = {name: moments[name]["is_local"].fill_null(False) for name in names}
    database.has_local_times |= not timezone and any(marks.any() for marks in local.values())
    seconds = {name: moments[name]["seconds"] for name in names}
    return to_epoch(sheet.path, seconds, local, timezone)[0] if timezone else seconds


def _cpus(row: Stanza, is_needed: bool) -> int:
    """Returns the CPUs in a row's list of trackable resources (TRES), or 0.

    CPUs come first in that list, so it does no harm if the rest of the list is cut short.
    """
    text = row.text("tres")
    if cpus := re.search(r"(?i)(?:^|,)cpu=(\d{1,12}(?:\.\d+)?[KM]?)(?:,|$)", text):
        return round(units.size(cpus[1], units.SLURM_COUNT))
    if is_needed and text.endswith("+") and text.lower().startswith("cpu"):
        raise row["tres"].error("is cut short, as sacctmgr does without -P: add -P")
    return 0
