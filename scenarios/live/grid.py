"""The Python interface of a live grid. Each command is one of its methods.

A `LiveGrid` keeps nothing but the path of its state folder. Each call connects afresh, so several
programs and commands can use one grid at once.
"""

import math
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import TYPE_CHECKING

from peergrid.peers.live.requests import JobChange, NoAnswer, Submission, home_and_serial, job_name
from peergrid.policies.model import units
from peergrid.policies.model.job import PLAIN
from peergrid.policies.model.timebase import from_seconds
from peergrid.scenarios.errors import InputError, RunError, some
from . import job_changes, lifecycle, outputs
from .connection import Connection
from .selection import JobFilter, by_home, in_pages
from .state import DEFAULT, StateFolder
from .status import (
    GridOverview,
    GridStatus,
    JobStatus,
    job_status,
    overview_of,
    running_only_once,
    status_of,
)
from .submission import (
    PLANNED_TIME,
    SUBMIT_OPTIONS,
    YEAR,
    PathLike,
    amount,
    placement_notices,
    prepare,
)

if TYPE_CHECKING:
    from peergrid.scenarios.spec.loading import Loadable

FOLLOW_EVERY_SECONDS = 0.3
JOBS_SHOWN = 20


class LiveGrid:
    """A grid that runs real commands.

    `state` is the grid's folder: by default $PEERGRID_STATE, or else .peergrid. `notify` is called
    with the text of each notice.
    """

    def __init__(
        self, state: PathLike | None = None, *, notify: Callable[[str], object] | None = None
    ) -> None:
        state = state or os.environ.get("PEERGRID_STATE") or DEFAULT
        self._state, self._notify = StateFolder(state), notify or (lambda notice: None)

    def up(
        self,
        scenario: "Loadable | None" = None,
        *,
        address: str | None = None,
        accept_loss: Sequence[str] = (),
    ) -> None:
        """Starts the sites, and leaves them running. Without a scenario, the last one is used.

        `address` names a Ray cluster to run on. The sites in `accept_loss` go on with what is left
        of their journals.

        A live grid reads its inputs again at every start, so it refuses a class, a graph or a
        series that is only in memory. It skips workloads, whether they are files or frames.
        """
        losses = [accept_loss] if isinstance(accept_loss, str) else accept_loss
        if scenario is not None:
            from peergrid.scenarios.spec.loading import as_scenario

            scenario = as_scenario(scenario)
        self._notify_all(lifecycle.up(self._state, scenario, address, losses))

    def down(self) -> None:
        """Stops all that `up` started.

        Running jobs are stopped, and run again after the next `up`.
        """
        if ids := self.running_only_once():
            self._notify(f"these are not to be rerun, so stopping them fails them: {some(ids)}")
        self._notify_all(lifecycle.down(self._state))

    def running_only_once(self) -> list[str]:
        """Returns the running jobs that must not be rerun. They fail if `down` stops them."""
        return running_only_once(Connection(self._state))

    def submit(
        self,
        command: Sequence[PathLike],
        *,
        site: str | None = None,
        cpus: int | None = None,
        gpus: int | None = None,
        nodes: int | None = None,
        memory: str | float | None = None,
        time: str | float | None = None,
        grace: str | float | None = None,
        key: str | None = None,
        name: str | None = None,
        rerun: bool | None = None,
        retries: int | None = None,
        retry_delay: str | float | None = None,
        array: str | Iterable[int] | None = None,
        after: Iterable[str] = (),
        after_any: Iterable[str] = (),
        hold: bool | None = None,
        chdir: PathLike | None = None,
        inputs: Iterable[PathLike] = (),
        outputs: Iterable[PathLike] = (),
        stdout: PathLike | None = None,
        stderr: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        requires: Mapping[str, str] | None = None,
        queue: str | None = None,
        priority: float | None = None,
        vo: str | None = None,
        account: str | None = None,
        qos: str | None = None,
        constraint: str | None = None,
        export: str | None = None,
        sbatch: Sequence[str] = (),
    ) -> str:
        """Submits a command, and returns the job's id once the job is saved.

        For an array, it returns a range of ids, such as `north-1..50`.

        An option that is None comes from a script's `#SBATCH` lines, or has its default. `sbatch`
        gives more options of that kind, as in `["--gres=gpu:a100:1"]`.
        """
        # This line must come first, while the only local variables are the arguments.
        given = {k: v for k, v in locals().items() if k in SUBMIT_OPTIONS and v is not None}
        sites = Connection(self._state)
        needed, any_end = (
            set(JobFilter.of(sites, [ids] if isinstance(ids, str) else ids).jobs)
            for ids in (after, after_any)
        )
        homes = set(by_home(needed | any_end))
        if site is not None:
            homes.add(sites.config.number(site))
        if len(homes) > 1:
            raise InputError("--after: a job and those that it follows must have the same --site")
        (home,) = homes or sites.config.present[:1]
        upload = partial(sites.tell, home, "upload")
        notices, is_for_a_cluster = list[str](), home in sites.config.clusters
        job, invocation, tasks = prepare(command, given, notices, upload, is_for_a_cluster)
        self._notify_all([*notices, *placement_notices(job, home, sites.config)])
        job = job.with_terms(
            after=tuple(sorted(needed | any_end)),
            after_any=tuple(sorted(any_end - needed)),
            not_before=max(0, (job.terms or PLAIN).not_before - sites.config.epoch),
        )
        # A call is sent again if its site restarts. A home makes only one job for each key, so
        # every submission gets a key, even if the user gave none.
        own_key = ascii(key)[1:-1] if key else secrets.token_hex(16)
        try:
            (first, last), is_new = sites.tell(
                home, "submit", Submission(own_key, job, invocation, tasks)
            )
        except RunError as error:
            if isinstance(error.__cause__, NoAnswer):
                again = f"The job may yet be accepted: repeat it with --key {key or own_key}"
                raise RunError(f"{error}. {again}") from None
            raise
        if key and not is_new:
            self._notify(f"the key {key} belongs to an earlier job, so no new one was made")
        end = f"..{home_and_serial(last)[1]}" if last != first else ""
        return job_name(sites.names, first) + end

    def status(
        self, *ids: str, state: str | Iterable[str] = (), name: str | None = None
    ) -> GridStatus:
        """Returns the status of the sites, and of these jobs or all jobs.

        `state` selects jobs by their state, and `name` by a pattern such as "train-*".
        """
        sites = Connection(self._state)
        return status_of(sites, JobFilter.of(sites, ids, state, name))

    def overview(
        self, *ids: str, state: str | Iterable[str] = (), name: str | None = None
    ) -> GridOverview:
        """Returns what `status` does, but with at most 20 jobs, and with `counts` by state."""
        sites = Connection(self._state)
        return overview_of(sites, JobFilter.of(sites, ids, state, name), JOBS_SHOWN)

    def wait(self, *ids: str, timeout: float | None = None) -> list[JobStatus]:
        """Waits until these jobs, or all jobs, have ended, and returns the status of each.

        Raises TimeoutError after `timeout` seconds.
        """
        self.wait_until_ended(*ids, timeout=timeout)
        if not ids:
            return self.status()["jobs"]
        sites = Connection(self._state)
        pages = map(sites.stored_jobs, in_pages(sites.jobs(ids)))
        return [job_status(sites, stored) for page in pages for stored in page]

    def wait_until_ended(self, *ids: str, timeout: float | None = None) -> None:
        """Waits as `wait` does, but saves the time of fetching every job's status."""
        wanted = JobFilter.of(Connection(self._state), ids)
        self._until_none(lambda: wanted.count_open(Connection(self._state)), timeout)

    def cancel(self, *ids: str, all: bool = False) -> list[str]:
        """Cancels jobs, and returns those that were open. They may take a moment to stop."""
        sites = Connection(self._state)
        wanted = JobFilter() if all else JobFilter.of(sites, ids)
        jobs = wanted.still_open(sites) if all or ids else []
        job_changes.cancel(sites, jobs)
        return [job_name(sites.names, job) for job in jobs]

    def update(
        self,
        *ids: str,
        time: str | float | None = None,
        priority: float | None = None,
        hold: bool = False,
        release: bool = False,
    ) -> list[str]:
        """Changes the jobs that have not started, and returns them.

        It is an error if there are none.
        """
        if hold and release:
            raise InputError("give --hold or --release, and not both")
        if time is None and priority is None and not (hold or release):
            raise InputError("say what to change: --time, --priority, --hold or --release")
        if not math.isfinite(priority or 0):
            raise InputError("--priority must be a number")
        if not ids:
            raise InputError("name the jobs to change")
        change = _change(time, priority, hold if hold or release else None)
        sites = Connection(self._state)
        changed, refusals = job_changes.update(sites, JobFilter.of(sites, ids).jobs, change)
        if not changed:
            raise RunError("\n".join(refusals))
        self._notify_all(refusals)
        return [job_name(sites.names, job) for job in changed]

    def retry(self, *ids: str, time: str | float | None = None) -> list[str]:
        """Queues again the jobs that did not complete, and those cancelled because of them.

        Returns their ids, which stay the same. `time` is a new limit for the jobs that are named.
        """
        sites = Connection(self._state)
        change = _change(time)
        jobs, refusals = job_changes.retry(sites, JobFilter.of(sites, ids).jobs, change)
        self._notify_all(refusals)
        return [job_name(sites.names, job) for job in jobs]

    def logs(self, id: str) -> tuple[bytes, bytes]:
        """Returns the standard output and error of a job's final attempt, or of its running one."""
        pieces = list(self.stream(id))
        return b"".join(out for out, _ in pieces), b"".join(errors for _, errors in pieces)

    def stream(self, id: str) -> Iterator[tuple[bytes, bytes]]:
        """Yields what `logs` returns in pieces, so that a log of any size needs little memory."""
        sites = Connection(self._state)
        return outputs.LogReader(sites.job(id)).news(sites, self._notify)

    def follow(self, id: str) -> Iterator[tuple[bytes, bytes]]:
        """Yields a job's logs as they grow, until it ends.

        A new attempt's logs come from their start.
        """
        reader = outputs.LogReader(Connection(self._state).job(id))
        while True:
            notices: list[str] = []
            yield from reader.news(Connection(self._state), notices.append)
            if reader.is_done:
                self._notify_all(notices)
                return
            self._check_progress(1)
            sleep(FOLLOW_EVERY_SECONDS)

    def ids(self, *ranges: str) -> list[str]:
        """Returns each job that these ids and ranges name. It is an error if one is unknown."""
        sites = Connection(self._state)
        return [job_name(sites.names, one.job.id) for one in sites.stored_jobs(sites.jobs(ranges))]

    def fetch(
        self, id: str | Iterable[str], to: PathLike = ".", *, overwrite: bool = False
    ) -> list[Path]:
        """Copies the output files of one or several jobs to a folder, and returns their paths."""
        sites = Connection(self._state)
        jobs = sites.jobs([id] if isinstance(id, str) else id)
        return outputs.fetch(sites, jobs, Path(to), overwrite, self._notify)

    def purge(self, older_than: str | float) -> int:
        """Deletes the logs and outputs of jobs that ended that long ago.

        Returns the number of jobs.
        """
        age = from_seconds(amount("--older-than", older_than, units.duration, 100 * YEAR))
        return outputs.purge(Connection(self._state), age)

    def join(
        self, site: str, *, set: Mapping[str, object] | None = None, partners: Sequence[str] = ()
    ) -> None:
        """Adds a site, or brings back one that has drained or left.

        `set` has a new site's keys, such as `{"nodes": 4}`.
        """
        self._notify_all(lifecycle.join(self._state, site, set or {}, partners))

    def drain(self, site: str) -> None:
        """Lets a site finish its running jobs, and start no more."""
        sites = Connection(self._state)
        sites.tell(sites.config.number(site), "set_mode", "draining")

    def resume(self, site: str) -> None:
        """Lets a Slurm site call its cluster again.

        A site stops calling if its login is refused, or if someone keeps cancelling its pilots.
        A *pilot* is a batch job that the site submits to get nodes for the grid's jobs.
        """
        lifecycle.resume(self._state, site)

    def leave(self, site: str, *, timeout: float | None = None) -> None:
        """Drains a site, waits for the jobs that were submitted there, and ends its process."""
        sites = Connection(self._state)
        number = sites.config.number(site)
        if sites.config.present == [number]:
            raise InputError(f"{site} is the last site: run peergrid down")
        sites.tell(number, "set_mode", "leaving")

        def open_jobs() -> int:
            condition = sites.tell(number, "condition")
            return int(condition.open or condition.assigned)

        if jobs := open_jobs():
            self._notify(f"{site} leaves once its jobs have ended: {jobs:,} are open")
        self._until_none(open_jobs, timeout)
        self._notify_all(lifecycle.remove(self._state, site))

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
            # Each poll costs the sites time, so polls are rarer in a long wait or with many jobs.
            sleep(min(0.5, 0.02 + waited / 200 + jobs / 2000))

    def _check_progress(self, jobs: int) -> None:
        """Raises RunError if waiting is useless, because the grid is down or a site has halted."""
        sites = Connection(self._state)
        halted = [
            f"{sites.names[n]}: {s.problem}" for n, s in sites.conditions().items() if s.is_halted
        ]
        if not sites.address:
            raise RunError(f"the grid is down, with open jobs ({jobs:,}): run peergrid up")
        if halted:
            raise RunError(f"{some(halted)}\nIts jobs are kept. Mend that, and run down and up")

    def _notify_all(self, notices: Iterable[str]) -> None:
        for notice in notices:
            self._notify(notice)


def _change(
    time: str | float | None, priority: float | None = None, is_held: bool | None = None
) -> JobChange:
    """Returns the change that these options ask for. As in `submit`, a time of 0 is no limit."""
    if time is None:
        return JobChange(0, priority, is_held)
    stated = amount("--time", time, units.duration, 10 * YEAR)
    return JobChange(from_seconds(stated or PLANNED_TIME) or 1, priority, is_held, not stated)
