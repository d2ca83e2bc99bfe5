"""Runs Python calls as the jobs of a live grid, behind the interface of `concurrent.futures`.

A call is pickled into an input file, and its value or error comes back in an output file.
"""

import concurrent.futures
import pickle
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock, Thread
from types import ModuleType
from typing import Any, TypeVar
from zipfile import ZipFile

import cloudpickle

from peergrid.scenarios.errors import InputError, RunError
from .grid import LiveGrid
from .status import JobStatus

LOOK_EVERY_SECONDS = 0.1
_CallValue = TypeVar("_CallValue")
# Each job runs this program. It needs only cloudpickle, and so starts quickly. On a machine that
# lacks the folders in the caller's `sys.path`, the program imports the caller's modules from a zip
# archive that is sent with the job.
_PROGRAM = """
import pathlib, pickle, sys, traceback, cloudpickle
folders, call = pickle.loads(pathlib.Path("call").read_bytes())
answer = pathlib.Path("answer").absolute()
sys.path = [*folders, *sys.path, str(answer.with_name("call-modules.zip"))]
try:
    function, arguments, keywords = cloudpickle.loads(call)
    outcome, failure = cloudpickle.dumps(function(*arguments, **keywords)), None
except BaseException as error:
    failure = traceback.format_exc()
    try:
        error.add_note(failure)
        outcome = cloudpickle.dumps(error)
    except Exception:
        outcome = b""
answer.write_bytes(pickle.dumps((outcome, failure)))
"""


class Executor(concurrent.futures.Executor):
    """Runs each call as a job on a live grid. `options` are those of `LiveGrid.submit`.

    Every site needs the caller's Python, at the same path.
    """

    def __init__(self, grid: LiveGrid, **options: Any) -> None:
        if refused := options.keys() & {"array", "chdir", "key"}:
            raise InputError(f"an executor takes no {', '.join(sorted(refused))}")
        self._grid, self._options = grid, options
        self._futures: dict[str, Future[Any]] = {}
        self._lock, self._is_shut = Lock(), False
        # This pair caches the zip archive of the caller's modules. Its first item is the size of
        # `sys.modules` when the archive was made, and a change in that size renews the archive.
        self._modules = 0, b""
        self._watcher: Thread | None = None

    def submit(
        self, fn: Callable[..., _CallValue], /, *args: Any, **kwargs: Any
    ) -> Future[_CallValue]:
        """Submits a call.

        Its future is pending until the job ends, so `cancel` stops a running job.
        """
        with self._lock, TemporaryDirectory() as folder:
            if self._is_shut:
                raise RuntimeError("this executor has been shut down")
            folders = [str(Path(one).absolute()) for one in sys.path]
            call, modules = Path(folder, "call"), Path(folder, "call-modules.zip")
            call.write_bytes(pickle.dumps((folders, cloudpickle.dumps((fn, args, kwargs)))))
            if self._modules[0] != len(sys.modules):
                self._modules = len(sys.modules), _modules_beside(Path(folders[0]))
            modules.write_bytes(self._modules[1])
            inputs = [*self._options.get("inputs", ()), call, modules]
            options: dict[str, Any] = self._options | {"inputs": inputs, "outputs": ["answer"]}
            id_ = self._grid.submit([sys.executable, "-c", _PROGRAM], **options)
            self._futures[id_] = future = Future[_CallValue]()
            if not self._watcher:
                self._watcher = Thread(target=self._watch)
                self._watcher.start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses any further calls. The grid itself stays up.

        With `wait`, this method returns only when every future is done. With `cancel_futures`, it
        first cancels the job of every unfinished call, even a job that is already running.
        """
        with self._lock:
            self._is_shut, watcher, futures = True, self._watcher, list(self._futures.values())
        if cancel_futures:
            for future in futures:
                future.cancel()
        if wait and watcher:
            watcher.join()

    def _watch(self) -> None:
        """Polls the jobs until every future is done. This method runs in a thread of its own."""
        while True:
            with self._lock:
                if not (futures := dict(self._futures)):
                    self._watcher = None
                    return
            try:
                self._look_at(futures)
            except (RunError, InputError) as error:
                for id_ in futures.keys() & self._futures.keys():
                    self._settle(id_, None, error)
            time.sleep(LOOK_EVERY_SECONDS)

    def _look_at(self, futures: dict[str, Future[Any]]) -> None:
        if cancelled := [id_ for id_, future in futures.items() if future.cancelled()]:
            self._grid.cancel(*cancelled)
        status = self._grid.status(*futures)
        for job in status["jobs"]:
            if job["state"] not in ("queued", "running"):
                self._settle(job["id"], *self._answer_of(job))
        if all(site["state"] == "down" for site in status["sites"]):
            raise RunError("the grid is down: run peergrid up")

    def _answer_of(self, job: JobStatus) -> tuple[Any, BaseException | None]:
        """Returns the value and the error of a call whose job has ended."""
        if job["state"] != "completed":
            return None, RunError(f"{job['id']} is {job['state']}: {job['reason']}")
        with TemporaryDirectory() as folder:
            if not (answers := self._grid.fetch(job["id"], folder)):
                return None, RunError(f"{job['id']} ended before its call returned")
            outcome, failure = pickle.loads(answers[0].read_bytes())
        try:
            value = pickle.loads(outcome)
        except Exception as unreadable:  # Unpickling can raise an error of any type.
            text = f"{job['id']} raised an error that cannot be pickled:\n{failure}"
            return None, RunError(text) if failure else unreadable
        return (None, value) if failure else (value, None)

    def _settle(self, id_: str, value: object, error: BaseException | None) -> None:
        with self._lock:
            future = self._futures.pop(id_)
        if not future.set_running_or_notify_cancel():
            return
        if error is not None:
            future.set_exception(error)
        else:
            future.set_result(value)


def _modules_beside(folder: Path) -> bytes:
    """Returns a zip archive of the modules that have been imported from the caller's own folder."""
    with ZipFile(content := BytesIO(), "w", strict_timestamps=False) as archive:
        for name, module in list(sys.modules.items()):
            if not (isinstance(module, ModuleType) and (file := vars(module).get("__file__"))):
                continue
            stem = name.replace(".", "/")
            for relative in (f"{stem}.py", f"{stem}/__init__.py"):
                if file == f"{folder}/{relative}" and Path(file).is_file():
                    archive.write(file, relative)
        # A package with no __init__.py is found only if its folder has an entry in the archive.
        for parent in {str(up) for one in archive.namelist() for up in Path(one).parents} - {"."}:
            archive.mkdir(parent)
    return content.getvalue()
