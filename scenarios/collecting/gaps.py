"""Says what a collection lacks, and how that affects the results of a simulation.

Slurm reports no error when PrivateData hides something: it just prints less. So what is hidden is
worked out from the settings, from the user's rights, and from whose jobs came back.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from .listings import settings_in
from .login_node import Answer

_COSTS = {
    "jobs": "The cluster will seem nearly idle, so the simulated waits and gains mean nothing",
    "config": "The scheduler's priorities and backfilling will be guessed",
    "nodes": "The hardware will be inferred from the jobs, so nodes that no job used are missed",
    "partitions": "The partitions' time limits, priorities and QOS are not modelled",
    "qos": "The limits and priorities of QOS are not modelled, so waits may come out too short",
    "associations": "The shares and limits of accounts and users that are not listed are not "
    "modelled, so waits may come out too short",
    "events": "Nodes that were down will count as working, so waits may come out too short",
    "reservations": "Reserved nodes will count as free, so waits may come out too short",
    "shares": "The use that fair share remembers is known only from the jobs that were collected",
}
_COSTS_OF_FIELDS = {
    "Eligible": "Time that a job spent held, or waiting for another job, will count as waiting",
    "QOS": "The limits and priorities of QOS cannot be applied to the jobs",
    "Reason": "Slurm's own word on what held each job back is missing",
    "Constraints": "Jobs may run on nodes that lack the features that they asked for",
}
_ASK = "Ask someone with the AdminLevel Operator to collect"
# For each file, these are the values of PrivateData that hide some of its content. The database's
# own PrivateData governs sacct and sacctmgr, and the one in slurm.conf governs the other commands.
_HIDDEN_BY_DATABASE = {
    "associations": {"users", "accounts"},
    "events": {"events"},
    "reservations": {"reservations"},
}
_HIDDEN_BY_CONTROLLER = {"shares": {"usage"}, "nodes": {"nodes"}, "partitions": {"partitions"}}


@dataclass(frozen=True)
class Gap:
    """Something that is missing from the file `name`.

    `said` is the error that Slurm gave. No other field can hold anyone's name.
    """

    name: str
    kind: str  # This is "refused", "hidden" or "unsupported".
    what: str
    cost: str
    said: str | None = None

    @property
    def message(self) -> str:
        return f"{self.what}{f' ({self.said})' if self.said else ''}. {self.cost}"


def refused(name: str, command: str, said: str) -> Gap:
    what = f"{command} did not give the {'QOS' if name == 'qos' else name}"
    return Gap(name, "refused", what, _COSTS[name], said)


def unsupported(name: str, asked: Collection[str], given: Collection[str]) -> Iterator[Gap]:
    """Yields a gap for each field that this version of Slurm lacks."""
    for field in asked:
        if field not in given:
            cost = _COSTS_OF_FIELDS.get(field) if name == "jobs" else None
            what = f"this Slurm has no field {field} for its {name}"
            yield Gap(name, "unsupported", what, cost or "The model does without it")


def unrecorded_gpus(answers: Mapping[str, Answer], fields: Collection[str]) -> Iterator[Gap]:
    """Yields a gap if the cluster has GPUs, and its database does not note which jobs use them."""
    recorded = settings_in(answers["config"].output).get("AccountingStorageTRES")
    has_gpus = re.search(r"\bGres=(\S*,)?gpu:", answers["nodes"].output)
    if has_gpus and recorded and "gres/gpu" not in recorded and "ReqGRES" not in fields:
        what = "Slurm does not record the jobs' GPUs, as AccountingStorageTRES lacks gres/gpu"
        yield Gap("jobs", "unsupported", what, "No job will wait for a GPU in the model")


def hidden(answers: Mapping[str, Answer], users: Collection[str]) -> Iterator[Gap]:
    """Yields what PrivateData hides. `users` are those whose jobs sacct gave."""
    login_part, _, database_part = answers["database"].output.partition("SlurmDBD configuration")
    controller = settings_in(login_part) | settings_in(answers["config"].output)
    database = settings_in(database_part)
    user = answers["user"].output
    is_operator = user in ("root", controller.get("SlurmUser", "").partition("(")[0]) or bool(
        re.search(r"(?m)^(Operator|Administrator)", answers["rights"].output)
    )
    of_controller = _private(controller)
    # The database may not show its PrivateData. Centres usually give it the same value as in
    # slurm.conf, so that value is then assumed.
    is_known = "PrivateData" in database
    of_database = _private(database) if is_known else of_controller
    is_alone = len(users) < 2
    if "jobs" in of_database and (is_alone or not is_operator):
        verb = "hides" if not is_operator and (is_known or is_alone) else "may hide"
        what = f"PrivateData {verb} other users' jobs, and those of {_count(users)} came back"
        yield Gap("jobs", "hidden", what, f"{_COSTS['jobs']}. {_ASK}")
    elif not is_known and not is_operator and set(users) == {user}:
        what = "only your own jobs came back, so PrivateData probably hides other users' jobs"
        yield Gap("jobs", "hidden", what, f"{_COSTS['jobs']}. {_ASK}")
    if is_operator:
        return
    for hides, private in (
        (_HIDDEN_BY_DATABASE, of_database),
        (_HIDDEN_BY_CONTROLLER, of_controller),
    ):
        for name, words in hides.items():
            if words & private:
                yield Gap(name, "hidden", f"PrivateData hides some or all {name}", _COSTS[name])


def _private(settings: Mapping[str, str]) -> set[str]:
    return set(settings.get("PrivateData", "").lower().split(","))


def _count(users: Collection[str]) -> str:
    return "1 user" if len(users) == 1 else f"{len(users):,} users"
