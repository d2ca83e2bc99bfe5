"""Gathers one cluster's jobs and settings, and notes what the cluster does not give."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo

from peergrid.scenarios.errors import InputError, RunError
from . import gaps
from .gaps import Gap
from .jobs import fetch_jobs, job_fields
from .listings import SACCTMGR, SCONTROL, content_of, fetch_tables, settings_in, table_queries
from .login_node import NOT_FOUND, Answer, LoginNode
from .period import period, read_time, zone_of
from .tables import Table

# The output of these commands gets no file of its own. The time zone is the login node's, whatever
# the user's TZ says.
_CIRCUMSTANCES = {
    "version": ["sacct", "--version"],
    "clock": ["env", "-u", "TZ", "date", "+%s %z"],
    "zone": ["sh", "-c", "readlink /etc/localtime || cat /etc/timezone"],
    "user": ["id", "-un"],
    "chosen": ["printenv", "SLURM_CLUSTERS"],
}
_PRIVACY = {
    "database": [*SACCTMGR, "config"],
    "rights": ["sh", "-c", " ".join([*SACCTMGR, 'user "$(id -un)" format=AdminLevel'])],
}


@dataclass(frozen=True)
class Collection:
    """What was gathered. Files and their commands are listed by names such as `jobs` and `qos`."""

    cluster: str | None
    version: str | None
    zone: tzinfo
    since: int
    until: int
    collected_at: int
    prefix: Sequence[str]
    files: Mapping[str, Table | str]
    commands: Mapping[str, Sequence[str]]
    gaps: Sequence[Gap]
    job_count: int
    user_count: int
    is_anonymized: bool = False


def collect(
    prefix: Sequence[str], since: str, until: str | None, progress: Callable[[str], None]
) -> Collection:
    # A mistyped time is refused before it costs a login.
    for option, text in ("--since", since), ("--until", until or "now"):
        read_time(option, text, int(time.time()), UTC)
    node = LoginNode(prefix)
    progress(f"asking for Slurm's settings {node.where}")
    answers = node.ask(_CIRCUMSTANCES | SCONTROL | _PRIVACY)
    _check_installed(answers["version"], node)
    if not (clock := re.fullmatch(r"(\d+) ([+-]\d{4})", answers["clock"].output)):
        raise RunError(f"date does not tell the time {node.where}: {answers['clock'].problem}")
    now, zone = int(clock[1]), zone_of(answers["zone"].output, clock[2])
    start, end = period(since, until, now, zone)

    chosen = answers["chosen"].output
    cluster = settings_in(answers["config"].output).get("ClusterName") or chosen or None
    version = next(iter(re.findall(r"\d+\.\d+\.\d+", answers["version"].output)), None)
    fields = job_fields(version)
    jobs, job_query = fetch_jobs(node, cluster, fields, start, end, progress)
    users = jobs.values("User")
    missing = {gap.name: gap for gap in gaps.hidden(answers, users)}
    if not jobs.lines:
        why = ", and PrivateData hides other users' jobs" if "jobs" in missing else ""
        raise RunError(f"sacct lists no jobs in that period{why}")
    cluster = cluster or min(jobs.values("Cluster"), default=None)

    progress("asking for QOS, associations, events, reservations and shares")
    files: dict[str, Table | str] = {"jobs": jobs}
    commands = {"jobs": job_query.command, **SCONTROL}
    lacking = [*gaps.unsupported("jobs", fields, job_query.fields)]
    lacking += gaps.unrecorded_gpus(answers, job_query.fields)
    queries = table_queries(cluster, bool(chosen), start, now)
    for name, (query, answer) in fetch_tables(node, queries).items():
        answers[name], commands[name] = answer, query.command
        lacking += gaps.unsupported(name, queries[name].fields, query.fields)
    for name in (*SCONTROL, *queries):
        try:
            files[name] = content_of(name, answers[name])
        except ValueError as error:
            missing.setdefault(name, gaps.refused(name, commands[name][0], str(error)))
    return Collection(
        cluster=cluster,
        version=version,
        zone=zone,
        since=start,
        until=end,
        collected_at=now,
        prefix=prefix,
        files=files,
        commands=commands,
        gaps=[*missing.values(), *lacking],
        job_count=len(jobs.lines),
        user_count=len(users),
    )


def _check_installed(version: Answer, node: LoginNode) -> None:
    if version.code == NOT_FOUND:
        advice = (
            'If a login puts it there, end the prefix with "bash -lc"'
            if node.prefix
            else 'Run this on a login node, or add --prefix "ssh login1"'
        )
        raise InputError(f"Slurm's sacct is not on the PATH {node.where}. {advice}")
