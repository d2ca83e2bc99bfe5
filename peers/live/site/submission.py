"""Checks and saves the jobs that users submit to a live site.

A job is accepted once it is on the site's disk and in the journal's copies. A submission that is
repeated with the same key returns the earlier job, so a command may safely try again.
"""

import sqlite3
from pathlib import Path

from msgspec import ValidationError, structs

from peergrid.peers.journal.journal_file import Change, pack_job, unpack_job
from peergrid.peers.live.files.blobs import room_in
from peergrid.peers.live.requests import MAX_SITES, InvalidSubmission, Submission, job_id
from peergrid.peers.outcome import EngineError
from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.sbatch.variables import ARRAY_VARIABLE
from .payload_table import INVOCATION
from .peer import LivePeer
from .recovery import note_mark
from .store import Store


def accept(peer: LivePeer, request: Submission, folder: Path) -> tuple[list[int], bool]:
    """Checks and saves a submission.

    Returns the ids of its first and last jobs, and whether those jobs are new.
    """
    store, grid, invocation = peer.store, peer.layout.grid, request.invocation
    # A repeated submission gets the earlier job's id, but only once the journal's copies have saved
    # that job too.
    if (earlier := store.id_of(request.key)) is not None:
        store.confirm()
        return [earlier, store.last_of_array(earlier)], False
    name, first = grid.names[peer.id], store.last_serial() + 1
    ids = range(
        job_id(peer.id, first), job_id(peer.id, first + len(request.tasks or [0])), MAX_SITES
    )
    if peer.state.mode == "leaving":
        raise InvalidSubmission(f"{name} is leaving the grid: submit at another site")
    job = structs.replace(
        request.job,
        id=ids[0],
        home=peer.id,
        submit=peer.clock.now(),
        speed=grid.sites[peer.id].machine.speed,
        input=1 + sum(archive.size for archive in invocation.inputs),
        output=1,  # The size is not known yet, but 0 would mean that there is nothing to send home.
    )
    # Store the present `max_replans` in the job, since a later `up` may change the grid's setting.
    if (job.terms or PLAIN).max_replans is None:
        job = job.with_terms(max_replans=grid.settings.max_replans)
    if request.tasks:
        job = job.with_terms(array=job.id)
    try:
        # A job that cannot be unpacked would make the journal unreadable.
        unpack_job(pack_job(job))
    except (TypeError, ValidationError) as error:
        raise InvalidSubmission(f"one of the job's options has the wrong type: {error}") from None
    check_fit(peer, job)
    check_room(peer, folder, 2 * sum(archive.copied for archive in invocation.inputs))
    rows = store.job_table.insert(job, request.key, invocation.command, request.tasks)
    try:
        store.change_jobs(rows + _payload(store, request, ids))
    except (sqlite3.OperationalError, OSError) as error:
        raise EngineError(f"{name} cannot save the job, so it was not accepted: {error}") from None
    peer.submit(job, ids)
    store.confirm()
    note_mark(folder, store)
    return [ids[0], ids[-1]], True


def check_room(peer: LivePeer, folder: Path, size: int) -> None:
    if room_in(folder) < size:
        name = peer.layout.grid.names[peer.id]
        raise EngineError(f"the disk of {name} is nearly full, so the job was not accepted")


def _payload(store: Store, request: Submission, ids: range) -> Change:
    key = (-ids[0], ids[-1]) if request.tasks else (ids[0], INVOCATION)
    has_parents = bool((request.job.terms or PLAIN).after)
    whole = structs.replace(request.invocation, has_parents=has_parents)
    if request.tasks:
        whole.environment = whole.environment | {ARRAY_VARIABLE.encode(): b"%d" % ids[0]}
    return store.payloads.adding(*key, whole)


def check_fit(peer: LivePeer, job: Job) -> None:
    """Raises InvalidSubmission, with the reason, unless a site within reach could run the job."""
    grid = peer.layout.grid
    others = set(range(len(grid.sites))) - peer.layout.left
    sites = others if grid.protocol.shares_jobs else {peer.id}
    machines = [grid.sites[site].machine for site in sites]
    if any(machine.can_run(job) for machine in machines):
        return
    obstacles = {grid.names[site]: grid.sites[site].machine.obstacle(job) for site in sorted(sites)}
    reasons = [f"{name}: {obstacle}" for name, obstacle in obstacles.items() if obstacle][:5]
    if all(obstacles.values()):
        raise InvalidSubmission(f"no site can run the job as it is written. {'. '.join(reasons)}")
    machines = [machine for machine in machines if not machine.obstacle(job)]
    where = "its home" if len(sites) == 1 else "any site"
    most = max(machine.cpus for machine in machines)
    why = f"it needs {job.request.cpus:,} CPUs, and the most is {most:,}"
    if job.request.cpus <= most:
        why = "its GPUs, nodes, memory, attributes, queue, time or share rule that out"
    for bound in filter(None, (machine.barred_by(job) for machine in machines)):
        why = f"even alone, it is over {bound.cap.key} of {bound.owner}"
    raise InvalidSubmission(f"the job does not fit {where}: {'. '.join([why, *reasons])}")
