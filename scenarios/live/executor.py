"""Python calls as the jobs of a live grid, behind the standard library's interface."""

import concurrent.futures
import pickle
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock, Thread
from typing import Any, TypeVar

import cloudpickle

from peergrid.scenarios.errors import InputError, RunError
from .grid import LiveGrid
from .status import JobStatus

LOOK_EVERY_SECONDS = 0.1
_CallValue = TypeVar("_CallValue")
# It needs only cloudpickle, and so starts quickly.
_PROGRAM = """
import pathlib, traceback, cloudpickle
try:
    function, arguments, keywords = cloudpickle.loads(pathlib.Path("call").read_bytes())
    answer = function(*arguments, **keywords), None
except Exception as error:
    error.add_note(traceback.format_exc())
    answer = None, error
pathlib.Path("answer").write_bytes(cloudpickle.dumps(answer))
"""


class GridExecutor(concurrent.futures.Executor):
    """Each call is a job, with these options of `LiveGrid.submit`. Sites need this same Python."""

    def __init__(self, grid: LiveGrid, **options: Any) -> None:
        if refused := options.keys() & {"array", "chdir", "key"}:
            raise InputError(f"an executor takes no {', '.join(sorted(refused))}")
        self._grid, self._options = grid, options
        self._futures: dict[str, Future[Any]] = {}
        self._lock, self._is_shut = Lock(), False
        self._watcher: Thread | None = None

    def submit(
        self, fn: Callable[..., _CallValue], /, *args: Any, **kwargs: Any
    ) -> Future[_CallValue]:
        """A future is pending until its job ends, so `cancel` also stops one that runs."""
        with self._lock, TemporaryDirectory() as folder:
            if self._is_shut:
                raise RuntimeError("this executor has been shut down")
            (call := Path(folder, "call")).write_bytes(cloudpickle.dumps((fn, args, kwargs)))
            inputs = [*self._options.get("inputs", ()), call]
            options: dict[str, Any] = self._options | {"inputs": inputs, "outputs": ["answer"]}
            id_ = self._grid.submit([sys.executable, "-c", _PROGRAM], **options)
            self._futures[id_] = future = Future[_CallValue]()
            if not self._watcher:
                self._watcher = Thread(target=self._watch)
                self._watcher.start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut, watcher, futures = True, self._watcher, list(self._futures.values())
        for future in futures if cancel_futures else ():
            future.cancel()
        if wait and watcher:
            watcher.join()

    def _watch(self) -> None:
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
        if job["state"] != "completed":
            return None, RunError(f"{job['id']} is {job['state']}: {job['reason']}")
        with TemporaryDirectory() as folder:
            (answer,) = self._grid.fetch(job["id"], folder)
            try:
                value, error = pickle.loads(answer.read_bytes())
            except Exception as unreadable:  # which may be of any type
                return None, unreadable
        return value, error

    def _settle(self, id_: str, value: object, error: BaseException | None) -> None:
        with self._lock:
            future = self._futures.pop(id_)
        if not future.set_running_or_notify_cancel():
            return
        if error:
            future.set_exception(error)
        else:
            future.set_result(value)
