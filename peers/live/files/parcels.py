"""What a job is given to run with: its own invocation, its array's, and its parents' outputs."""

import os
from pathlib import PurePath

from msgspec import structs

from peergrid.peers.live.process.environment import TASK_VARIABLES
from peergrid.peers.live.requests import Blob, Invocation, Ticket, job_name
from peergrid.peers.live.site.store import Store
from peergrid.policies.model.job import PLAIN
from .log_files import symbols_of

LOST = "some of its inputs were lost with a disk"
PURGED = "its command and inputs were purged"


def invocation_for(store: Store, job: int, names: list[str]) -> Invocation | None:
    """The job's home puts it together, and a runner has a copy of what home made.

    It is None at a runner that has lost any part of its copy, which then hands the job back.
    """
    ticket, invocation = next(iter(store.tickets([job])), None), store.parcels.invocation(job)
    if ticket and ticket.task is not None:
        own = dict.fromkeys(TASK_VARIABLES, b"%d" % ticket.task)
        invocation = Invocation([], own, [], [], array=(ticket.job.terms or PLAIN).array)
    array = invocation.array if invocation else None  # an earlier release gave each task a parcel
    if invocation and array is not None:
        own, invocation = invocation.environment, store.parcels.invocation(-array)
        if invocation:
            invocation.environment |= own
    if not invocation:  # a purge may have come just before a retry
        is_open = ticket and not ticket.state
        return Invocation([], {}, [], [], problem=PURGED) if is_open else None
    if any(store.parcels.blobs.size_here(blob) < blob.size for blob in invocation.inputs):
        return structs.replace(invocation, inputs=[], problem=LOST) if ticket else None
    if ticket and invocation.log_files:
        terms, task = ticket.job.terms or PLAIN, invocation.environment.get(TASK_VARIABLES[0])
        name = terms.name or PurePath(os.fsdecode(invocation.command[0])).name
        number = int(task) if task and array is not None else None
        invocation.log_files.symbols = symbols_of(job, array, number, name, terms.user)
    if ticket and invocation.has_parents and invocation.directory is None:
        return _with_inherited(invocation, store, ticket, names)
    return invocation


def _with_inherited(
    invocation: Invocation, store: Store, ticket: Ticket, names: list[str]
) -> Invocation:
    """Later archives win: the parents' over files that arguments name, and `--input` over both.

    Only the names of large archives are copied.
    """
    inherited: list[Blob] = []
    for parent in (parent for parent in store.tickets(ticket.parents) if parent.exit_status):
        name = job_name(names, parent.job.id)
        output = store.output(parent.job.id, parent.attempt)
        if not output or "outputs" in output.lost:
            problem = LOST if output else f"the outputs of {name} were purged"
            return structs.replace(invocation, inputs=[], problem=problem)
        inherited += [structs.replace(archive, job=name) for archive in output.outputs]
    own, named = invocation.inputs, invocation.named_inputs
    return structs.replace(invocation, inputs=[*own[:named], *inherited, *own[named:]])
