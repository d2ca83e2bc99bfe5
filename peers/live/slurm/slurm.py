"""Slurm's commands, and what their answers mean.

Slurm explains a refusal or a wait only in words. The patterns here sort its messages into three
groups: problems that will pass, problems that will last, and errors after which it is not known
whether the job was submitted. `make test-slurm RECORD=1` records answers from real Slurm, against
which the tests check these patterns.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from peergrid.peers.records import Ending
from peergrid.policies.model.resources import Request
from peergrid.policies.model.sbatch.options import (
    CPUS,
    GPUS,
    MEMORY,
    TASKS,
    Options,
    as_words,
    from_words,
    read_options,
)
from peergrid.policies.model.timebase import MINUTE
from .dialect import BatchBooking, BatchJob, Obstacle, Refusal
from .shell import Reply, quoted

_PENDING = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_ENDS = {
    "COMPLETED": (None, "it left no word of its end"),
    "FAILED": (Ending.LOST, "its batch script failed or was killed"),
    "CANCELLED": (Ending.CANCELLED, "someone cancelled it in Slurm"),
    "TIMEOUT": (Ending.TIMEOUT, "Slurm stopped it at its time limit"),
    "DEADLINE": (Ending.TIMEOUT, "Slurm stopped it at its deadline"),
    "OUT_OF_MEMORY": (Ending.ERRED, "Slurm says that it ran out of memory"),
    "PREEMPTED": (Ending.PREEMPTED, "Slurm preempted it"),
    "NODE_FAIL": (Ending.LOST, "its node failed"),
    "BOOT_FAIL": (Ending.LOST, "its node did not boot"),
    "REVOKED": (Ending.LOST, "another cluster of the federation took it"),
}
# After these errors, the request may still have reached the controller.
_UNANSWERED = re.compile(
    r"(?i)timed out|zero bytes|connection (reset|forced closed)|(send|receive|shutdown) failure"
    r"|unexpected message|insane message|header lengths|socket error"
)
# A pending job with one of these reasons will never start. Slurm still accepts such a job, unless
# the cluster is set up to refuse it, and `sbatch --test-only` does not warn of it. For some
# reasons, squeue prints a sentence in place of the name.
_OBSTACLES = {
    Obstacle.LIMIT: re.compile(
        r"Partition(Config|TimeLimit|NodeLimit)|(Account|QOS)NotAllowed|Invalid(Account|QOS)"
        r"|BadConstraints|MaxMemPerLimit|QOSMin.*|(QOS|Assoc)Max.*Per(Job|Node).*"
        r"|.*permitted to use this partition.*|Job's (QOS|account) not known.*"
        r"|DependencyNeverSatisfied|Reservation(Deleted|Invalid| .* was deleted)"
    ),
    # Limits on `RunMinutes` are left out, because they lift as running jobs end.
    Obstacle.ALLOCATION: re.compile(
        r"(QOS|Assoc)Grp(Wall|.*(?<!Run)Minutes)(Limit)?|QOSUsageThreshold"
    ),
    Obstacle.LAUNCH: re.compile(r".*requeued held|JobHoldMaxRequeue"),
}
_OF_ANY_PARTITION = re.compile(r"Invalid(Account|QOS)|AssocGrp.*|Dependency.*|Reservation.*")
_TOO_LONG = re.compile(r"TimeLimit|PartitionConfig|Wall|(?<!Run)Minutes")
_LISTED = re.compile(r"(?m)^(\d+)\|(\w+)\|(.*?)\|(.*?)\|.*/(.*)$")
_FAILURES = (1, 127, 255)  # Any other exit code means that sbatch was killed, or tells nothing.
# After these errors, the same request may succeed later.
_PASSING = re.compile(
    r"(?i)unable to contact|connection refused|communication|standby|authentic|munge|temporar"
    r"|try again|MaxSubmit|GrpSubmit|not available (now|\()|inactive or drain|nodes are busy"
    r"|command not found|configuration (file|source)|I/O error|rate limit|please retry"
    r"|MaxJobCount|unable to create job record|submissions disabled|presently disabled"
    r"|in DOWN state|currently unavailable|maintenance|not usable now|connect to database"
    r"|shutting down|internal error|powered up nodes|connection rejected|find an address"
    r"|incompatible versions|lack available resources|waiting for burst buffer"
)

_SHAPE = {*TASKS, *CPUS, "nodes"}
_LIST_ITEM = re.compile(r"(?:\[[^\]]*\]|[^,])+")  # A comma within brackets does not end an item.


class Slurm:
    """The `Dialect` of Slurm, for a site whose own sbatch options are `options`."""

    title = "Slurm"
    # A user's own defaults for these commands could hide jobs, or ask questions.
    preamble = (
        "unset ${!SQUEUE_@} ${!SCANCEL_@} SBATCH_{WAIT,CLUSTERS}; export SLURM_TIME_FORMAT=%s\n"
    )
    hardware = "scontrol --oneliner show nodes && scontrol --oneliner show partitions"

    def __init__(self, options: Sequence[str]) -> None:
        self._options = options

    def named_partitions(self, queue: str) -> list[str]:
        own = [value for name, value, _ in read_options(self._options) if name == "partition"]
        names = queue or "".join(own[-1:])
        return names.split(",") if names else []

    def listing(self, label: str) -> str:
        words = quoted(f"--name={label}", "--format=%i|%T|%P|%r|%Z")
        return f'squeue --noheader --all --states=all --user="$UID" {words}'

    def listed(self, text: str) -> Iterator[BatchJob]:
        for id_, state, partitions, reason, folder in _LISTED.findall(text):
            ending, how = _ENDS.get(state, (None, reason))
            yield BatchJob(
                id_,
                folder,
                is_pending=state in _PENDING,
                is_over=state in _ENDS,
                reason=how,
                ending=ending,
                may_run_on=state == "NODE_FAIL",
                has_failed=state == "FAILED",
                obstacle=_obstacle(reason, partitions) if state in _PENDING else None,
                may_be_too_long=state in _PENDING and bool(_TOO_LONG.search(reason)),
            )

    def submission(self, booking: BatchBooking, label: str, folder: str) -> str:
        # These come last, so that no option of the user's can hide a job from us.
        ours = quoted(f"--job-name={label}", "--parsable", "--no-requeue", "--output=/dev/null")
        return f'sbatch {self._asking(booking)} {ours} --chdir="$PWD"/{quoted(folder)}'

    def submitted(self, reply: Reply) -> str | Refusal:
        found = re.search(r"(?m)^(\d+)(;\S+)?$", reply.text)
        return found[1] if found and not reply.code else _refusal(reply)

    def estimation(self, booking: BatchBooking) -> str:
        return f"sbatch {self._asking(booking)} --test-only --wrap=true"

    def estimated(self, reply: Reply) -> int | Refusal:
        found = re.search(r"to start at (\d+) ", reply.text)
        if found:
            return int(found[1])
        # Slurm also says this while the nodes are only down, so a real submission must decide.
        may_pass = "node configuration is not available" in reply.text
        return _refusal(reply)._replace(is_lasting=False) if may_pass else _refusal(reply)

    def cancellation(self, ids: Iterable[str]) -> str:
        return f"scancel {quoted(*ids)}"

    def cancellation_of_all(self, label: str) -> str:
        return f'scancel --user="$UID" {quoted(f"--name={label}")}'

    def _asking(self, booking: BatchBooking) -> str:
        return quoted(*sbatch_arguments(booking, self._options))


def _obstacle(reason: str, partitions: str) -> Obstacle | None:
    """Returns what keeps a pending job from ever starting, if anything does.

    If a job names several partitions, Slurm gives the reason for only one of them. The job may
    still start in another, so only a reason that holds in every partition counts.
    """
    found = next((kind for kind, names in _OBSTACLES.items() if names.fullmatch(reason)), None)
    holds = "," not in partitions or found is Obstacle.LAUNCH or _OF_ANY_PARTITION.fullmatch(reason)
    return found if holds else None


def _refusal(reply: Reply) -> Refusal:
    lines = (
        re.sub(r"^(sbatch: )?(error: )?", "", line).strip() for line in reply.text.splitlines()
    )
    reason = "; ".join(filter(None, lines)) or f"sbatch ended with code {reply.code}"
    is_unclear = bool(_UNANSWERED.search(reason)) or reply.code not in _FAILURES
    return Refusal(reason, not (is_unclear or _PASSING.search(reason)), not is_unclear)


def sbatch_arguments(booking: BatchBooking, site_options: Sequence[str]) -> list[str]:
    """Returns the arguments that say what a pilot asks for.

    The job's own options stay as it wrote them, and win over the site's.
    """
    own = from_words(booking.options) | ({"partition": booking.queue} if booking.queue else {})
    words = [] if booking.time is None else [f"--time={-(-booking.time // MINUTE)}"]
    if not own.keys() & _SHAPE and (booking.request.cpus > 1 or not booking.options):
        words += _shape(booking.request)
    elif booking.request.nodes > 1 and "nodes" not in own:
        words.append(f"--nodes={booking.request.nodes}")
    amounts = _amounts(booking.request, own)
    if "gres" in own:
        own["gres"] = _joined(own["gres"], amounts.pop("gres", ""))
    own = amounts | own
    if booking.partitions:
        words.append(f"--partition={','.join(booking.partitions)}")
    for name, value, written in read_options(site_options):
        if name in ("gres", "exclude", "licenses") and name in own:
            own[name] = _joined(own[name], value)
        elif not (name in own or (name in MEMORY and own.keys() & MEMORY)):
            words += written
    return [*words, *as_words(own)]


def _shape(request: Request) -> list[str]:
    """Returns the options for a request's tasks, CPUs and nodes."""
    tasks = request.tasks or request.nodes
    words = [f"--ntasks={tasks}", f"--cpus-per-task={-(-request.cpus // tasks)}"]
    if request.nodes:
        words.append(f"--nodes={request.nodes}")
    return words


def _amounts(request: Request, own: Options) -> Options:
    """Returns the options for the memory and GPUs that flags of `submit` asked for."""
    amounts, nodes = Options(), request.nodes
    if request.memory and not own.keys() & MEMORY:
        size = -(-request.memory // (nodes or request.cpus) // 2**20)
        amounts["mem" if nodes else "mem-per-cpu"] = f"{size}M"
    states_gpus = own.keys() & {*GPUS, "ntasks-per-gpu"} or "gpu" in _names(own.get("gres", ""))
    if request.gpus and not states_gpus:
        each = -(-request.gpus // (nodes or 1))
        amounts |= {"gres": f"gpu:{each}"} if nodes else {"gpus": str(each)}
    return amounts


def _joined(first: str, second: str) -> str:
    """Joins two comma-separated values of one option, since sbatch heeds the option only once.

    If both values name the same resource, the first value's item is kept.
    """
    parts = _LIST_ITEM.findall(second)
    return ",".join([first, *(part for part in parts if not _names(part) & _names(first))])


def _names(resources: str) -> set[str]:
    parts = _LIST_ITEM.findall(resources)
    return {re.sub(r"^gres[/:]", "", part).partition(":")[0] for part in parts}
