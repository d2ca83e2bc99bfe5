"""One job's story, told from the history."""

from collections.abc import Iterator

import polars as pl

from peergrid.peers.records import FIELDS, Cause, Ending, Kind, Record, State
from peergrid.policies.job import MONEY
from peergrid.policies.timebase import FULL_RATE, SECOND
from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.results.history import History
from peergrid.scenarios.units import show_duration

_ENDINGS = {
    Ending.COMPLETED: "it completed",
    Ending.TIMEOUT: "it was stopped at its time limit",
    Ending.LOST: "it died with its site or its nodes",
    Ending.EXPIRED: "its grant ran out",
    Ending.CRASHED: "it crashed",
    Ending.HUNG: "it hung until its time limit",
    Ending.RETURNED: "it no longer fits the nodes that are up",
    Ending.RECALLED: "gave it up, as home asked",
    Ending.PREEMPTED: "it had to make way",
    Ending.ERRED: "its command failed",
    Ending.CANCELLED: "stopped it, as it is cancelled",
    Ending.RUNNING: "it has not ended yet",
}
_CAUSES = {
    Cause.REFUSED: "{} refused it",
    Cause.UNANSWERED: "{} never took it up",
    Cause.RETURNED: "{} gave it back",
    Cause.RECALLED: "{} let it go",
    Cause.PREEMPTED: "{} preempted it",
    Cause.WITH_OTHER_PARTS: "the part at {} is void, as all its parts are",
    Cause.STOPPED: "{} reported it lost",
    Cause.SILENT: "{} has not renewed its lease, so it has stopped",
}
_SITE_EVENTS = (Kind.KILLED, Kind.RESTARTED, Kind.PAUSED, Kind.RESUMED, Kind.RESIZED)


def tell(history: History, name: str) -> Iterator[tuple[str, str, str]]:
    """(time, site, what happened), with the faults of the sites that had the job at the time."""
    job = history.job_names.index_of(name)
    if job is None and len(alike := history.job_names.str.ends_with(f"/{name}").arg_true()) == 1:
        job = alike.item()
    if job is None:
        similar = history.job_names.filter(history.job_names.str.ends_with(name.rpartition("/")[2]))
        raise InputError(
            unknown("HOME/JOB", name, [*similar.head(500), *history.job_names.head(12)])
        )
    is_told = (pl.col("job") == job) | pl.col("kind").is_in(_SITE_EVENTS)
    records = history.records.filter(is_told).collect().with_row_index()
    own = records.filter(pl.col("job") == job)
    stays = own.group_by("peer").agg(first=pl.min("time"), last=pl.max("time"))
    faults = (
        records.filter(pl.col("kind").is_in(_SITE_EVENTS))
        .join(stays, on="peer")
        .filter(pl.col("time").is_between("first", "last"))
    )
    told = pl.concat([own, faults.select(own.columns)]).sort("time", "peer", "index")
    bids: list[str] = []
    names = history.header.peers
    for record in told.select(FIELDS).iter_rows():
        time, kind, peer, _, _, other, value = record
        when = f"{time / SECOND:,.3f}"
        if kind == Kind.BID:
            bids.append(f"{names[other]} {show_duration(value / SECOND)}")
            continue
        if bids:
            yield when, names[peer], f"bids (expected response): {', '.join(bids)}"
            bids = []
        if line := _line(record, names):
            yield when, names[peer], line


def _line(record: Record, names: list[str]) -> str | None:
    _, kind, peer, _, _, other, value = record
    span = show_duration(value / SECOND)
    match kind:
        case Kind.ACCEPTED:
            return "accepted the job"
        case Kind.AWARDED:
            return "queued it at home" if other == peer else f"awarded it to {names[other]}"
        case Kind.PART:
            return f"that is a part of {value:,} CPUs"
        case Kind.COUNTERED:
            return f"it could do with deadline {other // SECOND:,} and budget {value / MONEY:,.2f}"
        case Kind.DISK_TAKEN:
            return f"set aside {value:,} bytes of disk for it"
        case Kind.QUEUED:
            return "queued it, and asked home for a grant"
        case Kind.GRANTED:
            return f"granted {names[other]} the right to run it"
        case Kind.STAGED:
            return f"has its input, after {span}"
        case Kind.STARTED:
            return "started it" + (f", {span} late for want of its input" if value else "")
        case Kind.ENDED | Kind.RELEASED:
            return _ENDINGS[Ending(value)]
        case Kind.PACED if not other:
            return "suspended it"
        case Kind.PACED:
            return f"runs it at {value / FULL_RATE:.0%} speed on {other} slot{'s' * (other > 1)}"
        case Kind.CHECKPOINTED:
            return f"keeps its checkpoint, with {span} of work"
        case Kind.SHIPPED:
            return f"has sent its output home, in {span}"
        case Kind.REPLACED:
            return "took it back: " + _CAUSES[Cause(value)].format(names[other])
        case Kind.OUTCOME:
            is_open = value in (State.QUEUED, State.RUNNING)
            return f"{'no outcome yet' if is_open else 'outcome'}: {State(value).label}"
        case Kind.CALLED_OFF:
            return "its user cancelled it"
        case Kind.KILLED:
            return "[its scheduler was killed]" if value else "[was killed]"
        case Kind.RESTARTED:
            return "[restarted after an unplanned death]" if value else "[restarted]"
        case Kind.PAUSED | Kind.RESUMED:
            return f"[{Kind(kind).name.lower()}]"
        case Kind.RESIZED:
            return f"[capacity is now {value}]"
    return None
