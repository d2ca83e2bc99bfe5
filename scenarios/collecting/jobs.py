"""Gets a period's jobs from sacct, in spans that are short enough for the database to answer."""

import re
from collections.abc import Callable, Sequence
from operator import itemgetter

from peergrid.policies.model.units import show_duration
from peergrid.scenarios.errors import RunError
from peergrid.scenarios.readers.workloads.sacct.columns import key
from .login_node import TIMED_OUT, LoginNode
from .tables import SEPARATOR, Query, Table, moment

# Nothing reads the names of jobs, so they are not asked for. Constraints is the only field that a
# user can put `|` in, and it comes last so that the file can be read without doubt.
_FIELDS = (
    "JobID,Cluster,User,Account,Partition,QOS,Reservation,Submit,Eligible,Start,End,Elapsed,"
    "Suspended,Timelimit,NNodes,NCPUS,ReqMem,ReqTRES,AllocTRES,NodeList,State,Reason,Constraints"
)
_DELIMITER = "|~|"
_FIRST_SPAN, _LEAST_SPAN = 7 * 86400, 900
_TOO_MUCH = re.compile(r"(?i)too wide|exceeds size limit|timed out|timeout|insane message length")


def job_fields(version: str | None) -> list[str]:
    """Returns the fields to ask this version of Slurm for.

    Before 20.11 a job's GPUs may show only in ReqGRES. Later versions refuse that field.
    """
    is_old = version and tuple(map(int, version.split("."))) < (20, 11)
    return (_FIELDS.replace("ReqTRES", "ReqGRES,ReqTRES") if is_old else _FIELDS).split(",")


def job_query(cluster: str | None, start: int, end: int, fields: Sequence[str]) -> Query:
    words = ["sacct", "--allusers", "--allocations", "--duplicates", "--noconvert", "--parsable2"]
    words += [f"--delimiter={_DELIMITER}", f"--clusters={cluster}" if cluster else "--local"]
    words += [f"--starttime={moment(start)}", f"--endtime={moment(end)}", "--format="]
    return Query(words, fields)


def fetch_jobs(
    node: LoginNode,
    cluster: str | None,
    fields: Sequence[str],
    since: int,
    until: int,
    progress: Callable[[str], None],
) -> tuple[Table, Query]:
    """Returns each run of each job once, and the query that would give them all at one go."""
    header, runs = list[str](), dict[str, str]()
    start, span = since, _FIRST_SPAN
    while start < until:
        end = min(start + span, until)
        progress(
            f"jobs: {(start - since) / (until - since):.0%} of the period, {len(runs):,} so far. "
            f"Asking for {show_duration(end - start)} from {moment(start)[:10]}"
        )
        query = job_query(cluster, start, end, fields)
        answer = node.ask({"jobs": query.command})["jobs"]
        is_too_much = answer.code == TIMED_OUT or _TOO_MUCH.search(answer.errors)
        try:
            if not answer.problem:
                table = Table.parse(answer.output, _DELIMITER)
                _add(table, runs)
                header, start = table.header, end
            elif not header and (shorter := query.without_unknown(answer)):
                fields = shorter.fields
            elif is_too_much and end - start > _LEAST_SPAN:
                span = (end - start) // 2
            else:
                raise ValueError(answer.problem)
        except ValueError as error:
            # Going on would leave a hole, in which the cluster would seem to have been idle.
            raise RunError(
                f"sacct did not give the jobs from {moment(start)} to {moment(end)} UTC: {error}"
            ) from None
    lines = [runs[name] for name in sorted(runs, key=_order)]
    return Table(header, lines), job_query(cluster, since, until, fields)


def _add(table: Table, runs: dict[str, str]) -> None:
    """Adds a span's rows. A job is listed in every span that it overlaps. Its last row is kept."""
    header = list(map(key, table.header))
    if not {"jobid", "submit", "start"} <= set(header):
        raise ValueError("it printed other columns than it was asked for")
    identity = itemgetter(*map(header.index, ("submit", "jobid", "start")))
    for line in table.lines:
        submit, job, start = identity(line.split(SEPARATOR))
        # A job that was waiting when an earlier span was asked for may have started since.
        runs.pop(f"{submit} {job} Unknown", None)
        runs[f"{submit} {job} {start}"] = line


def _order(name: str) -> tuple[int, ...]:
    """Sorts by submission and then by id, so that the order does not depend on the spans."""
    return tuple(map(int, re.findall(r"\d+", name)))
