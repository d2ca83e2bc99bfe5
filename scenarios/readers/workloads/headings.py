"""Decides which of a job table's headings stands for which of our columns, and in what unit.

Tables come from many tools, so each column has aliases, and some published traces are known by
their headings. A table that has our own names submit, runtime and cpus is called classic. In a
classic table, aliases are accepted only for the columns about GPUs.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from peergrid.policies.model import units
from peergrid.scenarios.errors import InputError, some, unknown
from peergrid.scenarios.readers.tables import heading_key
from .log import Reading

CLASSIC = ("submit", "runtime", "cpus")
TIMES = ("submit", "eligible", "start", "end", "not_before", "deadline")
LENGTHS = ("runtime", "estimate", "wait", "every")
SIZES = ("memory", "disk", "input", "output", "memory_per_node", "memory_per_cpu")
WIDTHS = ("cpus", "gpus", "nodes")
SHARED_GPUS = ("gpu_share", "gpu_shards", "mps")
TASKS = ("tasks", "cpus_per_task")
COUNTS = (*WIDTHS, *SHARED_GPUS, *TASKS, "min_cpus", "max_cpus", "cpus_per_node", "gpus_per_node")
TEXTS = ("id", "user", "vo", "group", "queue", "qos", "bag", "workflow")
# Other tools use these names too, for other things. So in a classic table, such a column is left
# out with a notice if it cannot be read.
COMMON_WORDS = (
    "gpus",
    "nodes",
    "cpus_per_node",
    "gpus_per_node",
    "memory_per_node",
    "memory_per_cpu",
    "eligible",
    "start",
    "end",
    "gpu_type",
    "partition",
    "features",
    "exclusive",
    "node_list",
    "state",
    *TASKS,
    *SHARED_GPUS,
)
_TERMS = ("priority", "times", "budget", "requires", "requirements", "rank", "preemptible", "after")
COLUMNS = tuple(dict.fromkeys([*TIMES, *LENGTHS, *COUNTS, *SIZES, *TEXTS, *_TERMS, *COMMON_WORDS]))
_SIZE_UNITS = {u.lower(): u for p in "KMGT" for u in (f"{p}B", f"{p}iB")} | {"bytes": "B"}

# If a table has several aliases of one column, the one that is listed first here wins. So headings
# for what a job was allocated are listed before headings for what it requested.
# Case, spaces and punctuation do not count, and a heading may end in a unit.
_ALIASES = {
    "id": "job_id id_job job_number cobalt_jobid job",
    "submit": """submit_time submission_time time_submit submitted submitted_time submitted_at
        submit_timestamp submit_date submission subtime queued_timestamp queued_at arrival_time
        arrival creation_time created_at""",
    "eligible": "eligible_time time_eligible eligible_timestamp",
    "start": """start_time time_start starting_time started started_at start_timestamp start_date
        begin_time scheduled_time""",
    "end": """end_time time_end finish_time finish finished finished_at ended ended_at
        end_timestamp end_date completion_time completed_at deletion_time""",
    "runtime": """duration elapsed elapsed_time elapsed_raw execution_time exec_time running_time
        wallclock_used walltime_used used_walltime actual_runtime job_duration""",
    "wait": "wait_time waiting_time queue_wait queued_wait",
    "estimate": """time_limit wallclock_req wallclock_requested wallclock_limit requested_time
        req_time requested_walltime req_walltime walltime_req walltime_requested walltime_limit
        estimated_runtime runtime_estimate walltime""",
    "cpus": """num_cores_alloc num_cpus_alloc cpus_alloc alloc_cpus cores_used num_cpus num_cpu
        cpu_num ncpus cpu_count cores num_cores ncores core_count cpu_cores processors procs nprocs
        num_procs num_processors cpu num_cores_req num_cpus_req cpus_req req_cpus cpus_requested
        requested_cpus cores_requested requested_cores processors_req
        requested_number_of_resources""",
    "gpus": """num_gpus_alloc gpus_alloc alloc_gpus num_gpus num_gpu gpu_num ngpus gpu_count gpu
        num_gpus_req gpus_req req_gpus gpus_requested requested_gpus""",
    "nodes": """num_nodes_alloc nodes_alloc alloc_nodes nodes_used num_nodes num_node node_num
        nnodes node_count num_nodes_req nodes_req req_nodes nodes_requested requested_nodes""",
    "memory": "mem_alloc mem total_memory memory_req mem_req req_mem requested_memory",
    "tasks": "ntasks num_tasks slots",
    "cpus_per_task": "cores_per_task cpus_per_slot cores_per_slot",
    "cpus_per_node": "cores_per_node ppn",
    "memory_per_node": "mem_per_node mem_per_pod",
    "memory_per_cpu": "mem_per_cpu memory_per_core mem_per_core",
    "gpu_share": "gpu_fraction",
    "gpu_shards": "gres_shard",
    "mps": "gres_mps gpu_mps",
    "gpu_type": "gpu_model",
    "partition": "partition_name",
    "queue": "queue_name",
    "qos": "qos_name id_qos",
    "features": "constraints constraint",
    "node_list": "hosts host_list",
    "state": "job_state status job_status final_state exit_state pod_phase",
    "user": "user_name user_id id_user username_genid uid usr owner",
    "group": "group_name group_id id_group gid",
    "vo": "account project project_name project_id project_name_genid",
}


@dataclass(frozen=True)
class _KnownTrace:
    """A published trace whose headings would mislead, or mean nothing in other tables.

    A table is taken for this trace if it has all the headings in `known_by`. `columns` is as in
    `workload.columns`. `parts` has patterns that find a value within its cell. If the trace gives
    job states as numbers, `states` has their names, in order from state 0.
    """

    known_by: str
    columns: dict[str, str]
    parts: dict[str, str] = field(default_factory=dict)
    states: tuple[str, ...] = ()


_TRACES = (
    # In Helios and Acme, `queue` is the wait, and in part of Acme `duration` includes it.
    _KnownTrace(
        "gpu_num submit_time start_time end_time duration queue", {"queue": "", "runtime": ""}
    ),
    # In lumos, `state` is a code that differs from machine to machine.
    _KnownTrace("node_num wall_time state new_status", {"state": "new_status"}),
    # This is PM100.
    _KnownTrace(
        "num_nodes_alloc nodes time_limit job_state",
        {"nodes": "num_nodes_alloc", "node_list": "nodes", "estimate": "time_limit in minutes"},
    ),
    # This is F-DATA.
    _KnownTrace(
        "jid adt sdt edt elpl cnumat nnuma",
        {"id": "jid", "submit": "adt", "start": "sdt", "end": "edt", "estimate": "elpl"}
        | {"cpus": "cnumat", "nodes": "nnuma"},
    ),
    # This is MIT SuperCloud, a dump of Slurm's own job table. Its `tres_alloc` names each resource
    # by a number: 2 is memory, and 1001 and 1002 are GPUs.
    _KnownTrace(
        "id_job time_submit timelimit tres_alloc job_type",
        {"estimate": "timelimit in minutes", "gpus": "tres_alloc", "memory": "tres_alloc in MiB"},
        {"gpus": r"\b100[12]=(\d+)", "memory": r"\b2=(\d+)"},
        ("pending", "running", "suspended", "completed", "cancelled", "failed", "timeout"),
    ),
)


@dataclass(frozen=True)
class Heading:
    """A column of the file, and how its cells are to be read."""

    index: int
    text: str
    unit: str = ""  # This is the unit of cells that are plain numbers.
    part: str = ""  # This pattern finds the value within each cell.
    words: tuple[str, ...] = ()  # The numbers from 0 up stand for these words.
    is_chosen: bool = False  # The scenario names this heading in `workload.columns`.

    def __str__(self) -> str:
        is_told = not self.unit or _words(self.text)[-1] == self.unit.lower()
        return self.text if is_told else f"{self.text} in {self.unit}"


def is_classic(header: Sequence[str]) -> bool:
    return set(CLASSIC) <= set(map(heading_key, header))


def find_columns(header: Sequence[str], reading: Reading) -> dict[str, Heading]:
    """Returns the heading for each of our columns that the table has.

    The scenario's choices win, then those for a known trace, then our own names, and last the
    aliases.
    """
    keys = list(map(heading_key, header))
    # The headings `job_id` and `id` have the same key. If a table has both, `id` wins.
    found = {
        key: Heading(index, text)
        for index, (key, text) in sorted(
            enumerate(zip(keys, header, strict=True)),
            key=lambda column: column[1][0] == "_".join(_words(column[1][1])),
        )
        if key in COLUMNS
    }
    # Even a classic table may use aliases for GPU columns, or its jobs would run without GPUs.
    if is_classic(header):
        found = {name: own for name, own in by_alias(header).items() if "gpu" in name} | found
    else:
        found = by_alias(header) | found
        for trace in _TRACES:
            if set(map(_squashed, trace.known_by.split())) <= set(map(_squashed, header)):
                found = _with_choices(found, header, trace.columns)
                found |= {name: replace(found[name], part=p) for name, p in trace.parts.items()}
                if trace.states and "state" in found:
                    found["state"] = replace(found["state"], words=trace.states)
    chosen = dict(reading.columns)
    found = _with_choices(found, header, chosen)
    return {name: replace(own, is_chosen=name in chosen) for name, own in found.items()}


def by_alias(header: Sequence[str]) -> dict[str, Heading]:
    """Matches headings to our columns by their aliases. A heading may end in a unit."""
    candidates: dict[str, list[Heading]] = {}
    for index, text in enumerate(header):
        *stem, last = _words(text)
        candidates.setdefault("".join([*stem, last]), []).append(Heading(index, text))
        candidates.setdefault("".join(stem), []).append(Heading(index, text, last))
    found: dict[str, Heading] = {}
    for name in COLUMNS:
        for alias in (name, *_ALIASES.get(name, "").split()):
            for heading in candidates.get(alias.replace("_", ""), ()):
                # A size is matched only if its heading has a unit, since tools differ on the
                # default unit.
                if factor(name, heading.unit) if heading.unit else name not in SIZES:
                    found.setdefault(name, heading)
    # If the table also counts GPUs, `gpu_milli` is the share of each GPU that the job needs. A
    # percentage is not taken for a share, since it may say how busy the GPU was.
    for heading in candidates.get("gpu", ()):
        if heading.unit == "milli" and heading != found["gpus"]:
            found.setdefault("gpu_share", heading)
    return found


def factor(name: str, unit: str) -> float | None:
    """Returns what a number in this unit is multiplied by, or None if the unit does not suit."""
    if name in SIZES and unit.lower() in _SIZE_UNITS:
        return units.size(f"1{_SIZE_UNITS[unit.lower()]}")
    if name in (*TIMES, *LENGTHS):
        return units.SECONDS.get(unit.lower())
    return {"milli": 1e-3, "percent": 1e-2}.get(unit.lower()) if name in COUNTS else None


def missing(found: Mapping[str, Heading]) -> list[str]:
    """Returns which of submit, runtime and cpus cannot be worked out from these columns."""
    has_length = "runtime" in found or ("end" in found and ("start" in found or "wait" in found))
    needs = {"submit": "submit" in found, "runtime": has_length}
    needs["cpus"] = any(name in found for name in (*WIDTHS, *TASKS, "gpu_shards", "mps"))
    return [name for name, is_met in needs.items() if not is_met]


def require_columns(path: Path, header: Sequence[str], reading: Reading) -> dict[str, Heading]:
    """Calls `find_columns`, and refuses a table that lacks a needed column or has it twice."""
    found = find_columns(header, reading)
    for name, heading in reading.columns:
        if name not in COLUMNS:
            raise InputError(f"{path}: workload.columns: {unknown('column', name, COLUMNS)}")
        if heading and name not in found:
            text, _, unit = heading.rpartition(" in ")
            cause = unknown("heading", heading, filter(None, header))
            if text and _index(header, text) is not None:
                cause = f"{unit!r} is no unit for {name}: write like minutes, or MiB"
            raise InputError(f"{path}: workload.columns.{name}: {cause}")
    if lacking := missing(found):
        raise InputError(
            f"{path}: no column named {' or '.join(lacking)}. A job table needs a header row with "
            "submit; runtime, or start and end; and cpus, gpus or nodes. The nearest here is "
            f"{some(header)[:200]!r}. To use one of those: "
            f"--set workload.columns.{lacking[0]}=HEADING"
        )
    for name, own in found.items():
        is_optional = name in COMMON_WORDS and is_classic(header)
        if list(map(_words, header)).count(_words(own.text)) > 1 and not is_optional:
            raise InputError(f"{path}: two columns are named {own.text.lower()!r}: remove one")
    return found


def _with_choices(
    found: dict[str, Heading], header: Sequence[str], choices: Mapping[str, str]
) -> dict[str, Heading]:
    """Applies choices such as `estimate = "limit in minutes"` over the headings found so far."""
    chosen = {}
    for name, choice in choices.items():
        text, _, unit = choice.rpartition(" in ")
        if (index := _index(header, choice)) is not None:
            *stem, last = _words(choice)
            chosen[name] = Heading(
                index, header[index], last if stem and factor(name, last) else ""
            )
        elif factor(name, unit) and (index := _index(header, text)) is not None:
            chosen[name] = Heading(index, header[index], unit)
    taken = {heading.index for heading in chosen.values()}
    kept = {n: own for n, own in found.items() if n not in choices and own.index not in taken}
    return kept | chosen


def _index(header: Sequence[str], text: str) -> int | None:
    exact = (index for index, own in enumerate(header) if own == text)
    alike = (index for index, own in enumerate(header) if _squashed(own) == _squashed(text))
    return next(exact, next(alike, None)) if text else None


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower()) or [""]


def _squashed(text: str) -> str:
    return "".join(_words(text))
