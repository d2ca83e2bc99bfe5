"""Gets all that Slurm knows besides the jobs: its settings, hardware, limits and outages."""

import re
from collections.abc import Mapping

from .login_node import Answer, LoginNode
from .tables import Query, Table, moment

# Without --all, scontrol leaves out hidden partitions, and those that are closed to the user.
SCONTROL = {
    "config": ["scontrol", "show", "config"],
    "nodes": ["scontrol", "--all", "--local", "show", "nodes"],
    "partitions": ["scontrol", "--all", "--local", "show", "partitions"],
}
SACCTMGR = ["sacctmgr", "--readonly", "--parsable2", "show"]

_LIMITS = (
    "GrpJobs,GrpTRES,GrpSubmitJobs,GrpWall,GrpTRESMins,GrpTRESRunMins,"
    "MaxTRESPerJob,MaxTRESPerNode,MaxTRESMinsPerJob,MaxWall"
)
_QOS = (
    f"Name,Priority,UsageFactor,Flags,Preempt,PreemptMode,{_LIMITS},MaxJobsPerUser,MaxTRESPerUser,"
    "MaxSubmitJobsPerUser,MaxJobsPerAccount,MaxTRESPerAccount,MaxSubmitJobsPerAccount"
)
_ASSOCIATIONS = (
    "Cluster,Account,User,Partition,ID,ParentName,Fairshare,Priority,"
    f"{_LIMITS},MaxJobs,MaxSubmitJobs,QOS,DefaultQOS"
)
_EVENTS = "Cluster,NodeName,Start,End,State,Reason"
_RESERVATIONS = "Cluster,Name,ID,Start,End,NodeNames,TRES,Flags,Associations"
_SHARES = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"


def table_queries(cluster: str | None, is_remote: bool, since: int, now: int) -> dict[str, Query]:
    """Returns the queries by the names of their files.

    `is_remote` is true if the cluster is not the login node's own. Events and reservations are
    asked for up to now, since a job of the period may have waited beyond the period's end.
    """
    own = [f"Clusters={cluster}"] if cluster else []
    period = [*own, f"Start={moment(since)}", f"End={moment(now)}"]
    sshare = ["sshare", "--all", "--parsable2", *([f"--clusters={cluster}"] if is_remote else [])]
    return {
        name: Query(words, fields.split(","))
        for name, words, fields in (
            ("qos", [*SACCTMGR, "qos", "format="], _QOS),
            ("associations", [*SACCTMGR, "assoc", *own, "format="], _ASSOCIATIONS),
            ("events", [*SACCTMGR, "event", *period, "format="], _EVENTS),
            ("reservations", [*SACCTMGR, "reservation", *period, "format="], _RESERVATIONS),
            ("shares", [*sshare, "--format="], _SHARES),
        )
    }


def fetch_tables(node: LoginNode, queries: Mapping[str, Query]) -> dict[str, tuple[Query, Answer]]:
    """Returns each answer with its query, which leaves out the fields that this Slurm lacks."""
    answered: dict[str, tuple[Query, Answer]] = {}
    while queries:
        answers = node.ask({name: query.command for name, query in queries.items()})
        answered |= {name: (query, answers[name]) for name, query in queries.items()}
        queries = {
            name: shorter
            for name, query in queries.items()
            if (shorter := query.without_unknown(answers[name]))
        }
    return answered


def content_of(name: str, answer: Answer) -> Table | str:
    """Returns what belongs in the file of this name. Raises ValueError if there is nothing."""
    if answer.problem:
        raise ValueError(answer.problem)
    if name not in SCONTROL:
        return Table.parse(answer.output)
    if "=" not in answer.output:  # It may have printed "No nodes in the system".
        raise ValueError("it listed nothing")
    return answer.output + "\n"


def settings_in(config: str) -> dict[str, str]:
    """Reads the output of `show config`. Of two settings with one name, the first counts."""
    return dict(reversed(re.findall(r"(?m)^(\w+) *= *(.*?) *$", config)))
