"""Checks that each node of a cluster has the same Python, Ray and peergrid as this process.

A node that differs would fail with a traceback, or give other results without failing. Nodes are
asked in parallel. Ray's head remembers which have passed, so all the processes of one Ray job ask
each node only once. A node that has failed is asked again, since it may have been mended.
"""

import copy
import inspect
import os
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import Any

import ray
from packaging.requirements import Requirement
from ray.exceptions import NodeDiedError, RayError, TaskUnschedulableError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from peergrid.peers.outcome import EngineError
from . import PRIVATE_LABEL, software
from .head_store import HeadStore

Software = dict[str, str | None]  # what `software.describe` returns
_Nodes = Mapping[str, Mapping[str, Any]]
# These are the calls that have not yet been answered, by the ids of the Ray job and of the node.
_asked: dict[tuple[str, str], Any] = {}


def check_nodes(nodes: _Nodes, seconds: float | None = None) -> None:
    """Raises an error that names a node that differs, among those that answer within `seconds`."""
    found = [(node, problem) for node, problem in unfit_nodes(nodes, seconds).items() if problem]
    if found:
        node, problem = found[0]
        name = f"{nodes[node]['NodeManagerHostname']} ({nodes[node]['NodeManagerAddress']})"
        others = f". In all, {len(found)} nodes differ" if len(found) > 1 else ""
        raise EngineError(f"the Ray node {name} {problem}{others}")


def unfit_nodes(nodes: _Nodes, seconds: float | None) -> dict[str, str | None]:
    """Returns each node that has not passed, with its problem, or None if it gave no answer."""
    if not (unknown := [node for node in nodes if PRIVATE_LABEL not in nodes[node]["Labels"]]):
        return {}
    job, store = ray.get_runtime_context().get_job_id(), HeadStore("checked-nodes")
    passed = store.get(job) or set()
    calls = {n: _asked.pop((job, n), None) or _ask(n) for n in unknown if n not in passed}
    if not calls:
        return {}
    answered, _ = ray.wait(list(calls.values()), num_returns=len(calls), timeout=seconds)
    unfit: dict[str, str | None] = dict.fromkeys(calls)
    for node, call in calls.items():
        if call not in answered:
            _asked[job, node] = call
            continue
        try:
            unfit[node] = difference(ray.get(call), _ours())
        except (NodeDiedError, TaskUnschedulableError):
            continue  # The node has left the cluster.
        except RayError as error:
            unfit[node] = (
                f"cannot run a Ray task ({type(error).__name__}): see that it has "
                f"Ray {_ours()['ray']} and Python {_ours()['python']}, and read Ray's logs there"
            )
        if not unfit[node]:
            del unfit[node]
    if new := calls.keys() - unfit.keys():
        store.put(job, passed | new)
    return unfit


def difference(theirs: Software, ours: Software) -> str | None:
    """Returns how a node's software differs from ours, and the remedy. The node is the subject."""
    # Ray lets its user allow another patch release of Python, and that choice holds here too.
    parts = 2 if os.environ.get("RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL") == "minor" else 3
    if str(theirs["python"]).split(".")[:parts] != str(ours["python"]).split(".")[:parts]:
        return (
            f"has Python {theirs['python']}, not {ours['python']}: "
            f"start Ray there under Python {ours['python']}"
        )
    there = f"there, for {theirs['executable']}"
    if theirs["ray"] != ours["ray"]:
        return (
            f"has Ray {theirs['ray']}, not {ours['ray']}: "
            f"install ray=={ours['ray']} {there}, and start Ray again"
        )
    if theirs["source"] != ours["source"]:
        if not theirs["source"]:
            found = "no peergrid"
        elif theirs["peergrid"] and theirs["peergrid"] != ours["peergrid"]:
            found = f"peergrid {theirs['peergrid']}, not {ours['peergrid']}"
        else:
            found = "a peergrid with other source code"
        return f"has {found}: install the same peergrid as this one {there}"
    lacking = [
        f"'{need}'"
        for need in _requirements()
        if (version := theirs[need.name]) != ours[need.name]
        and not (version and need.specifier.contains(version, prereleases=True))
    ]
    return f"lacks what peergrid needs: install {' '.join(lacking)} {there}" if lacking else None


class _Description:
    """Turns into a description of the process that unpickles it.

    A function of ours could not be sent. By name it needs peergrid on the node, and by value it
    needs the same Python. Source text needs neither.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        given = {"text": inspect.getsource(software), "names": {}, "libraries": _libraries()}
        return eval, ("exec(text, names) or names['describe'](libraries)", given)


def _ask(node: str) -> Any:
    """Starts a task that only returns its argument, which is a description of that node."""
    strategy = NodeAffinitySchedulingStrategy(node, soft=False)
    task: Any = ray.remote(copy.copy)
    return task.options(num_cpus=0, scheduling_strategy=strategy).remote(_Description())


@cache
def _ours() -> Software:
    return software.describe(_libraries())


def _libraries() -> list[str]:
    return [need.name for need in _requirements()]


@cache
def _requirements() -> list[Requirement]:
    """The libraries that peergrid always needs. A copy that is not installed does not list them."""
    try:
        lines = metadata.requires("peergrid") or []
    except metadata.PackageNotFoundError:
        return []
    return [need for need in map(Requirement, lines) if not need.marker]
