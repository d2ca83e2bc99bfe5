"""A job that was retried, as a history has it: each time that it was queued is a job of its own.

So each still has one outcome. The latest keeps the name, and the others are north-7.1 and so on.
"""

import polars as pl
from msgspec import structs

from peergrid.peers import records as r
from peergrid.peers.live.requests import Ticket, job_name
from peergrid.policies.model.timebase import NEVER


def as_separate_jobs(
    latest: list[Ticket], earlier: list[Ticket], records: pl.DataFrame, sites: list[str]
) -> tuple[list[Ticket], dict[int, str], pl.DataFrame]:
    """All the tickets, by home and time; their names, by id; and the records with those ids."""
    names = {ticket.job.id: job_name(sites, ticket.job.id) for ticket in latest}
    if not earlier:
        return latest, names, records
    runs: dict[int, list[Ticket]] = {}  # by the job's real id, the first one first
    ends = []
    for new_id, ticket in enumerate(earlier, max(names) + 1):
        job = ticket.job
        runs.setdefault(job.id, []).append(ticket)
        names[new_id] = f"{names[job.id]}.{len(runs[job.id])}"
        ends.append((job.id, new_id, ticket.attempt, ticket.ended))
        ticket.job = structs.replace(job, id=new_id)
    for ticket in latest:
        if ticket.job.id in runs:
            runs[ticket.job.id].append(ticket)

    def run_followed(parent: int, child: Ticket) -> int:
        begun = (
            run for run in runs.get(parent, [])[::-1] if run.job.submit <= (child.ended or NEVER)
        )
        return next((run.job.id for run in begun), parent)

    for ticket in (*earlier, *latest):
        if runs.keys() & (after := ticket.parents):
            ticket.job = ticket.job.with_terms(after=tuple(run_followed(p, ticket) for p in after))
    tickets = sorted((*earlier, *latest), key=lambda one: (one.job.home, one.job.submit))
    return tickets, names, _with_new_ids(records, ends)


def _with_new_ids(
    records: pl.DataFrame, ends: list[tuple[int, int, int, int | None]]
) -> pl.DataFrame:
    """A runner may write of an attempt after its job has ended, so those go by their numbers."""
    runs = pl.DataFrame(ends, dict.fromkeys(["job", "id", "last", "ended"], pl.Int64), orient="row")
    is_of_attempt = (pl.col("attempt") > 0) & (pl.col("kind") != r.Concluded.kind)
    is_within = (
        pl.when(is_of_attempt)
        .then(pl.col("attempt") <= pl.col("last"))
        .otherwise(pl.col("time") <= pl.col("ended"))
    )
    numbered = records.with_row_index()
    first = numbered.join(runs, "job").filter(is_within).group_by("index").agg(pl.min("id"))
    renamed = numbered.join(first, "index", "left", maintain_order="left")
    return renamed.with_columns(job=pl.coalesce("id", "job")).select(records.columns)
