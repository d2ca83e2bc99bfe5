"""Where a live site takes submissions. One is accepted when its ticket is on the disks."""

import shutil
import sqlite3
from pathlib import Path

from msgspec import structs

from peergrid.peers.engines.outcome import EngineError
from peergrid.policies.job import PLAIN, Job
from .host import LiveHost
from .layout import job_id
from .requests import Submission, Unacceptable
from .soundness import note_mark

# Kept free for the records and results of the jobs that are accepted already.
RESERVE_BYTES, RESERVE_SHARE = 256_000_000, 0.1


def accept(host: LiveHost, request: Submission, folder: Path) -> tuple[int, bool]:
    """The job's id, and whether it is new."""
    store, grid = host.store, host.layout.grid
    if (earlier := store.id_of(request.key)) is not None:
        store.confirm()
        return earlier, False
    name = grid.names[host.id]
    if host.state.mode == "leaving":
        raise Unacceptable(f"{name} is leaving the grid: submit at another site")
    job = structs.replace(
        request.job,
        id=job_id(host.id, store.last_serial() + 1),
        home=host.id,
        submit=host.clock.now(),
        speed=grid.sites[host.id].machine.speed,
        input=len(request.invocation),
        output=1,  # not known yet, and never nothing
    )
    if (job.terms or PLAIN).max_replans is None:  # a later `up` may set another for the grid
        job = job.with_terms(max_replans=grid.settings.max_replans)
    _check_fit(host, job)
    disk = shutil.disk_usage(folder)
    if disk.free - 2 * job.input < min(RESERVE_BYTES, RESERVE_SHARE * disk.total):
        raise EngineError(f"the disk of {name} is nearly full, so the job was not accepted")
    try:
        store.issue(job, request.key, request.command, request.invocation)
    except sqlite3.OperationalError as error:
        raise EngineError(f"{name} cannot save the job, so it was not accepted: {error}") from None
    host.submit(job)
    store.confirm()
    note_mark(folder, store)
    return job.id, True


def _check_fit(host: LiveHost, job: Job) -> None:
    grid = host.layout.grid
    others = set(range(len(grid.sites))) - host.layout.left
    sites = others if grid.protocol.shares_jobs else {host.id}
    machines = [grid.sites[site].machine for site in sites]
    if any(machine.can_run(job) for machine in machines):
        return
    where = "its home" if len(sites) == 1 else "any site"
    most = max(machine.cpus for machine in machines)
    why = f"it needs {job.request.cpus:,} CPUs, and the most is {most:,}"
    if job.request.cpus <= most:
        why = "its memory, attributes, queue, time or share rule that out"
    raise Unacceptable(f"the job does not fit {where}: {why}")
