"""Unpacks attempts' inputs and packs their outputs in threads, so that their site goes on."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from socket import gethostname
from typing import Any

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.live.files.attempt_folders import AttemptFolders
from peergrid.peers.live.requests import ExitStatus, Invocation, LogFiles, Output
from peergrid.peers.live.site.backend import PAUSE_AFTER_NO_ROOM
from peergrid.peers.live.system_clocks import wall_time
from peergrid.peers.records import WITH_OUTPUT, Ending
from peergrid.policies.model.timebase import SECOND
from .attempt import NOTE

THREADS = 16
_NOTHING = Output()
# It takes the reason why the attempt cannot run, if any, and how the attempt was steered meanwhile.
Launcher = Callable[[str | None, dict[str, Any]], None]


@dataclass
class _Unpacking:
    future: Future[str | None]
    launch: Launcher
    changes: dict[str, Any] = field(default_factory=dict)


class FileWork:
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
        self._folders.make(key)
        self._invocations[key] = _at_the_end(invocation)
        if invocation.problem or not invocation.inputs:
            launch(invocation.problem, {})
        else:
            self._unpacking[key] = _Unpacking(self._begin(self._unpack, key, invocation), launch)

    def defers(self, key: AttemptKey, change: dict[str, Any]) -> bool:
        """Whether the attempt has yet to be launched. Then the change waits for that."""
        if unpacking := self._unpacking.get(key):
            unpacking.changes |= change
        return bool(unpacking)

    def packs(self, key: AttemptKey, status: ExitStatus) -> bool:
        """Whether the attempt's ending has to wait for its outputs."""
        invocation = self._invocations.pop(key)
        if status.ending not in WITH_OUTPUT:
            return False
        names_files = invocation.log_files or invocation.outputs
        if not names_files and self._folders.made_nothing(key, besides=NOTE):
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
            except ConnectionError:  # with the watchdog
                raise
            except OSError:  # no room for its inputs, which is no fault of the job's
                ending = Ending.RETURNED
            self._packed[key] = Output()
            yield key, ExitStatus(ending, wall_time(), wall_time())
        for key in [key for key, (future, _) in self._packing.items() if future.done()]:
            future, status = self._packing.pop(key)
            self._packed[key] = future.result()
            yield key, status

    def output(self, key: AttemptKey, invocation: Invocation, status: ExitStatus) -> Output:
        """Outputs are packed here only if an earlier process ran the attempt."""
        return self._packed.get(key) or self._folders.output(key, _at_the_end(invocation), status)

    def clear(self, key: AttemptKey) -> None:
        self._invocations.pop(key, None)
        self._folders.clear(key, is_empty=self._packed.pop(key, None) is _NOTHING)

    def _begin(self, work: Callable[..., Any], *arguments: object) -> Future[Any]:
        (future := self._threads.submit(work, *arguments)).add_done_callback(self._wake)
        return future

    def _unpack(self, key: AttemptKey, invocation: Invocation) -> str | None:
        try:
            return self._folders.unpack(key, invocation.inputs)
        except OSError:
            time.sleep(PAUSE_AFTER_NO_ROOM / SECOND)
            raise


def written_as_it_runs(invocation: Invocation) -> LogFiles | None:
    """The log files, if they are on this machine or in a folder that the machines share."""
    files = invocation.log_files
    return files if files and (invocation.directory or files.host == gethostname()) else None


def _at_the_end(invocation: Invocation) -> Invocation:
    files = None if written_as_it_runs(invocation) else invocation.log_files
    return Invocation([], {}, [], invocation.outputs, invocation.directory, log_files=files)
