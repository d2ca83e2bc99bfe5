"""Reads a workflow in WfCommons' WfFormat. Each task becomes a job that is submitted at time zero.

From version 1.5 on, a file has the graph under `specification` and the measurements under
`execution`. Older versions have one list, in which each task has all its facts. The layout is told
by the contents, since published files do not always match the version that they state.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import polars as pl
from msgspec import Struct

from peergrid.scenarios.errors import InputError, some, unknown
from peergrid.scenarios.readers.files import read_text
from .log import SCHEMA, Log, Reading

_MARK = re.compile(r'"schemaVersion"\s*:|"workflow"\s*:\s*{')
# A Batsim workload may have a profile that is named "workflow".
_BATSIM = re.compile(r'"(nb_res|profiles|subtime)"\s*:')
_COLUMNS = ("id", "runtime", "cpus", "memory", "input", "output", "after")
_Id = str | int


class _File(Struct, rename="camel"):
    """A file in the list of all files."""

    id: _Id
    size_in_bytes: float


class _Specified(Struct, rename="camel"):
    """A task's place in the graph."""

    id: _Id
    parents: list[_Id] | None = None
    children: list[_Id] | None = None
    input_files: list[_Id] | None = None
    output_files: list[_Id] | None = None


class _Executed(Struct, rename="camel"):
    """What was measured of a task."""

    id: _Id
    runtime_in_seconds: float | None = None
    core_count: float | None = None
    memory_in_bytes: float | None = None


class _Specification(Struct):
    tasks: list[_Specified]
    files: list[_File] | None = None


class _Execution(Struct):
    tasks: list[_Executed] | None = None


class _OldFile(Struct, rename="camel"):
    """A file as one task lists it, before version 1.5."""

    link: Literal["input", "output", "INPUT", "OUTPUT"]
    name: _Id
    path: str | None = None
    size_in_bytes: float | None = None
    size: float | None = None


class _OldTask(Struct, rename="camel"):
    """A task before version 1.5. The keys that name a unit came with 1.4. `memory` is in KB."""

    name: _Id
    id: _Id | None = None
    parents: list[_Id] | None = None
    children: list[_Id] | None = None
    files: list[_OldFile] | None = None
    runtime_in_seconds: float | None = None
    runtime: float | None = None
    cores: float | None = None
    memory_in_bytes: float | None = None
    memory: float | None = None


class _Workflow(Struct):
    """It has `specification` from version 1.5 on, `tasks` in 1.3 and 1.4, and `jobs` before."""

    specification: _Specification | None = None
    execution: _Execution | None = None
    tasks: list[_OldTask] | None = None
    jobs: list[_OldTask] | None = None


class _Instance(Struct):
    workflow: _Workflow
    name: _Id | None = None


class _Task(NamedTuple):
    """A task of any version. `inputs` and `outputs` have each file's bytes, by its name."""

    id: str
    parents: list[str]
    children: list[str]
    runtime: float | None
    cores: float | None
    memory: float | None
    inputs: dict[str, float]
    outputs: dict[str, float]


def is_wfformat(opening: str) -> bool:
    is_marked = opening.lstrip().startswith("{") and _MARK.search(opening)
    return bool(is_marked) and not _BATSIM.search(opening)


def read_wfformat(path: Path, reading: Reading) -> Log:
    if reading.split:
        raise InputError(f"{path}: split: a workflow has no column to split by")
    try:
        document = json.loads(read_text(path))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    try:
        return _log_of(path, _instance(document))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _instance(document: dict[str, Any]) -> _Instance:
    version = str(document.get("schemaVersion") or "").strip()
    if version and version.partition(".")[0] != "1":
        raise ValueError(f"has WfFormat version {version}, and only the versions 1.x can be read")
    try:
        return msgspec.convert(document, _Instance, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"not a workflow in {f'WfFormat {version}'.strip()}: {error}") from None


def _log_of(path: Path, instance: _Instance) -> Log:
    workflow, notices = instance.workflow, list[str]()
    if workflow.specification:
        tasks = _tasks(workflow.specification, workflow.execution or _Execution())
    else:
        tasks = _old_tasks(workflow.tasks or workflow.jobs or [], notices)
    if not tasks:
        raise ValueError("its workflow has no tasks")
    parents = _parents(tasks)
    untimed = [task.id for task in tasks if task.runtime is None]
    if len(untimed) == len(tasks):
        raise ValueError("no task has a run time: use a file that also records an execution")
    if untimed:
        notices.append(f"these tasks state no run time, and so take none: {some(untimed)}")
    rows = [(task.id, *_amounts(task), "\n".join(parents[task.id]) or None) for task in tasks]
    jobs = pl.DataFrame(rows, {column: SCHEMA[column] for column in _COLUMNS}, orient="row")
    if not any(task.inputs or task.outputs for task in tasks):
        jobs = jobs.drop("input", "output")  # The scenario may then give the tasks some data.
    repaired = Counter(rounded_up=int((jobs["cpus"] % 1 > 0).sum()))
    jobs = jobs.with_columns(
        pl.col("cpus").ceil(),
        submit=0.0,
        estimate="runtime",
        workflow=pl.lit(str(instance.name or path.name.partition(".")[0])),
    )
    notices = [f"{path.name}: {notice}" for notice in notices]
    return Log(path, jobs, allocate="cpus", notices=notices, repaired=repaired)


def _tasks(specification: _Specification, execution: _Execution) -> list[_Task]:
    sizes: dict[str, float] = {}
    for file in specification.files or ():
        size = _checked(file.size_in_bytes, f"file {file.id}", "size")
        if sizes.setdefault(str(file.id), size) != size:
            raise ValueError(f"two files of different sizes have the id {str(file.id)!r}")
    ids = _distinct(task.id for task in specification.tasks)
    runs = execution.tasks or []
    by_id = dict(zip(_distinct(run.id for run in runs), runs, strict=True))
    if strange := next((name for name in by_id if name not in ids), None):
        raise ValueError(f"execution: {unknown('task', strange, ids)}")

    def files(task: str, names: list[_Id] | None) -> dict[str, float]:
        try:
            return {name: sizes[name] for name in _texts(names)}
        except KeyError as error:
            raise ValueError(f"task {task}: {unknown('file', error.args[0], sizes)}") from None

    return [
        _Task(
            name,
            _texts(task.parents),
            _texts(task.children),
            (run := by_id.get(name) or _Executed(name)).runtime_in_seconds,
            run.core_count,
            run.memory_in_bytes,
            files(name, task.input_files),
            files(name, task.output_files),
        )
        for name, task in zip(ids, specification.tasks, strict=True)
    ]


def _old_tasks(tasks: list[_OldTask], notices: list[str]) -> list[_Task]:
    if any(file.size and file.size_in_bytes is None for t in tasks for file in t.files or ()):
        notices.append(
            "its files' sizes are read as bytes, as WfCommons' own converter reads them, although "
            "the schema of its version says KB"
        )

    def files(task: _OldTask, link: str) -> dict[str, float]:
        return {
            f"{file.path or ''}{file.name}": _checked(
                file.size_in_bytes or file.size or 0, f"file {file.name}", "size"
            )
            for file in task.files or ()
            if file.link.lower() == link
        }

    return [
        _Task(
            name,
            _texts(task.parents),
            _texts(task.children),
            task.runtime if task.runtime_in_seconds is None else task.runtime_in_seconds,
            task.cores,
            task.memory_in_bytes or (task.memory and task.memory * 1000),
            files(task, "input"),
            files(task, "output"),
        )
        for name, task in zip(_old_ids(tasks), tasks, strict=True)
    ]


def _old_ids(tasks: list[_OldTask]) -> dict[str, None]:
    """Returns the tasks' ids, in the form in which the file names parents and children.

    That is usually the task's name. Some writers use its id, or both.
    """
    forms: list[Callable[[_OldTask], str]] = [lambda task: str(task.name)]
    if all(task.id is not None for task in tasks):
        forms += [lambda task: str(task.id), lambda task: f"{task.name}_{task.id}"]
    named = {name for task in tasks for name in _texts(task.parents) + _texts(task.children)}

    def misfit(ids: list[str]) -> tuple[int, int]:
        return len(named.difference(ids)), -len(set(ids))

    best = min((list(map(form, tasks)) for form in forms), key=misfit)
    return _distinct(best)


def _texts(names: list[_Id] | None) -> list[str]:
    return [str(name) for name in names or () if name != ""]


def _distinct(ids: Iterable[_Id]) -> dict[str, None]:
    """Returns the ids of tasks as text, in order. Each must fit on one line of `after`."""
    uses = Counter(map(str, ids))
    for name, count in uses.items():
        if count > 1:
            raise ValueError(f"{count} tasks have the id {name!r}")
        if not name or "\n" in name:
            raise ValueError(f"{name!r} cannot be the id of a task: use one line of text")
    return dict.fromkeys(uses)


def _parents(tasks: list[_Task]) -> dict[str, dict[str, None]]:
    """Returns each task's parents. A link counts if the task at either end states it."""
    parents = {task.id: dict.fromkeys(task.parents) for task in tasks}
    for task in tasks:
        for what, names in (("parent", task.parents), ("child", task.children)):
            if strange := next((name for name in names if name not in parents), None):
                others = (name for name in parents if name != task.id)
                raise ValueError(f"task {task.id}: {unknown(what, strange, others)}")
        for child in task.children:
            parents[child][task.id] = None
    return parents


def _amounts(task: _Task) -> tuple[float | None, ...]:
    """Returns a task's run time, CPUs, memory, input and output."""
    whose = f"task {task.id}"
    return (
        _checked(task.runtime or 0, whose, "run time"),
        _checked(task.cores or 1, whose, "number of cores"),
        _checked(task.memory or 0, whose, "memory") or None,
        sum(task.inputs.values()),
        sum(task.outputs.values()),
    )


def _checked(amount: float, whose: str, what: str) -> float:
    if not 0 <= amount < math.inf:
        raise ValueError(f"{whose}: its {what} is {amount:g}, and must be a number of 0 or more")
    return float(amount)
