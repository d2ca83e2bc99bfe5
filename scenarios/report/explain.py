"""`peergrid explain`: what happened to one job, in words.

It reads only the history, so it works for a live grid as it does for a finished run. Each record of
the job becomes a line, whose subject is the peer that saved the record. A line in square brackets
is a fault of that peer. If the run was traced, `story.py` adds the job's messages.
"""

from collections.abc import Iterator
from itertools import starmap

import numpy as np
import polars as pl

from peergrid.peers import records as r
from peergrid.peers.records import FIELDS, Cause, Ending, Halt, State
from peergrid.policies.model.job import MONEY
from peergrid.policies.model.resources import GPU_PARTS
from peergrid.policies.model.timebase import FULL_RATE, NEVER, SECOND
from peergrid.policies.model.units import show_duration
from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.results.allocations import stays_of
from peergrid.scenarios.results.history import Chunk, History, join_attempts
from peergrid.scenarios.results.holdings import in_use_at
from .story import Note, moment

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
    Ending.UNSEEN: "nobody saw it end",
}
_CAUSES = {
    Cause.REFUSED: "{} refused it",
    Cause.UNANSWERED: "{} never took it up",
    Cause.RETURNED: "{} gave it back",
    Cause.RECALLED: "{} let it go",
    Cause.PREEMPTED: "{} preempted it",
    Cause.WITH_OTHER_PARTS: "the part at {} is void, as all its parts are",
    Cause.ERRED: "it exited with an error at {}, and had a retry left",
    Cause.STOPPED: "{} reported it lost",
    Cause.SILENT: "{} has not renewed its lease, so it has stopped",
    Cause.TAKEN_OVER: "it began before the outage of {}, and is now sure to have stopped",
}
_HALTS = {
    Halt.SILENT: "[is cut off or paused, and can save nothing]",
    Halt.NO_QUORUM: "[stopped, as too few copies of its journal are in reach]",
    Halt.HOST_LOST: "[stopped, as the site that took it over is out of reach]",
    Halt.MOVING_BACK: "[stopped, in order to move back]",
}
_OUTAGES = (r.Killed, r.Restarted, r.Halted, r.TakenOver, r.Returned)
_SITE_EVENTS = [event.kind for event in (*_OUTAGES, r.Paused, r.Resumed, r.Resized)]


def tell(history: History, name: str) -> Iterator[tuple[str, str, str]]:
    """Yield the job's story, as rows of the time, the site and what happened."""
    for note in notes_about(history, find_job(history, name)):
        yield moment(note.time), note.site, note.text


def notes_about(history: History, job: int, messages: pl.DataFrame | None = None) -> Iterator[Note]:
    """Yield the job's records in words, with the faults that bear on it or on its `messages`."""
    return starmap(Note, _lines(history, job, _records_about(history, job, messages)))


def _lines(history: History, job: int, told: pl.DataFrame) -> Iterator[tuple[int, str, str]]:
    shared = history.pool_holdings().filter(pl.col("parts") % GPU_PARTS > 0, job=job)
    bids: list[str] = []
    # The time at which each attempt was awarded.
    awarded: dict[int, int] = {}
    names = history.header.peers
    # While the job is on hold, this has the time when the hold ends and the name of the job's home.
    release: tuple[int, str] | None = None
    for row in told.select(FIELDS).iter_rows():
        when, peer, record = row[0], names[row[2]], r.record_in(row)
        if release and release[0] <= row[0]:
            yield release[0], release[1], "its hold is over, and its wait counts from here"
            release = None
        if isinstance(record, r.Accepted) and history.eligible is not None:
            eligible = history.eligible[job]
            if eligible is None or eligible > row[0]:
                yield when, peer, "accepted the job, and holds it for its parents or its not_before"
                release = None if eligible is None else (eligible, peer)
                continue
        if isinstance(record, r.BidReceived):
            bids.append(f"{names[record.bidder]} {_span(record.response)}")
            continue
        if bids:
            yield when, peer, f"bids (expected response): {', '.join(bids)}"
            bids = []
        if isinstance(record, r.Awarded):
            awarded[record.attempt] = row[0]
        elif isinstance(record, r.Started) and record.attempt in awarded:
            for held in _at_limits(history, job, row[2], awarded[record.attempt], row[0]):
                yield when, peer, held
        elif isinstance(record, r.Concluded) and record.state == State.REJECTED:
            yield from ((when, peer, line) for line in _over_limits(history, job))
        if line := _line(record, peer, names):
            yield when, peer, line
        if isinstance(record, r.Started):
            for parts in shared.filter(attempt=record.attempt)["parts"]:
                yield when, peer, f"gave it {parts / GPU_PARTS:.3g} of a GPU, which jobs may share"


def find_job(history: History, name: str) -> int:
    """`name` is HOME/JOB, or the job's id alone if only one site has such a job."""
    names = history.job_names
    if (job := names.index_of(name)) is not None:
        return job
    alike = names.str.ends_with(f"/{name}").arg_true()
    if len(alike) == 1:
        return int(alike.item())
    similar = names.filter(names.str.ends_with(name.rpartition("/")[2]))
    raise InputError(unknown("HOME/JOB", name, [*similar.head(500), *names.head(12)]))


def _records_about(history: History, job: int, messages: pl.DataFrame | None) -> pl.DataFrame:
    """Return the job's records by time, with the faults of each site while it had the job.

    Also returned is each fault that kept one of the job's messages from its receiver.
    """
    is_told = (pl.col("job") == job) | pl.col("kind").is_in(_SITE_EVENTS)
    records = history.records.filter(is_told).collect().with_row_index()
    own = records.filter(pl.col("job") == job)
    spans = own.group_by("peer").agg(first=pl.min("time"), last=pl.max("time"))
    # A halt is followed by a `Killed` that would only mislead.
    follows_halt = pl.col("kind").shift(fill_value=0).over("peer") == r.Halted.kind
    # A job that is submitted to a site that has been taken over is told of that takeover.
    is_move = pl.col("kind").is_in([r.TakenOver.kind, r.Returned.kind])
    last_move = pl.col("index").filter(is_move & (pl.col("time") < pl.col("first"))).max()
    is_in_force = (pl.col("index") == last_move.over("peer")) & (pl.col("kind") == r.TakenOver.kind)
    faults = (
        records.filter(pl.col("kind").is_in(_SITE_EVENTS))
        .filter(~follows_halt)
        .join(spans, on="peer")
        .filter(pl.col("time").is_between("first", "last") | is_in_force)
    )
    parts = [own, faults.select(own.columns)]
    if messages is not None:
        parts.append(_faults_in_the_way(records, messages, history.header.peers))
    return pl.concat(parts).unique("index").sort("time", "peer", "index")


def _faults_in_the_way(
    records: pl.DataFrame, messages: pl.DataFrame, names: list[str]
) -> pl.DataFrame:
    """Return the kills and pauses during which one of the messages reached its receiver.

    What happened next to that receiver is returned too, if it was before the last message.
    """
    missed = messages.filter(pl.col("fate").is_in(["receiver_down", "held", "waiting"]))
    numbers = {name: number for number, name in enumerate(names)}
    arrivals = missed.drop_nulls("arrived").select(
        peer=pl.col("receiver").replace_strict(numbers, default=r.NOBODY, return_dtype=pl.Int64),
        time=(pl.col("arrived") * SECOND).round().cast(pl.Int64, strict=False),
    )
    changes = records.filter(pl.col("kind").is_in(_SITE_EVENTS), pl.col("kind") != r.Resized.kind)
    changes = changes.sort("time", "index").with_columns(
        next=pl.col("index").shift(-1).over("peer")
    )
    latest = arrivals.sort("time").join_asof(changes, on="time", by="peer", check_sortedness=False)
    causes = latest.filter(pl.col("kind").is_in([r.Killed.kind, r.Paused.kind]))
    ends = records.join(causes.select(index="next"), "index", "semi")
    ends = ends.filter(pl.col("time") <= (messages.select(pl.max("sent")).item() or 0) * SECOND + 1)
    # One change may have several records, as a halt has.
    moments = pl.concat([records.join(causes, "index", "semi"), ends])
    return changes.drop("next").join(moments, ["peer", "time"], "semi")


def _at_limits(history: History, job: int, site: int, since: int, until: int) -> Iterator[str]:
    """Yield a line for each limit that had no room for the job during part of its wait.

    The job waited at `site` from `since` to `until`. The line says for how long the limit was full,
    whether or not any nodes were free then.
    """
    if history.claims is None or not history.header.caps or since >= until:
        return
    stays = pl.concat(map(_stays, history.chunks())).filter(site=site)
    own = history.under_caps(stays.filter(job=job, start=until)).sort("cap")
    own = own.filter("binds", pl.col("shared_by") != "").unique("cap", maintain_order=True)
    overlaps = (pl.col("end") > since) & (pl.col("start") < until) & (pl.col("job") != job)
    held = history.usage_under_caps(stays.filter(overlaps))
    for cap in own.iter_rows(named=True):
        others = held.filter(shared_by=cap["shared_by"])
        edges = np.unique(np.append(others["start", "end"].to_numpy(), [since, until]))
        edges = edges[(since <= edges) & (edges <= until)]
        is_full = in_use_at(edges[:-1], others, "amount") + cap["amount"] > cap["most"]
        if time := int(np.diff(edges)[is_full].sum()):
            yield f"for {_span(time)} of its wait, it was at the limit {cap['text']}"


def _over_limits(history: History, job: int) -> Iterator[str]:
    """Name each limit that a rejected job would exceed even if it ran alone."""
    if history.claims is not None and history.header.caps:
        caps = dict(enumerate(history.header.caps))
        for claim in history.claims[job : job + 1].explode().drop_nulls():
            if (cap := caps.get(claim["cap"])) and (claim["amount"] or 0) > cap.most:
                yield f"even alone, it is over the limit {cap.text}"


def _stays(chunk: Chunk) -> pl.DataFrame:
    """Return a row for each unbroken time that a job of the chunk spent on the same nodes."""
    starts = chunk.select(r.Started, site="peer", start="time", slots="slots")
    attempts = join_attempts(starts, chunk.select(r.Ended, end="time"))
    return stays_of(attempts.with_columns(pl.col("end").fill_null(NEVER)), chunk)


def _span(time: int) -> str:
    return show_duration(time / SECOND)


def _line(record: r.Record, peer: str, names: list[str]) -> str | None:
    """Return the words for one record, or None for a record that users need not see."""
    match record:
        case r.Accepted():
            return "accepted the job"
        case r.Awarded(runner=site):
            return "queued it at home" if names[site] == peer else f"awarded it to {names[site]}"
        case r.PartAwarded(cpus=cpus):
            return f"that is a part of {cpus:,} CPUs"
        case r.Countered(deadline=due, budget=budget):
            return f"it could do with deadline {due // SECOND:,} and budget {budget / MONEY:,.2f}"
        case r.DiskTaken(size=size):
            return f"set aside {size:,} bytes of disk for it"
        case r.Queued():
            return "queued it, and asked home for a grant"
        case r.Granted(runner=site):
            return f"granted {names[site]} the right to run it"
        case r.Staged(took=took):
            return f"has its input, after {_span(took)}"
        case r.Started(blocked=late):
            return "started it" + (f", {_span(late)} late for want of its input" if late else "")
        case r.Ended(ending=ending) | r.Released(ending=ending):
            return _ENDINGS[ending]
        case r.Paced(slots=0):
            return "suspended it"
        case r.Paced(slots=slots, rate=rate):
            unit = "slots" if slots > 1 else "slot"
            return f"runs it at {rate / FULL_RATE:.0%} speed on {slots} {unit}"
        case r.Checkpointed(kept=kept):
            return f"keeps its checkpoint, with {_span(kept)} of work"
        case r.Shipped(took=took):
            return f"has sent its output home, in {_span(took)}"
        case r.Replaced(runner=site, cause=cause):
            return "took it back: " + _CAUSES[cause].format(names[site])
        case r.Concluded(state=state):
            is_open = state in (State.QUEUED, State.RUNNING)
            return f"{'no outcome yet' if is_open else 'outcome'}: {state.label}"
        case r.Overdue():
            return "its protocol found it no site in time, so it is placed as by sender"
        case r.EndAssumed():
            return "nobody saw the attempt end, so the time of that is assumed"
        case r.Vetoed():
            return "the protocol rejected it"
        case r.CancelRequested():
            return "its user cancelled it"
        case r.HoldRequested():
            return "its user asked to hold it, or to change it"
        case r.Killed(keeps_jobs=keeps_jobs):
            return "[its scheduler was killed]" if keeps_jobs else "[was killed]"
        case r.Restarted(is_unplanned=is_unplanned):
            return "[restarted after an unplanned death]" if is_unplanned else "[restarted]"
        case r.Halted(why=why):
            return _HALTS[why]
        case r.TakenOver(host=host):
            return f"[was taken over by {names[host]}, from a copy of its journal]"
        case r.Returned():
            return "[is back, and has its journal again]"
        case r.Paused() | r.Resumed():
            return f"[{type(record).__name__.lower()}]"
        case r.Resized(slots=slots):
            return f"[capacity is now {slots}]"
    return None
