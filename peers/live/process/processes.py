"""The executor that runs a site's attempts on its own node, each in its own folder.

An attempt goes through three stages. `FileWork` unpacks its inputs, the watchdog runs its command
on the CPUs and GPUs that `Devices` picks, and `FileWork` packs its outputs. None of these makes the
site wait.
"""

import os
import select
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from socket import gethostname
from typing import Any, TypeVar

from msgspec import DecodeError, msgpack, structs

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.live.files.attempt_folders import WORK, AttemptFolders
from peergrid.peers.live.requests import (
    ExitStatus,
    Invocation,
    Layout,
    LogFiles,
    Output,
    site_place,
    variables_as_bytes,
)
from peergrid.peers.live.site import presence
from peergrid.peers.live.site.backend import MARGIN, PAUSE_AFTER_NO_ROOM, time_limit
from peergrid.peers.live.system_clocks import wall_time
from peergrid.peers.outbox import Start
from peergrid.peers.records import WITH_OUTPUT, Ending
from peergrid.policies.model.job import PLAIN
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import Request
from peergrid.policies.model.sbatch.variables import login_variables, without_job_variables
from peergrid.policies.model.timebase import NEVER, SECOND
from . import environment, process_tags
from .environment import path_with_srun, slurm_variables, write_script
from .watchdog import STATUS_FILE, Launch, Steer

FILE_WORK_MILLISECONDS = 20  # While `endings` waits, it checks the threads this often.

THREADS = 16
_NOTHING = Output()
# A launcher starts an attempt once its inputs are unpacked. Its first argument says why the
# attempt cannot run, or is None. Its second argument has the changes that came during the
# unpacking, such as a new deadline.
Launcher = Callable[[str | None, dict[str, Any]], None]

VISIBLE = "CUDA_VISIBLE_DEVICES"
_Device = TypeVar("_Device")


class Processes:
    """An `Executor` that runs commands as children of a watchdog.

    `open` starts the watchdog. It is called only for a site, since a service runs nothing.
    """

    watchdog: Connection | None = None

    def __init__(self, folder: Path, tag: str, wake: Callable[[Any], object] = bool) -> None:
        """`wake` is called from another thread when some packing or unpacking is done."""
        self._folders, self._tag, self._devices = AttemptFolders(folder), tag, Devices()
        # This is the state folder, which has every site's folder.
        self._state = folder.parent.parent
        self._news = select.poll()
        # This caches the inherited variables together with their form as bytes.
        self._inherited: tuple[dict[str, str], dict[bytes, bytes]] = {}, {}
        self._files = FileWork(self._folders, wake)
        self.output, self.clear = self._files.output, self._files.clear
        self.logs, self.clear_all = self._folders.logs, self._folders.clear_all

    @property
    def problem(self) -> str | None:
        return self._folders.blobs.problem

    def open(self) -> Connection:
        """Starts the watchdog, and returns a connection that is readable when an attempt ends."""
        # An earlier process may have left jobs, if its watchdog died too.
        process_tags.kill_tagged(self._tag)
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
        """Gives an attempt its devices and variables, and tells the watchdog to start it."""
        start = structs.replace(start, deadline=changes.get("deadline", start.deadline))
        job, inherited = start.job, environment.inherited(layout)
        key = job.id, start.attempt
        folder = self._folders.of(key)
        cpus, gpus = self._devices.take(key, job.request, layout, site, inherited.get(VISIBLE))
        directory = invocation.directory or os.fsencode(folder / WORK)
        ours = environment.job_variables(job, layout, site) | {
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
                log_files=local_log_files(invocation),
                is_one_stream=bool(invocation.log_files and invocation.log_files.is_one_stream),
            )
        )
        if changes:
            self.steer(key, **changes)

    def steer(self, key: AttemptKey, **change: Any) -> None:
        if not self._files.defers(key, change):
            self._tell(Steer(str(self._folders.of(key)), **change))

    def endings(self, wait: bool = False) -> Iterator[tuple[AttemptKey, ExitStatus]]:
        """Yields the attempts that have ended. Raises EOFError if the watchdog is dead."""
        patience = (FILE_WORK_MILLISECONDS if self._files.is_busy else None) if wait else 0
        while self.watchdog and self._news.poll(patience):
            patience = 0
            folder, status = msgpack.decode(self.watchdog.recv_bytes(), type=tuple[str, ExitStatus])
            job, attempt = Path(folder).name.split(".")
            key = int(job), int(attempt)
            self._devices.give_back(key)
            if not self._files.packs(key, status):
                yield key, status
        yield from self._files.endings()

    def adopt(self, key: AttemptKey) -> bool:
        """Returns False, since a restarted site never finds an attempt still running.

        The watchdog kills its jobs when its site dies.
        """
        return False

    def last_status(self, key: AttemptKey) -> ExitStatus | None:
        try:
            return msgpack.decode(
                (self._folders.of(key) / STATUS_FILE).read_bytes(), type=ExitStatus
            )
        except (OSError, DecodeError):
            return None

    def close(self) -> None:
        if self.watchdog:
            self.watchdog.close()
            process_tags.kill_tagged(self._tag)
            self._process.wait()

    def _presence_of(self, home: int, start: Start, layout: Layout) -> str | None:
        """Returns the path of home's presence file, if home is another site on this machine.

        That file says how long home promises to wait before it runs the job again.
        """
        if layout.is_on_a_cluster or start.deadline == NEVER:
            return None
        return str(self._state / site_place(home) / presence.FILE)

    def _base(self, invocation: Invocation, inherited: dict[str, str]) -> dict[bytes, bytes]:
        """Returns the variables that a job inherits: its submitter's, a login's or its site's."""
        if invocation.inherited is not None:
            return invocation.inherited
        if invocation.wants_login:
            return variables_as_bytes(login_variables(without_job_variables(inherited)))
        # A job that has a directory but no `inherited` comes from an older journal. Its own
        # variables already include the submitter's, so it inherits nothing more.
        if invocation.directory:
            return {}
        if self._inherited[0] is not inherited:
            self._inherited = inherited, variables_as_bytes(without_job_variables(inherited))
        return self._inherited[1]

    def _tell(self, request: Launch | Steer) -> None:
        assert self.watchdog
        self.watchdog.send_bytes(msgpack.encode(request))


@dataclass
class _Unpacking:
    """An attempt whose inputs are being unpacked, with the changes that wait for its launch."""

    future: Future[str | None]
    launch: Launcher
    changes: dict[str, Any] = field(default_factory=dict)


class FileWork:
    """Unpacks attempts' inputs and packs their outputs in threads, so that their site goes on."""

    def __init__(self, folders: AttemptFolders, wake: Callable[[Any], object]) -> None:
        self._folders, self._wake, self._threads = folders, wake, ThreadPoolExecutor(THREADS)
        self._invocations: dict[AttemptKey, Invocation] = {}
        self._unpacking: dict[AttemptKey, _Unpacking] = {}
        self._packing: dict[AttemptKey, tuple[Future[Output], ExitStatus]] = {}
        self._packed: dict[AttemptKey, Output] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._unpacking or self._packing)

    def prepare(self, key: AttemptKey, invocation: Invocation, launch: Launcher) -> None:
        """Makes the attempt's folder, and has `launch` called once its inputs are there."""
        self._folders.make(key)
        self._invocations[key] = _needed_at_end(invocation)
        if invocation.problem or not invocation.inputs:
            launch(invocation.problem, {})
        else:
            self._unpacking[key] = _Unpacking(self._begin(self._unpack, key, invocation), launch)

    def defers(self, key: AttemptKey, change: dict[str, Any]) -> bool:
        """Keeps a change for later if the attempt has not been launched. Returns whether it did."""
        if unpacking := self._unpacking.get(key):
            unpacking.changes |= change
        return bool(unpacking)

    def packs(self, key: AttemptKey, status: ExitStatus) -> bool:
        """Starts packing an ended attempt's outputs, if need be. Returns whether it did."""
        invocation = self._invocations.pop(key)
        if status.ending not in WITH_OUTPUT:
            return False
        names_files = invocation.log_files or invocation.outputs
        if not names_files and self._folders.made_nothing(key, besides=STATUS_FILE):
            self._packed[key] = _NOTHING
            return False
        self._packing[key] = self._begin(self._folders.output, key, invocation, status), status
        return True

    def endings(self) -> Iterator[tuple[AttemptKey, ExitStatus]]:
        """Yields the attempts that are over, and launches those whose inputs are unpacked."""
        for key in [key for key, one in self._unpacking.items() if one.future.done()]:
            unpacking = self._unpacking.pop(key)
            ending = unpacking.changes.get("ending")
            try:
                if not ending:
                    unpacking.launch(unpacking.future.result(), unpacking.changes)
                    continue
            except ConnectionError:  # The watchdog has died.
                raise
            except OSError:  # There is no room for its inputs, which is not the job's fault.
                ending = Ending.RETURNED
            self._packed[key] = Output()
            yield key, ExitStatus(ending, wall_time(), wall_time())
        for key in [key for key, (future, _) in self._packing.items() if future.done()]:
            future, status = self._packing.pop(key)
            self._packed[key] = future.result()
            yield key, status

    def output(self, key: AttemptKey, invocation: Invocation, status: ExitStatus) -> Output:
        """Returns an attempt's packed outputs.

        They have been packed already, unless the attempt ran before the site restarted.
        """
        return self._packed.get(key) or self._folders.output(
            key, _needed_at_end(invocation), status
        )

    def clear(self, key: AttemptKey) -> None:
        self._invocations.pop(key, None)
        self._folders.clear(key, is_empty=self._packed.pop(key, None) is _NOTHING)

    def _begin(self, work: Callable[..., Any], *arguments: object) -> Future[Any]:
        future = self._threads.submit(work, *arguments)
        future.add_done_callback(self._wake)
        return future

    def _unpack(self, key: AttemptKey, invocation: Invocation) -> str | None:
        try:
            return self._folders.unpack(key, invocation.inputs)
        except OSError:
            time.sleep(PAUSE_AFTER_NO_ROOM / SECOND)
            raise


def local_log_files(invocation: Invocation) -> LogFiles | None:
    """Returns the job's log files, if the job can write them as it runs.

    It can if they are on this machine. It also can if it has `--chdir`, since the machines are then
    taken to share a disk.
    """
    files = invocation.log_files
    return files if files and (invocation.directory or files.host == gethostname()) else None


def _needed_at_end(invocation: Invocation) -> Invocation:
    """Returns only those parts of an invocation that packing its outputs needs."""
    files = None if local_log_files(invocation) else invocation.log_files
    return Invocation([], {}, [], invocation.outputs, invocation.directory, log_files=files)


class Devices:
    """Chooses which of the machine's CPUs and GPUs an attempt gets. The scheduler says how many."""

    def __init__(self) -> None:
        self._taken: dict[AttemptKey, tuple[list[int], list[str]]] = {}
        self._own: tuple[Layout, list[int], list[str] | None] | None = None

    def take(
        self, key: AttemptKey, request: Request, layout: Layout, site: int, visible: str | None
    ) -> tuple[list[int], list[str] | None]:
        """Returns an attempt's CPUs and GPUs.

        An empty list of CPUs allows any, and None for the GPUs means that the site has none.
        """
        if not self._own or self._own[0] is not layout:
            self._own = layout, *_part_of(layout, site, visible)
        _, cpus, gpus = self._own
        taken = self._taken.values()
        self._taken[key] = given = (
            _least_used(cpus, request.cpus, [cpu for one in taken for cpu in one[0]]),
            _least_used(gpus or [], request.gpus, [gpu for one in taken for gpu in one[1]]),
        )
        return given[0], None if gpus is None else given[1]

    def give_back(self, key: AttemptKey) -> None:
        self._taken.pop(key, None)


def _part_of(layout: Layout, site: int, visible: str | None) -> tuple[list[int], list[str] | None]:
    """Returns the CPUs and GPUs of a site.

    Sites on one machine divide them, but if they claim more CPUs than there are, they all share
    every CPU.
    """
    machines = [spec.machine for spec in layout.grid.sites]
    here = [other for other in layout.sites if not layout.grid.sites[other].batch_system]
    sharing = [site] if layout.is_on_a_cluster else here
    before = [machines[other] for other in sharing if other < site]
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if sum(machines[other].cpus for other in sharing) > len(cpus):
        cpus = []
    cpus = cpus[sum(machine.cpus for machine in before) :][: machines[site].cpus]
    first, count = sum(map(_gpus_of, before)), _gpus_of(machines[site])
    gpus = visible.split(",") if visible else list(map(str, range(first + count)))
    return cpus, gpus[first:][:count] if count else None


def _gpus_of(machine: Machine) -> int:
    return machine.cluster.gpus if machine.cluster else 0


def _least_used(devices: Sequence[_Device], count: int, in_use: list[_Device]) -> list[_Device]:
    """Picks devices. One is given out twice only while a job is suspended or is being stopped."""
    return sorted(devices, key=Counter(in_use).__getitem__)[:count]
