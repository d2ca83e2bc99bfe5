"""The Python interface of a live grid. Each command is one of its methods."""

import getpass
import math
import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from time import monotonic, sleep
from typing import TYPE_CHECKING
from zlib import crc32

from msgspec import msgpack

from peergrid.peers.engines.live.client import Silent
from peergrid.peers.engines.live.file_transfer import Output, scatter
from peergrid.peers.engines.live.layout import job_name
from peergrid.peers.engines.live.requests import Submission
from peergrid.policies.job import Job, Terms
from peergrid.policies.resources import Request
from peergrid.policies.timebase import from_seconds
from peergrid.scenarios import units
from peergrid.scenarios.errors import InputError, RunError, some
from . import lifecycle
from .connection import Connection
from .state import DEFAULT, StateFolder
from .status import GridStatus, JobStatus, job_status, status_of
from .submission import PathLike, amount, invocation_of

if TYPE_CHECKING:
    from peergrid.scenarios.read.spec.schema import Scenario

_YEAR = 365 * 86400


class LiveGrid:
    """The grid whose state is in a folder. `notify` is called with each notice."""

    def __init__(
        self, state: PathLike = DEFAULT, *, notify: Callable[[str], object] | None = None
    ) -> None:
        self._state, self._notify = StateFolder(state), notify or (lambda notice: None)

    def up(
        self,
        scenario: "Scenario | None" = None,
        *,
        address: str | None = None,
        accept_loss: Sequence[str] = (),
    ) -> None:
        """Start the sites, and return. Without a scenario, they are as they last were.

        The sites in `accept_loss` go on with what is left of their journals.
        """
        losses = [accept_loss] if isinstance(accept_loss, str) else accept_loss
        self._tell_of(lifecycle.up(self._state, scenario, address, losses))

    def down(self) -> None:
        """Stop all that `up` started. Running jobs are stopped, and run again after the next."""
        self._tell_of(lifecycle.down(self._state))

    def submit(
        self,
        command: Sequence[PathLike],
        *,
        site: str | None = None,
        cpus: int = 1,
        time: str | float = "1h",
        key: str | None = None,
        rerun: bool = True,
        inputs: Iterable[PathLike] = (),
        outputs: Iterable[PathLike] = (),
        env: Mapping[str, str] | None = None,
        memory: str | float = 0,
        requires: Mapping[str, str] | None = None,
        queue: str = "",
        priority: float = 0.0,
        vo: str = "",
    ) -> str:
        """Returns the job's id, once the job is on its home's disk."""
        sites, user = Connection(self._state), getpass.getuser()
        home = sites.roster.present[0] if site is None else sites.roster.number(site)
        limit = from_seconds(amount("--time", time, units.duration, 10 * _YEAR))
        if not (isinstance(cpus, int) and 0 < cpus < 10**9 and limit and math.isfinite(priority)):
            raise InputError("--cpus and --time must be above 0, and --priority a number")
        invocation = invocation_of(command, env or {}, inputs, outputs)
        terms = Terms(user, queue, priority, rerun, account=vo, max_replans=None if rerun else 0)
        size = round(amount("--memory", memory, units.size, 1e18))
        request = Request(cpus, size, requires=tuple(sorted((requires or {}).items())))
        job = Job(0, home, 0, request, limit, user=crc32(user.encode()) + 1, terms=terms)
        # Calls are repeated across a restart, so every job needs a key.
        own_key = ascii(key)[1:-1] if key else secrets.token_hex(16)
        submission = Submission(own_key, job, invocation.command, msgpack.encode(invocation))
        try:
            id_, is_new = sites.tell(home, "submit", submission)
        except RunError as error:
            if isinstance(error.__cause__, Silent):
                again = f"The job may yet be accepted: repeat it with --key {key or own_key}"
                raise RunError(f"{error}. {again}") from None
            raise
        if key and not is_new:
            self._notify(f"the key {key} belongs to an earlier job, so no new one was made")
        return job_name(sites.names, id_)

    def status(self) -> GridStatus:
        return status_of(Connection(self._state))

    def wait(self, *ids: str, timeout: float | None = None) -> list[JobStatus]:
        """Until these jobs, or all, have ended. Raises TimeoutError after `timeout` seconds."""
        sites = Connection(self._state)
        jobs = still_open = [sites.job(id_) for id_ in ids]

        def open_jobs() -> int:
            nonlocal still_open
            sites = Connection(self._state)
            if not ids:
                return sum(sites.read(site, "count_open") for site in sites.roster.present)
            still_open = [t.job.id for t in sites.tickets(still_open) if not t.state]
            return len(still_open)

        self._until_none(open_jobs, timeout)
        sites = Connection(self._state)
        return [job_status(sites, t) for t in sites.tickets(jobs)] if ids else self.status()["jobs"]

    def cancel(self, *ids: str) -> None:
        """Returns once their homes have saved the wish. A job that has ended stays as it is."""
        sites = Connection(self._state)
        for ticket in sites.tickets([sites.job(id_) for id_ in ids]):
            if not ticket.state:
                sites.tell(ticket.job.home, "cancel", ticket.job.id)

    def logs(self, id: str) -> tuple[bytes, bytes]:
        """The standard output and error of the attempt that counted, or of the one that runs."""
        output = self._output(id, is_final=False)
        return output.stdout, output.stderr

    def fetch(self, id: str, to: PathLike = ".", *, overwrite: bool = False) -> list[Path]:
        """Copy a job's output files from its home."""
        files = self._output(id, is_final=True).outputs
        try:
            for file in files:
                path = Path(to, os.fsdecode(file.name))
                if not overwrite and path.is_file() and path.read_bytes() != file.content:
                    raise InputError(f"{path} exists: choose another folder, or give --overwrite")
            return scatter(files, Path(to))
        except OSError as error:
            raise RunError(f"cannot write {error.filename or to}: {error.strerror}") from None

    def purge(self, older_than: str | float) -> int:
        """Delete the logs and outputs of jobs that ended that long ago, and say of how many."""
        age = from_seconds(amount("--older-than", older_than, units.duration, 100 * _YEAR))
        sites = Connection(self._state)
        return sum(sites.tell(site, "purge", age) for site in sites.roster.present)

    def join(
        self, site: str, *, set: Mapping[str, object] | None = None, partners: Sequence[str] = ()
    ) -> None:
        """Add a site with these keys, such as `{"nodes": 4}`; or end a drain, or an absence."""
        self._tell_of(lifecycle.join(self._state, site, set or {}, partners))

    def drain(self, site: str) -> None:
        """The site starts no more jobs. Those that run there finish."""
        sites = Connection(self._state)
        sites.tell(sites.roster.number(site), "set_mode", "draining")

    def leave(self, site: str, *, timeout: float | None = None) -> None:
        """Drain the site, wait for the jobs that were submitted there, and end its process."""
        sites = Connection(self._state)
        number = sites.roster.number(site)
        if sites.roster.present == [number]:
            raise InputError(f"{site} is the last site: run peergrid down")
        sites.tell(number, "set_mode", "leaving")

        def open_jobs() -> int:
            condition = sites.tell(number, "condition")
            return int(condition.open or condition.held)

        if jobs := open_jobs():
            self._notify(f"{site} leaves once its jobs have ended: {jobs:,} are open")
        self._until_none(open_jobs, timeout)
        lifecycle.remove(self._state, site)

    def _output(self, id: str, is_final: bool) -> Output:
        sites = Connection(self._state)
        (ticket,) = sites.tickets([sites.job(id)])
        job, key = ticket.job, (ticket.job.id, ticket.attempt)
        if not ticket.state and is_final:
            raise RunError(f"{id} has not ended yet: run peergrid wait {id}")
        if not ticket.state and ticket.site is not None and sites.address:
            if so_far := sites.tell(ticket.site, "logs", key):
                return msgpack.decode(so_far, type=Output)
            (ticket,) = sites.tickets([job.id])  # it may have ended just now
        if not ticket.exit_status:
            status = job_status(sites, ticket)
            self._notify(f"{id} has no output: it is {status['state']}")
            return Output()
        if not (payload := sites.read(job.home, "payload", job.id, ticket.attempt)):
            raise RunError(f"the output of {id} was purged, or is with a site that is not up")
        self._tell_of(ticket.exit_status.remarks)
        return msgpack.decode(payload[3], type=Output)

    def _until_none(self, open_jobs: Callable[[], int], timeout: float | None) -> None:
        began, checked = monotonic(), -math.inf
        while jobs := open_jobs():
            waited = monotonic() - began
            if waited > checked + 2:
                self._check_progress(jobs)
                checked = monotonic() - began
            if timeout is not None and waited >= timeout:
                raise TimeoutError(
                    f"jobs still open after {units.show_duration(timeout)}: {jobs:,}"
                )
            sleep(min(0.5, 0.02 + waited / 50))

    def _check_progress(self, jobs: int) -> None:
        sites = Connection(self._state)
        halted = [
            f"{sites.names[n]}: {s.problem}" for n, s in sites.conditions().items() if s.is_halted
        ]
        if not sites.address:
            raise RunError(f"the grid is down, with open jobs ({jobs:,}): run peergrid up")
        if halted:
            raise RunError(f"{some(halted)}\nIts jobs are kept. Mend that, and run down and up")

    def _tell_of(self, notices: Iterable[str]) -> None:
        for notice in notices:
            self._notify(notice)
