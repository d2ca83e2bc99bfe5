"""Runs a site's attempts as real commands, each in its own folder, under the watchdog."""

import os
import select
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from msgspec import DecodeError, msgpack, structs

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.live.files.attempt_folders import WORK, AttemptFolders
from peergrid.peers.live.requests import (
    ExitStatus,
    Invocation,
    Layout,
    site_place,
    variables_as_bytes,
)
from peergrid.peers.live.site import presence
from peergrid.peers.live.site.backend import MARGIN, time_limit
from peergrid.peers.outbox import Start
from peergrid.policies.model.job import PLAIN
from peergrid.policies.model.sbatch.variables import of_a_login, without_a_parents
from peergrid.policies.model.timebase import NEVER
from . import environment, process_tags
from .as_in_slurm import path_with_srun, slurm_variables, write_script
from .attempt import NOTE, Launch
from .devices import VISIBLE, Devices
from .file_work import FileWork, written_as_it_runs
from .watchdog import Steer

FILE_WORK_MILLISECONDS = 20  # between looks at it, while endings are waited for


class Processes:
    """The watchdog is started only for a site, since a service runs nothing."""

    watchdog: Connection | None = None

    def __init__(self, folder: Path, tag: str, wake: Callable[[Any], object] = bool) -> None:
        """`wake` is called from another thread when `endings` has work besides the watchdog's."""
        self._folders, self._tag, self._devices = AttemptFolders(folder), tag, Devices()
        self._state = folder.parent.parent  # the state folder, which has the other sites' too
        self._news = select.poll()
        self._inherited: tuple[dict[str, str], dict[bytes, bytes]] = {}, {}  # and as bytes
        self._files = FileWork(self._folders, wake)
        self.output, self.clear = self._files.output, self._files.clear
        self.logs, self.clear_all = self._folders.logs, self._folders.clear_all

    @property
    def problem(self) -> str | None:
        return self._folders.blobs.problem

    def open(self) -> Connection:
        process_tags.kill_tagged(self._tag)  # what an earlier one left, if its watchdog died too
        self.watchdog, theirs = Pipe()
        self._news.register(self.watchdog, select.POLLIN)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", Steer.__module__, str(theirs.fileno())],
                env=os.environ | {process_tags.VARIABLE: self._tag},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return self.watchdog

    def start(self, start: Start, invocation: Invocation, layout: Layout, site: int) -> None:
        launch = partial(self._launch, start, invocation, layout, site)
        self._files.prepare((start.job.id, start.attempt), invocation, launch)

    def _launch(
        self,
        start: Start,
        invocation: Invocation,
        layout: Layout,
        site: int,
        problem: str | None,
        changes: dict[str, Any],
    ) -> None:
        start = structs.replace(start, deadline=changes.get("deadline", start.deadline))
        job, inherited = start.job, environment.inherited(layout)
        folder = self._folders.of(key := (job.id, start.attempt))
        cpus, gpus = self._devices.take(key, job.request, layout, site, inherited.get(VISIBLE))
        directory = invocation.directory or os.fsencode(folder / WORK)
        ours = environment.about(job, layout, site) | {
            "PWD": os.fsdecode(directory),
            process_tags.VARIABLE: f"{self._tag}{folder.name}/",
        }
        if gpus is not None:
            ours[VISIBLE] = ",".join(gpus)
            if len(gpus) < job.request.gpus:
                problem = f"the site states more GPUs than {VISIBLE} lists for it"
        variables, command = self._base(invocation, inherited), list(invocation.command)
        if is_script := invocation.is_script or bool(invocation.slurm_variables):
            as_in_slurm = slurm_variables(job, ours["PEERGRID_SITE"], ours["PWD"], gpus or [])
            variables = variables | variables_as_bytes(as_in_slurm)
        variables = variables | invocation.environment | variables_as_bytes(ours)
        try:
            if is_script:
                variables[b"PATH"] = path_with_srun(variables, folder)
            if invocation.script:
                place = invocation.script_word
                command[place] = write_script(folder, command[place], invocation.script)
        except OSError:
            self._devices.give_back(key)
            raise
        self._tell(
            Launch(
                str(folder),
                command,
                variables,
                directory,
                limit=time_limit(job, start.limit),
                deadline=start.deadline,
                margin=layout.grid.settings.lease // MARGIN,
                grace=(job.terms or PLAIN).overrun,
                cpus=cpus,
                memory=job.request.memory,
                problem=problem,
                home_presence=self._presence_of(job.home, start, layout),
                log_files=written_as_it_runs(invocation),
                is_one_stream=bool(invocation.log_files and invocation.log_files.is_one_stream),
            )
        )
        if changes:
            self.steer(key, **changes)

    def steer(self, key: AttemptKey, **change: Any) -> None:
        if not self._files.defers(key, change):
            self._tell(Steer(str(self._folders.of(key)), **change))

    def endings(self, wait: bool = False) -> Iterator[tuple[AttemptKey, ExitStatus]]:
        """Raises EOFError if the watchdog is dead."""
        patience = (FILE_WORK_MILLISECONDS if self._files.is_busy else None) if wait else 0
        while self.watchdog and self._news.poll(patience):
            patience = 0
            folder, status = msgpack.decode(self.watchdog.recv_bytes(), type=tuple[str, ExitStatus])
            job, attempt = Path(folder).name.split(".")
            self._devices.give_back(key := (int(job), int(attempt)))
            if not self._files.packs(key, status):
                yield key, status
        yield from self._files.endings()

    def adopt(self, key: AttemptKey) -> bool:
        return False

    def last_status(self, key: AttemptKey) -> ExitStatus | None:
        try:
            return msgpack.decode((self._folders.of(key) / NOTE).read_bytes(), type=ExitStatus)
        except (OSError, DecodeError):
            return None

    def close(self) -> None:
        if self.watchdog:
            self.watchdog.close()
            process_tags.kill_tagged(self._tag)
            self._process.wait()

    def _presence_of(self, home: int, start: Start, layout: Layout) -> str | None:
        if layout.is_on_a_cluster or start.deadline == NEVER:
            return None
        return str(self._state / site_place(home) / presence.FILE)

    def _base(self, invocation: Invocation, inherited: dict[str, str]) -> dict[bytes, bytes]:
        """The variables that a job has before its own: its submitter's, a login's or its site's."""
        if invocation.inherited is not None:
            return invocation.inherited
        if invocation.wants_login:
            return variables_as_bytes(of_a_login(without_a_parents(inherited)))
        if invocation.directory:  # an older journal has its submitter's among its own
            return {}
        if self._inherited[0] is not inherited:
            self._inherited = inherited, variables_as_bytes(without_a_parents(inherited))
        return self._inherited[1]

    def _tell(self, request: Launch | Steer) -> None:
        assert self.watchdog
        self.watchdog.send_bytes(msgpack.encode(request))
